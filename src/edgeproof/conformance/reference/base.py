"""`Reference`: opens a tokenizer in any format, and gives the right answer for any task."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from edgeproof.config.values import TRUNCATIONS
from edgeproof.conformance.protocol import Case, Mode
from edgeproof.conformance.reference_tokenizer import ReferenceOptions, ReferenceTokenizer
from edgeproof.conformance.tasks import TASKS
from edgeproof.errors import EdgeproofError, nearest
from edgeproof.models.locate import ModelFiles

NO_OPTIONS = ReferenceOptions()
# The package's `__init__.py` registers the formats here. The first that recognises the files reads them.
FORMATS: list[type["Reference"]] = []


class Reference(ReferenceTokenizer):
    """The tokenizer whose ids are right by definition.

    `tokenizer` is a tokenizer's file, its folder, a hub id, or `command:CMD`. The result is an instance of the
    subclass for that format, much as `Path()` returns a `PosixPath`.
    """

    takes_a_pattern: ClassVar[bool] = False

    def __new__(cls, tokenizer: str | Path, options: ReferenceOptions = NO_OPTIONS) -> "Reference":
        files = ModelFiles(str(tokenizer))
        subclass = next(each for each in FORMATS if each.recognises(files)) if cls is Reference else cls
        reference = super().__new__(subclass)
        reference.files, reference.options = files, options
        return reference

    def __init__(self, tokenizer: str | Path, options: ReferenceOptions = NO_OPTIONS) -> None:
        if (options.family or options.pattern) and not self.takes_a_pattern:
            raise EdgeproofError(
                f"A family or a pattern is for a tiktoken rank file, but {tokenizer} is not one."
            )
        if options.truncation not in TRUNCATIONS:
            raise EdgeproofError(
                f"Unknown truncation '{options.truncation}'. {nearest(options.truncation, TRUNCATIONS)}"
            )
        self.load()

    def __getnewargs__(self) -> tuple[str]:
        return (self.files.pinned,)

    # ---- What a format defines, beside the methods of ReferenceTokenizer

    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        raise NotImplementedError

    def load(self) -> None:
        """Read `self.files`."""

    def fingerprint(self) -> dict[str, str]:
        """`tokenizer_sha256`, and the version of the library that reads the file."""
        raise NotImplementedError

    def can_do(self, task: str) -> bool:
        return True

    # ---- For every format

    @cached_property
    def identity(self) -> dict[str, str]:
        """What a TSV or a result records about it. A local path is left out, since it differs between machines."""
        hub_id = {"tokenizer": self.files.pinned} if self.files.repo else {}
        return hub_id | self.fingerprint()

    def refusals(self, mode: Mode, cases: Sequence[Case]) -> list[str | None]:
        """For each input, the reason why the reference refuses it, or None. Refused inputs are never compared."""
        return TASKS[mode.task].refusals(self, cases)

    def can_answer(self, mode: Mode, cases: Sequence[Case]) -> list[bool]:
        return [reason is None for reason in self.refusals(mode, cases)]

    def answerable(self, mode: Mode, cases: Sequence[Case]) -> list[Case]:
        """The cases that the reference does not reject."""
        return [case for case, can in zip(cases, self.can_answer(mode, cases), strict=True) if can]

    def requests(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        """The line that a candidate is sent for each case."""
        return TASKS[mode.task].requests(self, mode, cases)

    def answers(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        """The line that a correct candidate prints for each case."""
        return TASKS[mode.task].answers(self, mode, cases)


def parsing_controls(
    controls: dict[str, int], encode: Callable[[str], list[int]]
) -> Callable[[str], list[int]]:
    """Wrap `encode` so that it parses control tokens in a text, which SentencePiece and Tekken never do."""
    longest_first = sorted(controls, key=len, reverse=True)
    finder = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode_prompt(text: str) -> list[int]:
        parts = filter(None, finder.split(text))
        return [id for part in parts for id in ([controls[part]] if part in controls else encode(part))]

    return encode_prompt
