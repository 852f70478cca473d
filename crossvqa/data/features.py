"""The feature stores of several sources, read as one."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from crossvqa.data.prepared import NO_ROW, PreparedSource
from crossvqa.data.store import BOX_CODE_SIZE
from crossvqa.errors import InputError, some

_MOMENT_SAMPLE = 1024


class FeatureBank:
    """Numbers the rows of the sources' stores consecutively.

    Attributes:
        featurizer: The settings that all the stores were made with.
        size: The width of a feature vector.
    """

    def __init__(self, sources: Sequence[PreparedSource]) -> None:
        pictured = [source for source in sources if source.pictures]
        if not pictured:
            raise InputError(f"no picture of {some(s.name for s in sources)} has features")
        self.featurizer: dict[str, Any] = pictured[0].manifest["featurizer"]
        self.size: int = pictured[0].store.dtype["regions"].shape[1]
        for source in pictured:
            size = source.store.dtype["regions"].shape[1]
            if (source.manifest["featurizer"], size) != (self.featurizer, self.size):
                raise InputError(
                    f"{source.name} and {pictured[0].name} have different features: "
                    f"{source.manifest['featurizer']}, {size} wide, and {self.featurizer}, "
                    f"{self.size} wide. Prepare them in one command"
                )
        self._stores = {source.name: source.store for source in pictured}
        starts = itertools.accumulate(map(len, self._stores.values()), initial=0)
        self._starts = dict(zip(self._stores, starts, strict=False))

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """Each row's key."""
        return np.concatenate([s["key"] for store in self._stores.values() for s in store.shards()])

    def row(self, source: str, row: int) -> int:
        """The bank's number for a row of one source's store."""
        return NO_ROW if row == NO_ROW else self._starts[source] + row

    def gather(self, rows: Int[np.ndarray, " B"], num_regions: int) -> dict[str, np.ndarray]:
        """Returns 16-bit features. What is absent is zero, and masked."""
        whole = np.zeros((len(rows), self.size), np.float16)
        regions = np.zeros((len(rows), num_regions, self.size), np.float16)
        boxes = np.zeros((len(rows), num_regions, BOX_CODE_SIZE), np.float16)
        counts = np.zeros(len(rows), np.int32)
        for name, store in self._stores.items():
            local = rows - self._starts[name]
            here = (local >= 0) & (local < len(store))
            records = store.gather(local[here])
            kept = min(num_regions, records["regions"].shape[1])
            whole[here], counts[here] = records["global_vector"], records["num_regions"]
            regions[here, :kept] = records["regions"][:, :kept]
            boxes[here, :kept] = records["boxes"][:, :kept]
        return {
            "global_vector": whole,
            "regions": regions,
            "boxes": boxes,
            "region_mask": np.arange(num_regions) < counts[:, None],
            "has_picture": rows != NO_ROW,
        }

    def moments(self, rows: Int[np.ndarray, " N"], num_regions: int) -> Float[np.ndarray, "2 2 F"]:
        """The mean and spread of global vectors, then of regions, over a sample of `rows`."""
        rows = rows[rows != NO_ROW]
        sample = self.gather(rows[:: max(1, len(rows) // _MOMENT_SAMPLE)], num_regions)
        vectors = (sample["global_vector"], sample["regions"][sample["region_mask"]])
        return np.array([_moments(x.astype(np.float32)) for x in vectors], np.float32)


def _moments(vectors: Float[np.ndarray, "N F"]) -> tuple[np.ndarray, np.ndarray]:
    if not len(vectors):
        return np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
    spread = vectors.std(axis=0)
    # The floor keeps a dimension that hardly varies at home from exploding abroad.
    return vectors.mean(axis=0), np.maximum(spread, 0.5 * spread.mean() + 1e-3)
