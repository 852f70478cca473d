"""The feature store: one 16-bit record a picture, in append-only shards."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from crossvqa import storage
from crossvqa.errors import InputError

BOX_CODE_SIZE = 5


@dataclasses.dataclass(frozen=True)
class PictureFeatures:
    """What a featurizer makes of one picture.

    Attributes:
        global_vector: The whole picture.
        regions: One vector a region, the most confident first.
        corners: Each region's x1, y1, x2, y2, as fractions of the upright picture.
    """

    global_vector: Float[np.ndarray, " F"]
    regions: Float[np.ndarray, "R F"]
    corners: Float[np.ndarray, "R 4"]


def box_codes(corners: Float[np.ndarray, "R 4"]) -> Float[np.ndarray, "R 5"]:
    """The corners, then the fraction of the picture that the box covers."""
    x1, y1, x2, y2 = corners.clip(0, 1).T
    return np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)], axis=-1)


class FeatureStore:
    """A folder of `.npy` shards. A record has a key, and its row never changes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Each memory map holds a file descriptor, so only so many stay open.
        self._shard = functools.lru_cache(maxsize=128)(self._open)
        self._starts = [0]
        for index in range(len(list(folder.glob("shard-*.npy")))):
            self._starts.append(self._starts[-1] + len(self._shard(index)))

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def dtype(self) -> np.dtype[np.void]:
        return self._shard(0).dtype

    def shards(self) -> Iterator[np.ndarray]:
        return map(self._shard, range(len(self._starts) - 1))

    def rows(self) -> dict[str, int]:
        """Maps each stored key to its row."""
        keys = itertools.chain.from_iterable(shard["key"] for shard in self.shards())
        return {key.decode(): row for row, key in enumerate(keys)}

    def extend(
        self, pictures: Iterable[tuple[str, PictureFeatures]], num_regions: int, shard_size: int
    ) -> None:
        """Appends keyed features. An interruption loses at most the shard in hand."""
        pictures = iter(pictures)
        while chunk := list(itertools.islice(pictures, shard_size)):
            records = _pack(chunk, num_regions)
            path = self._path(len(self._starts) - 1)
            with storage.staged(path) as draft, draft.open("wb") as file:
                np.save(file, records)
            self._starts.append(len(self) + len(records))

    def gather(self, rows: Int[np.ndarray, " B"]) -> np.ndarray:
        """Returns the records at `rows`, as one structured array."""
        records = np.empty(len(rows), self.dtype)
        shard_of = np.searchsorted(self._starts, rows, side="right") - 1
        for index in np.unique(shard_of).tolist():
            here = shard_of == index
            records[here] = self._shard(index)[rows[here] - self._starts[index]]
        return records

    def _path(self, index: int) -> Path:
        return self.folder / f"shard-{index:06d}.npy"

    def _open(self, index: int) -> np.ndarray:
        try:
            return np.asarray(np.load(self._path(index), mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{self._path(index)}: missing or damaged ({error}); "
                "delete it and the shards after it, then prepare again"
            ) from error


def _pack(chunk: list[tuple[str, PictureFeatures]], num_regions: int) -> np.ndarray:
    first = chunk[0][1]
    records = np.zeros(
        len(chunk),
        [
            ("key", "S32"),
            ("num_regions", "<i4"),
            ("global_vector", "<f2", first.global_vector.shape),
            ("regions", "<f2", (num_regions, first.regions.shape[1])),
            ("boxes", "<f2", (num_regions, BOX_CODE_SIZE)),
        ],
    )
    for record, (key, features) in zip(records, chunk, strict=True):
        count = min(num_regions, len(features.regions))
        record["key"], record["num_regions"] = key, count
        record["global_vector"] = features.global_vector
        record["regions"][:count] = features.regions[:count]
        record["boxes"][:count] = box_codes(features.corners[:count])
    return records
