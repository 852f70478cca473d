"""The questions that people answered, on which a checker's threshold is set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from crossvqa.data.example import Example
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.runtime import storage

# A source with fewer cannot set a threshold of its own.
MIN_QUESTIONS = 30
_MAX_PER_IMAGE = 6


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
        return any(e.part == "train" for e in by_image[image_id]), storage.stable_fraction(image_id)

    chosen = (
        Candidate(images[image_id], example.question, example.answers)
        for image_id in sorted(filter(lambda name: images[name].path, by_image), key=order)
        for example in sorted(by_image[image_id], key=_place)[:_MAX_PER_IMAGE]
    )
    return [candidate for candidate, _ in zip(chosen, range(limit), strict=False)]


def _place(example: Example) -> float:
    return storage.stable_fraction(example.id)
