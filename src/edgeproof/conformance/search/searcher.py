"""Sending each batch to the candidate and to the reference, and keeping the disagreements."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import NamedTuple

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, agrees
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.coverage import Coverage
from edgeproof.conformance.search.schedule import InputBatch
from edgeproof.conformance.segments import SegmentTracker
from edgeproof.conformance.tasks import TASKS
from edgeproof.system.progress import bar

KEPT_PER_GENERATOR = 100_000
# Restarts are slow, and one fault can cause thousands. After this many, the rest of a batch is skipped.
FAILURES_PER_BATCH = 2


class Disagreement(NamedTuple):
    generator: str
    mode: Mode
    case: Case
    actual: Answer


class MismatchSearcher:
    def __init__(
        self,
        candidate: Candidate,
        reference: Reference,
        batches: Iterator[InputBatch],
        most_cases: int | None,
    ) -> None:
        self._candidate, self._reference, self._batches = candidate, reference, batches
        self._most_cases = most_cases
        self._kept: Counter[str] = Counter()
        self.coverage = Coverage(max(reference.spellings, default=-1) + 1)
        self.segments = SegmentTracker()
        self.found: list[Disagreement] = []
        self.not_kept = 0  # Disagreements over KEPT_PER_GENERATOR.
        self.skipped = 0  # Inputs of batches that were cut short.
        self.finished = False

    @property
    def stopped(self) -> bool:
        return self.finished or self.coverage.cases.total() >= (self._most_cases or float("inf"))

    def search(self, time_is_up: Callable[[], bool]) -> None:
        with ThreadPoolExecutor(1) as self._reference_thread, bar("Searching", unit=" cases") as progress:
            while not self.stopped and not (time_is_up() and self.coverage.cases):
                if batch := next(self._batches, None):
                    self._try(batch)
                    progress.update(sum(map(len, batch.packs)))
                self.finished = batch is None

    def _compare(self, mode: Mode, cases: Sequence[Case]) -> tuple[list[bytes], list[Answer]]:
        requests = self._reference.requests(mode, cases)
        expected = self._reference_thread.submit(self._reference.answers, mode, cases)
        limit = self._candidate.restarts + FAILURES_PER_BATCH
        actual = self._candidate.ask(mode, requests, give_up=lambda: self._candidate.restarts >= limit)
        if any(isinstance(answer, Failure) and answer.kind == "hang" for answer in actual):
            self._candidate.shorten_timeouts()
        return expected.result()[: len(actual)], actual

    def _try(self, batch: InputBatch) -> None:
        name, mode = batch.generator.name, batch.generator.mode
        batch.packs = list(compress(batch.packs, self._reference.can_answer(mode, batch.cases)))
        if not (cases := batch.cases):
            return
        expected, actual = self._compare(mode, cases)
        tried = len(actual)
        self.coverage.add(name, sum(map(len, batch.packs[:tried])), mode, cases[:tried], expected)
        self.skipped += sum(map(len, batch.packs[tried:]))
        if TASKS[mode.task].has_segments:
            self.segments.record(expected, actual)
        failed = [index for index in range(tried) if not agrees(expected[index], actual[index])]
        if self._kept[name] >= KEPT_PER_GENERATOR:
            self.not_kept += len(failed)
            return
        # Try the inputs of each failing pack one by one. If none fails by itself, keep the whole pack.
        members = [member for index in failed if len(batch.packs[index]) > 1 for member in batch.packs[index]]
        members = self._reference.answerable(mode, members) if members else []
        answers = zip(members, *self._compare(mode, members), strict=False) if members else ()
        failing_members = {member: answer for member, right, answer in answers if not agrees(right, answer)}
        for index in failed:
            alone = [
                (member, failing_members[member])
                for member in batch.packs[index]
                if member in failing_members
            ]
            for case, answer in alone or [(cases[index], actual[index])]:
                self.found.append(Disagreement(name, mode, case, answer))
                self._kept[name] += 1
