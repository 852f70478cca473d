"""What asking an outside model cost, and why some questions got no answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.answerers.outcomes import explained

# From a question's id to its kind of failure and the cause.
Causes = Mapping[str, Sequence[str]]


def failures(causes: Causes) -> dict[str, dict[str, Any]]:
    """By kind, how many `questions` failed, with the `first` and its `reason`."""
    found: dict[str, dict[str, Any]] = {}
    for key, (kind, cause) in causes.items():
        found.setdefault(kind, {"questions": 0, "first": key, "reason": explained(kind, cause)})
        found[kind]["questions"] += 1
    return found


def notes(result: Mapping[str, Any]) -> Iterator[str]:
    for found in result["failures"].values():
        yield "No answer to {questions:,}, the first being {first}: {reason}.".format(**found)
    if tokens := result["tokens"]:
        yield (
            "These answers took {prompt:,} prompt tokens and {completion:,} completion tokens, of "
            "which {reasoning:,} were reasoning."
        ).format(**tokens)
