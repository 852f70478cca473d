"""Batches by index: the batch at step t depends only on the seed and t."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import NO_ROW

# Examples as padded columns. `row` numbers the picture in a `FeatureBank`.
Columns = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class TaskData:
    """One task's tokenised examples in one split, and its rate in the mixture."""

    name: str
    columns: Columns
    rate: float = 1.0

    def __len__(self) -> int:
        return len(self.columns["row"])


def select(columns: Columns, indices: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {name: column[indices] for name, column in columns.items()}


class Mixer:
    """Draws from tasks at their rates, each in a fresh order every epoch.

    Where few of a task's examples have a picture, those are drawn more often, so that they
    make up `min_picture_share` of it.
    """

    def __init__(
        self, tasks: Sequence[TaskData], batch_size: int, seed: int, min_picture_share: float
    ) -> None:
        self._batch_size, self._seed = batch_size, seed
        self._streams: list[tuple[Columns, np.ndarray]] = []
        self._rates: list[float] = []
        for task in filter(len, tasks):
            pictured = task.columns["row"] != NO_ROW
            share = max(pictured.mean(), min_picture_share) if pictured.any() else 0.0
            for members, rate in ((pictured, share), (~pictured, 1 - share)):
                if rate * task.rate > 0:
                    self._streams.append((task.columns, np.flatnonzero(members)))
                    self._rates.append(rate * task.rate)
        self._order = functools.lru_cache(maxsize=2 * len(self._streams))(self._shuffle)

    def batch(self, step: int) -> dict[str, np.ndarray]:
        before, after = (self._drawn(t * self._batch_size) for t in (step, step + 1))
        parts = []
        for stream, (columns, members) in enumerate(self._streams):
            draws = (divmod(n, len(members)) for n in range(before[stream], after[stream]))
            indices = [self._order(stream, epoch)[place] for epoch, place in draws]
            parts.append(select(columns, np.array(indices, int)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _drawn(self, total: int) -> list[int]:
        """How many of the first `total` examples each stream gave. No count ever falls."""
        counts = []
        for stream, rate in enumerate(self._rates):
            counts.append(math.floor(total * (rate / sum(self._rates[stream:]))))
            total -= counts[-1]
        return counts

    def _shuffle(self, stream: int, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, stream, epoch])
        return rng.permutation(self._streams[stream][1])


def with_features(columns: Columns, bank: FeatureBank, num_regions: int) -> dict[str, np.ndarray]:
    """Makes a model's batch: the numeric columns, the pictures, and a weight of 1 a row."""
    numeric = {name: column for name, column in columns.items() if column.dtype != object}
    weights = np.ones(len(columns["row"]), np.float32)
    return numeric | bank.gather(columns["row"], num_regions) | {"weight": weights}


def in_order(
    columns: Columns, batch_size: int, bank: FeatureBank, num_regions: int
) -> Iterator[dict[str, np.ndarray]]:
    """Every example once. Rows of weight 0 fill the last batch, so that shapes never change."""
    count = len(columns["row"])
    for start in range(0, count, batch_size):
        indices = np.arange(start, start + batch_size)
        batch = with_features(select(columns, indices.clip(max=count - 1)), bank, num_regions)
        yield batch | {"weight": (indices < count).astype(np.float32)}
