"""Features that the devices cannot hold, read by blocks into a bounded cache on the host."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float, Int

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import RowLayout
from crossvqa.data.prepared import NO_ROW
from crossvqa.training.batches import BLOCK_ROWS

_BLOCKS_AT_ONCE = 8


class BlockCache:
    """Keeps the `capacity` blocks that were used last, or with None every block."""

    def __init__(self, bank: FeatureBank, layout: RowLayout, capacity: int | None) -> None:
        self._bank, self._layout, self._capacity = bank, layout, capacity
        self._blocks: collections.OrderedDict[int, np.ndarray] = collections.OrderedDict()

    def read(self, rows: Int[np.ndarray, " B"]) -> Float[np.ndarray, "B W"]:
        blocks, offsets = np.divmod(rows, BLOCK_ROWS)
        self._hold(np.unique(blocks[rows != NO_ROW]).tolist())
        found = np.zeros((len(rows), self._layout.width), np.float16)
        for place in np.flatnonzero(rows != NO_ROW).tolist():
            found[place] = self._blocks[blocks[place]][offsets[place]]
        return found

    def _hold(self, needed: list[int]) -> None:
        lacking = [block for block in needed if block not in self._blocks]
        for block in set(needed) - set(lacking):
            self._blocks.move_to_end(block)
        if self._capacity is not None:
            while len(self._blocks) + len(lacking) > max(self._capacity, len(needed)):
                self._blocks.popitem(last=False)
        with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
            self._blocks.update(zip(lacking, pool.map(self._load, lacking), strict=True))

    def _load(self, block: int) -> np.ndarray:
        rows = np.arange(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(self._bank)))
        return self._bank.read(rows, self._layout.num_regions)
