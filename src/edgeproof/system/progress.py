"""Progress goes to standard error, so that standard output stays a result."""

import sys
from typing import Any

from tqdm import tqdm

# Children are forked with a preexec_fn, which is safe only while we have one thread.
tqdm.monitor_interval = 0


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, **options: Any) -> tqdm:
    """A bar that shows only on a terminal, and only for work that lasts."""
    return tqdm(desc=description, disable=None, leave=False, delay=1, mininterval=0.5, **options)
