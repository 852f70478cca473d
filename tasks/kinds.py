"""The kinds of task: their features, their metrics, and what a source must hold for each."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import seqio
import tensorflow as tf

from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.data.prepared import PreparedSource
from crossvqa.metrics import text
from crossvqa.metrics.published_rules import vqa_accuracy
from crossvqa.tasks import records
from crossvqa.tasks.location import DataDirVocabulary, get_current_data
from crossvqa.text.questions import split_pair
from crossvqa.text.vocabulary import Vocabulary

LIST_LENGTH = 32

VOCABULARY = DataDirVocabulary()
_RAW = seqio.PassThroughVocabulary(size=0)
_TEXT = seqio.Feature(VOCABULARY)
_NAME = seqio.Feature(_RAW, add_eos=False, dtype=tf.string, rank=0)
_NUMBER = seqio.Feature(_RAW, add_eos=False, rank=0)
_IDS = seqio.Feature(_RAW, add_eos=False)
_FLOATS = seqio.Feature(_RAW, add_eos=False, dtype=tf.float32)
_ANSWERS = seqio.Feature(_RAW, add_eos=False, dtype=tf.string)
_IDENTITY = {"id": _NAME, "image_id": _NAME, "image_source": _NAME, "row": _NUMBER}
_GENERATOR_FEATURES = {
    **_IDENTITY,
    "style": _NUMBER,
    "inputs": _TEXT,
    "labels": seqio.Feature(VOCABULARY, add_eos=False),
    "targets": _TEXT,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    """A kind of task: how a source's examples become records, and how outputs are measured."""

    records: Callable[[PreparedSource, str, Vocabulary], Iterator[records.Record]]
    features: Mapping[str, seqio.Feature]
    metric_fns: tuple[Callable[..., Mapping[str, float]], ...] = ()
    postprocess_fn: Callable[..., Any] | None = None


def is_text(feature: seqio.Feature) -> bool:
    """Returns whether the feature is text that is tokenised."""
    return feature.vocabulary is VOCABULARY


def _use_references(
    output: str, example: Mapping[str, Any] | None = None, is_target: bool = False
) -> str | list[str]:
    """Stands all the reference answers in for the target."""
    if is_target and example is not None:
        return [answer.decode() for answer in example["answers"]]
    return output


def _measure_accuracy(
    targets: Sequence[Sequence[str]], predictions: Sequence[str]
) -> dict[str, float]:
    """Returns VQA accuracy under the `normalized` rule, over the questions that have answers."""
    pairs = zip(predictions, targets, strict=True)
    scores = [vqa_accuracy(prediction, answers) for prediction, answers in pairs if answers]
    return {"vqa_accuracy": fmean(scores)} if scores else {}


def _measure_well_formed(targets: Sequence[Any], predictions: Sequence[str]) -> dict[str, float]:
    """Returns the percentage of outputs that are a question and at least one answer."""
    return {"well_formed": 100 * fmean(split_pair(output) is not None for output in predictions)}


def _add_image(
    output: str, example: Mapping[str, Any] | None = None, is_target: bool = False
) -> str | dict[str, str]:
    """Gives a target its image, so that all the targets on one image serve as references."""
    if is_target and example is not None:
        names = {key: example[key].decode() for key in ("image_source", "image_id", "id")}
        return names | {"text": output}
    return output


def _measure_text(
    targets: Sequence[Mapping[str, str]], predictions: Sequence[str]
) -> dict[str, float]:
    """Returns the figures of `score-text`, without those that cannot be had."""
    data = get_current_data()
    sources = [data.open_source(name) for name in sorted({t["image_source"] for t in targets})]
    images = [f"{t['image_source']}/{t['image_id'] or t['id']}" for t in targets]
    figures = text.measure(
        list(map(text.ImageText.from_output, images, predictions)),
        list(map(text.ImageText.from_output, images, (target["text"] for target in targets))),
        [
            text.ImageText.of(example)
            for source in sources
            for example in source.read_examples("train")
        ],
        data.vocabulary.category,
    )
    return {name: value for name, value in figures.items() if isinstance(value, float)}


KINDS = {
    "vqag": Kind(
        records.read_generator_records,
        _GENERATOR_FEATURES,
        (_measure_well_formed, _measure_text),
        _add_image,
    ),
    "caption": Kind(
        records.read_caption_records, _GENERATOR_FEATURES, (_measure_text,), _add_image
    ),
    "tagger": Kind(
        records.read_tagger_records,
        {
            **_IDENTITY,
            "style": _NUMBER,
            "prefix_ids": _IDS,
            "category_ids": _IDS,
            "answer_ids": _IDS,
        },
    ),
    "vqa": Kind(
        records.read_vqa_records,
        {
            **_IDENTITY,
            "inputs": _TEXT,
            "targets": _TEXT,
            "answers": _ANSWERS,
            "answer_ids": _IDS,
            "answer_scores": _FLOATS,
        },
        (_measure_accuracy,),
        _use_references,
    ),
    "exact": Kind(
        records.read_exact_records,
        {**_IDENTITY, "inputs": _TEXT, "targets": _TEXT, "answers": _ANSWERS, "answer_id": _NUMBER},
        (_measure_accuracy,),
        _use_references,
    ),
    "referring": Kind(
        records.read_referring_records, {**_IDENTITY, "inputs": _TEXT, "box": _FLOATS}
    ),
    "choice": Kind(
        records.read_choice_records,
        {
            **_IDENTITY,
            **dict.fromkeys(("inputs", *CHOICE_FEATURES), _TEXT),
            "right_choice": _NUMBER,
        },
    ),
}
KINDS |= {
    name: dataclasses.replace(
        KINDS["vqa"], records=functools.partial(records.read_polarity_records, is_polar=is_polar)
    )
    for name, is_polar in (("polar", True), ("nonpolar", False))
}
# By what a source holds, the kinds of task that it has examples for.
KINDS_FOR = {
    "questions": ("vqag", "tagger", "vqa", "exact", "polar", "nonpolar"),
    "captions": ("caption",),
    "expressions": ("referring",),
    "choices": ("choice",),
}
