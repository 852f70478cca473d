"""The featurizer seam, and filling a store through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float
from PIL import Image

from crossvqa.data.image_files import map_images
from crossvqa.data.images import decoded
from crossvqa.data.store import FeatureStore, ImageFeatures
from crossvqa.runtime import hosts, hub, storage
from crossvqa.runtime.progress import progress_bar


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
        """The log odds that each label suits a global vector, or None if it cannot tell."""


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
    side = featurizer.image_size
    skipped: dict[str, str] = {}

    def decode(content: bytes) -> np.ndarray:
        with decoded(content, at_least=2 * side) as image:
            return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC))

    def write(number: int) -> dict[str, str]:
        chunk = chunks[number]
        reasons: dict[str, str] = {}
        done: list[tuple[str, ImageFeatures]] = []
        size = featurizer.batch_size
        batches = [{k: files[k] for k in chunk[i : i + size]} for i in range(0, len(chunk), size)]
        loaded = _one_ahead(lambda batch: map_images(decode, list(batch.values())), batches)
        for batch, (pixels, problems) in zip(batches, loaded, strict=True):
            reasons |= {key: problems[file] for key, file in batch.items() if file in problems}
            if keys := [key for key in batch if key not in reasons]:
                features = featurizer.featurize(np.stack([pixels[batch[key]] for key in keys]))
                done += zip(keys, features, strict=True)
            progress.update(min(len(batch) * hosts.count(), len(pending) - progress.n))
        downloads = hub.downloads(storage.describe(featurizer))
        store.write_shard(store.num_shards + number, done, featurizer.num_regions, downloads)
        return reasons

    if pending:
        with progress_bar("featurize", total=len(pending), unit="image") as progress:
            for reasons in hosts.spread(write, range(len(chunks))):
                skipped |= reasons
        store.settle()
    if lost := len(stored) + len(pending) - len(skipped) - len(store):
        raise OSError(f"{store.folder}: lacks {lost} images just written; run the command again")
    return skipped


def _one_ahead(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Maps in a thread, which works on the next item while the caller has this one."""
    with ThreadPoolExecutor(1) as worker:
        current = worker.submit(function, items[0])
        for item in items[1:]:
            previous, current = current, worker.submit(function, item)
            yield previous.result()
        yield current.result()
