"""Gets this host's part of each training batch to its devices, ahead of need."""

import contextlib
import functools
import itertools
import time
from collections.abc import Generator, Sequence

import jax
import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import RowLayout
from crossvqa.data.prepared import NO_ROW
from crossvqa.models.model import Batch
from crossvqa.runtime.threads import prefetch
from crossvqa.training import device_store
from crossvqa.training.batches import BLOCK_ROWS, Alternation, Mixer, TaskData, select
from crossvqa.training.mesh import Partitioning, local_places, shard_batch
from crossvqa.training.steps import Training
from crossvqa.training.streaming import BlockCache

_BATCHES_AHEAD = 8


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
        self._mesh, self._batch_size = partitioning.mesh(), training.batch_size
        self._places = local_places(training.batch_size, self._mesh)
        rows = np.unique(np.concatenate([task.columns["row"] for task in tasks]))
        self._rows = rows[rows != NO_ROW]
        layout = RowLayout(bank.size, training.model.num_regions)
        blocks_bytes = len(np.unique(self._rows // BLOCK_ROWS)) * BLOCK_ROWS * layout.num_bytes
        windowed = blocks_bytes > training.shuffle_memory_gb * 1e9
        order = (training.batch_size, training.seed, training.min_image_share, windowed)
        mixer = Mixer([task for task in tasks if not task.is_auxiliary], *order)
        self._mixer: Mixer | Alternation = mixer
        if auxiliary := [task for task in tasks if task.is_auxiliary]:
            self._mixer = Alternation(mixer, Mixer(auxiliary, *order), training.mixing_ratio)
        self._cache = BlockCache(bank, layout, self._mixer.blocks_in_use(self._places))
        memory = (self._mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
        self.table: jax.Array | None = None
        if len(self._rows) * layout.num_bytes < partitioning.store_bytes(memory) * self._mesh.size:
            read = functools.partial(bank.read, num_regions=layout.num_regions)
            self.table = device_store.load_table(read, self._rows, layout, self._mesh)
        self.waited = 0.0

    def batches(self, first_step: int) -> Generator[Batch]:
        """Yields batches without end. Close it to stop the thread that reads ahead."""
        batches = prefetch(self._batch, itertools.count(first_step), _BATCHES_AHEAD, threads=1)
        with contextlib.closing(batches):
            while True:
                start = time.perf_counter()
                batch = next(batches)
                self.waited += time.perf_counter() - start
                yield batch

    def _batch(self, step: int) -> Batch:
        local = select(self._mixer.batch(step), self._places)
        rows = local["row"]
        if self.table is None:
            local["image"] = self._cache.read(rows)
        else:
            local["row"] = np.where(rows == NO_ROW, NO_ROW, np.searchsorted(self._rows, rows))
        return shard_batch(local, self._batch_size, self._mesh)
