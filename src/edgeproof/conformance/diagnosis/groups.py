"""Disagreements gathered by cause, with how far each cause reaches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import unicodedata2 as unicodedata

from edgeproof.conformance.diagnosis.laboratory import Trial
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, characters_of, describe_input
from edgeproof.conformance.search.schedule import ORDINARY
from edgeproof.conformance.search.unicode_inputs import swept_character
from edgeproof.system.files import content_key
from edgeproof.system.text import quoted_input

UNKNOWN = "unknown"
CORPUS = "corpus"
LISTED_INPUTS = 10_000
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
    """`scope` is what, beside the id, makes up the fault: nothing for a `rule`, else its `characters` or `inputs`."""

    id: str
    stage: str
    cause: str
    scope: str = "inputs"
    count: int = 0
    examples: dict[tuple[Mode, Case], Answer] = field(default_factory=dict)  # Shrunk, first found first.
    characters: set[str] = field(default_factory=set)
    sentences: set[str] = field(default_factory=set)
    corpus_rows: int = 0
    inputs: dict[str, str] = field(default_factory=dict)  # A preview of each, by its key.
    unlisted_inputs: int = 0

    def add(self, source: str, mode: Mode, case: Case, is_fixed: bool = False) -> None:
        """`source` is the generator, or the category of a case that `is_fixed` in a TSV."""
        text = characters_of(case)
        self.count += 1
        self.corpus_rows += source == CORPUS
        if source == ORDINARY:
            self.sentences.add(text)
        if self.scope == "characters":
            return
        if mode.task != "decode":
            self.characters.update(swept_character(case) or (text if len(text) == 1 else ""))
        # The inputs that a search makes up for a rule are endless, and say no more than the rule does.
        if self.scope == "inputs" or is_fixed or source in (ORDINARY, CORPUS):
            if len(self.inputs) < LISTED_INPUTS:
                self.inputs[content_key(mode, case)] = quoted_input(describe_input(mode, case))
            else:
                self.unlisted_inputs += 1


def _shape(mode: Mode, case: Case) -> str:
    """Unexplained inputs are grouped by the oddest class in them, so accepting one does not accept all."""
    if mode.task != "encode":
        return mode.task
    text = characters_of(case)
    if len(text) > 48:
        return "long"
    classes = {unicodedata.category(character)[0] for character in text}
    return next((name for key, name in _CLASS_NAMES.items() if key in classes), "empty")


class Groups(dict[str, Group]):
    """By id. Asking for a group makes it."""

    def named(self, id: str, cause: str) -> Group:
        return self.setdefault(id, Group(id, UNKNOWN, cause))

    def of_failure(self, failure: Failure) -> Group:
        return self.named(failure.kind, _FAILURE_CAUSES[failure.kind])

    def of_unknown(self, mode: Mode, shrunk: Case) -> Group:
        return self.named(f"{UNKNOWN}-{_shape(mode, shrunk)}", UNKNOWN)

    def of_trials(self, trials: Iterable[Trial]) -> list[Group]:
        """Each trial's character counts as hit."""
        found = []
        for trial in trials:
            cause = trial.experiment
            scope = "characters" if trial.character else "rule" if cause.scope == "rule" else "inputs"
            found.append(self.setdefault(cause.id, Group(cause.id, cause.stage, cause.cause, scope)))
            found[-1].characters.update(trial.character or "")
        return found


def once(groups: Iterable[Group]) -> list[Group]:
    return list({group.id: group for group in groups}.values())
