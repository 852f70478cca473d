"""Gets this host's part of each training batch to its devices, ahead of need.

Features that the devices cannot hold are read by blocks into a bounded cache on the host.
"""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cachetools
import jax
import numpy as np
from jaxtyping import Float, Int

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import RowLayout
from crossvqa.data.prepared import NO_ROW
from crossvqa.models.model import Batch
from crossvqa.runtime.threads import prefetch
from crossvqa.training import device_store
from crossvqa.training.batches import BLOCK_ROWS, Alternation, Mixer, TaskData, select
from crossvqa.training.mesh import Partitioning, find_local_places, shard_batch
from crossvqa.training.steps import Training

_BATCHES_AHEAD = 8
_BLOCKS_AT_ONCE = 8


class Feed:
    """Batches for `Learner.step`. Where the features are held changes no batch.

    Attributes:
        table: The features, if the devices can hold them. A batch's `row` is then a place in it.
            Otherwise this is None, and a batch carries its features as `image`.
        waited: The seconds that training has spent waiting for a batch.
    """

    def __init__(
        self,
        training: Training,
        tasks: Sequence[TaskData],
        bank: FeatureBank,
        partitioning: Partitioning,
    ) -> None:
        self._mesh, self._batch_size = partitioning.build_mesh(), training.batch_size
        self._places = find_local_places(training.batch_size, self._mesh)
        rows = np.unique(np.concatenate([task.columns["row"] for task in tasks]))
        self._rows = rows[rows != NO_ROW]
        layout = RowLayout(bank.size, training.model.num_regions)
        blocks_bytes = len(np.unique(self._rows // BLOCK_ROWS)) * BLOCK_ROWS * layout.num_bytes
        windowed = blocks_bytes > training.shuffle_memory_gb * 1e9
        self._mixer = _make_mixer(training, tasks, windowed)
        self._cache = BlockCache(bank, layout, self._mixer.count_blocks_in_use(self._places))
        memory = (self._mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
        self.table: jax.Array | None = None
        if (
            len(self._rows) * layout.num_bytes
            < partitioning.count_store_bytes(memory) * self._mesh.size
        ):
            read = functools.partial(bank.read, num_regions=layout.num_regions)
            self.table = device_store.load_table(read, self._rows, layout, self._mesh)
        self.waited = 0.0

    def stream(self, first_step: int) -> Generator[Batch]:
        """Yields batches without end. Close it to stop the thread that reads ahead."""
        batches = prefetch(self._make_batch, itertools.count(first_step), _BATCHES_AHEAD, threads=1)
        with contextlib.closing(batches):
            while True:
                start = time.perf_counter()
                batch = next(batches)
                self.waited += time.perf_counter() - start
                yield batch

    def _make_batch(self, step: int) -> Batch:
        local = select(self._mixer.draw_batch(step), self._places)
        rows = local["row"]
        if self.table is None:
            local["image"] = self._cache.read(rows)
        else:
            local["row"] = np.where(rows == NO_ROW, NO_ROW, np.searchsorted(self._rows, rows))
        return shard_batch(local, self._batch_size, self._mesh)


def _make_mixer(
    training: Training, tasks: Sequence[TaskData], windowed: bool
) -> Mixer | Alternation:
    def mix(members: Sequence[TaskData]) -> Mixer:
        return Mixer(
            members, training.batch_size, training.seed, training.min_image_share, windowed
        )

    main = mix([task for task in tasks if not task.is_auxiliary])
    if auxiliary := [task for task in tasks if task.is_auxiliary]:
        return Alternation(main, mix(auxiliary), training.mixing_ratio)
    return main


class BlockCache:
    """The `capacity` blocks of features that were used last, or with None every block."""

    def __init__(self, bank: FeatureBank, layout: RowLayout, capacity: int | None) -> None:
        self._bank, self._layout = bank, layout
        limit = math.inf if capacity is None else capacity
        self._blocks = cachetools.LRUCache[int, np.ndarray](limit)

    def read(self, rows: Int[np.ndarray, " B"]) -> Float[np.ndarray, "B W"]:
        """Returns the features of these rows, and zeros for `NO_ROW`."""
        blocks, offsets = np.divmod(rows, BLOCK_ROWS)
        held = self._fetch(np.unique(blocks[rows != NO_ROW]).tolist())
        found = np.zeros((len(rows), self._layout.width), np.float16)
        for place in np.flatnonzero(rows != NO_ROW).tolist():
            found[place] = held[blocks[place]][offsets[place]]
        return found

    def _fetch(self, needed: list[int]) -> dict[int, np.ndarray]:
        """Returns all these blocks, even if they are more than the cache keeps."""
        cached = {block: self._blocks[block] for block in needed if block in self._blocks}
        lacking = [block for block in needed if block not in cached]
        with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
            loaded = dict(zip(lacking, pool.map(self._load, lacking), strict=True))
        self._blocks.update(loaded)
        return cached | loaded

    def _load(self, block: int) -> np.ndarray:
        rows = np.arange(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(self._bank)))
        return self._bank.read(rows, self._layout.num_regions)
