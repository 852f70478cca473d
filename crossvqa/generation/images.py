"""The images that a grid asks about: what a writer is given, and which of a source's are drawn."""

import dataclasses
import io
import logging
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING

from crossvqa.chat.queries import Query, read_image_bytes
from crossvqa.data.example import MAX_CAPTION_LENGTH, Example
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import load_image, make_blank_image
from crossvqa.data.prepared import ImageRecord, PreparedSource
from crossvqa.errors import InputError
from crossvqa.runtime import storage

if TYPE_CHECKING:
    from PIL import Image

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SourceImage:
    """An image to write about.

    Attributes:
        id: Names it within its source.
        path: Where its bytes are, which may be inside an archive. None if it has only features.
        key: The digest of its bytes, which suits as a seed.
        caption: The source's own text about it, which no model under test sees. Often blank.
    """

    source: str
    id: str
    path: str | None
    key: str
    caption: str = ""

    def load(self) -> "Image.Image":
        """Returns the pixels, upright and in RGB."""
        try:
            return load_image(self.read())
        except UnreadableImageError as error:
            raise InputError(f"{self.path}: {error}") from error

    def read(self) -> bytes:
        """Returns the bytes of its file."""
        return read_image_bytes(Query(self.source, self.id, self.path, "", image_key=self.key))


class _Blank:
    key = "blank"

    def read(self) -> bytes:
        content = io.BytesIO()
        make_blank_image().save(content, "PNG")
        return content.getvalue()


# Shows what a model does without the evidence of an image.
BLANK = _Blank()


def index_images(
    name: str, images: Iterable[ImageRecord], examples: Iterable[Example] = ()
) -> dict[str, SourceImage]:
    """Returns a source's images by id, each with its captions among the examples."""
    captions = join_captions(examples)
    return {
        i.image_id: SourceImage(name, i.image_id, i.path, i.key, captions.get(i.image_id, ""))
        for i in images
    }


def join_captions(examples: Iterable[Example]) -> dict[str, str]:
    """Returns, by an image's id, all its captions as one text."""
    found = defaultdict(set)
    for example in examples:
        if example.caption:
            found[example.image_id].add(example.caption)
    return {name: "\n".join(sorted(own))[:MAX_CAPTION_LENGTH] for name, own in found.items()}


def sample_held_out(
    sources: Mapping[str, Iterable[SourceImage]], excluded: Container[str], limit: int
) -> dict[str, list[SourceImage]]:
    """Returns, for each source that has any, a fixed sample of the images not excluded by key."""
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


def collect_trained_keys(sources: Iterable[PreparedSource]) -> set[str]:
    """Returns the keys of the training images. A copy under another name has the same key."""
    return {p.key for source in sources for p in source.images.values() if p.trained}


def collect_example_keys(styles: Iterable[PreparedSource]) -> set[str]:
    """Returns the keys of the images that these sources' style questions are about."""
    return {
        source.images[example.image_id].key
        for source in styles
        for example in source.find_style_questions()
        if example.image_id in source.images
    }
