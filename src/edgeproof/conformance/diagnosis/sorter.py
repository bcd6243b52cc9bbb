"""Sorting disagreements into groups by cause, shrinking only those that no known cause explains."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.experiment import Experiment
from edgeproof.conformance.diagnosis.laboratory import Laboratory
from edgeproof.conformance.diagnosis.shrink import PLAINEST, shrink
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.schedule import CASE_OVERHEAD, ORDINARY
from edgeproof.conformance.search.searcher import Disagreement
from edgeproof.conformance.search.unicode_inputs import swept_character
from edgeproof.progress import bar

SHRINK_SECONDS = 8.0
KEPT_EXAMPLES = 8
UNKNOWN = "unknown"
_FAILURE_CAUSES = {
    "crash": "the candidate crashes",
    "hang": "the candidate hangs",
    "flood": "the candidate floods standard error",
    "rubbish": "the candidate prints something that is not an answer",
    "error": "the candidate reports an error",
}
_CLASS_NAMES = {
    "C": "control",
    "Z": "space",
    "M": "mark",
    "S": "symbol",
    "P": "punctuation",
    "N": "number",
    "L": "letter",
}


@dataclass
class Group:
    id: str
    stage: str
    cause: str
    count: int = 0
    examples: dict[tuple[Mode, Case], Answer] = field(default_factory=dict)  # Shrunk, first found first.
    characters: set[str] = field(default_factory=set)
    sentences: set[str] = field(default_factory=set)


def _kind(answer: Answer) -> str:
    return answer.kind if isinstance(answer, Failure) else "mismatch"


def _shape(mode: Mode, case: Case) -> str:
    """Unexplained inputs are grouped by the oddest class in them, so accepting one does not accept all."""
    text = characters_of(case)
    classes = {unicodedata.category(character)[0] for character in text}
    name = (
        "long"
        if len(text) > 48
        else next((name for key, name in _CLASS_NAMES.items() if key in classes), "empty")
    )
    return name if mode.task == "encode" else mode.task


def _varied_order(found: Sequence[Disagreement]) -> Iterator[Disagreement]:
    """Every sort of input gets equal effort, so that time running out costs counts and not causes."""
    spent: Counter[object] = Counter()
    ranked = []
    for disagreement in sorted(found, key=lambda d: len(characters_of(d.case))):
        generator, mode, case, actual = disagreement
        text = characters_of(case)
        oddest = unicodedata.category(max(text[:64], default=" "))
        is_full = isinstance(actual, bytes) and mode.task == "pair" and actual.endswith(b"1")
        sort = (generator, mode, _kind(actual), oddest[0], is_full, min(len(text).bit_length(), 5))
        spent[sort] += CASE_OVERHEAD + len(text)
        ranked.append((0 if generator == ORDINARY else spent[sort], disagreement))
    return (disagreement for _, disagreement in sorted(ranked, key=lambda entry: entry[0]))


class Sorter:
    def __init__(self, candidate: Candidate, reference: Reference) -> None:
        self._candidate, self._reference = candidate, reference
        self.laboratory = Laboratory(candidate, reference)
        self.groups: dict[str, Group] = {}
        self._verdicts: dict[tuple[Mode, Case], list[Group]] = {}

    def sort(self, found: Sequence[Disagreement], time_is_up: Callable[[], bool]) -> list[Disagreement]:
        """Returns those for which there was no time. It always finds time for one."""
        queue = _varied_order(found)
        for disagreement in bar("Shrinking and explaining", iterable=queue, total=len(found)):
            text = characters_of(disagreement.case)
            for group in self._groups_for(disagreement):
                group.count += 1
                group.characters.update(
                    swept_character(disagreement.case) or (text if len(text) == 1 else "")
                )
                if disagreement.generator == ORDINARY:
                    group.sentences.add(text)
            if time_is_up():
                break
        return list(queue)

    def _group(self, id: str, stage: str, cause: str) -> Group:
        return self.groups.setdefault(id, Group(id, stage, cause))

    def _of(self, causes: Sequence[Experiment]) -> list[Group]:
        return [self._group(cause.id, cause.stage, cause.cause) for cause in causes]

    def _groups_for(self, disagreement: Disagreement) -> list[Group]:
        _, mode, case, actual = disagreement
        if isinstance(actual, Failure):
            group = self._group(actual.kind, UNKNOWN, _FAILURE_CAUSES[actual.kind])
            # Each step of shrinking these can cost a restart.
            known = any(characters_of(small) in characters_of(case) for _, small in group.examples)
            if not known and len(group.examples) < (
                KEPT_EXAMPLES if actual.kind in ("error", "rubbish") else 2
            ):
                self._keep([group], mode, *self._shrink(mode, case, actual))
            return [group]
        learnt: list[Group] = []
        while not (causes := self.laboratory.recognise((mode, case, actual))):
            small, answer = self._shrink(mode, case, actual)
            assert isinstance(answer, bytes)
            if (mode, small) in self._verdicts:
                return _once(learnt + self._verdicts[mode, small])
            causes, joined_baseline = self.laboratory.recognise((mode, small, answer)), False
            if not causes:
                causes, joined_baseline = self.laboratory.investigate((mode, small, answer))
            groups = self._of(causes) or [self._group(f"{UNKNOWN}-{_shape(mode, small)}", UNKNOWN, UNKNOWN)]
            self._keep(groups, mode, small, answer)
            learnt += groups
            if not joined_baseline:
                self._verdicts[mode, small] = groups
                break
            self._verdicts.clear()
        return _once(learnt + self._of(causes))

    def _keep(self, groups: Sequence[Group], mode: Mode, case: Case, actual: Answer) -> None:
        for group in groups:
            if len(characters_of(case)) <= 4:
                group.characters.update(c for c in characters_of(case) if c != PLAINEST and not c.isascii())
            if len(group.examples) < KEPT_EXAMPLES:
                group.examples[mode, case] = actual

    def _shrink(self, mode: Mode, case: Case, actual: Answer) -> tuple[Case, Answer]:
        answers = {case: actual}
        laboratory = self.laboratory

        def first_failing(cases: Sequence[Case]) -> Case | None:
            given = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
            for tried, expected, answer in zip(
                cases, self._reference.answers(mode, cases), given, strict=False
            ):
                if answer == expected or _kind(answer) != _kind(actual):
                    continue
                unchanged = laboratory.baseline is laboratory.original
                if (
                    isinstance(answer, Failure)
                    or unchanged
                    or not laboratory.baseline.gives(mode, tried, answer)
                ):
                    answers[tried] = answer
                    return tried
            return None

        deadline = monotonic() + SHRINK_SECONDS
        least = self._reference.pair_encoder.least_max_len if mode.task == "pair" else 0
        small = shrink(case, first_failing, least, lambda: monotonic() > deadline)
        return small, answers[small]


def _once(groups: Sequence[Group]) -> list[Group]:
    return list({group.id: group for group in groups}.values())
