"""The tasks' seqio metrics and postprocessors."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from crossvqa.metrics.accuracy import vqa_accuracy
from crossvqa.text.questions import split_pair


def references(
    output: str, example: Mapping[str, Any] | None = None, is_target: bool = False
) -> str | list[str]:
    """Stands all the reference answers in for the target."""
    if is_target and example is not None:
        return [answer.decode() for answer in example["answers"]]
    return output


def accuracy(targets: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, float]:
    """VQA accuracy under the `normalized` rule, over the questions that have answers."""
    pairs = zip(predictions, targets, strict=True)
    scores = [vqa_accuracy(prediction, answers) for prediction, answers in pairs if answers]
    return {"vqa_accuracy": fmean(scores)} if scores else {}


def well_formed(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """The percentage of outputs that are a question and at least one answer."""
    return {"well_formed": 100 * fmean(split_pair(text) is not None for text in predictions)}
