"""The questions that got no answer: why, and how far they could move each drop."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.chat.interface import UNANSWERED, explain_failure
from crossvqa.diagnosis.question_set import Item, Predictions
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import to_intervals
from crossvqa.metrics.shift import attribute_drop

# From a question's id to its kind of failure and the cause.
WhyFailed = Mapping[str, Sequence[str]]


def count_failures(why: WhyFailed, predictions: Predictions) -> dict[str, dict[str, Any]]:
    """Returns, by kind, how many `questions` failed, with the `first` and its `reason`."""
    found: dict[str, dict[str, Any]] = {}
    blank = (key for key, text in predictions.items() if text is not None and not text.strip())
    for key, (kind, cause) in {**dict.fromkeys(blank, ("empty", "")), **why}.items():
        found.setdefault(
            kind, {"questions": 0, "first": key, "reason": explain_failure(kind, cause)}
        )
        found[kind]["questions"] += 1
    return found


def describe_asking(result: Mapping[str, Any]) -> Iterator[str]:
    """Yields a note on each kind of failure, and one on the tokens that the answers took."""
    for kind, found in result["failures"].items():
        counted = "Counted as wrong" if kind in UNANSWERED else "Left out"
        yield "{}: {questions:,}, the first being {first}, since {reason}.".format(counted, **found)
    if tokens := result["tokens"]:
        yield (
            "These answers took {prompt:,} prompt tokens and {completion:,} completion tokens, of "
            "which {reasoning:,} were reasoning."
        ).format(**tokens)


def compute_bounds(scores: Scores, home: str) -> dict[str, dict[str, Any]]:
    """Returns, by source, `low` and `high` for each drop that rests on a failed question."""
    kept = {cell: items for cell, items in scores.question_set.kept.items() if items}
    real = {
        name: own for name, own in scores.question_set.real.items() if scores.has_predictions(own)
    }
    # A drop is a weighted sum of accuracies, so attributing unit vectors gives its weights.
    weights = attribute_drop(dict(zip(kept, np.eye(len(kept)), strict=True)), home)["by_source"]
    found = {
        name: {
            part: _compute_ends(scores, list(kept.values()), own[part])
            for part in ("total", "image", "language")
            if own[part] is not None
        }
        for name, own in weights.items()
    }
    for name in real:
        if name != home and home in real:
            ends = _compute_ends(scores, [real[home], real[name]], np.array([1, -1]))
            found.setdefault(name, {})["real"] = ends
    known = {name: {k: ends for k, ends in own.items() if ends} for name, own in found.items()}
    return {name: own for name, own in known.items() if own}


def _compute_ends(
    scores: Scores, groups: Sequence[Sequence[Item]], weights: np.ndarray
) -> Mapping[str, float] | None:
    """Returns the outer ends of the intervals of the worst and the best case."""
    used = [(weight, items) for weight, items in zip(weights, groups, strict=True) if weight]
    if all(len(scores.select_answered(items)) == len(items) for _, items in used):
        return None
    least = sum(w * scores.measure_filled(items, 0 if w > 0 else 100) for w, items in used)
    most = sum(w * scores.measure_filled(items, 100 if w > 0 else 0) for w, items in used)
    return {"low": to_intervals(least)["low"], "high": to_intervals(most)["high"]}
