"""Search for disagreements, then shrink and explain them, within a time budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from time import monotonic

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.diagnosis.findings import finding, merge_findings, one_unicode_version
from edgeproof.conformance.diagnosis.triage import Triage
from edgeproof.conformance.export import Entry, write_tsv
from edgeproof.conformance.protocol import PAIR, Mode
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.coverage import Coverage
from edgeproof.conformance.search.generators import generators_for, select_generators
from edgeproof.conformance.search.schedule import interleave
from edgeproof.conformance.search.searcher import MismatchSearcher
from edgeproof.conformance.tasks import TASKS
from edgeproof.errors import EdgeproofError
from edgeproof.results.conformance import (
    HuntResult,
    ModeRecord,
    ReferenceIdentity,
)

# Searching and diagnosing alternate. Each of the two searches ends at its share of the time.
SEARCH_UNTIL = (0.6, 0.9)
# How far past its time the current batch, or the current diagnosis, may run before it is cut off.
SEARCH_GRACE_SECONDS, DIAGNOSIS_GRACE_SECONDS = 1.0, 3.0
NAMING_SECONDS = 5.0  # Extra time at the end, for naming the sets that the failing characters belong to.


@dataclass(frozen=True)
class HuntOptions:
    """The same seed gives the same inputs in the same order."""

    seconds: float = 60
    seed: int = 0
    corpus: Corpus = Corpus()
    task: str | None = None  # None tests every task that the candidate offers, except the opt-in ones.
    only: Sequence[str] = ()  # The names of the generators to use. Empty means all.
    most_cases: int | None = None
    shard: tuple[int, int] = (0, 1)  # This shard's index, and the number of shards.


def _search(
    candidate: Candidate, searcher: MismatchSearcher, began: float, seconds: float, share: float
) -> None:
    """Search until `share` of the time is used. While nothing has been found, go on until all of it is."""

    def end() -> float:
        return began + seconds * (share if searcher.found else 1)

    candidate.deadline = lambda: end() + max(SEARCH_GRACE_SECONDS, seconds / 20)
    searcher.search(lambda: monotonic() > end())


def _diagnose(
    candidate: Candidate, searcher: MismatchSearcher, triage: Triage, began: float, seconds: float
) -> None:
    """Move the searcher's mismatches into groups. Even if they were found late, they get a share of the time."""
    end = max(began + seconds, monotonic() + seconds * (1 - SEARCH_UNTIL[-1]))
    candidate.deadline = lambda: end + DIAGNOSIS_GRACE_SECONDS
    searcher.found = triage.add_all(searcher.found, lambda: monotonic() > end)


def _search_and_diagnose(
    candidate: Candidate, reference: Reference, searcher: MismatchSearcher, seconds: float
) -> Triage | None:
    """None if no mismatch was found."""
    began, triage = monotonic(), None
    for share in SEARCH_UNTIL:
        _search(candidate, searcher, began, seconds, share)
        if searcher.found:
            triage = triage or Triage(candidate, reference, searcher.found[0].mode.task)
            _diagnose(candidate, searcher, triage, began, seconds)
        if monotonic() > began + seconds:
            break
    return triage


def _modes(candidate: Candidate, reference: Reference, task: str | None) -> list[Mode]:
    if task and not reference.can_do(task):
        raise EdgeproofError(f"{reference.files.pinned} cannot be the reference for the task '{task}'.")
    offered = TASKS[task].modes(candidate.flags) if task else candidate.modes()
    return list(
        dict.fromkeys(reference.effective_mode(mode) for mode in offered if reference.can_do(mode.task))
    )


def run_hunt(candidate: Candidate, reference: Reference, options: HuntOptions) -> HuntResult:
    began = monotonic()
    modes = _modes(candidate, reference, options.task)
    generators = select_generators(
        generators_for(reference, modes, options.seed, options.corpus), options.only
    )
    index, count = options.shard
    searcher = MismatchSearcher(
        candidate, reference, islice(interleave(generators), index, None, count), options.most_cases
    )
    try:
        triage = _search_and_diagnose(candidate, reference, searcher, options.seconds - (monotonic() - began))
        naming_ends = monotonic() + max(NAMING_SECONDS, options.seconds / 10)
        candidate.deadline = lambda: naming_ends
        faults = list(triage.faults()) if triage else []
    finally:
        candidate.deadline = None
    candidate.require_an_answer()
    if searcher.finished and not searcher.coverage.cases and count == 1 and options.task:
        raise reference.all_rejected_error()
    findings = (
        merge_findings(finding(group, reference, triage.diagnoser) for group in faults) if triage else []
    )
    return HuntResult(
        candidate=candidate.name,
        reference=ReferenceIdentity(**reference.identity, **TASKS[modes[0].task].identity(reference)),
        seed=options.seed,
        modes=[ModeRecord(**mode._asdict()) for mode in dict.fromkeys(each.mode for each in generators)],
        cases=searcher.coverage.cases.total(),
        complete=searcher.finished and not searcher.skipped,
        unexamined=len(searcher.found) + searcher.not_kept,
        segment_ids=searcher.segments.state(reference.has_segments) if PAIR in modes else None,
        coverage=searcher.coverage.record(with_bitmaps=count > 1),
        # A shard leaves this joining to `merge_shards`, which sees the findings of all.
        findings=findings if count > 1 else one_unicode_version(findings),
        candidate_arguments=candidate.arguments,
        decode_command=candidate.decode_command,
        versions={"edgeproof": version("edgeproof"), **candidate.versions},
        seconds=monotonic() - began,
    )


def merge_shards(shards: Sequence[HuntResult]) -> HuntResult:
    """One result from the results of all the shards of a hunt."""
    if len(shards) == 1:
        return shards[0]
    coverage = Coverage(shards[0].coverage.vocabulary_size)
    for shard in shards:
        coverage.add_shard(shard.coverage)
    states = [shard.segment_ids for shard in shards]
    return shards[0].replace(
        cases=sum(shard.cases for shard in shards),
        unexamined=sum(shard.unexamined for shard in shards),
        seconds=sum(shard.seconds for shard in shards),
        complete=all(shard.complete for shard in shards),
        segment_ids=next((state for state in ("unchecked", "checked") if state in states), None),
        coverage=coverage.record(with_bitmaps=False),
        findings=one_unicode_version(merge_findings(found for shard in shards for found in shard.findings)),
    )


def write_shrunk_cases(
    result: HuntResult, reference: Reference, output: Path, without: str | None = None
) -> int:
    """Write the findings' examples as a TSV, and return their number. Those of the task `without` are left out."""
    entries: list[Entry] = [
        (
            Mode(example.task, example.add_special, example.parse_special),
            found.id,
            task.case_of_mismatch(example),
        )
        for found in result.findings
        for example in found.examples
        if (task := TASKS[example.task]).tsv_columns and task.name != without
    ]
    return write_tsv(reference, entries, output)
