"""How sources are prepared."""

import dataclasses
from collections.abc import Sequence

from crossvqa.data.sources import Reader
from crossvqa.text.english.labels import COMMON_THINGS
from crossvqa.text.vocabulary import VocabularySizes
from crossvqa.vision.featurizer import Featurizer


@dataclasses.dataclass(frozen=True)
class Preparation:
    """How sources become a data folder.

    Attributes:
        category_map: A JSON file that gives answers their categories.
        pieces_from: A T5 or a vision-language model whose word pieces to take, for a warm start.
        more_labels: Things for the detector to look for, beside those in the training text.
        readers: Readers for formats of the user's own.
        num_labels: The most labels kept for an image.
        shard_size: Images in a shard of the store, and so the most that an interruption loses.
    """

    featurizer: Featurizer
    sizes: VocabularySizes = dataclasses.field(default_factory=VocabularySizes)
    category_map: str | None = None
    pieces_from: str | None = None
    more_labels: Sequence[str] = COMMON_THINGS
    readers: Sequence[Reader] = ()
    num_labels: int = 10
    shard_size: int = 256
