"""How large or small each drop could be, whatever the model would have said where it failed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import to_intervals
from crossvqa.metrics.shift import attribute_drop

Groups = Sequence[Sequence[Item]]


def bounds(scores: Scores, home: str) -> dict[str, dict[str, Any]]:
    """By source, `low` and `high` for each of its drops that rests on a failed question."""
    kept = {cell: items for cell, items in scores.question_set.kept.items() if items}
    real = {name: own for name, own in scores.question_set.real.items() if scores.asked(own)}
    # A drop is a weighted sum of accuracies, so attributing unit vectors gives its weights.
    weights = attribute_drop(dict(zip(kept, np.eye(len(kept)), strict=True)), home)["by_source"]
    found = {
        name: {
            part: _ends(scores, list(kept.values()), own[part])
            for part in ("total", "image", "language")
            if own[part] is not None
        }
        for name, own in weights.items()
    }
    for name in real:
        if name != home and home in real:
            ends = _ends(scores, [real[home], real[name]], np.array([1, -1]))
            found.setdefault(name, {})["real"] = ends
    known = {name: {k: ends for k, ends in own.items() if ends} for name, own in found.items()}
    return {name: own for name, own in known.items() if own}


def _ends(scores: Scores, groups: Groups, weights: np.ndarray) -> Mapping[str, float] | None:
    """The outer ends of the intervals of the worst and the best case."""
    used = [(weight, items) for weight, items in zip(weights, groups, strict=True) if weight]
    if all(len(scores.answered(items)) == len(items) for _, items in used):
        return None
    least, most = (
        to_intervals(sum(w * scores.filled(items, 100 * (sign * w > 0)) for w, items in used))
        for sign in (-1, 1)
    )
    return {"low": least["low"], "high": most["high"]}
