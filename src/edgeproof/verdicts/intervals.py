"""Intervals and verdicts. The unit of replication is a fresh process; docs/method.md gives the reasons."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from edgeproof.results.bench import Ratio, SpeedVerdict

# A 95% interval is computed at 96%, because stopping as soon as it is narrow costs up to one point of coverage.
ALPHA = 0.04
# The chance that any comparison in a benchmark names a false winner. It is small, since releases depend on verdicts.
VERDICT_ALPHA = 0.01
LEAST_REPLICATES = 4
LEAST_REPLICATES_TO_STOP_EARLY = 7


class Interval(NamedTuple):
    ratio: float
    low: float
    high: float


def t_quantile(degrees: float, alpha: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - alpha / 2))


def log_rate(tokens: int, seconds: Sequence[float]) -> float:
    """The mean log rate of one process's blocks. Drift that affects two cells alike cancels in their difference."""
    return fmean(math.log(tokens / max(duration, 1e-9)) for duration in seconds)


def interval(logs: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Student's interval for the geometric mean."""
    half = t_quantile(len(logs) - 1, alpha) * stdev(logs) / math.sqrt(len(logs))
    centre, half = fmean(logs), min(half, 20)
    return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def is_precise(logs: Sequence[float], precision: float) -> bool:
    """Whether the interval is narrow enough, both now and one replicate ago, so that one lucky value cannot stop a run.

    It ignores the verdict, since stopping on that would bias it.
    """
    if len(logs) < LEAST_REPLICATES_TO_STOP_EARLY:
        return False
    return all(found.high / found.ratio <= 1 + precision for found in (interval(logs), interval(logs[:-1])))


def verdict(low: float, high: float, margin: float) -> SpeedVerdict:
    if 1 / (1 + margin) < low and high < 1 + margin:
        return "equivalent"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"


def paired_ratio(log_ratios: Sequence[float], comparisons: int = 1) -> Ratio:
    """A ratio with no verdict yet. Its second interval is widened for the number of `comparisons` in the run."""
    ratio, low, high = interval(log_ratios)
    _, wide_low, wide_high = interval(log_ratios, VERDICT_ALPHA / comparisons)
    return Ratio(
        ratio=ratio,
        low=low,
        high=high,
        verdict_low=wide_low,
        verdict_high=wide_high,
        replicates=len(log_ratios),
    )
