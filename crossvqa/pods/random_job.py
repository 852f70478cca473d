"""The generator's real steps on made-up numbers, which are the same on every machine."""

import functools
import math
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import Batch, DataInfo
from crossvqa.text.pieces import UNK_ID
from crossvqa.training import device_store
from crossvqa.training.batches import select
from crossvqa.training.mesh import Partitioning, find_local_places, make_votes, shard_batch
from crossvqa.training.steps import Learner, Training, TrainState

EXAMPLES = 16

_SEP_ID = UNK_ID + 1


class RandomJob:
    """A generator with a batch to train on.

    The batch repeats `EXAMPLES` examples, so its mean loss does not depend on its size.
    """

    def __init__(
        self,
        model: GeneratorConfig,
        partitioning: Partitioning,
        dtype: str,
        *,
        num_pieces: int,
        feature_size: int,
        lengths: dict[str, int],
        each_device: int = 1,
    ) -> None:
        self.mesh = partitioning.build_mesh()
        self.batch_size = math.lcm(EXAMPLES, each_device * self.mesh.shape["data"])
        moments = np.stack([np.zeros(feature_size), np.ones(feature_size)], dtype=np.float32)
        info = DataInfo(
            num_pieces, _SEP_ID, 2, 1, 1, 1, np.stack([moments] * 2), tuple(range(num_pieces))
        )
        training = Training(model, 1000, self.batch_size, warmup_steps=0, dtype=dtype)
        self.learner = Learner(training, info, self.mesh, partitioning.fully_sharded)
        self._columns = {
            name: make_rng(name).randint(_SEP_ID + 1, num_pieces, (EXAMPLES, length), np.int32)
            for name, length in lengths.items()
        }
        self._columns["row"] = np.arange(EXAMPLES, dtype=np.int32)
        self._columns["style"] = self._columns["row"] % 2
        self._rows = make_rng("rows").randn(EXAMPLES, self.learner.layout.width).astype(np.float16)
        self._rows[:, 0] = 1 + model.num_regions

    def make_fixed_state(self) -> TrainState:
        """Returns a first state with NumPy's weights, since JAX's may change between releases."""

        def draw(path: Any, old: jax.Array) -> jax.Array:
            noise = make_rng(jax.tree_util.keystr(path[:-1], simple=True)).randn(*old.shape)
            values = noise / old.shape[-1] ** 0.5 if old.ndim > 1 else 1 + noise / 10
            return jax.make_array_from_callback(
                old.shape, old.sharding, values.astype("f").__getitem__
            )

        state = self.learner.initial_state()
        return state._replace(params=jax.tree.map_with_path(draw, state.params))

    @functools.cached_property
    def step_inputs(self) -> tuple[Batch, jax.Array, jax.Array]:
        """The batch, the features on the devices, and no vote to stop."""
        rows, layout = self._columns["row"], self.learner.layout
        table = device_store.load_table(self._rows.__getitem__, rows, layout, self.mesh)
        return self._shard(self._columns), table, make_votes(False, self.mesh)

    def run_steps(self, state: TrainState, count: int) -> Iterator[tuple[TrainState, Any]]:
        """Yields each step's state and metrics. A step uses up the state before it."""
        batch, table, votes = self.step_inputs
        for step in range(count):
            state, metrics, _ = self.learner.step(state, batch, table, step, votes)
            yield state, metrics

    def make_batch_to_decode(self) -> Batch:
        return self._shard(self._columns | self.learner.layout.unpack(self._rows))

    def _shard(self, columns: dict[str, np.ndarray]) -> Batch:
        local = select(columns, find_local_places(self.batch_size, self.mesh) % EXAMPLES)
        return shard_batch(local, self.batch_size, self.mesh)


def make_rng(name: str) -> np.random.RandomState:
    """Returns a generator whose numbers, as NumPy promises, never change."""
    return np.random.RandomState(zlib.crc32(name.encode()))
