"""A question about an image that is known by its place, not by its pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image

from crossvqa.data.image_files import UnreadableImageError, read_image
from crossvqa.data.images import load_image
from crossvqa.errors import InputError


class Query(NamedTuple):
    image_source: str
    image_id: str
    image_path: str | None
    question: str


# An answer is None if asking failed.
QueryAnswerer = Callable[[Sequence[Query]], Sequence[str | None]]


def image_bytes(query: Query) -> bytes:
    which = f"image {query.image_id} of {query.image_source}"
    if not query.image_path:
        raise InputError(f"cannot show {which}, which has features and no file")
    try:
        return read_image(query.image_path)
    except OSError as error:
        raise InputError(f"cannot show {which}: {error}") from error


def image_pixels(query: Query) -> Image.Image:
    try:
        return load_image(image_bytes(query))
    except UnreadableImageError as error:
        raise InputError(f"{query.image_path}: {error}") from error
