"""The tasks' seqio metrics and postprocessors."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from crossvqa.metrics import text
from crossvqa.metrics.accuracy import vqa_accuracy
from crossvqa.tasks.location import current_data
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


def well_formed(targets: Sequence[Any], predictions: Sequence[str]) -> dict[str, float]:
    """The percentage of outputs that are a question and at least one answer."""
    return {"well_formed": 100 * fmean(split_pair(output) is not None for output in predictions)}


def with_image(
    output: str, example: Mapping[str, Any] | None = None, is_target: bool = False
) -> str | dict[str, str]:
    """Gives a target its image, so that all the targets on one image serve as references."""
    if is_target and example is not None:
        names = {key: example[key].decode() for key in ("image_source", "image_id", "id")}
        return names | {"text": output}
    return output


def text_metrics(
    targets: Sequence[Mapping[str, str]], predictions: Sequence[str]
) -> dict[str, float]:
    """The figures of `score-text`, without those that cannot be had."""
    data = current_data()
    sources = [data.source(name) for name in sorted({t["image_source"] for t in targets})]
    images = [f"{t['image_source']}/{t['image_id'] or t['id']}" for t in targets]
    figures = text.measure(
        list(map(text.ImageText.written, images, predictions)),
        list(map(text.ImageText.written, images, (target["text"] for target in targets))),
        [text.ImageText.of(example) for source in sources for example in source.examples("train")],
        data.vocabulary.category,
    )
    return {name: value for name, value in figures.items() if isinstance(value, float)}
