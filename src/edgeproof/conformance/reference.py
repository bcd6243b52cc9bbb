"""The reference: the tokenizer whose ids are right by definition. Each format is one file of references/."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgeproof.conformance.protocol import Case, Mode
from edgeproof.conformance.tasks import TASKS
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.system.files import Json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from edgeproof.conformance.pairs import PairEncoder


class Stages(NamedTuple):
    """An equivalent Hugging Face tokenizer and its JSON. Causes are found by changing its stages one by one."""

    tokenizer: "Tokenizer"
    spec: Json


class Reference:
    """`Reference(tokenizer)` gives the subclass for that tokenizer's format, as `Path()` does for the system."""

    files: ModelFiles

    def __new__(cls, tokenizer: str | Path) -> "Reference":
        from edgeproof.conformance.references import format_of

        files = ModelFiles(str(tokenizer))
        reference = super().__new__(format_of(files) if cls is Reference else cls)
        reference.files = files
        return reference

    def __init__(self, tokenizer: str | Path) -> None:
        """A format loads `self.files` here."""

    def __getnewargs__(self) -> tuple[str]:
        return (self.files.pinned,)

    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        raise NotImplementedError

    def fingerprint(self) -> dict[str, str]:
        """`tokenizer_sha256`, and the version of the library that reads the file."""
        raise NotImplementedError

    def encode(self, mode: Mode, texts: Sequence[str]) -> list[list[int]]:
        raise NotImplementedError

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        """Special tokens included."""
        raise NotImplementedError

    def vocabulary(self) -> dict[int, str]:
        """Each token's spelling, by its id."""
        raise NotImplementedError

    @property
    def added_tokens(self) -> list[str]:
        return []

    @property
    def stages(self) -> Stages | None:
        """Without them, a hunt still finds and shrinks, and every cause is unknown."""
        return None

    @property
    def pair_encoder(self) -> "PairEncoder":
        raise EdgeproofError(f"{self.files.pinned} has no pair template. Pairs need a tokenizer.json.")

    @property
    def has_segments(self) -> bool:
        """Whether its pair template tells the query from the document by token type."""
        return False

    @cached_property
    def identity(self) -> dict[str, str]:
        """A local path is left out: it would make equal references differ."""
        return ({"tokenizer": self.files.pinned} if self.files.repo else {}) | self.fingerprint()

    @cached_property
    def spellings(self) -> dict[int, str]:
        return self.vocabulary()

    def requests(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        """What a candidate is sent."""
        return TASKS[mode.task].requests(self, mode, cases)

    def answers(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        return TASKS[mode.task].answers(self, mode, cases)

    def pair_length(self, query: str, document: str) -> int:
        """How many tokens the pair takes before truncation and padding."""
        sides = self.encode(Mode(add_special=False), [query, document])
        return sum(map(len, sides)) + self.pair_encoder.template_length
