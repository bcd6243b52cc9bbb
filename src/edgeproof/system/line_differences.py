"""The first lines in which two texts differ, cut to what a terminal can show."""

from difflib import SequenceMatcher
from itertools import islice, zip_longest
from os.path import commonprefix

SHOWN_LINES = 3
_LEAD, _WIDTH = 20, 60  # In characters: what is shown before a difference, and in all.


def _excerpt(line: str | None, start: int) -> str | None:
    if line is None:
        return None
    return ("..." if start else "") + line[start : start + _WIDTH] + ("..." if line[start + _WIDTH :] else "")


def differing_lines(old: str, new: str) -> list[tuple[int, str | None, str | None]]:
    """For each: its number in `old`, and both sides from just before they differ. None where a side has no such line."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    changed = (
        (min(old_start + offset, old_end) + 1, before, after)
        for kind, old_start, old_end, new_start, new_end in SequenceMatcher(
            None, old_lines, new_lines
        ).get_opcodes()
        if kind != "equal"
        for offset, (before, after) in enumerate(
            zip_longest(old_lines[old_start:old_end], new_lines[new_start:new_end])
        )
    )
    found = []
    for number, before, after in islice(changed, SHOWN_LINES):
        start = max(0, len(commonprefix([before or "", after or ""])) - _LEAD)
        found.append((number, _excerpt(before, start), _excerpt(after, start)))
    return found
