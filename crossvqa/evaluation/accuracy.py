"""An answerer's accuracy on a set of questions, with its context."""

from collections.abc import Sequence
from typing import Any

from crossvqa.data.example import Example
from crossvqa.evaluation.answerers import Answerer, Query
from crossvqa.metrics.accuracy import vqa_accuracy
from crossvqa.metrics.intervals import clustered_mean

RULE = "normalized"


def measure(answerer: Answerer, image_source: str, examples: Sequence[Example]) -> dict[str, Any]:
    """Returns the counts, the answers, and the accuracy with its interval if there is one."""
    queries = [Query(image_source, e.image_id, e.image_path, e.question) for e in examples]
    answered = list(zip(examples, answerer(queries), strict=True))
    scores = [vqa_accuracy(answer, example.answers, RULE) for example, answer in answered]
    pictures = [example.image_id for example in examples]
    return {
        "questions": len(examples),
        "images": len(set(pictures)),
        "accuracy": clustered_mean(scores, pictures) if examples else None,
        "predictions": {example.id: answer for example, answer in answered},
    }
