"""What asking an outside model cost, and why some questions got no answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.chat.interface import UNANSWERED, explain_failure
from crossvqa.diagnosis.question_set import Predictions

# From a question's id to its kind of failure and the cause.
Causes = Mapping[str, Sequence[str]]


def failures(causes: Causes, predictions: Predictions) -> dict[str, dict[str, Any]]:
    """By kind, how many `questions` failed, with the `first` and its `reason`."""
    found: dict[str, dict[str, Any]] = {}
    blank = (key for key, text in predictions.items() if text is not None and not text.strip())
    for key, (kind, cause) in {**dict.fromkeys(blank, ("empty", "")), **causes}.items():
        found.setdefault(
            kind, {"questions": 0, "first": key, "reason": explain_failure(kind, cause)}
        )
        found[kind]["questions"] += 1
    return found


def notes(result: Mapping[str, Any]) -> Iterator[str]:
    for kind, found in result["failures"].items():
        counted = "Counted as wrong" if kind in UNANSWERED else "Left out"
        yield "{}: {questions:,}, the first being {first}, since {reason}.".format(counted, **found)
    if tokens := result["tokens"]:
        yield (
            "These answers took {prompt:,} prompt tokens and {completion:,} completion tokens, of "
            "which {reasoning:,} were reasoning."
        ).format(**tokens)
