"""The feature stores of several sources, read as one."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from crossvqa.data.feature_store import FeatureStore, RowLayout
from crossvqa.data.prepared import NO_ROW, PreparedSource
from crossvqa.errors import InputError, list_some

_MOMENT_SAMPLE = 1024


class FeatureBank:
    """The stores of several sources, with their rows numbered consecutively.

    Attributes:
        featurizer: The settings that all the stores were made with.
        size: The width of a feature vector.
    """

    def __init__(self, stores: Mapping[str, FeatureStore], featurizer: dict[str, Any]) -> None:
        self.featurizer, self._stores = featurizer, stores
        self.size: int = next(iter(stores.values())).layout.size
        starts = itertools.accumulate(map(len, stores.values()), initial=0)
        self._starts = dict(zip(stores, starts, strict=False))

    @classmethod
    def of(cls, sources: Sequence[PreparedSource]) -> "FeatureBank":
        """Returns the bank of the sources that have features, which must be of one kind."""
        kinds = {
            s.name: (s.manifest["featurizer"], s.store.layout.size)
            for s in sources
            if s.images and s.has_features
        }
        if not kinds:
            raise InputError(f"no image of {list_some(s.name for s in sources)} has features")
        first, kind = next(iter(kinds.items()))
        for name, other in kinds.items():
            if other != kind:
                raise InputError(
                    f"{name} and {first} have different features: {other[0]}, {other[1]} wide, "
                    f"and {kind[0]}, {kind[1]} wide. Prepare them in one command"
                )
        return cls({s.name: s.store for s in sources if s.name in kinds}, kind[0])

    def __len__(self) -> int:
        return sum(map(len, self._stores.values()))

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """Each row's key."""
        return np.concatenate([store.keys() for store in self._stores.values()])

    def row(self, source: str, row: int) -> int:
        """Returns the bank's number for a row of one source's store."""
        return NO_ROW if row == NO_ROW else self._starts[source] + row

    def join(self, other: "FeatureBank") -> tuple["FeatureBank", Int[np.ndarray, " N"]]:
        """Returns both as one bank, in which this one's rows stand, and the other's new rows."""
        if (self.featurizer, self.size) != (other.featurizer, other.size):
            raise InputError(
                f"{list_some(other._stores)} and {list_some(self._stores)} have different "
                f"features: {other.featurizer} and {self.featurizer}. Prepare them with one recipe"
            )
        for name in self._stores.keys() & other._stores.keys():
            if self._stores[name].folder != other._stores[name].folder:
                raise InputError(f"two data folders have a source named {name}; use one of them")
        both = FeatureBank({**self._stores, **other._stores}, self.featurizer)
        rows = [both._starts[name] + np.arange(len(s)) for name, s in other._stores.items()]
        return both, np.concatenate(rows)

    def read(self, rows: Int[np.ndarray, " B"], num_regions: int) -> Float[np.ndarray, "B W"]:
        """Returns rows as the stores lay them out. What is absent is zero."""
        found = np.zeros((len(rows), RowLayout(self.size, num_regions).width), np.float16)
        for name, store in self._stores.items():
            local = rows - self._starts[name]
            here = (local >= 0) & (local < len(store))
            if here.all():
                return store.read(local, num_regions)
            found[here] = store.read(local[here], num_regions)
        return found

    def gather(self, rows: Int[np.ndarray, " B"], num_regions: int) -> dict[str, np.ndarray]:
        """Returns 16-bit features by name. What is absent is zero, and masked."""
        return RowLayout(self.size, num_regions).unpack(self.read(rows, num_regions))

    def compute_moments(
        self, rows: Int[np.ndarray, " N"], num_regions: int
    ) -> Float[np.ndarray, "2 2 F"]:
        """Returns the mean and spread of global vectors, then regions, in a sample of `rows`."""
        rows = rows[rows != NO_ROW]
        sample = self.gather(rows[:: max(1, len(rows) // _MOMENT_SAMPLE)], num_regions)
        vectors = (sample["global_vector"], sample["regions"][sample["region_mask"]])
        return np.array([_compute_moments(x.astype(np.float32)) for x in vectors], np.float32)


def _compute_moments(vectors: Float[np.ndarray, "N F"]) -> tuple[np.ndarray, np.ndarray]:
    if not len(vectors):
        return np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
    spread = vectors.std(axis=0)
    # The floor keeps a dimension that hardly varies at home from exploding abroad.
    return vectors.mean(axis=0), np.maximum(spread, 0.5 * spread.mean() + 1e-3)
