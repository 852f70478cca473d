"""Features held on the devices, a share of the rows on each, and looked up inside the step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from crossvqa.data.feature_store import RowLayout
from crossvqa.data.prepared import NO_ROW
from crossvqa.training.mesh import AXES, AnyMesh, shard_by_device


def describe_table(num_rows: int, layout: RowLayout, mesh: AnyMesh) -> jax.ShapeDtypeStruct:
    """Returns the table's shape, type and sharding.

    It holds the numbers' bits, since sums of those are exact on any device. A TPU sums no integers
    of under 32 bits across devices. So the first half of a row lies in the low bits of 32, and the
    second half in the high ones.
    """
    shape = (max(1, -(-num_rows // mesh.size)) * mesh.size, -(-layout.width // 2))
    return jax.ShapeDtypeStruct(shape, jnp.uint32, sharding=shard_by_device(mesh))


def load_table(
    read: Callable[[np.ndarray], np.ndarray],
    rows: Int[np.ndarray, " N"],
    layout: RowLayout,
    mesh: jax.sharding.Mesh,
) -> UInt32[Array, "N H"]:
    """Puts the features of `rows` on the devices. Each host reads only its own devices' share."""
    shape = describe_table(len(rows), layout, mesh).shape
    padded = np.pad(rows, (0, shape[0] - len(rows)), constant_values=NO_ROW)

    def read_share(index: tuple[slice, ...] | None) -> np.ndarray:
        return _pack(read(padded[index[0]] if index else padded))

    return jax.make_array_from_callback(shape, shard_by_device(mesh), read_share)


def _pack(rows: Float[np.ndarray, "N W"]) -> UInt32[np.ndarray, "N H"]:
    half = -(-rows.shape[1] // 2)
    pairs = np.zeros((len(rows), half, 2), "<f2")
    pairs[:, :, 0], pairs[:, : rows.shape[1] - half, 1] = rows[:, :half], rows[:, half:]
    return pairs.view("<u4")[..., 0]


def look_up(
    table: UInt32[Array, "N H"], places: Int[Array, " B"], width: int, mesh: AnyMesh
) -> Float[Array, "B W"]:
    """Returns the rows at `places`, and zeros for a negative one.

    Left to itself, XLA may gather the whole table onto every device. Here each device picks what
    it has of the batch, and only that travels.
    """

    def on_device(share: Array, places: Array) -> Array:
        local = places - jax.lax.axis_index(AXES) * len(share)
        is_here = (local >= 0) & (local < len(share))
        found = jnp.where(is_here[:, None], share.at[local].get(mode="clip"), 0)
        if mesh.size == 1:  # The sums would only copy.
            return found
        return jax.lax.psum(jax.lax.psum_scatter(found, "data", tiled=True), "model")

    specs, check = (jax.P(AXES), jax.P()), mesh.size > 1
    pick = jax.shard_map(
        on_device, mesh=mesh, in_specs=specs, out_specs=jax.P("data"), check_vma=check
    )
    pairs = pick(table, places)
    bits = jnp.concatenate([pairs & 0xFFFF, pairs >> 16], axis=1)[:, :width]
    return jax.lax.bitcast_convert_type(bits.astype(jnp.uint16), jnp.float16)
