"""Sorting disagreements into groups by cause, shrinking only those that no known cause explains."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from time import monotonic

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.groups import Group, Groups, once
from edgeproof.conformance.diagnosis.laboratory import Laboratory
from edgeproof.conformance.diagnosis.replica import Replica
from edgeproof.conformance.diagnosis.shrink import PLAINEST, shrink
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, agrees, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.schedule import CASE_OVERHEAD, ORDINARY
from edgeproof.conformance.search.searcher import Disagreement
from edgeproof.system.progress import bar

SHRINK_SECONDS = 8.0
KEPT_EXAMPLES = 8


def _kind(answer: Answer) -> str:
    return answer.kind if isinstance(answer, Failure) else "mismatch"


def _varied_order(found: Sequence[Disagreement]) -> Iterator[Disagreement]:
    """Every sort of input gets equal effort, so that time running out costs counts and not causes."""
    spent: Counter[object] = Counter()
    ranked = []
    for disagreement in sorted(found, key=lambda d: len(characters_of(d.case))):
        generator, mode, case, actual = disagreement
        text = characters_of(case)
        oddest = unicodedata.category(max(text[:64], default=" "))
        is_full = isinstance(actual, bytes) and mode.task == "pair" and actual.split(b"\t")[1].endswith(b"1")
        sort = (generator, mode, _kind(actual), oddest[0], is_full, min(len(text).bit_length(), 5))
        spent[sort] += CASE_OVERHEAD + len(text)
        ranked.append((0 if generator == ORDINARY else spent[sort], disagreement))
    return (disagreement for _, disagreement in sorted(ranked, key=lambda entry: entry[0]))


class Sorter:
    def __init__(self, candidate: Candidate, reference: Reference) -> None:
        self._candidate, self._reference = candidate, reference
        self.laboratory = Laboratory(candidate, reference)
        self.groups = Groups()
        self._verdicts: dict[tuple[Mode, Case], list[Group]] = {}

    def sort(self, found: Sequence[Disagreement], time_is_up: Callable[[], bool]) -> list[Disagreement]:
        """Returns those for which there was no time. It always finds time for one."""
        queue = _varied_order(found)
        for disagreement in bar("Shrinking and explaining", iterable=queue, total=len(found)):
            for group in self._groups_for(disagreement):
                group.add(disagreement.generator, disagreement.mode, disagreement.case)
            if time_is_up():
                break
        return list(queue)

    def _groups_for(self, disagreement: Disagreement) -> list[Group]:
        _, mode, case, actual = disagreement
        if isinstance(actual, Failure):
            group = self.groups.of_failure(actual)
            # Each step of shrinking these can cost a restart.
            known = any(characters_of(small) in characters_of(case) for _, small in group.examples)
            if not known and len(group.examples) < (
                KEPT_EXAMPLES if actual.kind in ("error", "rubbish") else 2
            ):
                self._keep([group], mode, *self.shrink(mode, case, actual, self.laboratory.baseline))
            return [group]
        learnt: list[Group] = []
        while not (causes := self.laboratory.recognise((mode, case, actual))):
            small, answer = self.shrink(mode, case, actual, self.laboratory.baseline)
            assert isinstance(answer, bytes)
            if (mode, small) in self._verdicts:
                return once(learnt + self._verdicts[mode, small])
            causes, joined_baseline = self.laboratory.recognise((mode, small, answer)), False
            if not causes:
                causes, joined_baseline = self.laboratory.investigate((mode, small, answer))
            groups = self.groups.of_trials(causes) or [self.groups.of_unknown(mode, small)]
            self._keep(groups, mode, small, answer)
            learnt += groups
            if not joined_baseline:
                self._verdicts[mode, small] = groups
                break
            self._verdicts.clear()
        return once(learnt + self.groups.of_trials(causes))

    def _keep(self, groups: Sequence[Group], mode: Mode, case: Case, actual: Answer) -> None:
        for group in groups:
            if len(characters_of(case)) <= 4 and group.scope != "characters" and mode.task != "decode":
                group.characters.update(c for c in characters_of(case) if c != PLAINEST and not c.isascii())
            if len(group.examples) < KEPT_EXAMPLES:
                group.examples[mode, case] = actual

    def shrink(self, mode: Mode, case: Case, actual: Answer, known: Replica) -> tuple[Case, Answer]:
        """The smallest input that fails in the same way, other than by the faults that `known` has."""
        answers = {case: actual}

        def first_failing(cases: Sequence[Case]) -> Case | None:
            given = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
            for tried, expected, answer in zip(
                cases, self._reference.answers(mode, cases), given, strict=False
            ):
                if agrees(expected, answer) or _kind(answer) != _kind(actual):
                    continue
                unchanged = known is self.laboratory.original
                if isinstance(answer, Failure) or unchanged or not known.gives(mode, tried, answer):
                    answers[tried] = answer
                    return tried
            return None

        deadline = monotonic() + SHRINK_SECONDS
        least = self._reference.pair_encoder.least_max_len if mode.task == "pair" else 0
        small = shrink(case, first_failing, least, lambda: monotonic() > deadline)
        return small, answers[small]
