"""Grouping a hunt's mismatches by cause. Only those that no known cause explains are shrunk."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.corpus import SENTENCE_CATEGORY
from edgeproof.conformance.diagnosis.diagnoser import Diagnoser, Explanation
from edgeproof.conformance.diagnosis.experiment import Change, Observation
from edgeproof.conformance.diagnosis.groups import Group, Groups, distinct
from edgeproof.conformance.diagnosis.shrink import batched_search
from edgeproof.conformance.diagnosis.tokenizer.diagnoser import TokenizerDiagnoser
from edgeproof.conformance.diagnosis.variations import variations_for
from edgeproof.conformance.protocol import CHAT, Answer, Case, Failure, Mode, agrees, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.schedule import CASE_OVERHEAD
from edgeproof.conformance.search.searcher import Disagreement
from edgeproof.system.progress import bar

SHRINK_SECONDS = 8.0
KEPT_EXAMPLES = 8


def open_diagnoser(candidate: Candidate, reference: Reference, task: str) -> Diagnoser:
    if task == CHAT.task and not reference.files.command:
        from edgeproof.conformance.diagnosis.chat.diagnoser import ChatDiagnoser

        return ChatDiagnoser(candidate, reference)
    if reference.stages:
        return TokenizerDiagnoser(candidate, reference, reference.stages)
    return Diagnoser()


def _failure_kind(answer: Answer) -> str:
    return answer.kind if isinstance(answer, Failure) else "mismatch"


def _bucket(disagreement: Disagreement) -> object:
    """Mismatches in one bucket probably have the same cause."""
    generator, mode, case, actual = disagreement
    text = characters_of(case)
    character_class = unicodedata.category(max(text[:64], default=" "))[0]
    answer_class = variations_for(mode).answer_class(actual) if isinstance(actual, bytes) else None
    length_class = min(len(text).bit_length(), 5)
    return generator, mode, _failure_kind(actual), character_class, answer_class, length_class


def _varied_order(found: Sequence[Disagreement]) -> Iterator[Disagreement]:
    """Ordinary sentences first, then equal effort for every bucket, shortest inputs first.

    If time runs out, the counts are then too low, but a cause is unlikely to be missed.
    """
    spent: Counter[object] = Counter()
    ranked = []
    for disagreement in sorted(found, key=lambda each: len(characters_of(each.case))):
        bucket = _bucket(disagreement)
        spent[bucket] += CASE_OVERHEAD + len(characters_of(disagreement.case))
        ranked.append((0 if disagreement.generator == SENTENCE_CATEGORY else spent[bucket], disagreement))
    return (disagreement for _, disagreement in sorted(ranked, key=lambda entry: entry[0]))


class Triage:
    def __init__(self, candidate: Candidate, reference: Reference, task: str) -> None:
        self._candidate, self._reference = candidate, reference
        self.diagnoser = open_diagnoser(candidate, reference, task)
        self.groups = Groups()
        self._diagnosed: dict[tuple[Mode, Case], list[Group]] = {}  # By shrunk input.

    def add_all(self, found: Sequence[Disagreement], time_is_up: Callable[[], bool]) -> list[Disagreement]:
        """Add mismatches to their groups until time is up, and return the rest. At least one is always added."""
        ordered = list(_varied_order(found))
        for done, disagreement in enumerate(bar("Shrinking and explaining", iterable=ordered), 1):
            for group in self._groups_for(disagreement):
                group.add(*disagreement)
            if time_is_up():
                return ordered[done:]
        return []

    def faults(self) -> Iterator[Group]:
        """One group for each fault. A group of characters is split into the named sets that they belong to."""
        for group in self.groups.values():
            parts = self._split_by_character_set(group) if group.scope == "characters" else [group]
            yield from map(self._with_an_example, parts)

    def _split_by_character_set(self, group: Group) -> Iterator[Group]:
        assert group.experiment, "only an experiment attributes a fault to a character"
        remaining = set(group.characters)
        mode, _, _ = next(iter(group.first_inputs.values()))
        for found in self.diagnoser.character_sets(group.experiment, mode, remaining):
            yield group.part(found.members, found)
            remaining -= found.members
        if (rest := group.part(remaining, None)).count:
            yield rest

    def _with_an_example(self, group: Group) -> Group:
        """A group can lack a shrunk example, since most inputs are recognised without shrinking."""
        if not group.examples:
            mode, case, answer = next(iter(group.first_inputs.values()))
            self._keep_example([group], mode, *self.shrink(mode, case, answer))
        return group

    def _groups_for(self, disagreement: Disagreement) -> list[Group]:
        """If shrinking finds a new rule, the input is shrunk again, since it may hold a further fault."""
        _, mode, case, actual = disagreement
        if isinstance(actual, Failure):
            return [self._group_for_failure(mode, case, actual)]
        found: list[Group] = []
        while not (causes := self.diagnoser.recognise(Observation(mode, case, actual))):
            groups, is_new_rule = self._diagnose(mode, *self.shrink(mode, case, actual))
            found += groups
            if not is_new_rule:
                break
        return distinct(found + self.groups.of_changes(causes))

    def _diagnose(self, mode: Mode, shrunk: Case, answer: Answer) -> tuple[list[Group], bool]:
        """The groups of a shrunk input, and whether it added a rule to the baseline."""
        assert isinstance(answer, bytes), "shrinking keeps the kind of failure"
        if (mode, shrunk) in self._diagnosed:
            return self._diagnosed[mode, shrunk], False
        seen = Observation(mode, shrunk, answer)
        known = self.diagnoser.recognise(seen)
        causes, is_new_rule = Explanation(known, False) if known else self.diagnoser.investigate(seen)
        groups = self.groups.of_changes(causes) or [self.groups.of_unknown(mode, shrunk)]
        self._keep_example(groups, mode, shrunk, answer)
        if is_new_rule:
            self._diagnosed.clear()  # With the new baseline, those inputs may have other causes.
        else:
            self._diagnosed[mode, shrunk] = groups
        return groups, is_new_rule

    def _group_for_failure(self, mode: Mode, case: Case, failure: Failure) -> Group:
        group = self.groups.named(failure.kind)
        # Each step of shrinking a crash or a hang costs a restart, so those get fewer examples.
        most = KEPT_EXAMPLES if failure.kind in ("error", "rubbish") else 2
        is_known = any(characters_of(shrunk) in characters_of(case) for _, shrunk in group.examples)
        if not is_known and len(group.examples) < most:
            self._keep_example([group], mode, *self.shrink(mode, case, failure))
        return group

    def _keep_example(self, groups: Sequence[Group], mode: Mode, shrunk: Case, actual: Answer) -> None:
        text = characters_of(shrunk)
        shows_characters = len(text) <= 4 and variations_for(mode).tracks_characters
        for group in groups:
            if shows_characters and group.scope != "characters":
                group.characters.update(character for character in text if not character.isascii())
            if len(group.examples) < KEPT_EXAMPLES:
                group.examples[mode, shrunk] = actual

    def shrink(
        self, mode: Mode, case: Case, actual: Answer, given: Sequence[Change] = ()
    ) -> tuple[Case, Answer]:
        """The smallest input that fails in the same way, and its answer.

        An input does not count as failing if the baseline, with the `given` changes, explains it.
        """
        answers = {case: actual}

        def first_failing(cases: Sequence[Case]) -> Case | None:
            cases = self._reference.answerable(mode, cases)
            theirs = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
            ours = self._reference.answers(mode, cases)
            for tried, expected, answer in zip(cases, ours, theirs, strict=False):
                if agrees(expected, answer) or _failure_kind(answer) != _failure_kind(actual):
                    continue
                if isinstance(answer, bytes) and self.diagnoser.explains(
                    Observation(mode, tried, answer), given
                ):
                    continue
                answers[tried] = answer
                return tried
            return None

        deadline = self._candidate.clock() + SHRINK_SECONDS
        find_failing = batched_search(
            first_failing, lambda: self._candidate.clock() > deadline or self._candidate.is_late
        )
        shrunk = variations_for(mode).shrink(case, find_failing, self._reference)
        return shrunk, answers[shrunk]
