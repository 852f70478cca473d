"""Tries a style on a few of a source's images, to find out whether it has anything to ask."""

from collections.abc import Sequence

from crossvqa.generation.candidates import SourceImage
from crossvqa.generation.filters.chosen import Filters
from crossvqa.generation.filters.filter import THIN
from crossvqa.generation.records import Record, record_of
from crossvqa.generation.screening import Screening
from crossvqa.generation.style import Style
from crossvqa.generation.writers.chat import ChatWriter

_IMAGES, _TURNS = 8, 2
# Of the questions asked for. SmolVLM gets about 15% past the filters even in a senseless style.
_MIN_SHARE = 0.2


def failed_trial(
    writer: ChatWriter, filters: Filters, images: Sequence[SourceImage], style: Style
) -> list[Record] | None:
    """The trial's questions, all rejected, if too few suit both the style and the images.

    Trying on until each image had its pairs would collect the filters' mistakes.
    """
    screening = Screening(few := images[:_IMAGES], style, filters)
    for turn in range(_TURNS):
        screening.propose_questions(writer.questions(few, style, turn), keep=True)
    passed = sum(len(screening.kept(image)) for image in few)
    if passed >= _MIN_SHARE * len(few) * _TURNS * writer.settings.questions_per_image:
        return None
    return [
        record_of(one.candidate, style.name, one.rejected_by or THIN, one.reason)
        for one in screening.outcomes()
    ]
