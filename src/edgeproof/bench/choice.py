"""Choosing what to ship from two races: one among all sound configurations, and a fresh one among the finalists."""

from collections.abc import Iterator, Sequence

from edgeproof.bench.plan import Configuration
from edgeproof.config.schema import Workload
from edgeproof.system.files import MIB, Record
from edgeproof.verdicts import placement
from edgeproof.verdicts.benchmark import judge_run
from edgeproof.verdicts.quality import weights_kl, worst_kl

LEAST_RIVALS, MOST_RIVALS = 2, 7
Entrants = dict[Configuration, Record]  # Each with the benchmark cell that holds its evidence.


def _objections(cell: Record) -> Iterator[str]:
    if cell["status"] != "ok":
        yield f"{cell['status']}: {cell['reason']}"
        return
    if cell["device"] == placement.LOOPBACK:
        yield "a check of the mechanism, not something to ship"
    if cell["mode"] != "cpu":
        # Whatever phase the benchmark timed, an application runs both.
        verdict = placement.judge_graphs(cell["placement"]["buffers"], cell["mode"], "request")["verdict"]
        if verdict != "accelerated":
            yield f"placement is {verdict}"
    if cell["quality"]["verdict"] != "pass":
        yield f"quality: {cell['quality']['verdict']} ({cell['quality']['reason']})"


def screen(cells: Sequence[Record]) -> tuple[Entrants, dict[Configuration, str]]:
    """The configurations that may be shipped, and why the others may not. One failure anywhere rules one out."""
    measured = {Configuration.of(cell): cell for cell in cells if cell["status"] == "ok"}
    excluded = {
        Configuration.of(cell): objection
        for cell in cells
        if (objection := next(_objections(cell), None))
        and (cell["status"] != "unavailable" or Configuration.of(cell) not in measured)
    }
    return {each: cell for each, cell in measured.items() if each not in excluded}, excluded


def _loss(cell: Record) -> tuple[float, float, int]:
    """Lower is better. The settings' KL is noisy in its third decimal, so below that the finer types win."""
    return round(weights_kl(cell) + (worst_kl(cell) or 0), 2), weights_kl(cell), -cell["kv_bytes_per_token"]


class Standings:
    """A race's entrants that can still win, fastest first."""

    def __init__(self, race: Record, entrants: Entrants, workload: Workload, cores: int) -> None:
        self.margin = workload.margin
        cells = [
            cell | {"quality": entrants.get(Configuration.of(cell), cell)["quality"]}
            for cell in race["cells"]
        ]
        self.race = judge_run(race | {"cells": cells}, workload, cores)
        self.ranking: list[Record] = []
        self.excluded: dict[Configuration, str] = {}
        for cell in (cell for cell in cells if Configuration.of(cell) in entrants):
            peak = cell.get("peak_memory_bytes", 0) / MIB
            if cell["status"] != "ok":
                self.excluded[Configuration.of(cell)] = f"{cell['status']}: {cell['reason']}"
            elif workload.memory_mb and peak > workload.memory_mb:
                limit = workload.memory_mb
                self.excluded[Configuration.of(cell)] = (
                    f"peaks at {peak:.0f} MiB, over the limit of {limit} MiB"
                )
            else:
                self.ranking.append(cell)
        self.ranking.sort(key=lambda cell: -cell["tokens_per_s"])
        self._comparisons = {(each["a"], each["b"]): each for each in self.race["comparisons"]}

    def ran(self, configurations: Sequence[Configuration]) -> bool:
        return set(configurations) <= set(map(Configuration.of, self.race["cells"]))

    def beats(self, winner: Record, loser: Record) -> bool:
        forward = self._comparisons.get((loser["id"], winner["id"]), {})
        backward = self._comparisons.get((winner["id"], loser["id"]), {})
        return forward.get("verdict") == "faster" or backward.get("verdict") == "slower"

    def keeps_up(self, cell: Record) -> bool:
        """As fast as the fastest, within the margin or the plain interval.

        A verdict's wide interval would let a short race call a much slower configuration a tie.
        """
        fastest = self.ranking[0]
        if fastest["tokens_per_s"] <= cell["tokens_per_s"] * (1 + self.margin):
            return not self.beats(fastest, cell)
        pair = (cell["id"], fastest["id"])
        comparison = self._comparisons.get(pair) or self._comparisons[pair[::-1]]
        return bool(comparison["low"] <= 1 <= comparison["high"])

    def finalists(self) -> list[Record]:
        """The fastest, those as fast whose output is better, and the nearest in speed."""
        if not self.ranking:
            return []
        fastest, *others = self.ranking
        better = [cell for cell in others if self.keeps_up(cell) and _loss(cell) < _loss(fastest)]
        tied = [cell for cell in others if not self.beats(fastest, cell)]
        nearest = (tied or others[:1])[:LEAST_RIVALS]
        rivals = sorted(better, key=_loss) + [cell for cell in nearest if cell not in better]
        return [fastest, *rivals[:MOST_RIVALS]]


def _engine_file(result: Record, winner: Record, workload: Workload) -> str:
    options = {"model": result["models"][winner["weights"]]["file"], "n_ctx": workload.context}
    options |= Configuration.of(winner).engine_options()
    options |= {f"env.{name}": value for name, value in result["environment"].items()}
    return "".join(f"{key}={value}\n" for key, value in options.items())


def _outcome(selection: Standings, final: Standings) -> Record:
    """The fastest of many is flattered by luck, so the winner's figures are the fresh run's."""
    first_choice = selection.ranking[0]
    again = next((cell for cell in final.ranking if cell["id"] == first_choice["id"]), None)
    confirmed = again is not None and not any(final.beats(rival, again) for rival in final.ranking)
    # Among equals in quality, the first choice stands unless it was beaten.
    fastest = again if again and confirmed else final.ranking[0]
    as_fast = [cell for cell in final.ranking if final.keeps_up(cell) and not selection.beats(fastest, cell)]
    winner = min([fastest, *as_fast], key=_loss)
    finalist_ids = {cell["id"] for cell in final.race["cells"]}
    rivals = final.ranking + [cell for cell in selection.ranking if cell["id"] not in finalist_ids]
    ties = [
        rival
        for rival in rivals
        if rival is not winner and not final.beats(winner, rival) and not selection.beats(winner, rival)
    ]
    return {"winner": winner, "ties": ties, "confirmed": confirmed, "won_on_quality": winner is not fastest}


def choose(result: Record, workload: Workload, cells: Sequence[Record]) -> Record | None:
    """The recommendation from `result`'s races and the benchmarks' `cells`, or None if it needs a new race."""
    entrants, excluded = screen(cells)
    cores = result["machine"]["cores"]
    selection = Standings(result["selection"], entrants, workload, cores)
    if not selection.ran(list(entrants)):
        return None
    excluded |= selection.excluded
    choice: Record = {"winner": None, "ties": [], "confirmed": False, "selection": selection.race}
    choice["engine_file"] = None
    if finalists := list(map(Configuration.of, selection.finalists())):
        if not result["confirmation"]:
            return None
        final = Standings(
            result["confirmation"], {each: entrants[each] for each in finalists}, workload, cores
        )
        if not final.ran(finalists):
            return None
        excluded |= final.excluded
        choice["confirmation"] = final.race
        if final.ranking:
            choice |= _outcome(selection, final)
            choice["engine_file"] = _engine_file(result, choice["winner"], workload)
    reasons = [configuration.record() | {"reason": reason} for configuration, reason in excluded.items()]
    return result | choice | {"workload": workload.model_dump(), "excluded": reasons}
