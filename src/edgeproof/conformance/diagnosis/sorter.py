"""Sorting disagreements into groups by cause, shrinking only those that no known cause explains."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from time import monotonic

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.groups import Group, Groups, once
from edgeproof.conformance.diagnosis.laboratory import Explanation, Trial
from edgeproof.conformance.diagnosis.shrink import PLAINEST, patient
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, agrees, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.generator import ORDINARY
from edgeproof.conformance.search.schedule import CASE_OVERHEAD
from edgeproof.conformance.search.searcher import Disagreement
from edgeproof.conformance.tasks import TASKS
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
        variety = TASKS[mode.task].variety(actual) if isinstance(actual, bytes) else None
        sort = (generator, mode, _kind(actual), oddest[0], variety, min(len(text).bit_length(), 5))
        spent[sort] += CASE_OVERHEAD + len(text)
        ranked.append((0 if generator == ORDINARY else spent[sort], disagreement))
    return (disagreement for _, disagreement in sorted(ranked, key=lambda entry: entry[0]))


class Sorter:
    def __init__(self, candidate: Candidate, reference: Reference, task: str) -> None:
        self._candidate, self._reference = candidate, reference
        self.laboratory = TASKS[task].open_laboratory(candidate, reference)
        self.groups = Groups()
        self._diagnosed: dict[tuple[Mode, Case], list[Group]] = {}

    def sort(self, found: Sequence[Disagreement], time_is_up: Callable[[], bool]) -> list[Disagreement]:
        """Returns those for which there was no time. It always finds time for one."""
        queue = _varied_order(found)
        for disagreement in bar("Shrinking and explaining", iterable=queue, total=len(found)):
            for group in self._groups_for(disagreement):
                group.add(*disagreement)
            if time_is_up():
                break
        return list(queue)

    def faults(self) -> Iterator[Group]:
        """The groups, with each group of characters parted into the sets that they belong to."""
        for group in self.groups.values():
            yield from map(
                self._with_an_example, self._parted(group) if group.scope == "characters" else [group]
            )

    def _parted(self, group: Group) -> Iterator[Group]:
        assert group.experiment, "only an experiment blames a character"
        left = set(group.characters)
        mode, _, _ = next(iter(group.witnesses.values()))
        for found in self.laboratory.character_sets(group.experiment, mode, left):
            yield group.part(found.members, found)
            left -= found.members
        if (rest := group.part(left, None)).count:
            yield rest

    def _with_an_example(self, group: Group) -> Group:
        """Most inputs are recognised without being shrunk, so a group can lack one."""
        if not group.examples:
            mode, case, answer = next(iter(group.witnesses.values()))
            self._keep([group], mode, *self.shrink(mode, case, answer))
        return group

    def _groups_for(self, disagreement: Disagreement) -> list[Group]:
        """Each new rule joins the baseline, and the input is then shrunk again, until nothing of it is unexplained."""
        _, mode, case, actual = disagreement
        if isinstance(actual, Failure):
            return [self._group_for_failure(mode, case, actual)]
        found: list[Group] = []
        while not (causes := self.laboratory.recognise((mode, case, actual))):
            groups, learnt_a_rule = self._diagnose(mode, *self.shrink(mode, case, actual))
            found += groups
            if not learnt_a_rule:
                break
        return once(found + self.groups.of_trials(causes))

    def _diagnose(self, mode: Mode, small: Case, answer: Answer) -> tuple[list[Group], bool]:
        """The groups of a shrunk input, and whether it taught a new rule."""
        assert isinstance(answer, bytes), "shrinking keeps the kind of failure"
        if (mode, small) in self._diagnosed:
            return self._diagnosed[mode, small], False
        known = self.laboratory.recognise((mode, small, answer))
        causes, is_new_rule = (
            Explanation(known, False) if known else self.laboratory.investigate((mode, small, answer))
        )
        groups = self.groups.of_trials(causes) or [self.groups.of_unknown(mode, small)]
        self._keep(groups, mode, small, answer)
        if is_new_rule:
            self._diagnosed.clear()  # Against the new baseline, they may have other causes.
        else:
            self._diagnosed[mode, small] = groups
        return groups, is_new_rule

    def _group_for_failure(self, mode: Mode, case: Case, failure: Failure) -> Group:
        group = self.groups.named(failure.kind)
        # Each step of shrinking a crash or a hang costs a restart.
        most = KEPT_EXAMPLES if failure.kind in ("error", "rubbish") else 2
        is_known = any(characters_of(small) in characters_of(case) for _, small in group.examples)
        if not is_known and len(group.examples) < most:
            self._keep([group], mode, *self.shrink(mode, case, failure))
        return group

    def _keep(self, groups: Sequence[Group], mode: Mode, case: Case, actual: Answer) -> None:
        for group in groups:
            if (
                len(characters_of(case)) <= 4
                and group.scope != "characters"
                and TASKS[mode.task].blames_characters
            ):
                group.characters.update(c for c in characters_of(case) if c != PLAINEST and not c.isascii())
            if len(group.examples) < KEPT_EXAMPLES:
                group.examples[mode, case] = actual

    def shrink(
        self, mode: Mode, case: Case, actual: Answer, given: Sequence[Trial] = ()
    ) -> tuple[Case, Answer]:
        """The smallest input that fails in the same way, other than by known rules and the `given` changes."""
        answers = {case: actual}

        def first_failing(cases: Sequence[Case]) -> Case | None:
            cases = self._reference.admitted(mode, cases)
            seen = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
            for tried, expected, answer in zip(
                cases, self._reference.answers(mode, cases), seen, strict=False
            ):
                if agrees(expected, answer) or _kind(answer) != _kind(actual):
                    continue
                if isinstance(answer, Failure) or not self.laboratory.explains((mode, tried, answer), given):
                    answers[tried] = answer
                    return tried
            return None

        deadline = monotonic() + SHRINK_SECONDS
        search = patient(first_failing, lambda: monotonic() > deadline or self._candidate.is_late)
        small = TASKS[mode.task].shrink(case, search, self._reference)
        return small, answers[small]
