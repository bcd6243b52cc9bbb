"""A whole study's results, and what `compare` makes of two."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field

from edgeproof.config.schema import Claim
from edgeproof.results.bench import BenchResult, RecommendResult
from edgeproof.results.conformance import AuditResult, CheckResult, CodePoint, HuntResult
from edgeproof.results.impact import ImpactResult
from edgeproof.results.imported import ImportResult
from edgeproof.results.preflight import PreflightResult
from edgeproof.results.record import Record, Result

Reported = (
    CheckResult
    | AuditResult
    | HuntResult
    | BenchResult
    | RecommendResult
    | ImportResult
    | PreflightResult
    | ImpactResult
)
R = TypeVar("R", bound=Result)


class PinRecord(Record):
    """What accepted.yaml lists for one cause."""

    characters: list[tuple[CodePoint, CodePoint]]
    inputs: list[str]


class MissingJob(Record):
    kind: str
    reason: str = "no result"
    check: str | None = None
    benchmark: str | None = None
    model: str | None = None
    target: str | None = None
    source: str | None = None

    @property
    def name(self) -> str:
        return " ".join(
            filter(None, (self.kind, self.check, self.benchmark, self.model, self.target, self.source))
        )


class StudyResult(Result):
    kind: Literal["study"] = "study"
    title: str
    claims: list[Claim]
    accept: dict[str, list[str]]  # By check.
    pinned: dict[str, dict[str, PinRecord]] = {}  # By check and cause.
    missing: list[MissingJob]
    results: list[Annotated[Reported, Field(discriminator="kind")]]
    settings_key: str | None = None  # Of the params.yaml and accepted.yaml that it was made from.

    def of_kind(self, kind: type[R]) -> list[R]:
        """The current results of that kind."""
        return [result for result in self.results if isinstance(result, kind) and not result.outdated]

    @property
    def outdated_results(self) -> list[Result]:
        return [result for result in self.results if result.outdated]

    def lacking(self, job: MissingJob) -> "StudyResult":
        return self.replace(missing=[job, *self.missing])


class CompareResult(Result):
    kind: Literal["compare"] = "compare"
    compared: int
    speed_cells_judged: int
    visible_slowdown: float | None = None  # One this large, in any judged cell, would fail nine times in ten.
    different_machines: bool
    regressions: list[str]
    unmatched: list[str] = []  # What OLD has evidence for, and NEW gives no counterpart.
    notes: list[str]
