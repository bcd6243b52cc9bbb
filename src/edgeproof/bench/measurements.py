"""The measurements of one run so far. They are saved to a journal as they grow, so that an interrupted run resumes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.plan import Cell, Pairing
from edgeproof.bench.runner import RunnerFailed
from edgeproof.errors import EdgeproofError
from edgeproof.results import store
from edgeproof.results.bench import Replicate, Status, TimedGroup
from edgeproof.results.evidence import Graphs, QualityEvidence
from edgeproof.results.record import Record, Result
from edgeproof.system.files import content_key
from edgeproof.system.progress import tell
from edgeproof.verdicts import intervals


class Evidence(Record):
    """What is checked before a configuration is timed."""

    graphs: Graphs
    quality: QualityEvidence
    kv_bytes_per_token: int
    peak_bytes: int


class Outcome(Record):
    status: Status
    reason: str | None
    log: str = ""
    evidence: Evidence | None = None
    replicates: list[Replicate]


class Journal(Result):
    """Saved progress. It is resumed only by a run that has the same `key`."""

    key: str


J = TypeVar("J", bound=Journal)


def resume(kind: type[J], path: Path | None, key: str) -> J | None:
    """None if there is no journal, or if it is damaged or from another run."""
    with suppress(EdgeproofError, FileNotFoundError):
        if path and (journal := store.load_intact(kind, path)).key == key:
            tell("Resuming: what was measured before the interruption is kept.")
            return journal
    return None


class RunJournal(Journal):
    kind: Literal["journal"] = "journal"
    outcomes: dict[str, Outcome]  # By cell id.
    groups: dict[str, TimedGroup]


class Measurements:
    """`pair` picks the pairs of cells to compare. `path` is the journal, if there is to be one."""

    def __init__(
        self,
        deployment: Deployment,
        cells: Sequence[Cell],
        pair: Callable[[Sequence[Cell]], list[Pairing]],
        path: Path | None = None,
    ) -> None:
        self.cells, self._pair, self._path = cells, pair, path
        key = content_key([cell.id for cell in cells], deployment.identity())
        earlier = resume(RunJournal, path, key)
        self._journal = earlier or RunJournal(key=key, outcomes=self._blank(deployment), groups={})
        self.groups = self._journal.groups

    def _blank(self, deployment: Deployment) -> dict[str, Outcome]:
        reasons = {cell.id: deployment.why_unavailable(cell) for cell in self.cells}
        return {
            id: Outcome(status="unavailable" if reason else "ok", reason=reason, replicates=[])
            for id, reason in reasons.items()
        }

    def save(self) -> None:
        if self._path:
            store.save(self._path, self._journal)

    def __getitem__(self, cell: Cell) -> Outcome:
        return self._journal.outcomes[cell.id]

    def is_alive(self, cell: Cell) -> bool:
        """Whether it can run and has not failed."""
        return self[cell].status == "ok"

    def alive(self, cells: Sequence[Cell]) -> list[Cell]:
        return list(filter(self.is_alive, cells))

    def pairings(self, cells: Sequence[Cell]) -> list[Pairing]:
        return [(kind, a, b) for kind, a, b in self._pair(cells) if self.is_alive(a) and self.is_alive(b)]

    def log_rates(self, cell: Cell) -> list[float]:
        return [
            intervals.log_rate(cell.work.tokens, replicate.seconds) for replicate in self[cell].replicates
        ]

    def log_ratios(self, a: Cell, b: Cell) -> list[float]:
        return [y - x for x, y in zip(self.log_rates(a), self.log_rates(b), strict=True)]

    @contextmanager
    def recording_failure(self, *cells: Cell) -> Iterator[None]:
        """If a runner fails inside the block, these cells are marked as failed and the run goes on."""
        try:
            yield
        except RunnerFailed as failure:
            for outcome in map(self.__getitem__, cells):
                outcome.status, outcome.reason, outcome.log = failure.status, str(failure), failure.log
            tell(f"{cells[0].id}: {failure}")
