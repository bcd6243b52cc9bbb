"""Giving each mismatch of a reference TSV its causes.

A hunt files an input under the cause of its smallest failing part. Here that is not enough, since a second fault
could hide in the rest: the causes together must reproduce the candidate's answer to the whole input.
"""

from functools import cache, partial
from time import monotonic

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.findings import extent, with_distinct_ids
from edgeproof.conformance.diagnosis.groups import Group, Groups, once
from edgeproof.conformance.diagnosis.laboratory import Observation, Trial
from edgeproof.conformance.diagnosis.sorter import Sorter
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.results.conformance import UNEXPLAINED, Extent

# For answers that known causes do not reproduce. Once it is spent, such answers stay unexplained.
EXPERIMENT_SECONDS = 30.0
LONGEST_INPUT = 5000  # Past this, only rules and known characters are tried.


class Explainer:
    def __init__(
        self, candidate: Candidate, reference: Reference, seconds: float = EXPERIMENT_SECONDS
    ) -> None:
        self._sorter_for = cache(
            partial(Sorter, candidate, reference)
        )  # By task, and only once one is needed.
        self._seconds_left = seconds
        self._groups = Groups()
        self._by_character: dict[str, Trial] = {}
        self._unknown: set[tuple[Mode, Case]] = set()

    def add(self, category: str, mode: Mode, case: Case, actual: Answer) -> list[Group]:
        groups = once(self._explain(mode, case, actual))
        for group in groups:
            group.add(category, mode, case, actual, is_fixed=True)
        return groups

    def causes(self) -> list[Extent]:
        return with_distinct_ids([extent(group) for group in self._groups.values()])

    def confirmed(self) -> list[tuple[Group, Extent]]:
        """The groups that an experiment explains."""
        return [each for each in zip(self._groups.values(), self.causes(), strict=True) if each[0].experiment]

    def alone(self, group: Group, mode: Mode, case: Case) -> bytes | None:
        """The answer of a reference that has this group's fault and no other."""
        present = (trial for trial in group.trials.values() if (trial.character or "") in characters_of(case))
        return self._sorter_for(mode.task).laboratory.alone(present, mode, case)

    def _known_characters(self, case: Case) -> list[Trial]:
        present = dict.fromkeys(characters_of(case))
        return [self._by_character[character] for character in present if character in self._by_character]

    def _explain(self, mode: Mode, case: Case, actual: Answer) -> list[Group]:
        if isinstance(actual, Failure):
            return [self._groups.named(actual.kind)]
        seen = (mode, case, actual)
        sorter = self._sorter_for(mode.task)
        laboratory = sorter.laboratory
        examined: set[Case] = set()
        while True:
            began = monotonic()
            known = self._known_characters(case)
            may_experiment = self._seconds_left > 0
            if causes := laboratory.recognise(seen, known, LONGEST_INPUT if may_experiment else 0):
                self._remember(causes)
                return self._groups.of_trials(causes)
            if not may_experiment:
                break
            small, answer = sorter.shrink(mode, case, actual, known)
            assert isinstance(answer, bytes)
            is_known = small in examined or self._learn((mode, small, answer))
            self._seconds_left -= monotonic() - began
            if not is_known:
                return [self._groups.of_unknown(mode, small)]
            if small in examined:
                break  # Each part has a cause, and yet they do not add up to the whole.
            examined.add(small)
        return [self._groups.named(UNEXPLAINED)]

    def _learn(self, shrunk: Observation) -> bool:
        if shrunk[:2] in self._unknown:
            return False
        laboratory = self._sorter_for(shrunk[0].task).laboratory
        causes = laboratory.recognise(shrunk) or laboratory.investigate(shrunk).trials
        self._remember(causes)
        if not causes:
            self._unknown.add(shrunk[:2])
        return bool(causes)

    def _remember(self, causes: list[Trial]) -> None:
        self._by_character |= {trial.character: trial for trial in causes if trial.character}
