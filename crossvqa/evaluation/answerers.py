"""The answerer seam: anything that maps a batch of (picture, question) to answers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Query(NamedTuple):
    image_source: str
    image_id: str
    image_path: str | None
    question: str


# An answer is None if asking failed.
Answerer = Callable[[Sequence[Query]], Sequence[str | None]]
