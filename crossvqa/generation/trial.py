"""Finds out whether a foreign style has anything to ask about a source's images."""

import random
from collections.abc import Sequence

from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.filters.chosen import Filters
from crossvqa.generation.filters.filter import FORM, OFF_STYLE, THIN, UNSUITED
from crossvqa.generation.filters.question import MAX_LOSS, gains
from crossvqa.generation.records import Record, record_of, rejected
from crossvqa.generation.screening import Screening
from crossvqa.generation.style import Style
from crossvqa.generation.writers.chat import ChatWriter

_IMAGES, _TURNS = 8, 2
# Of the questions asked for, those that must pass the filters which need no answer.
_MIN_SHARE = 0.2
# A style's real questions suit a source if an image from it costs so many of them under
# `MAX_LOSS`. With SmolVLM that is over 40% among photographs, and under 30% across domains.
REAL_QUESTIONS, _MIN_REAL_SHARE = 96, 0.35


def failed_trial(
    writer: ChatWriter, filters: Filters, images: Sequence[SourceImage], style: Style
) -> list[Record] | None:
    """None if the style suits the images; or else any questions that were tried, all rejected.

    Trying on until each image had its pairs would collect the filters' mistakes.
    """
    few = images[:_IMAGES]
    if writer.model.can_continue:
        return None if _real_questions_suit(writer, few, style) else []
    screening = Screening(few, style, filters)
    for turn in range(_TURNS):
        screening.propose_questions(writer.questions(few, style, turn), keep=True)
    passed = sum(len(screening.kept(image)) for image in few)
    if passed >= _MIN_SHARE * len(few) * _TURNS * writer.settings.questions_per_image:
        return None
    return [
        record_of(one.candidate, style.name, one.rejected_by or THIN, one.reason)
        for one in screening.outcomes()
    ]


def emptied_if_senseless(records: list[Record]) -> list[Record]:
    """A style can pass its trial by chance, and then fall far short on the whole sample."""
    passed = [r for r in records if r.get("reason") not in (*FORM, OFF_STYLE, UNSUITED)]
    if len(passed) >= _MIN_SHARE / 2 * len(records):
        return records
    return [record if "reason" in record else rejected(record, THIN) for record in records]


def _real_questions_suit(writer: ChatWriter, images: Sequence[SourceImage], style: Style) -> bool:
    """A small model's own questions say little: it misses a style that suits in most tries."""
    drawn = random.Random(0).choices(style.examples, k=REAL_QUESTIONS)
    asked = [Candidate(images[n % len(images)], e.question, []) for n, e in enumerate(drawn)]
    suited = sum(gain > -MAX_LOSS for gain in gains(writer.model, asked))
    return suited >= _MIN_REAL_SHARE * len(asked)
