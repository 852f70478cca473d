"""The data × model mesh, and where each parameter lies on it."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import nnx

from crossvqa.errors import InputError

_MODEL_AXES = ("vocab", "mlp", "heads", "joined_kv")


@dataclasses.dataclass(frozen=True)
class Partitioning:
    """How the devices divide the work.

    Attributes:
        num_partitions: The size of the mesh's `model` axis. The other devices form `data`.
        num_devices: Uses only the first so many devices.
    """

    num_partitions: int = 1
    num_devices: int | None = None

    def mesh(self) -> jax.sharding.Mesh:
        devices = jax.devices()[: self.num_devices]
        if self.num_partitions < 1 or len(devices) % self.num_partitions:
            raise InputError(
                f"{len(devices)} devices do not divide into {self.num_partitions} partitions"
            )
        shape = (len(devices) // self.num_partitions, self.num_partitions)
        # Explicit axes, the default, cannot look tokens up in a sharded table.
        automatic = (jax.sharding.AxisType.Auto,) * 2
        return jax.make_mesh(shape, ("data", "model"), automatic, devices=devices)


def check_batch_size(batch_size: int, mesh: jax.sharding.Mesh) -> None:
    if batch_size < 1 or batch_size % mesh.shape["data"]:
        raise InputError(
            f"a batch of {batch_size} does not divide over {mesh.shape['data']} data-parallel "
            "devices; choose a multiple"
        )


def shard_batch(batch: dict[str, np.ndarray], mesh: jax.sharding.Mesh) -> dict[str, jax.Array]:
    return dict(jax.device_put(batch, jax.NamedSharding(mesh, jax.P("data"))))


def state_shardings(state: Any, mesh: jax.sharding.Mesh) -> Any:
    """Shards each variable by its logical `axes`. An axis that does not divide stays whole."""

    def place(leaf: Any) -> Any:
        if not isinstance(leaf, nnx.Variable):
            return jax.NamedSharding(mesh, jax.P())
        axes = zip(leaf.get_metadata().get("axes", ()), leaf.shape, strict=False)
        split = [name in _MODEL_AXES and size % mesh.shape["model"] == 0 for name, size in axes]
        sharding = jax.NamedSharding(mesh, jax.P(*("model" if s else None for s in split)))
        return jax.tree.map(lambda _: sharding, leaf)

    return jax.tree.map(place, state, is_leaf=lambda leaf: isinstance(leaf, nnx.Variable))
