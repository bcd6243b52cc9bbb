"""Finding where two texts differ, in whole words and control tokens."""

import re
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import NamedTuple

# A unit is a control token such as <|im_end|> or [INST], a word, or any other single character.
_UNIT = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{1,30}\]|\w+|.", re.S)
MAX_ALIGNED_UNITS = 600  # Aligning takes quadratic time, so a longer difference is reported as one hunk.


class Hunk(NamedTuple):
    """One difference: the expected text has `old` where the actual text has `new`."""

    before: list[str]  # All units of the expected text before `old`.
    old: str
    new: str
    after: list[str]  # All units of the expected text after `old`.


def hunks(expected: str, actual: str) -> list[Hunk]:
    """The differences, in order."""
    expected_units, actual_units = _UNIT.findall(expected), _UNIT.findall(actual)
    prefix = len(commonprefix([expected_units, actual_units]))
    suffix = len(commonprefix([expected_units[prefix:][::-1], actual_units[prefix:][::-1]]))
    old = expected_units[prefix : len(expected_units) - suffix]
    new = actual_units[prefix : len(actual_units) - suffix]
    if not old and not new:
        return []
    changes = [("replace", 0, len(old), 0, len(new))]
    if old and new and len(old) + len(new) <= MAX_ALIGNED_UNITS:
        changes = list(SequenceMatcher(None, old, new, autojunk=False).get_opcodes())
    return [
        Hunk(
            before=expected_units[: prefix + old_start],
            old="".join(old[old_start:old_end]),
            new="".join(new[new_start:new_end]),
            after=expected_units[prefix + old_end :],
        )
        for kind, old_start, old_end, new_start, new_end in changes
        if kind != "equal"
    ]
