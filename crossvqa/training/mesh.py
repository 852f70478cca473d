"""The data × model mesh, and where each parameter and each example lies on it."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.experimental import mesh_utils

from crossvqa.errors import InputError, spell_argument
from crossvqa.runtime import hosts

AXES = ("data", "model")
# A real mesh, or one with no devices behind it, for planning.
AnyMesh = jax.sharding.Mesh | jax.sharding.AbstractMesh

_MODEL_RULES = dict.fromkeys(("vocab", "mlp", "heads", "joined_kv"), "model")
# Explicit axes, the default, cannot look tokens up in a sharded table.
_AUTOMATIC = (jax.sharding.AxisType.Auto,) * 2


@dataclasses.dataclass(frozen=True)
class Partitioning:
    """How the devices divide the work. It changes no batch, so it may change between jobs.

    Attributes:
        num_partitions: The size of the mesh's `model` axis. The other devices form `data`.
        fully_sharded: Also splits the parameters and the optimiser's state over `data`.
        store_memory_gb: The most of each device's memory for the features. If they need more,
            they stream from the hosts. By default a quarter of it, or 1 GB on a CPU.
        num_devices: Uses only the first so many devices, on one host.
    """

    num_partitions: int = 1
    fully_sharded: bool = False
    store_memory_gb: float | None = None
    num_devices: int | None = None

    def build_mesh(self) -> jax.sharding.Mesh:
        """Returns the mesh of all the job's devices."""
        if jax.process_count() > hosts.count():
            raise InputError(
                f"this is one host of a pod; run the command on all, with {spell_argument('pod')}"
            )
        if self.num_devices and hosts.count() > 1:
            raise InputError("Partitioning.num_devices would leave hosts without work")
        if self.num_devices:  # They may not form a block of the network.
            return self._arrange_in_order(jax.devices()[: self.num_devices])
        devices = jax.devices()
        if len({getattr(d, "slice_index", 0) for d in devices if d.platform == "tpu"}) > 1:
            raise InputError("a job runs on one TPU slice, and this one has several")
        # `jax.make_mesh` would refuse a model axis of 2 on a network with no side of 2.
        shape = self._find_shape(len(devices))
        placed = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return jax.sharding.Mesh(placed, AXES, _AUTOMATIC)

    def build_local_mesh(self) -> jax.sharding.Mesh:
        """Returns a mesh of this host's devices, for work that each host does by itself."""
        return self._arrange_in_order(jax.local_devices())

    def make_abstract_mesh(self, num_devices: int) -> jax.sharding.AbstractMesh:
        """Returns a mesh with no devices behind it, for planning."""
        return jax.sharding.AbstractMesh(self._find_shape(num_devices), AXES, _AUTOMATIC)

    def count_store_bytes(self, device_memory: int | None) -> float:
        """Returns how much of the features one device may hold."""
        if self.store_memory_gb is not None:
            return self.store_memory_gb * 1e9
        return device_memory / 4 if device_memory else 1e9

    def _arrange_in_order(self, devices: Sequence[Any]) -> jax.sharding.Mesh:
        return jax.sharding.Mesh(
            np.reshape(devices, self._find_shape(len(devices))), AXES, _AUTOMATIC
        )

    def _find_shape(self, num_devices: int) -> tuple[int, int]:
        if self.num_partitions < 1 or num_devices % self.num_partitions:
            raise InputError(
                f"{num_devices} devices do not divide into {self.num_partitions} partitions; "
                "change Partitioning.num_partitions"
            )
        return num_devices // self.num_partitions, self.num_partitions


def check_batch_size(batch_size: int, mesh: AnyMesh, num_microbatches: int = 1) -> None:
    """Refuses a batch that does not divide evenly over the devices and the microbatches."""
    unit = mesh.shape["data"] * num_microbatches
    if batch_size < 1 or batch_size % unit:
        pieces = f" in {num_microbatches} microbatches" if num_microbatches > 1 else ""
        raise InputError(
            f"a batch of {batch_size} does not divide over {mesh.shape['data']} data-parallel "
            f"devices{pieces}; choose a multiple of {unit}, such as "
            f"{max(1, round(batch_size / unit)) * unit}"
        )


def shard_by_example(mesh: AnyMesh) -> jax.NamedSharding:
    """Returns the sharding that splits a batch over the `data` axis."""
    return jax.NamedSharding(mesh, jax.P("data"))


def shard_by_device(mesh: AnyMesh) -> jax.NamedSharding:
    """Returns the sharding that gives each device its own share of the first axis."""
    return jax.NamedSharding(mesh, jax.P(AXES))


def make_votes(vote: bool, mesh: jax.sharding.Mesh) -> jax.Array:
    """Returns an array that holds each host's vote to stop, on each of its devices."""
    return jax.make_array_from_callback(
        (mesh.size,), shard_by_device(mesh), lambda _: np.array([vote])
    )


def replicate(mesh: AnyMesh) -> jax.NamedSharding:
    """Returns the sharding that puts a whole array on every device."""
    return jax.NamedSharding(mesh, jax.P())


def find_local_places(batch_size: int, mesh: jax.sharding.Mesh) -> np.ndarray:
    """Returns the places in a batch that lie on this host's devices."""
    slices = shard_by_example(mesh).addressable_devices_indices_map((batch_size,)).values()
    return np.unique([np.arange(batch_size)[index] for index in slices])


def shard_batch(
    local: Mapping[str, np.ndarray], batch_size: int, mesh: jax.sharding.Mesh
) -> dict[str, jax.Array]:
    """Makes a batch of which each host gives its `local_places`."""
    sharding = shard_by_example(mesh)
    return {
        name: jax.make_array_from_process_local_data(sharding, x, (batch_size, *x.shape[1:]))
        for name, x in local.items()
    }


def count_device_bytes(arrays: Any) -> int:
    """Returns how many bytes of the arrays lie on one device."""
    return sum(
        math.prod(x.sharding.shard_shape(x.shape) if x.sharding else x.shape) * x.dtype.itemsize
        for x in jax.tree.leaves(arrays)
    )


def choose_shardings(state: Any, mesh: AnyMesh, fully_sharded: bool = False) -> Any:
    """Shards each variable by its logical `axes`. An axis that does not divide stays whole."""
    rules = _MODEL_RULES | ({"embed": "data"} if fully_sharded else {})

    def place(leaf: Any) -> Any:
        names = leaf.get_metadata().get("axes", ()) if isinstance(leaf, nnx.Variable) else ()
        return jax.tree.map(functools.partial(place_array, names), leaf)

    def place_array(names: Sequence[Any], array: Any) -> jax.NamedSharding:
        # An optimiser's state takes its parameter's names, even where it has fewer axes.
        if len(names) > array.ndim:
            return replicate(mesh)
        axes = zip(map(rules.get, names), array.shape, strict=False)
        spec = (axis if axis and size % mesh.shape[axis] == 0 else None for axis, size in axes)
        return jax.NamedSharding(mesh, jax.P(*spec))

    return jax.tree.map(place, state, is_leaf=lambda leaf: isinstance(leaf, nnx.Variable))
