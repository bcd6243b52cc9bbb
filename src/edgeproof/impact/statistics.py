"""Intervals over queries."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from edgeproof.results.impact import Estimate


def mean_of(values: Sequence[float]) -> Estimate | None:
    """The mean, with an interval from a seeded percentile bootstrap."""
    if not len(values):
        return None
    mean = float(np.mean(values))
    if len(values) == 1:
        return Estimate(mean=mean, low=None, high=None)
    resampled = stats.bootstrap(
        [values], np.mean, n_resamples=2000, batch=100, method="percentile", random_state=0
    )
    low, high = resampled.confidence_interval
    return Estimate(mean=mean, low=float(low), high=float(high))


def share_of(count: int, total: int) -> Estimate:
    """The share, with Wilson's interval, which has a width even when the count is 0."""
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(mean=count / total, low=float(low), high=float(high))
