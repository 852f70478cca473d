"""What an export of one split holds."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.chat.queries import read_image_bytes
from crossvqa.data.images import make_portable
from crossvqa.data.splits import GeneratedPair
from crossvqa.diagnosis.question_set import Item, Predictions


@dataclasses.dataclass(frozen=True)
class Contents:
    """One split's pairs, and the models' answers to them.

    Attributes:
        predictions: By model, for those that answered all of it.
        rule: The scoring rule of its style's source, if that names one.
    """

    name: str
    pairs: Sequence[GeneratedPair]
    predictions: Mapping[str, Predictions]
    rule: str | None = None


def read_image(pair: GeneratedPair) -> bytes:
    """Returns a pair's image, in a format that other tools read."""
    return make_portable(read_image_bytes(Item.from_pair(pair).query))
