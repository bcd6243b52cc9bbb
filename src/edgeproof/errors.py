"""The one kind of error that users see."""

import difflib
from collections.abc import Iterable


class EdgeproofError(ValueError):
    """Bad input or set-up. The message names the cause and the mend; the CLI exits with 2."""


def nearest(word: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid value closest to `word`."""
    names = [str(value) for value in valid]
    if not names:
        return "None is defined."
    closest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0) or names
    return f"Did you mean '{closest[0]}'? Valid: {', '.join(names[:30])}."
