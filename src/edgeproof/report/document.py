"""The report's content, apart from its form. Every string in it is plain text, to be escaped by the template."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pandas as pd

from edgeproof.results.record import Result

Row = dict[str, Any]  # By column heading.
OUT_OF_DATE = "out of date"
_TONES = {
    "good": ("identical", "pass", "confirmed", "faster", "accelerated", "ship"),
    "bad": ("differs", "different", "fail", "failed", "refuted", "slower", "new", "incomplete", "not run"),
    "warn": (
        "accepted",
        "partly checked",
        "partial",
        "inconclusive",
        "unconfirmed",
        "nothing to ship",
        OUT_OF_DATE,
    ),
}
BADGE_COLUMNS = ("status", "verdict", "quality", "placement")


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words), "plain")


@dataclass
class Note:
    type: ClassVar[str] = "note"
    text: str
    warning: bool = False


@dataclass
class Table:
    """Also written as tables/NAME.csv, with its numbers unrounded."""

    type: ClassVar[str] = "table"
    name: str
    title: str
    frame: pd.DataFrame
    formats: Mapping[str, str]
    folded: bool = False
    most_rows: int = 200  # In the page. With 0, it is only offered as a file.

    @classmethod
    def of(cls, name: str, title: str, rows: Iterable[Row], folded: bool = False, **formats: str) -> "Table":
        """A format's keyword is the first word of its columns. Columns with nothing in them are dropped."""
        frame = pd.DataFrame(list(rows), dtype=object).dropna(axis="columns", how="all")
        first_words = {column: re.split(r"\W", column)[0].lower() for column in frame}
        return cls(
            name,
            title,
            frame,
            {c: formats[word] for c, word in first_words.items() if word in formats},
            folded,
        )

    def showing(self, most_rows: int) -> "Table":
        return replace(self, most_rows=most_rows)

    def shown(self, column: str, value: Any) -> str:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return "–"
        return format(value, self.formats[column]) if column in self.formats else str(value)

    def rows(self, most: int) -> list[list[tuple[str, str]]]:
        columns = list(self.frame)
        values = self.frame.head(most).itertuples(index=False)
        return [[(c, self.shown(c, value)) for c, value in zip(columns, row, strict=True)] for row in values]


@dataclass
class Figure:
    type: ClassVar[str] = "figure"
    title: str
    svg: str
    caption: str
    results: Sequence[Result]  # Those that hold its raw samples.


@dataclass
class Difference:
    type: ClassVar[str] = "difference"
    id: str
    status: str
    heading: str
    cause: str
    input: str
    code_points: str
    expected: list[str]
    actual: list[str]
    first: int
    notes: list[str]
    remedy: str | None
    prompts: Sequence[Sequence[tuple[str, bool]]]  # Both sides', in stretches that differ or not.
    bug_report: str


@dataclass
class Listing:
    """Lines to copy."""

    type: ClassVar[str] = "listing"
    title: str
    text: str
    file: str | None = None  # Its name in the report's folder, if it is written there too.


Block = Note | Table | Figure | Difference | Listing


@dataclass
class Section:
    """It opens with its answer. Its figures come next, and then its tables."""

    title: str
    answer: str = ""
    blocks: list[Block] = field(default_factory=list)
    parts: list["Section"] = field(default_factory=list)
    folded: bool = False
    is_outdated: bool = False  # The page then takes the colour out of its badges.

    def tables(self) -> list[Table]:
        own = [block for block in self.blocks if isinstance(block, Table)]
        return own + [table for part in self.parts for table in part.tables()]


@dataclass
class Verdict:
    """One line of the first screen."""

    badge: str
    subject: str
    detail: str = ""
    section: str = ""  # The title of its evidence, where that is not its card's.


@dataclass
class Card:
    title: str
    section: str
    verdicts: list[Verdict]
    is_wide: bool = False
    opening: str = ""  # A sentence above its lines.
    lists_all: bool = False  # Otherwise report.md and verdicts.txt stop after the first few lines.
