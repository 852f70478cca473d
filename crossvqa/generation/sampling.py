"""Which images a grid asks about."""

import logging
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from crossvqa.data.example import MAX_CAPTION_LENGTH, Example
from crossvqa.data.prepared import ImageRecord, PreparedSource
from crossvqa.generation.candidates import SourceImage
from crossvqa.runtime import storage

_log = logging.getLogger(__name__)


def trained_keys(sources: Iterable[PreparedSource]) -> set[str]:
    """Images are compared by their bytes, so a copy under another name or source counts too."""
    return {p.key for source in sources for p in source.images.values() if p.trained}


def example_keys(styles: Iterable[PreparedSource]) -> set[str]:
    """Returns the keys of the images that these sources' style questions are about."""
    return {
        source.images[example.image_id].key
        for source in styles
        for example in source.style_questions()
        if example.image_id in source.images
    }


def source_images(
    name: str, images: Iterable[ImageRecord], examples: Iterable[Example] = ()
) -> dict[str, SourceImage]:
    """By id, each with its captions among the examples."""
    captions = captions_of(examples)
    return {
        i.image_id: SourceImage(name, i.image_id, i.path, i.key, captions.get(i.image_id, ""))
        for i in images
    }


def captions_of(examples: Iterable[Example]) -> dict[str, str]:
    """By an image's id, all its captions as one text."""
    found = defaultdict(set)
    for example in examples:
        if example.caption:
            found[example.image_id].add(example.caption)
    return {name: "\n".join(sorted(own))[:MAX_CAPTION_LENGTH] for name, own in found.items()}


def held_out_images(
    sources: Mapping[str, Iterable[SourceImage]], excluded: Container[str], limit: int
) -> dict[str, list[SourceImage]]:
    """For each source that has any, a fixed sample of the images whose keys are not excluded."""
    samples = {}
    for name, images in sources.items():
        distinct = {image.key: image for image in images}
        unseen = (image for key, image in distinct.items() if key not in excluded)
        if ordered := sorted(unseen, key=lambda p: storage.hash_to_fraction(p.id)):
            samples[name] = ordered[:limit]
        elif distinct:
            _log.warning(
                "%s is not in the grid: all its images are used for training or as examples", name
            )
    return samples
