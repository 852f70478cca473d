import math
import re

import jax
import numpy as np
import pytest
from flax import nnx

from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.training import inference
from crossvqa.training.mesh import Partitioning, choose_shardings, shard_batch
from crossvqa.training.monitor import count_flops

ROWS, BEAMS, LENGTH = 128, 2, 8


def trace(partitioning):
    """The shares differ in their padding and their filler rows, and so in the work they need."""
    config = GeneratorConfig(width=16, mlp_width=32, num_heads=2, num_layers=1, beam_width=BEAMS)
    model = config.build(DataInfo(12, 3, 2, 1, 1, 1, np.ones((2, 2, 4), "f")), nnx.Rngs(0))
    rng, rows, mesh = np.random.default_rng(0), np.arange(ROWS), partitioning.build_mesh()
    batch = {
        "global_vector": rng.normal(size=(ROWS, 4)),
        "regions": rng.normal(size=(ROWS, 3, 4)),
        "boxes": rng.random((ROWS, 3, 5)),
        "region_mask": np.ones((ROWS, 3), bool),
        "has_image": rows > 0,
        "weight": np.float32(rows < 70),
        "style": rows % 2,
        "labels": rng.integers(4, 12, (ROWS, 48)) * (np.arange(48) < rows[:, None]),
        "inputs": rng.integers(3, 12, (ROWS, 6)),
        "targets": np.zeros((ROWS, LENGTH), int),
    }
    model = jax.device_put(model, choose_shardings(model, mesh))
    batch = shard_batch(batch, ROWS, mesh)
    return inference.predict.trace(model, batch, mesh), (model, batch)


@pytest.fixture(scope="module")
def on_one_device():
    traced, arguments = trace(Partitioning(num_devices=1))
    return jax.device_get(traced.lower().compile()(*arguments)), count_flops(traced.jaxpr.jaxpr, 8)


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_sharded_search_gives_the_same_beams_and_moves_no_rows(on_one_device, partitions):
    traced, arguments = trace(Partitioning(partitions, num_devices=4 * partitions))
    compiled, (expected, flops) = traced.lower().compile(), on_one_device
    beams = jax.device_get(compiled(*arguments))
    np.testing.assert_array_equal(beams["tokens"][:70], expected["tokens"][:70])
    np.testing.assert_allclose(beams["scores"], expected["scores"], rtol=1e-4)
    assert count_flops(traced.jaxpr.jaxpr, 8) == pytest.approx(flops, rel=0.05)
    if partitions == 1:
        moved = re.findall(r"\[([\d,]*)\]\S* (?:all-|collective-)[\w-]+\(", compiled.as_text())
        sizes = [math.prod(int(side) for side in shape.split(",") if side) for shape in moved]
        assert max(sizes) == ROWS * BEAMS * LENGTH  # The beams themselves, at the end.
