"""The pictures that a chunk of questions is about."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import Picture
from crossvqa.generation.evidence import Evidence
from crossvqa.vision.sight import Sight


@dataclasses.dataclass(frozen=True)
class Subjects:
    """Pictures of one source, where their features are, and what the featurizer sees in them.

    Attributes:
        sight, evidence: None for features that know no words. Nothing is then checked against a
            picture.
    """

    source: str
    pictures: Sequence[Picture]
    bank: FeatureBank
    sight: Sight | None = None
    evidence: Evidence | None = None

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return np.array([self.bank.row(self.source, picture.row) for picture in self.pictures])

    def labels(self, index: int, count: int) -> dict[str, float]:
        return self.sight.top_labels(index, count) if self.sight else {}

    def obscurity(self, index: int) -> float:
        return float(self.sight.obscurity[index]) if self.sight else 0.0
