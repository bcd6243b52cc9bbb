"""Counting the inputs that the reference refuses, by reason, so that no result passes over them in silence."""

import re
from collections.abc import Iterable, Sequence

from edgeproof.conformance.corpus import CORPUS_CATEGORY
from edgeproof.results.conformance import CorpusRows, LeftOut

LISTED_LINES = 1000
# A reason can quote its input, so there can be as many as there are inputs.
LISTED_REASONS, OTHER_REASONS = 20, "other reasons"
BUILT_IN = "built-in"
# Values of a TSV's header. They hold no comma or quote of ours, which a spreadsheet would escape.
_LEFT_OUT = re.compile(r"(\d{1,12}) (corpus|built-in)(?: at lines((?: \d{1,12})+))?: (.*)")
_CORPUS_ROWS = re.compile(r"(\d{1,12}) read and (\d{1,12}) left out")


class LeftOutTally:
    def __init__(self) -> None:
        self._by_reason: dict[tuple[bool, str], LeftOut] = {}
        self._rows_read = self._rows_kept = 0
        self._last_read: int | None = None
        self._last_kept: int | None = None

    def add(self, lines: Sequence[int | None], refusals: Sequence[str | None]) -> None:
        """For each input: its line in the user's corpus if it has one, and the reason if it was refused.

        One row can give several pairs, which come one after another. It is left out if all of them are refused.
        """
        for line, reason in zip(lines, refusals, strict=True):
            if line is not None and line != self._last_read:
                self._rows_read, self._last_read = self._rows_read + 1, line
            if reason is not None:
                self._count(line is not None, reason, 1, [] if line is None else [line])
            elif line is not None and line != self._last_kept:
                self._rows_kept, self._last_kept = self._rows_kept + 1, line

    def add_records(self, left_out: Iterable[LeftOut], rows: CorpusRows | None) -> None:
        """Add what a shard, or a TSV's header, has counted."""
        for each in left_out:
            self._count(each.is_from_corpus, each.reason, each.count, each.lines)
        if rows:
            self._rows_read += rows.read
            self._rows_kept += rows.read - rows.left_out

    def _count(self, is_from_corpus: bool, reason: str, count: int, lines: list[int]) -> None:
        reasons = [known for from_corpus, known in self._by_reason if from_corpus == is_from_corpus]
        if reason not in reasons and len(reasons) >= LISTED_REASONS:
            reason = OTHER_REASONS
        fresh = LeftOut(is_from_corpus=is_from_corpus, reason=reason, count=0, lines=[])
        record = self._by_reason.setdefault((is_from_corpus, reason), fresh)
        record.count += count
        if len(record.lines) < LISTED_LINES:
            record.lines = sorted({*record.lines, *lines})

    def records(self) -> list[LeftOut]:
        return sorted(self._by_reason.values(), key=lambda each: (not each.is_from_corpus, -each.count))

    def corpus_rows(self) -> CorpusRows | None:
        if not self._rows_read:
            return None
        return CorpusRows(read=self._rows_read, left_out=self._rows_read - self._rows_kept)

    def header(self) -> list[tuple[str, str]]:
        """The keys and values that a TSV records. There are none if nothing was left out."""
        settings = []
        if self._by_reason and (rows := self.corpus_rows()):
            settings.append(("corpus_rows", f"{rows.read} read and {rows.left_out} left out"))
        for each in self.records():
            source = CORPUS_CATEGORY if each.is_from_corpus else BUILT_IN
            lines = f" at lines {' '.join(map(str, each.lines))}" if each.lines else ""
            settings.append(("left_out", f"{each.count} {source}{lines}: {each.reason}"))
        return settings

    def add_setting(self, key: str, value: str) -> None:
        """Read one that `header` wrote. Any other is an ordinary comment."""
        if key == "corpus_rows" and (rows := _CORPUS_ROWS.fullmatch(value)):
            self.add_records([], CorpusRows(read=int(rows[1]), left_out=int(rows[2])))
        if key == "left_out" and (found := _LEFT_OUT.fullmatch(value)):
            count, source, lines, reason = found.groups("")
            self._count(source == CORPUS_CATEGORY, reason, int(count), list(map(int, lines.split())))

    def nothing_left_message(self) -> str:
        reasons = "".join(f" One reason: {each.reason}" for each in self.records()[:1])
        return f"The reference refuses every input, so nothing can be compared.{reasons}"
