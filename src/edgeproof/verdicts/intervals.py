"""Intervals and verdicts. The unit of replication is a fresh process; docs/method.md gives the reasons."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from edgeproof.results.bench import Ratio, SpeedVerdict

# A 95% interval is drawn at 96%: stopping once it looks narrow costs up to one point of coverage.
ALPHA = 0.04
# The chance of any false winner in a whole benchmark. A release may rest on one, so it is stricter.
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
    """One process's blocks as one number. In logs, drift that is common to a round cancels in a ratio."""
    return fmean(math.log(tokens / max(duration, 1e-9)) for duration in seconds)


def interval(logs: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Student's interval for the geometric mean."""
    half = t_quantile(len(logs) - 1, alpha) * stdev(logs) / math.sqrt(len(logs))
    centre, half = fmean(logs), min(half, 20)
    return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def is_precise(logs: Sequence[float], precision: float) -> bool:
    """Looks at the width alone, never at the verdict, and twice running, so one lucky look cannot stop a run."""
    if len(logs) < LEAST_REPLICATES_TO_STOP_EARLY:
        return False
    return all(found.high / found.ratio <= 1 + precision for found in (interval(logs), interval(logs[:-1])))


def verdict(low: float, high: float, margin: float) -> SpeedVerdict:
    if 1 / (1 + margin) < low and high < 1 + margin:
        return "equivalent"
    return "faster" if low > 1 else "slower" if high < 1 else "inconclusive"


def judge(log_ratios: Sequence[float], margin: float, family: int = 1) -> Ratio:
    """A paired comparison. Its verdict uses the interval that is widened for the whole family."""
    ratio, low, high = interval(log_ratios)
    _, wide_low, wide_high = interval(log_ratios, VERDICT_ALPHA / family)
    return Ratio(
        ratio=ratio,
        low=low,
        high=high,
        verdict=verdict(wide_low, wide_high, margin),
        verdict_low=wide_low,
        verdict_high=wide_high,
        replicates=len(log_ratios),
    )
