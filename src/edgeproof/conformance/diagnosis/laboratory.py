"""What the sorting of disagreements asks of experiments. This base knows none: it serves a reference without stages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edgeproof.conformance.diagnosis.experiment import CharacterEdit, Described, Edit, Experiment, Facts
from edgeproof.conformance.protocol import Case, Mode

LONGEST_FOR_LOCAL = 400
UNICODE_VERSION = "unicode-version"
Observation = tuple[Mode, Case, bytes]  # With the candidate's answer.


class Trial(NamedTuple):
    experiment: Experiment
    edit: Edit

    @property
    def character(self) -> str | None:
        return self.edit.character if isinstance(self.edit, CharacterEdit) else None

    @property
    def own_facts(self) -> Facts:
        return self.edit.facts if isinstance(self.edit, Described) else {}


class Explanation(NamedTuple):
    trials: list[Trial]
    is_general: bool  # They are rules that hold everywhere, and have joined the baseline.


class CharacterSet(NamedTuple):
    """Characters that the candidate treats alike, named by what they share."""

    slug: str
    name: str
    members: set[str]  # Those that were seen to.
    example: Observation
    predicted_inside: int  # How many fresh inputs bore the name out.
    predicted_outside: int = 0


class Laboratory:
    def explains(self, seen: Observation, given: Sequence[Trial] = ()) -> bool:
        """Whether the rules confirmed so far, with the `given` local changes, reproduce this answer."""
        return False

    def recognise(
        self, seen: Observation, given: Sequence[Trial] = (), longest: int = LONGEST_FOR_LOCAL
    ) -> list[Trial]:
        """The causes confirmed so far that together reproduce this answer.

        They are the rules that it needs, the local changes that are `given`, and at most one more.
        """
        return []

    def investigate(self, seen: Observation) -> Explanation:
        """The causes of a shrunk disagreement, if experiments confirm any."""
        return Explanation([], False)

    def character_sets(self, experiment: Experiment, mode: Mode, seen: Iterable[str]) -> list[CharacterSet]:
        """The named sets to which the characters that this experiment explains belong."""
        return []

    def alone(self, trials: Iterable[Trial], mode: Mode, case: Case) -> bytes | None:
        """The answer of a reference that has these faults and no others."""
        return None

    def second_opinion(self, mode: Mode, case: Case) -> list[int | None] | None:
        """SentencePiece's ids, where there is such a model and it can be asked."""
        return None
