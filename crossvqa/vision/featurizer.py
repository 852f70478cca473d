"""The featurizer seam, and filling a store through it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np
from jaxtyping import Float
from PIL import Image

from crossvqa.data.pictures import UnreadablePictureError, load_picture
from crossvqa.data.store import FeatureStore, PictureFeatures
from crossvqa.progress import progress_bar


class Featurizer(Protocol):
    """A frozen dataclass of plain fields. Changing a compared one starts another store."""

    @property
    def image_size(self) -> int:
        """Pictures arrive upright, in RGB, and squeezed to a square of this side."""

    @property
    def num_regions(self) -> int:
        """The most regions to store for a picture."""

    @property
    def batch_size(self) -> int:
        """The most pictures to pass to one `featurize` call."""

    def featurize(self, pixels: np.ndarray) -> Sequence[PictureFeatures]:
        """Maps uint8 pictures, [batch, side, side, 3], to their features."""

    def score_labels(
        self, regions: Float[np.ndarray, "B R F"], labels: tuple[str, ...]
    ) -> Float[np.ndarray, "B R L"] | None:
        """Scores stored regions against labels from 0 to 1, or gives None if it knows no words."""


def fill_store(
    store: FeatureStore, featurizer: Featurizer, files: Mapping[str, Path], shard_size: int
) -> dict[str, str]:
    """Featurizes the keyed files that the store lacks, and returns why any were skipped."""
    stored = store.rows()
    pending = [key for key in files if key not in stored]
    skipped: dict[str, str] = {}

    def decode(key: str) -> np.ndarray | None:
        side = featurizer.image_size
        try:
            picture = load_picture(files[key], at_least=2 * side)
        except UnreadablePictureError as error:
            skipped[key] = str(error)
            return None
        return np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC))

    def featurized(pool: ThreadPoolExecutor) -> Iterator[tuple[str, PictureFeatures]]:
        keys = iter(progress_bar("featurize", pending, unit="picture", disable=not pending))
        while chunk := list(itertools.islice(keys, featurizer.batch_size)):
            decoded = zip(chunk, pool.map(decode, chunk), strict=True)
            if pixels := {key: picture for key, picture in decoded if picture is not None}:
                features = featurizer.featurize(np.stack(list(pixels.values())))
                yield from zip(pixels, features, strict=True)

    with ThreadPoolExecutor() as pool:
        store.extend(featurized(pool), featurizer.num_regions, shard_size)
    return skipped


def top_labels(
    store: FeatureStore, featurizer: Featurizer, labels: tuple[str, ...], count: int
) -> Iterator[dict[str, float]]:
    """For each row, the best label of each region, the `count` most confident first."""
    for shard in store.shards():
        regions = shard["regions"].astype(np.float32)
        scores = featurizer.score_labels(regions, labels) if labels else None
        for index, num_regions in enumerate(shard["num_regions"]):
            yield {} if scores is None else _best(scores[index, :num_regions], labels, count)


def _best(
    scores: Float[np.ndarray, "R L"], labels: tuple[str, ...], count: int
) -> dict[str, float]:
    found: dict[str, float] = {}
    for region in np.argsort(-scores.max(axis=1), kind="stable"):
        found.setdefault(labels[scores[region].argmax()], round(float(scores[region].max()), 4))
    return dict(itertools.islice(found.items(), count))
