"""A published decoder as it lies on the devices to be asked: one layer holds the weights of all.

Kernels keep their published shape, outputs by inputs. A step that writes is bound by the reading
of them, so on a CPU those that were published in bfloat16 stay in 16 bits until they are used.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.architectures.interface import Architecture, DecoderSize
from crossvqa.models.decoder import Layer, Lora, OuterLayers
from crossvqa.models.layers import Axes, matmul
from crossvqa.training.mesh import AnyMesh, choose_shardings

# Holds the bits of a bfloat16. Told the true type, XLA would widen all layers' kernels at once.
_BITS = np.dtype(np.uint16)


class StackedDecoder(NamedTuple):
    """The first axis of each of `layers`' weights is the layer."""

    ends: OuterLayers
    layers: Layer


def describe_decoder(size: DecoderSize, dtype: Any, mesh: AnyMesh) -> StackedDecoder:
    """Returns a decoder of shapes, each with its type and its place on the mesh."""

    def describe(build: Any, stack: tuple[int, ...]) -> Any:
        def place(x: Any, sharding: jax.NamedSharding) -> jax.ShapeDtypeStruct:
            spec = jax.P(*(None for _ in stack), *sharding.spec)
            own_type = dtype if x.ndim > 1 else x.dtype
            return jax.ShapeDtypeStruct(
                (*stack, *x.shape), own_type, sharding=jax.NamedSharding(mesh, spec)
            )

        graph, state = jax.eval_shape(lambda: nnx.split(build(size, None)))
        return nnx.merge(graph, jax.tree.map(place, state, choose_shardings(state, mesh)))

    layer = functools.partial(Layer, make_projection=_Projection)
    return StackedDecoder(describe(_OuterLayers, ()), describe(layer, (size.num_layers,)))


def load_decoder(model: Architecture, dtype: Any, mesh: jax.sharding.Mesh) -> StackedDecoder:
    """Puts a published decoder on the devices, to multiply in `dtype`."""
    weights, layers = model.read_decoder_weights(), range(model.decoder.num_layers)

    def place(path: Any, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        part, _, name = jax.tree_util.keystr(path[:-1], simple=True, separator="/").partition("/")
        if part == "ends":
            stored = weights.pop(f"ends/{name}")
            stored = stored.T if name == "kernel" else stored
        else:
            stored = np.stack([weights.pop(f"layers/{n}/{name}").T for n in layers])
        if stored.shape != wanted.shape:
            raise ValueError(f"its {name} has the shape {stored.shape}, against its config.json")
        if stored.ndim > 2 and (stored.dtype, wanted.dtype) == (jnp.bfloat16, jnp.float32):
            return jax.device_put(stored.view(_BITS), wanted.sharding)
        return jax.device_put(stored.astype(wanted.dtype, copy=False), wanted.sharding)

    return jax.tree.map_with_path(place, describe_decoder(model.decoder, dtype, mesh))


class _Projection(nnx.Module):
    def __init__(self, inputs: int, outputs: int, axes: Axes, lora: Lora | None) -> None:
        self.kernel = nnx.Param(jnp.zeros((outputs, inputs)), axes=axes[::-1])

    def __call__(self, x: Array) -> Array:
        return _multiply(x, self.kernel[...])


class _OuterLayers(OuterLayers):
    def __init__(self, size: DecoderSize, lora: Lora | None) -> None:
        super().__init__(size, lora)
        if not size.variant.ties_output:
            self.kernel = nnx.Param(jnp.zeros_like(self.table[...]), axes=("vocab", "embed"))

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        kernel = self.table if self.size.variant.ties_output else self.kernel
        return _multiply(self.norm(x), kernel[...], jnp.float32)


def _multiply(x: Float[Array, "... I"], kernel: Array, result_type: Any = None) -> Array:
    if kernel.dtype == jnp.bfloat16:
        return matmul(x, kernel.T, result_type)
    if kernel.dtype == _BITS:
        kernel = jax.lax.bitcast_convert_type(kernel.astype(jnp.uint32) << 16, jnp.float32)
    # XLA's CPU product first repacks its right factor, so that must be the small one. Without the
    # barriers XLA would swap them back.
    columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
    return jax.lax.optimization_barrier(kernel @ columns).T.reshape(*x.shape[:-1], -1)
