"""The feature store: one row of 16-bit numbers per image, in append-only shards.

A row holds the number of regions plus 1, the global vector, and then each region's vector and
box code. So the first regions are the start of the row, and a row of zeros is no image.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from crossvqa.errors import InputError
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path

BOX_CODE_SIZE = 5

_NUMBER = np.dtype("<f2")


@dataclasses.dataclass(frozen=True)
class ImageFeatures:
    """What a featurizer makes of one image.

    Attributes:
        global_vector: The whole image.
        regions: One vector a region, the most confident first.
        corners: Each region's x1, y1, x2, y2, as fractions of the upright image.
    """

    global_vector: Float[np.ndarray, " F"]
    regions: Float[np.ndarray, "R F"]
    corners: Float[np.ndarray, "R 4"]


class RowLayout(NamedTuple):
    """The width of a feature vector, and the number of regions that a row has room for."""

    size: int
    num_regions: int

    @property
    def width(self) -> int:
        return 1 + self.size + self.num_regions * (self.size + BOX_CODE_SIZE)

    @property
    def num_bytes(self) -> int:
        return self.width * _NUMBER.itemsize

    def pack(self, features: ImageFeatures) -> Float[np.ndarray, " W"]:
        """Returns an image's features as one row."""
        x1, y1, x2, y2 = features.corners.clip(0, 1).T
        boxes = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)], axis=-1)
        regions = np.hstack([features.regions, boxes])[: self.num_regions]
        row = np.concatenate([[len(regions) + 1], features.global_vector, regions.ravel()])
        return np.pad(row, (0, self.width - len(row))).astype(_NUMBER)

    def unpack(self, rows: Any) -> dict[str, Any]:
        """Returns the features that models read, from NumPy's or JAX's rows."""
        regions = rows[:, 1 + self.size :].reshape(-1, self.num_regions, self.size + BOX_CODE_SIZE)
        return {
            "global_vector": rows[:, 1 : 1 + self.size],
            "regions": regions[..., : self.size],
            "boxes": regions[..., self.size :],
            "region_mask": rows[:, :1] > np.arange(1, self.num_regions + 1),
            "has_image": rows[:, 0] > 0,
        }


class FeatureStore:
    """A folder of `.npy` shards, each vouched for by a `.json` file with its rows' keys.

    A key's row never changes. Rows are read by ranges of bytes, since a bucket has no mmap.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._load()

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def num_shards(self) -> int:
        return len(self._shards)

    @property
    def layout(self) -> RowLayout:
        return RowLayout(*next(shard["layout"] for shard in self._shards if "layout" in shard))

    @property
    def downloads(self) -> list[str]:
        """The hub's models that made the features, as `hub.downloads` gives them."""
        return sorted({model for shard in self._shards for model in shard.get("downloads", ())})

    def keys(self) -> np.ndarray:
        """Returns each row's key."""
        return np.concatenate([np.zeros(0, "S32"), *(shard["keys"] for shard in self._shards)])

    def rows(self) -> dict[str, int]:
        """Maps each stored key to its row."""
        return {key.decode(): row for row, key in enumerate(self.keys().tolist())}

    def write_shard(
        self,
        index: int,
        images: Sequence[tuple[str, ImageFeatures]],
        num_regions: int,
        downloads: Sequence[str] = (),
    ) -> None:
        """Writes keyed features, or none. Hosts write their shards side by side; then `settle`."""
        fields: dict[str, Any] = {"keys": [key for key, _ in images], "downloads": downloads}
        if images:
            layout = RowLayout(len(images[0][1].global_vector), num_regions)
            rows = np.stack([layout.pack(features) for _, features in images])
            with storage.stage(self._get_path(index, "npy")) as draft, open(draft, "wb") as file:
                np.save(file, rows)
                fields |= {"layout": layout, "offset": file.tell() - rows.nbytes}
        storage.write_manifest(self._get_path(index, "json"), **fields)

    def settle(self) -> None:
        """Takes in new shards. Those after a gap that an interruption left are dropped."""
        hosts.run_on_each(lambda: None)
        self._load()
        kept = {self._get_path(i, kind) for i in range(self.num_shards) for kind in ("json", "npy")}

        @hosts.on_lead
        def drop() -> None:
            for file in set(paths.list_matching(self.folder, "shard-*")) - kept:
                file.unlink()

        drop()

    def read(self, rows: Int[np.ndarray, " B"], num_regions: int) -> Float[np.ndarray, "B W"]:
        """Returns rows with room for `num_regions`. Consecutive ones take one request."""
        stored, width = self.layout.width, RowLayout(self.layout.size, num_regions).width
        kept = min(stored, width)
        distinct, places = np.unique(rows, return_inverse=True)
        found = np.zeros((len(distinct), width), _NUMBER)

        def fetch(run: tuple[int, int, int]) -> None:
            index, first, last = run
            start = (int(distinct[first]) - self._starts[index]) * stored
            numbers = self._read_numbers(index, start, (last - first - 1) * stored + kept)
            windows = np.lib.stride_tricks.sliding_window_view(numbers, kept)
            found[first:last, :kept] = windows[::stored]

        paths.for_each_file(self.folder, fetch, self._find_runs(distinct))
        return found if np.array_equal(rows, distinct) else found[places]

    def _find_runs(self, rows: Int[np.ndarray, " N"]) -> Iterator[tuple[int, int, int]]:
        """Yields each run of consecutive rows in a shard: the shard, and its ends in `rows`."""
        shards = np.searchsorted(self._starts, rows, side="right") - 1
        breaks = (np.diff(rows, prepend=-2) != 1) | (np.diff(shards, prepend=-1) != 0)
        for first, last in itertools.pairwise([*np.flatnonzero(breaks).tolist(), len(rows)]):
            yield int(shards[first]), first, last

    def _read_numbers(self, index: int, start: int, count: int) -> np.ndarray:
        file, offset = self._get_path(index, "npy"), self._shards[index]["offset"]
        begin, end = (offset + n * _NUMBER.itemsize for n in (start, start + count))
        try:
            return np.frombuffer(paths.read_bytes(file, begin, end), _NUMBER, count)
        except (FileNotFoundError, ValueError) as error:
            raise InputError(
                f"{file}: missing or damaged ({error}); delete it and its .json, then prepare again"
            ) from error

    def _load(self) -> None:
        def read(file: Path) -> dict[str, Any]:
            shard = storage.read_manifest(file)
            return shard | {"keys": np.array(shard["keys"], "S32")}

        present = set(paths.list_matching(self.folder, "shard-*.json"))
        numbered = (self._get_path(index, "json") for index in itertools.count())
        files = itertools.takewhile(present.__contains__, numbered)
        self._shards = paths.for_each_file(self.folder, read, files)
        while self._shards and not len(self._shards[-1]["keys"]):
            self._shards.pop()  # Its images were all unreadable, and will be tried again.
        self._starts = list(itertools.accumulate((len(s["keys"]) for s in self._shards), initial=0))

    def _get_path(self, index: int, kind: str) -> Path:
        return self.folder / f"shard-{index:06d}.{kind}"
