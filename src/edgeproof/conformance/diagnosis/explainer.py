"""Giving each mismatch of a check its causes.

A hunt puts an input in the group of its smallest failing part. For a check that is not enough, since the rest of the
input could hide a second fault. So here the causes together must reproduce the candidate's answer to the whole input.
"""

from functools import cache, partial

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.experiment import Change, Observation
from edgeproof.conformance.diagnosis.findings import extent, with_distinct_ids
from edgeproof.conformance.diagnosis.groups import Group, Groups, distinct
from edgeproof.conformance.diagnosis.triage import Triage
from edgeproof.conformance.protocol import EXPERIMENT_SECONDS, Answer, Case, Failure, Mode, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.results.conformance import UNEXPLAINED, CauseRecord

LONGEST_INPUT = 5000  # On a longer input, only the baseline and the known faulty characters are tried.


class Explainer:
    def __init__(
        self, candidate: Candidate, reference: Reference, seconds: float = EXPERIMENT_SECONDS
    ) -> None:
        # One for each task, made at its first mismatch, since building a replica takes time.
        self._triage_for = cache(partial(Triage, candidate, reference))
        self._candidate, self._clock = candidate, candidate.clock
        self._seconds_left = seconds
        self._groups = Groups()
        self._by_character: dict[str, Change] = {}
        self._unknown: set[tuple[Mode, Case]] = set()  # Shrunk inputs that no experiment explains.

    def add(self, category: str, mode: Mode, case: Case, actual: Answer) -> list[Group]:
        """Count a mismatch under each of its causes, and return their groups."""
        groups = distinct(self._explain(mode, case, actual))
        for group in groups:
            group.add(category, mode, case, actual, is_from_tsv=True)
        return groups

    def add_unexplained(self, category: str, mode: Mode, case: Case, actual: Answer) -> None:
        self._groups.named(UNEXPLAINED).add(category, mode, case, actual, is_from_tsv=True)

    def causes(self) -> list[CauseRecord]:
        return with_distinct_ids([extent(group) for group in self._groups.values()])

    def confirmed(self) -> list[tuple[Group, CauseRecord]]:
        """The groups that an experiment explains, each with its record."""
        both = zip(self._groups.values(), self.causes(), strict=True)
        return [(group, record) for group, record in both if group.experiment]

    def answer_with_only(self, group: Group, mode: Mode, case: Case) -> bytes | None:
        """The answer of a replica that has this group's fault and no other."""
        text = characters_of(case)
        relevant = (each for each in group.changes.values() if not each.character or each.character in text)
        return self._triage_for(mode.task).diagnoser.answer_with(relevant, mode, case)

    def _known_character_changes(self, case: Case) -> list[Change]:
        present = dict.fromkeys(characters_of(case))
        return [self._by_character[character] for character in present if character in self._by_character]

    def _explain(self, mode: Mode, case: Case, actual: Answer) -> list[Group]:
        if isinstance(actual, Failure):
            return [self._groups.named(actual.kind)]
        if self._candidate.changed_answers:  # Experiments would name false causes.
            return [self._groups.named(UNEXPLAINED)]
        seen, triage = Observation(mode, case, actual), self._triage_for(mode.task)
        examined: set[Case] = set()
        while True:
            began = self._clock()
            known = self._known_character_changes(case)
            may_experiment = self._seconds_left > 0
            if causes := triage.diagnoser.recognise(seen, known, LONGEST_INPUT if may_experiment else 0):
                self._remember(causes)
                return self._groups.of_changes(causes)
            if not may_experiment:
                break
            shrunk, answer = triage.shrink(mode, case, actual, known)
            assert isinstance(answer, bytes), "shrinking keeps the kind of failure"
            has_cause = shrunk in examined or self._find_cause(Observation(mode, shrunk, answer))
            self._seconds_left -= self._clock() - began
            if not has_cause:
                return [self._groups.of_unknown(mode, shrunk)]
            if shrunk in examined:
                break  # Every part has a cause, but together they do not reproduce the whole answer.
            examined.add(shrunk)
        return [self._groups.named(UNEXPLAINED)]

    def _find_cause(self, shrunk: Observation) -> bool:
        """Whether a cause was found. The diagnoser remembers it."""
        key = shrunk.mode, shrunk.case
        if key in self._unknown:
            return False
        diagnoser = self._triage_for(shrunk.mode.task).diagnoser
        causes = diagnoser.recognise(shrunk) or diagnoser.investigate(shrunk).changes
        self._remember(causes)
        if not causes:
            self._unknown.add(key)
        return bool(causes)

    def _remember(self, causes: list[Change]) -> None:
        self._by_character |= {change.character: change for change in causes if change.character}
