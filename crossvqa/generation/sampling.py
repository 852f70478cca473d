"""Which images a grid asks about."""

import logging
from collections.abc import Container, Iterable, Mapping

from crossvqa.data.prepared import ImageRecord, PreparedSource
from crossvqa.generation.candidates import SourceImage
from crossvqa.runtime import storage

_log = logging.getLogger(__name__)


def trained_keys(sources: Iterable[PreparedSource]) -> set[str]:
    """Images are compared by their bytes, so a copy under another name or source counts too."""
    return {p.key for source in sources for p in source.images.values() if p.trained}


def held_out_images(
    sources: Mapping[str, Iterable[ImageRecord]], trained: Container[str], limit: int
) -> dict[str, list[SourceImage]]:
    """For each source that has any, a fixed sample of the images that no model trained on."""
    samples = {}
    for name, images in sources.items():
        distinct = {image.key: image for image in images}
        unseen = (image for key, image in distinct.items() if key not in trained)
        if ordered := sorted(unseen, key=lambda p: storage.stable_fraction(p.image_id)):
            samples[name] = [SourceImage(name, r.image_id, r.path, r.key) for r in ordered[:limit]]
        elif distinct:
            _log.warning("%s is not in the grid: all its images were trained on", name)
    return samples
