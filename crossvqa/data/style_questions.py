"""Chooses the questions from which a source's style is learned."""

from collections import Counter
from collections.abc import Callable, Iterable

from crossvqa.data.example import Example
from crossvqa.runtime import storage

# A source with no training questions shows its style with at least this share of its others.
_SHARE = 0.2


def choose_style_questions(
    examples: Iterable[Example], has_image: Callable[[Example], bool]
) -> list[Example]:
    """Returns the training questions, or some of the others if there are none.

    A grid cannot use the images that they are about. So those without an image come first, and
    then those about the images that a grid would sample last.
    """
    questions = [example for example in examples if example.question]
    if training := [example for example in questions if example.part == "train"]:
        return training
    # A style needs answers too, so a long log without any is not enough.
    counted = [example for example in questions if example.answers] or questions
    counts = Counter(example.image_id for example in counted if has_image(example))
    taken, images = len(counted) - counts.total(), set()
    for image_id in sorted(counts, key=storage.hash_to_fraction, reverse=True):
        if taken >= _SHARE * len(counted):
            break
        images.add(image_id)
        taken += counts[image_id]
    return [e for e in questions if e.image_id in images or not has_image(e)]
