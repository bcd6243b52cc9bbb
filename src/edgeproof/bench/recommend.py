"""Choosing what to ship: a race among the sound configurations, then a fresh run to confirm the winner."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from edgeproof.bench.measure import Measurement
from edgeproof.bench.plan import Cell, Configuration, Pairing, Work
from edgeproof.bench.rig import Rig
from edgeproof.bench.summary import summarize
from edgeproof.config.schema import Workload
from edgeproof.files import MIB, Record
from edgeproof.verdicts import placement

MOST_RIVALS = 2
SELECTION_SHARE = 0.6
_EVIDENCE = ("placement", "quality", "kv_bytes_per_token")


def _objections(cell: Record) -> Iterator[str]:
    if cell["status"] != "ok":
        yield f"{cell['status']}: {cell['reason']}"
    elif cell["device"] == placement.LOOPBACK:
        yield "a check of the mechanism, not something to ship"
    elif not placement.ran_as_asked(cell):
        yield f"placement is {cell['placement']['verdict']}"
    elif cell["quality"]["verdict"] != "pass":
        yield f"quality: {cell['quality']['verdict']} ({cell['quality']['reason']})"


def screen(cells: Sequence[Record]) -> tuple[dict[Configuration, Record], dict[Configuration, str]]:
    """The configurations that may be shipped, and why the others may not. One failure anywhere rules one out."""
    measured = {Configuration.of(cell): cell for cell in cells if cell["status"] == "ok"}
    excluded = {
        Configuration.of(cell): objection
        for cell in cells
        for objection in _objections(cell)
        if cell["status"] != "unavailable" or Configuration.of(cell) not in measured
    }
    return {
        configuration: cell for configuration, cell in measured.items() if configuration not in excluded
    }, excluded


def _all_pairs(cells: Sequence[Cell]) -> list[Pairing]:
    return [("configuration", a, b) for a, b in combinations(cells, 2)]


def _against_first(cells: Sequence[Cell]) -> list[Pairing]:
    return [("configuration", cells[0], rival) for rival in cells[1:]]


class _Race:
    """A timing of the workload, with the context that the application will have."""

    def __init__(
        self,
        rig: Rig,
        workload: Workload,
        entrants: dict[Configuration, Record],
        is_final: bool,
        journal: Path | None,
    ) -> None:
        work = Work("request", 0, workload.prompt_tokens, workload.output_tokens)
        cells = [Cell(configuration, work) for configuration in entrants]
        share, pair = (1 - SELECTION_SHARE, _against_first) if is_final else (SELECTION_SHARE, _all_pairs)
        method = workload.model_copy(update={"seconds": workload.seconds * share})
        measurement = Measurement(rig, cells, pair, method, journal, max(workload.context, work.context))
        for cell in cells:
            known = entrants[cell.configuration]
            evidence = {key: known[key] for key in _EVIDENCE} | {
                "estimated_bytes": known["peak_memory_bytes"]
            }
            measurement.outcomes[cell.id] |= evidence
        measurement.time()
        self.result = summarize(measurement)
        self.excluded = {
            Configuration.of(c): reason for c in self.result["cells"] for reason in _objections(c)
        }
        limit = workload.memory_mb
        for record in self.result["cells"]:
            if limit and (peak := record.get("peak_memory_bytes", 0) / MIB) > limit:
                self.excluded[Configuration.of(record)] = (
                    f"peaks at {peak:.0f} MiB, over the limit of {limit} MiB"
                )
        sound = (record for record in self.result["cells"] if Configuration.of(record) not in self.excluded)
        self.ranking = sorted(sound, key=lambda record: -record["tokens_per_s"])

    def beats(self, winner: Record, loser: Record) -> bool:
        verdicts = {(c["a"], c["b"]): c["verdict"] for c in self.result["comparisons"]}
        return (
            verdicts.get((loser["id"], winner["id"])) == "faster"
            or verdicts.get((winner["id"], loser["id"])) == "slower"
        )


def _engine_file(rig: Rig, winner: Record, workload: Workload) -> str:
    options = {"model": rig.models[winner["weights"]].name, "n_ctx": workload.context}
    options |= Configuration.of(winner).engine_options()
    options |= {f"env.{name}": value for name, value in rig.target.settings.environment.items()}
    return "".join(f"{key}={value}\n" for key, value in options.items())


def recommend(rig: Rig, workload: Workload, cells: Sequence[Record], journal: Path | None = None) -> Record:
    """`cells` are the benchmarks' cells for this model and target: they give the candidates and their evidence."""
    sound, excluded = screen(cells)
    result: Record = {"winner": None, "ties": [], "confirmed": False, "selection": None, "confirmation": None}
    selection = _Race(rig, workload, sound, False, journal)
    excluded |= selection.excluded
    result["selection"] = selection.result
    if selection.ranking:
        # The fastest of many is flattered by luck, so only the fresh run's figures are reported for it.
        best, *others = selection.ranking
        tied = [other for other in others if not selection.beats(best, other)]
        finalists = [best, *(tied or others[:1])[:MOST_RIVALS]]
        fresh_journal = journal and journal.with_suffix(".confirm.json")
        final = _Race(rig, workload, {Configuration.of(c): c for c in finalists}, True, fresh_journal)
        excluded |= final.excluded
        result["confirmation"] = final.result
        if final.ranking:
            again = next((record for record in final.ranking if record["id"] == best["id"]), None)
            result["confirmed"] = again is not None and not any(
                final.beats(rival, again) for rival in final.ranking
            )
            winner = again if again and result["confirmed"] else final.ranking[0]
            rivals = (rival for rival in final.ranking if rival is not winner)
            ties = [r for r in rivals if not final.beats(winner, r) and not selection.beats(winner, r)]
            result |= {
                "winner": winner,
                "ties": ties + tied[MOST_RIVALS:],
                "engine_file": _engine_file(rig, winner, workload),
            }
        if fresh_journal:
            fresh_journal.unlink(missing_ok=True)
    return {
        **rig.provenance(),
        "workload": workload.model_dump(),
        **result,
        "excluded": [
            configuration.record() | {"reason": reason} for configuration, reason in excluded.items()
        ],
    }
