"""How well one list of estimates predicts another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from crossvqa.metrics.intervals import Estimate, intervals

_MIN_RANKED = 4


def agreement(generated: Sequence[Estimate], real: Sequence[Estimate]) -> dict[str, Any]:
    """Each figure is worked out in every resample, which gives its interval.

    `noise` is the mean absolute error that sampling alone would leave to a perfect writer.
    """
    if not generated:
        return dict.fromkeys(("spearman", "mean_absolute_error", "bias", "noise"))
    errors = np.array(generated) - np.array(real)
    return {
        "spearman": _spearman(np.array(generated), np.array(real)),
        "mean_absolute_error": intervals(np.abs(errors).mean(axis=0)),
        "bias": intervals(errors.mean(axis=0)),
        "noise": float(np.abs(errors[:, 1:] - errors[:, :1]).mean()),
    }


def _spearman(first: np.ndarray, second: np.ndarray) -> dict[str, float] | None:
    """None with too few cells, or if either side's are all equal."""
    x, y = (rankdata(side.round(6), axis=0) - (len(side) + 1) / 2 for side in (first, second))
    scale = np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))
    if len(first) < _MIN_RANKED or not scale[0]:
        return None
    found = intervals((x * y).sum(axis=0)[scale > 0] / scale[scale > 0])
    return {end: float(np.clip(number, -1, 1)) for end, number in found.items()}
