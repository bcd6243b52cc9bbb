"""Progress goes to standard error, so that standard output holds only results."""

import sys
from typing import Any

from tqdm import tqdm

# Children are forked with a preexec_fn, which is safe only while we have one thread.
tqdm.monitor_interval = 0
# In a job's log, this tells passing activity from the messages that `edgeproof run` must show.
ACTIVITY_MARK = "[progress] "
_activity_prefix = ""


def mark_activity() -> None:
    """For a process whose standard error is a job's log."""
    global _activity_prefix
    _activity_prefix = ACTIVITY_MARK


def say(activity: str) -> None:
    """What is being done now. On a study's display, the next such line takes its place."""
    tell(_activity_prefix + activity)


def tell(message: str) -> None:
    """What the user must not miss."""
    tqdm.write(message, file=sys.stderr)


def bar(description: str, **options: Any) -> tqdm:
    """A bar that shows only on a terminal, and only for work that lasts."""
    return tqdm(desc=description, disable=None, leave=False, delay=1, mininterval=0.5, **options)
