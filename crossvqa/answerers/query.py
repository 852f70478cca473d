"""A question about an image that is known by its place, not by its pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from PIL import Image

from crossvqa.answerers.outcomes import Outcome
from crossvqa.data.image_files import UnreadableImageError, read_image
from crossvqa.data.images import load_image
from crossvqa.errors import InputError

_T = TypeVar("_T")
ImageName = tuple[str, str, str | None]


class Query(NamedTuple):
    image_source: str
    image_id: str
    image_path: str | None
    question: str
    options: tuple[str, ...] = ()

    @property
    def image(self) -> ImageName:
        return self.image_source, self.image_id, self.image_path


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


def read_each_image(
    read: Callable[[Query], _T], queries: Sequence[Query]
) -> tuple[dict[ImageName, _T], dict[ImageName, Outcome]]:
    """Returns what was read of each image, and the failure of each that could not be."""
    found, unreadable = {}, {}
    for image, query in {query.image: query for query in queries}.items():
        try:
            found[image] = read(query)
        except InputError as error:
            unreadable[image] = Outcome(str(error), "unreadable_image")
    return found, unreadable
