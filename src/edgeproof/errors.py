"""The one kind of error that users see."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class EdgeproofError(ValueError):
    """Bad input or set-up. The message names the cause and the mend; the CLI exits with 2."""


def nearest(word: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid value closest to `word`."""
    names = [str(value) for value in valid]
    if not names:
        return "None is defined."
    closest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0) or names
    return f"Did you mean '{closest[0]}'? Valid: {', '.join(names[:30])}."


def os_error_message(error: OSError) -> str:
    where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    return f"{where}{error.strerror or error}."


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """For the Python API, where a file that is missing is bad input like any other."""
    try:
        yield
    except OSError as error:
        raise EdgeproofError(os_error_message(error)) from error
