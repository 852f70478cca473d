"""Batches by index: the batch at step t depends only on the seed and t."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import NO_ROW
from crossvqa.text.vocabulary import Vocabulary

# Examples as padded columns. `row` numbers the image in a `FeatureBank`.
Columns = Mapping[str, np.ndarray]

# These decide the order of a streamed store's examples, so changing them changes the batches.
BLOCK_ROWS = 128
_WINDOW_BLOCKS = 4
_MAX_LANES = 32


@dataclasses.dataclass(frozen=True)
class TaskData:
    """One task's tokenised examples in one split, and its rate in the mixture.

    An auxiliary task has batches of its own, and picks no checkpoint.
    """

    name: str
    columns: Columns
    rate: float = 1.0
    is_auxiliary: bool = False

    def __len__(self) -> int:
        return len(self.columns["row"])


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """All that a model trains and is validated on."""

    train: Sequence[TaskData]
    val: Sequence[TaskData]
    bank: FeatureBank
    vocabulary: Vocabulary


def select(columns: Columns, indices: np.ndarray | slice) -> dict[str, np.ndarray]:
    """Returns some of the examples."""
    return {name: column[indices] for name, column in columns.items()}


def select_numeric(columns: Columns) -> dict[str, np.ndarray]:
    """Returns the columns that can go to a device."""
    return {name: column for name, column in columns.items() if column.dtype != object}


def digest_examples(columns: Columns, bank: FeatureBank) -> str:
    """Fingerprints what a model would read. Images count by their bytes, not their rows."""
    rows = columns["row"]
    content = select_numeric(columns) | {"row": np.where(rows == NO_ROW, b"", bank.keys[rows])}
    digest = hashlib.sha256()
    for name in sorted(content):
        digest.update(content[name].tobytes())
    return digest.hexdigest()[:16]


class Mixer:
    """Draws from tasks at their rates, each in a fresh order every epoch.

    Where few of a task's examples have an image, those are drawn more often, so that they
    make up `min_image_share` of it.

    If `windowed`, an epoch shuffles the store's blocks of rows, and then the examples within each
    window of a few blocks. The batch is cut into lanes, each of which walks its own stretch of
    the epoch. So whatever the number of hosts, each needs only the windows of its own lanes.
    """

    def __init__(
        self,
        tasks: Sequence[TaskData],
        batch_size: int,
        seed: int,
        min_image_share: float,
        windowed: bool = False,
    ) -> None:
        self._seed, self._windowed = seed, windowed
        self._num_lanes = math.gcd(batch_size, _MAX_LANES) if windowed else 1
        self._lane_size = batch_size // self._num_lanes
        self._streams: list[tuple[Columns, np.ndarray]] = []
        self._rates: list[float] = []
        for task in filter(len, tasks):
            with_images = task.columns["row"] != NO_ROW
            share = max(with_images.mean(), min_image_share) if with_images.any() else 0.0
            for members, rate in ((with_images, share), (~with_images, 1 - share)):
                if rate * task.rate > 0:
                    self._streams.append((select_numeric(task.columns), np.flatnonzero(members)))
                    self._rates.append(rate * task.rate)
        self._order = functools.lru_cache(maxsize=2 * len(self._streams))(self._shuffle)

    def draw_batch(self, step: int) -> dict[str, np.ndarray]:
        """Returns the whole batch of a step."""
        before, after = (self._count_drawn(t * self._lane_size) for t in (step, step + 1))
        parts = [
            select(columns, self._draw(stream, before[stream], after[stream]))
            for stream, (columns, _) in enumerate(self._streams)
        ]
        by_lane = {name: np.concatenate([p[name] for p in parts], axis=1) for name in parts[0]}
        return {name: column.reshape(-1, *column.shape[2:]) for name, column in by_lane.items()}

    def count_blocks_in_use(self, places: np.ndarray) -> int | None:
        """Returns how many blocks to keep for these places in the batch, or None for all."""
        lanes = len(np.unique(places // self._lane_size))
        with_images = sum(
            columns["row"][members[0]] != NO_ROW for columns, members in self._streams
        )
        # A lane can be leaving one window and entering the next.
        return int(2 * _WINDOW_BLOCKS * lanes * with_images) if self._windowed else None

    def _draw(self, stream: int, start: int, end: int) -> np.ndarray:
        """Returns, for each lane, the examples that it draws from a stream between two counts."""
        size = len(self._streams[stream][1])
        stretch = -(-size // self._num_lanes)  # The last lanes wrap around, if need be.
        epochs, places = np.divmod(np.arange(start, end), stretch)
        places = (np.arange(self._num_lanes)[:, None] * stretch + places) % size
        for epoch in np.unique(epochs).tolist():
            places[:, epochs == epoch] = self._order(stream, epoch)[places[:, epochs == epoch]]
        return places

    def _count_drawn(self, total: int) -> list[int]:
        """Counts what each stream gave of a lane's first `total` examples. No count ever falls."""
        counts = []
        for stream, rate in enumerate(self._rates):
            counts.append(math.floor(total * (rate / sum(self._rates[stream:]))))
            total -= counts[-1]
        return counts

    def _shuffle(self, stream: int, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, stream, epoch])
        columns, members = self._streams[stream]
        order = rng.permutation(members)
        if not self._windowed:
            return order
        blocks, block_of = np.unique(columns["row"][order] // BLOCK_ROWS, return_inverse=True)
        windows = rng.permutation(len(blocks)) // _WINDOW_BLOCKS
        return order[np.argsort(windows[block_of], kind="stable")]


@dataclasses.dataclass(frozen=True)
class Alternation:
    """Whole batches from two mixers, evenly spread. `ratio` is the auxiliary one's share."""

    main: Mixer
    auxiliary: Mixer
    ratio: float

    def draw_batch(self, step: int) -> dict[str, np.ndarray]:
        before, after = (math.floor(t * self.ratio) for t in (step, step + 1))
        if after > before:
            return self.auxiliary.draw_batch(before)
        return self.main.draw_batch(step - before)

    def count_blocks_in_use(self, places: np.ndarray) -> int | None:
        first, second = (mixer.count_blocks_in_use(places) for mixer in (self.main, self.auxiliary))
        return None if first is None or second is None else first + second
