import weakref

import numpy as np
import pytest

from crossvqa.data.feature_store import RowLayout
from crossvqa.training.batches import BLOCK_ROWS, Mixer, TaskData
from crossvqa.training.feed import BlockCache

LAYOUT = RowLayout(size=1, num_regions=0)


class Bank:
    """Each row holds its block and its place there. It notes the blocks that are read."""

    def __init__(self, num_blocks):
        self.num_blocks, self.asked = num_blocks, []
        self.in_memory = weakref.WeakValueDictionary()

    def __len__(self):
        return self.num_blocks * BLOCK_ROWS

    def read(self, rows, num_regions):
        self.asked.append(rows[0] // BLOCK_ROWS)
        block = np.stack(np.divmod(rows, BLOCK_ROWS), axis=1).astype(np.float16)
        self.in_memory[rows[0]] = block
        return block


@pytest.mark.parametrize("num_blocks", [256, 1024])
def test_a_host_reads_only_its_share_of_the_store_once_an_epoch(num_blocks):
    bank, places = Bank(num_blocks), np.arange(256, 512)  # The second host of four.
    mixer = Mixer([TaskData("task", {"row": np.arange(len(bank))})], 1024, 0, 0.0, windowed=True)
    cache = BlockCache(bank, LAYOUT, mixer.count_blocks_in_use(places))
    for step in range(len(bank) // 1024):
        rows = mixer.draw_batch(step)["row"][places]
        np.testing.assert_array_equal(cache.read(rows).astype(int) @ [BLOCK_ROWS, 1], rows)
        assert 0 < len(bank.in_memory) <= 64
    assert len(bank.asked) == len(set(bank.asked)) == num_blocks // 4


def test_a_question_without_an_image_reads_nothing():
    cache = BlockCache(bank := Bank(2), LAYOUT, None)
    assert cache.read(np.array([-1, BLOCK_ROWS + 3])).tolist() == [[0, 0], [1, 3]]
    assert bank.asked == [1]


def test_a_batch_may_need_more_blocks_than_the_cache_keeps():
    cache = BlockCache(Bank(3), LAYOUT, 1)
    assert cache.read(np.arange(3) * BLOCK_ROWS).tolist() == [[0, 0], [1, 0], [2, 0]]
