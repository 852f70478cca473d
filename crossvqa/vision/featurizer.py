"""The featurizer seam, and filling a store through it."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from crossvqa.data.feature_store import FeatureStore, ImageFeatures
from crossvqa.data.image_files import map_located
from crossvqa.data.images import decode_image
from crossvqa.runtime import hosts, hub, storage
from crossvqa.runtime.progress import show_progress
from crossvqa.runtime.threads import prefetch

_BATCHES_AHEAD = 2

_ALIGNMENT = 64


class Featurizer(Protocol):
    """A frozen dataclass of plain fields. Changing a compared one starts another store."""

    @property
    def image_size(self) -> int:
        """Images arrive upright, in RGB, and squeezed to a square of this side."""

    @property
    def num_regions(self) -> int:
        """The most regions to store for an image."""

    @property
    def batch_size(self) -> int:
        """The most images to pass to one `featurize` call."""

    def featurize(self, pixels: np.ndarray) -> Sequence[ImageFeatures]:
        """Maps uint8 images, [batch, side, side, 3], to their features."""

    def score_regions(
        self, regions: Float[np.ndarray, "B R F"], labels: Sequence[str]
    ) -> Float[np.ndarray, "B R L"] | None:
        """Scores stored regions against labels from 0 to 1, or gives None if it knows no words."""

    def score_whole(
        self, vectors: Float[np.ndarray, "B F"], labels: Sequence[str]
    ) -> Float[np.ndarray, "B L"] | None:
        """Returns the log odds that each label suits a global vector, or None if it cannot tell."""


def fill_store(
    store: FeatureStore, featurizer: Featurizer, files: Mapping[str, str], shard_size: int
) -> dict[str, str]:
    """Featurizes the keyed images that the store lacks, and returns why any were skipped.

    Each host writes a shard at a time, which is the most that an interruption costs it.
    """
    store.settle()
    stored = store.rows()
    pending = [key for key in files if key not in stored]
    chunks = [pending[i : i + shard_size] for i in range(0, len(pending), shard_size)]
    size = featurizer.batch_size
    shards = [[chunk[i : i + size] for i in range(0, len(chunk), size)] for chunk in chunks]
    # One stream over all this host's shards, so that decoding goes on while a shard is written.
    own = [batch for shard in hosts.take_share(shards) for batch in shard]
    load = functools.partial(_load, files, featurizer.image_size)
    loaded = prefetch(load, own, _BATCHES_AHEAD, threads=_BATCHES_AHEAD)
    skipped: dict[str, str] = {}

    def write(number: int) -> dict[str, str]:
        reasons: dict[str, str] = {}
        done: list[tuple[str, ImageFeatures]] = []
        for batch, (pixels, problems) in zip(shards[number], loaded, strict=False):
            reasons |= problems
            if keys := [key for key in batch if key not in problems]:
                done += zip(keys, featurizer.featurize(pixels), strict=True)
            progress.update(min(len(batch) * hosts.count(), len(pending) - progress.n))
        downloads = hub.list_downloads(storage.describe(featurizer))
        store.write_shard(store.num_shards + number, done, featurizer.num_regions, downloads)
        return reasons

    if pending:
        bar = show_progress("featurize", total=len(pending), unit="image")
        with bar as progress, contextlib.closing(loaded):
            for reasons in hosts.spread(write, range(len(shards))):
                skipped |= reasons
        store.settle()
    if lost := len(stored) + len(pending) - len(skipped) - len(store):
        raise OSError(f"{store.folder}: lacks {lost} images just written; run the command again")
    return skipped


def squeeze(image: Image.Image, square: UInt8[np.ndarray, "S S 3"]) -> None:
    """Fills `square` with an RGB image, whatever its proportions."""
    square[:] = image.resize((len(square), len(square)), Image.Resampling.BICUBIC)


def _load(
    files: Mapping[str, str], side: int, keys: Sequence[str]
) -> tuple[UInt8[np.ndarray, "B S S 3"], dict[str, str]]:
    """Returns the images that can be read, and by key why the others cannot."""
    batch = _allocate_pixels(len(keys), side)
    places = {files[key]: place for place, key in enumerate(keys)}

    def decode(file: str, content: bytes) -> None:
        with decode_image(content, at_least=2 * side) as image:
            squeeze(image, batch[places[file]])

    _, problems = map_located(decode, list(places))
    readable = np.delete(batch, [places[file] for file in problems], 0) if problems else batch
    return readable, {key: problems[files[key]] for key in keys if files[key] in problems}


def _allocate_pixels(count: int, side: int) -> UInt8[np.ndarray, "B S S 3"]:
    """Returns room for a batch, aligned so that JAX on a CPU need not copy it."""
    size = count * side * side * 3
    room = np.empty(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].reshape(count, side, side, 3)
