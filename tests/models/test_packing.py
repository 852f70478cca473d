import jax
import numpy as np
import pytest

from crossvqa.models.packing import Packing


@pytest.mark.parametrize(("share", "blocks"), [(0, 0), (0.1, 1), (0.6, 3), (1, 4)])
def test_only_the_blocks_with_tokens_are_computed(share, blocks):
    rng, computed = np.random.default_rng(0), []
    x, mask = rng.normal(size=(63, 51, 2)).astype("f"), rng.random((63, 51)) < share

    def double(block):
        jax.debug.callback(lambda: computed.append(1))
        return 2 * block

    @jax.jit
    def apply(x, mask):
        packing = Packing(mask)
        return packing.unpack(packing.map(double, packing.pack(x)))

    np.testing.assert_array_equal(np.asarray(apply(x, mask))[mask], 2 * x[mask])
    jax.effects_barrier()
    assert len(computed) == blocks
