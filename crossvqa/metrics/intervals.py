"""Intervals that respect how questions cluster by picture."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def clustered_mean(scores: Sequence[float], pictures: Sequence[str]) -> dict[str, float]:
    """The mean score as `value`, with a 95% bootstrap interval over pictures, `low` to `high`."""
    _, cluster = np.unique(pictures, return_inverse=True)
    sums, sizes = np.bincount(cluster, scores), np.bincount(cluster)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[draw].sum() / sizes[draw].sum() for draw in draws], [2.5, 97.5])
    return {"value": float(np.mean(scores)), "low": float(low), "high": float(high)}
