"""The timed pass: fresh processes, interleaved in short balanced rounds, until precise or out of time."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import TypeVar

from edgeproof import results
from edgeproof.bench.evidence import Examiner
from edgeproof.bench.plan import Cell, Pairing, Work
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import Runner, RunnerFailed
from edgeproof.config.schema import Method, Quality
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record, content_key
from edgeproof.system.progress import bar, say
from edgeproof.verdicts import intervals

ROUNDS = {"decode": 4, "prefill": 2, "request": 2}
MOST_REPLICATES = 200
MOST_PROCESSES = 16
T = TypeVar("T")


def balanced_rounds(items: Sequence[T], rounds: int, rng: random.Random) -> Iterator[T]:
    """Random orders, each followed by its mirror image, so that steady drift favours nobody."""
    for _ in range(rounds // 2):
        order = rng.sample(items, len(items))
        yield from order + order[::-1]


def waves(cells: Sequence[Cell], size_of: Callable[[Cell], int], budget: int) -> list[list[Cell]]:
    """Runs of cells that fit in memory together."""
    packed: list[list[Cell]] = []
    for cell in cells:
        if not packed or len(packed[-1]) == MOST_PROCESSES or sum(map(size_of, [*packed[-1], cell])) > budget:
            packed.append([])
        packed[-1].append(cell)
    return packed


class Measurement:
    """`journal` is saved after every replicate, and a later Measurement of the same cells resumes from it."""

    def __init__(
        self,
        rig: Rig,
        cells: Sequence[Cell],
        pair: Callable[[Sequence[Cell]], list[Pairing]],
        method: Method,
        journal: Path | None = None,
        context: int = 0,
    ) -> None:
        self.rig, self.cells, self.method, self.pair = rig, cells, method, pair
        self._journal, self._context = journal, context
        self._key = content_key([cell.id for cell in cells], rig.target.machine(), rig.builds)
        state = self._resume()
        self.outcomes: dict[str, Record] = state.get("outcomes") or {
            cell.id: self._unmeasured(cell) for cell in cells
        }
        self.groups: dict[str, Record] = state.get("groups", {})

    def _unmeasured(self, cell: Cell) -> Record:
        reason = self.rig.why_unavailable(cell)
        return {"status": "unavailable" if reason else "ok", "reason": reason, "replicates": []}

    def _resume(self) -> Record:
        try:
            state = results.load_intact(self._journal) if self._journal and self._journal.exists() else {}
        except EdgeproofError:
            return {}
        if state.get("key") != self._key:
            return {}
        say("Resuming: what was measured before the interruption is kept.")
        return state

    def _save(self) -> None:
        if self._journal:
            results.save(
                self._journal, "journal", {"key": self._key, "outcomes": self.outcomes, "groups": self.groups}
            )

    def alive(self, cells: Sequence[Cell]) -> list[Cell]:
        return [cell for cell in cells if self.outcomes[cell.id]["status"] == "ok"]

    def log_rates(self, cell: Cell) -> list[float]:
        tokens = cell.work.prompt + cell.work.output
        return [
            intervals.log_rate(tokens, replicate["seconds"])
            for replicate in self.outcomes[cell.id]["replicates"]
        ]

    def log_ratios(self, a: Cell, b: Cell) -> list[float]:
        return [y - x for x, y in zip(self.log_rates(a), self.log_rates(b), strict=True)]

    def pairings(self, cells: Sequence[Cell]) -> list[Pairing]:
        return [(kind, a, b) for kind, a, b in self.pair(cells) if len(self.alive([a, b])) == 2]

    @contextmanager
    def _contained(self, cells: Sequence[Cell]) -> Iterator[None]:
        try:
            yield
        except RunnerFailed as failure:
            for cell in cells:
                self.outcomes[cell.id] |= failure.fields
            say(f"{cells[0].id}: {failure}")

    def examine(self, limits: Quality) -> None:
        for reason, count in Counter(outcome["reason"] for outcome in self.outcomes.values()).items():
            if reason:
                say(f"Skipping {count} of {len(self.cells)} cells: {reason}")
        sharing = defaultdict(list)
        for cell in self.alive(self.cells):
            if "placement" not in self.outcomes[cell.id]:
                sharing[cell.configuration.apart_from_threads()].append(cell)
        examiner = Examiner(self.rig, limits.tokens, [cell.work.depth for cell in self.alive(self.cells)])
        for configuration, cells in sharing.items():
            say(f"Checking placement and quality: {configuration.mode}, {configuration.kv} KV")
            # One crash may be chance, and costs one cell. A second is the configuration's own.
            for at_stake in (cells[:1], cells[1:]):
                if at_stake and "placement" not in self.outcomes[at_stake[0].id]:
                    with self._contained(at_stake):
                        evidence = examiner.examine(configuration)
                        for cell in self.alive(cells):
                            self.outcomes[cell.id] |= evidence
            self._save()

    def time(self) -> None:
        by_work: dict[Work, list[Cell]] = defaultdict(list)
        for cell in self.alive(self.cells):
            by_work[cell.work].append(cell)
        for index, (work, cells) in enumerate(by_work.items()):
            name = f"{work.command} at depth {work.depth}"
            group = self.groups.setdefault(name, {"seconds": 0.0, "conditions": [], "stopped": None})
            spent_on_others = sum(other["seconds"] for other in self.groups.values() if other is not group)
            if not group["stopped"]:
                say(f"Timing {name}: {len(cells)} configurations")
                self._time_group(
                    cells, group, (self.method.seconds - spent_on_others) / (len(by_work) - index)
                )

    def _reason_to_stop(self, cells: Sequence[Cell], group: Record, budget: float) -> str | None:
        count = len(group["conditions"])
        if not self.alive(cells):
            return "failure"
        if count < intervals.LEAST_REPLICATES:
            return None
        ratios = [self.log_ratios(a, b) for _, a, b in self.pairings(cells)]
        enough = count >= intervals.LEAST_REPLICATES_TO_STOP_EARLY
        if enough and all(intervals.is_precise(logs, self.method.precision) for logs in ratios):
            return "precision" if ratios else "nothing to compare"
        return "time" if group["seconds"] * (1 + 1 / count) > budget or count >= MOST_REPLICATES else None

    def _time_group(self, cells: Sequence[Cell], group: Record, budget: float) -> None:
        with bar("Fresh processes", unit=" replicates") as progress:
            while not (stopped := self._reason_to_stop(cells, group, budget)):
                conditions = self.rig.target.cool_down()
                began = monotonic()
                rng = random.Random(content_key(self.method.seed, cells[0].id, len(group["conditions"])))
                alive = self.alive(cells)
                packed = waves(rng.sample(alive, len(alive)), self._bytes_needed, self.rig.memory_budget)
                samples = {
                    cell: taken for wave in packed for cell, taken in self._replicate(wave, rng).items()
                }
                for cell in self.alive(cells):
                    self.outcomes[cell.id]["replicates"].append(samples[cell])
                group["conditions"].append(conditions | {"waves": len(packed)})
                group["seconds"] += monotonic() - began
                self._save()
                progress.update()
        group["stopped"] = stopped
        self._save()

    def _bytes_needed(self, cell: Cell) -> int:
        outcome = self.outcomes[cell.id]
        if outcome["replicates"]:
            return int(outcome["replicates"][-1]["peak_bytes"])
        context = max(self._context, cell.work.context)
        return int(outcome["estimated_bytes"] + context * outcome["kv_bytes_per_token"])

    def _replicate(self, cells: Sequence[Cell], rng: random.Random) -> dict[Cell, Record]:
        samples: dict[Cell, Record] = {cell: defaultdict(list) for cell in cells}
        runners: dict[Cell, Runner] = {}
        work = cells[0].work
        with ExitStack() as stack:
            for cell in cells:
                with self._contained([cell]):
                    runner = stack.enter_context(
                        self.rig.start(cell.configuration, self._context or work.context)
                    )
                    self.rig.deepen(runner, cell.configuration, work.depth)
                    runner.ask(work._replace(output=min(work.output, 4)).command)  # The warm-up.
                    runners[cell] = runner
            for cell in balanced_rounds(list(runners), ROUNDS[work.phase], rng):
                with self._contained([cell]):
                    for name, value in self.block(runners[cell], cell).items() if self.alive([cell]) else ():
                        samples[cell][name].append(value)
            for cell in self.alive(cells):
                with self._contained([cell]):
                    samples[cell] = samples[cell] | runners[cell].ask("memory")
        return {cell: dict(taken) for cell, taken in samples.items()}

    def block(self, runner: Runner, cell: Cell) -> Record:
        return runner.ask(cell.work.command)
