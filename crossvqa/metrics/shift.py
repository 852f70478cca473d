"""Divides a grid's drop in accuracy, and measures how well such estimates predict real ones."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.metrics.intervals import Estimate, to_intervals

Cell = tuple[str, str]  # A source of images, and a style.

_MIN_RANKED = 4


def attribute_drop(accuracy: Mapping[Cell, Estimate], home: str) -> dict[str, Any]:
    """Returns the drops `image` and `language`, overall and `by_source`. None where none exists."""

    def subtract(start: Cell, end: Cell) -> Estimate | None:
        return accuracy[start] - accuracy[end] if {start, end} <= accuracy.keys() else None

    def divide(name: str) -> dict[str, Estimate | None]:
        total = subtract((home, home), (name, name))
        image = subtract((home, home), (name, home))
        language = subtract((home, home), (home, name))
        both = None
        if total is not None and image is not None and language is not None:
            both = total - image - language
            image, language = image + both / 2, language + both / 2
        elif all(style != name for _, style in accuracy):
            total, language = image, None
        elif all(source != name for source, _ in accuracy):
            total, image = language, None
        else:
            image = language = None
        return {"total": total, "image": image, "language": language, "interaction": both}

    foreign = dict.fromkeys(name for cell in accuracy for name in cell if name != home)
    return {
        "image": average_known(subtract((home, s), (p, s)) for p, s in accuracy if p != home),
        "language": average_known(subtract((p, home), (p, s)) for p, s in accuracy if s != home),
        "by_source": {name: divide(name) for name in foreign},
    }


def average_known(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Returns the mean of the estimates that are not None, if there are any."""
    known = [estimate for estimate in estimates if estimate is not None]
    return np.mean(known, axis=0) if known else None


def measure_agreement(generated: Sequence[Estimate], real: Sequence[Estimate]) -> dict[str, Any]:
    """Measures how well one list of estimates predicts another.

    Each figure is worked out in every resample, which gives its interval. `noise` is the mean
    absolute error that sampling alone would leave to a perfect writer.
    """
    if not generated:
        return dict.fromkeys(("spearman", "mean_absolute_error", "bias", "noise"))
    errors = np.array(generated) - np.array(real)
    return {
        "spearman": _correlate_ranks(np.array(generated), np.array(real)),
        "mean_absolute_error": to_intervals(np.abs(errors).mean(axis=0)),
        "bias": to_intervals(errors.mean(axis=0)),
        "noise": float(np.abs(errors[:, 1:] - errors[:, :1]).mean()),
    }


def _correlate_ranks(first: np.ndarray, second: np.ndarray) -> dict[str, float] | None:
    """Returns Spearman's correlation, or None if cells are few or one side's are all equal."""
    from scipy.stats import rankdata  # It is slow to load, and only one study needs it.

    x, y = (rankdata(side.round(6), axis=0) - (len(side) + 1) / 2 for side in (first, second))
    scale = np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))
    if len(first) < _MIN_RANKED or not scale[0]:
        return None
    found = to_intervals((x * y).sum(axis=0)[scale > 0] / scale[scale > 0])
    return {end: float(np.clip(number, -1, 1)) for end, number in found.items()}
