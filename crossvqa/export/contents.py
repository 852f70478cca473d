"""What an export of one split holds."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.chat.queries import read_image_bytes
from crossvqa.data.images import make_portable
from crossvqa.data.splits import GeneratedPair
from crossvqa.diagnosis.question_set import Item, Predictions

_REFERENCES = 10


@dataclasses.dataclass(frozen=True)
class Contents:
    """
    Attributes:
        predictions: By model, for those that answered all of it.
        rule: The scoring rule of its style's source, if that names one.
    """

    name: str
    pairs: Sequence[GeneratedPair]
    predictions: Mapping[str, Predictions]
    rule: str | None = None


def image_of(pair: GeneratedPair) -> bytes:
    return make_portable(read_image_bytes(Item.from_pair(pair).query))


def ten_answers(pair: GeneratedPair) -> list[str]:
    """The official formula needs ten references, and four of them for a full score."""
    return [pair.answers[place % len(pair.answers)] for place in range(_REFERENCES)]
