"""The kinds of task: their features, their metrics, and what a source must hold for each."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import seqio
import tensorflow as tf

from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.data.prepared import PreparedSource
from crossvqa.tasks import metrics, records
from crossvqa.tasks.vocabulary import DataDirVocabulary
from crossvqa.text.vocabulary import Vocabulary

DEFAULT_LENGTHS = {"inputs": 24, "labels": 16, "targets": 32}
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


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    records: Callable[[PreparedSource, str, Vocabulary], Iterator[records.Record]]
    features: Mapping[str, seqio.Feature]
    metric_fns: tuple[Callable[..., Mapping[str, float]], ...] = ()
    postprocess_fn: Callable[..., Any] | None = None


_GENERATOR_FEATURES = {
    **_IDENTITY,
    "style": _NUMBER,
    "inputs": _TEXT,
    "labels": seqio.Feature(VOCABULARY, add_eos=False),
    "targets": _TEXT,
}
KINDS = {
    "vqag": Kind(
        records.generator_records,
        _GENERATOR_FEATURES,
        (metrics.well_formed, metrics.text_metrics),
        metrics.with_image,
    ),
    "caption": Kind(
        records.caption_records, _GENERATOR_FEATURES, (metrics.text_metrics,), metrics.with_image
    ),
    "tagger": Kind(
        records.tagger_records,
        {
            **_IDENTITY,
            "style": _NUMBER,
            "prefix_ids": _IDS,
            "category_ids": _IDS,
            "answer_ids": _IDS,
        },
    ),
    "vqa": Kind(
        records.vqa_records,
        {
            **_IDENTITY,
            "inputs": _TEXT,
            "targets": _TEXT,
            "answers": _ANSWERS,
            "answer_ids": _IDS,
            "answer_scores": _FLOATS,
        },
        (metrics.accuracy,),
        metrics.references,
    ),
    "exact": Kind(
        records.exact_records,
        {**_IDENTITY, "inputs": _TEXT, "targets": _TEXT, "answers": _ANSWERS, "answer_id": _NUMBER},
        (metrics.accuracy,),
        metrics.references,
    ),
    "referring": Kind(records.referring_records, {**_IDENTITY, "inputs": _TEXT, "box": _FLOATS}),
    "choice": Kind(
        records.choice_records,
        {
            **_IDENTITY,
            **dict.fromkeys(("inputs", *CHOICE_FEATURES), _TEXT),
            "right_choice": _NUMBER,
        },
    ),
}
KINDS |= {
    name: dataclasses.replace(
        KINDS["vqa"], records=functools.partial(records.polarity_records, is_polar=is_polar)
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


def is_text(feature: seqio.Feature) -> bool:
    return feature.vocabulary is VOCABULARY
