"""Moves numbers between all the devices, and compares what arrives with NumPy's result."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.data.feature_store import RowLayout
from crossvqa.pods.checks.comparing import expect
from crossvqa.pods.checks.random_job import numbers
from crossvqa.training import device_store
from crossvqa.training.mesh import (
    AXES,
    Partitioning,
    by_device,
    everywhere,
    local_places,
    shard_batch,
)


def check_collectives() -> dict[str, float]:
    mesh = Partitioning().mesh()
    count = mesh.size
    # Whole numbers, whose sums are exact in any order.
    given = numbers("collectives").randint(0, 100, (count, count)).astype(np.float32)
    neighbours = [(device, (device + 1) % count) for device in range(count)]

    def on_device(row: jax.Array) -> dict[str, jax.Array]:
        return {
            "sum": jax.lax.psum(row, AXES),
            "scattered sum": jax.lax.psum_scatter(row[0], AXES, tiled=True),
            "gather": jax.lax.all_gather(row[0, 0], AXES)[None],
            "shift": jax.lax.ppermute(row, AXES, neighbours),
            "exchange": jax.lax.all_to_all(row, AXES, 1, 1, tiled=True),
        }

    expected = {
        "sum": np.tile(given.sum(axis=0), (count, 1)),
        "scattered sum": given.sum(axis=0),
        "gather": np.tile(given[:, 0], (count, 1)),
        "shift": np.roll(given, 1, axis=0),
        "exchange": given.T,
    }
    moved: Any = jax.shard_map(on_device, mesh=mesh, in_specs=jax.P(AXES), out_specs=jax.P(AXES))
    placed = jax.make_array_from_callback(given.shape, by_device(mesh), given.__getitem__)
    found = jax.jit(moved, out_shardings=everywhere(mesh))(placed)
    for name, values in expected.items():
        expect(f"the {name} over the devices", found[name], values)
    return {"devices": count}


def check_feature_exchange() -> dict[str, float]:
    """The look-up that feeds training. Every bit must arrive, of tiny numbers too."""
    mesh, layout = Partitioning().mesh(), RowLayout(64, 2)
    count, rng = 4 * mesh.size, numbers("features")
    rows = rng.randn(count, layout.width) * 10.0 ** rng.randint(-7, 4, (count, 1))
    rows, wanted = rows.astype(np.float16), rng.randint(-1, count, count).astype(np.int32)
    table = device_store.load_table(rows.__getitem__, np.arange(count), layout, mesh)
    places = shard_batch({"row": wanted[local_places(count, mesh)]}, count, mesh)["row"]

    def look_up(table: jax.Array, places: jax.Array) -> jax.Array:
        return device_store.look_up(table, places, layout.width, mesh).astype(jnp.float32)

    found = jax.jit(look_up, out_shardings=everywhere(mesh))(table, places)
    expect(
        "the features that were looked up", found, np.where(wanted[:, None] < 0, 0, rows[wanted])
    )
    return {"rows": count}
