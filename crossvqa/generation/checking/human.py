"""The questions that people answered, on which a checker's threshold is set."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from crossvqa.data.example import Example
from crossvqa.errors import InputError, list_some
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.runtime import storage

# A source with fewer cannot set a threshold of its own.
MIN_QUESTIONS = 30
_MAX_PER_IMAGE = 6

_log = logging.getLogger(__name__)


def human_questions(
    examples: Iterable[Example], images: Mapping[str, SourceImage], limit: int
) -> list[Candidate]:
    """A fixed sample, with people's answers.

    Held-out images come first: a public model is less likely to have trained on their questions,
    and they are the grid's, so some are encoded anyway.
    """
    by_image = defaultdict(list)
    for example in examples:
        if example.question and example.answers and example.image_id in images:
            by_image[example.image_id].append(example)

    def order(image_id: str) -> tuple[bool, float]:
        return any(e.part == "train" for e in by_image[image_id]), storage.hash_to_fraction(
            image_id
        )

    chosen: list[Candidate] = []
    unreadable = []
    for image in (images[name] for name in sorted(by_image, key=order) if images[name].path):
        if len(chosen) >= limit:
            break
        try:
            image.load()
        except InputError:
            unreadable.append(image)
        else:
            own = sorted(by_image[image.id], key=_place)[:_MAX_PER_IMAGE]
            chosen += [Candidate(image, example.question, example.answers) for example in own]
    if unreadable:
        _log.warning(
            "%s: the checker is calibrated without %s, which cannot be read",
            *(unreadable[0].source, list_some(image.id for image in unreadable)),
        )
    return chosen[:limit]


def _place(example: Example) -> float:
    return storage.hash_to_fraction(example.id)
