"""The old and the new side of an upgrade: when to stop timing them, and what the timings show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from edgeproof.config.axes import Configuration
from edgeproof.verdicts import intervals

OLD, NEW = "old", "new"
ONE_SIDED_ALPHA = 0.1  # Each end of a 90% interval is a one-sided 95% bound.
EARLY_STOP_ALPHA = 0.005  # It is this strict because the interval is tested after every replicate.
Outcome = Literal["pass", "slower", "undecided"]


def on_the_new_side(old: Configuration, axis: str) -> Configuration:
    return replace(old, build=NEW) if axis == "build" else replace(old, weights=NEW)


def is_clear(log_ratios: Sequence[float], threshold: float) -> bool:
    """Whether more replicates are unlikely to change the outcome."""
    if len(log_ratios) < intervals.LEAST_REPLICATES:
        return False
    _, low, high = intervals.interval(log_ratios, EARLY_STOP_ALPHA)
    return low > 1 - threshold or high < 1 - threshold


def outcome_of(log_ratios: Sequence[float], threshold: float) -> Outcome:
    """The new side is slower if its slowdown is over the threshold and too large to be noise.

    Otherwise it passes if a slowdown of twice the threshold is ruled out.
    """
    ratio, low, _ = intervals.interval(log_ratios, ONE_SIDED_ALPHA)
    if ratio < 1 - threshold and intervals.interval(log_ratios).high < 1:
        return "slower"
    return "pass" if low > 1 - 2 * threshold else "undecided"
