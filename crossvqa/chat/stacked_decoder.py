"""A published decoder as it lies on the devices to be asked: one layer holds the weights of all.

So a step compiles one layer, and loops over it. Kernels keep their published shape, outputs by
inputs. An accelerator multiplies in bfloat16, straight from a stack of all layers' kernels. A CPU
multiplies in float32 and keeps them apart, because copying one out of a stack would take it as long
as the product.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.architectures.interface import Architecture, DecoderSize
from crossvqa.models.decoder import Layer, Lora, OuterLayers
from crossvqa.models.layers import Axes, matmul
from crossvqa.training.mesh import AnyMesh, choose_shardings

_MANY_ROWS = 128


class StackedDecoder(NamedTuple):
    """Each of `layers`' weights is indexed by the layer: an array, or a tuple of them."""

    ends: OuterLayers
    layers: Layer

    def take_layer(self, number: Int[Array, ""]) -> Layer:
        """Returns one layer, within a compiled loop."""

        def take(part: Any) -> Any:
            return functools.partial(part, number) if is_projection(part) else part[number]

        def is_projection(part: Any) -> bool:
            return isinstance(part, _Projection)

        return jax.tree.map(take, self.layers, is_leaf=is_projection)


def describe_decoder(size: DecoderSize, dtype: Any, mesh: AnyMesh) -> StackedDecoder:
    """Returns a decoder of shapes, each with its type and its place on the mesh."""

    def place(x: Any, sharding: jax.NamedSharding) -> Any:
        return jax.ShapeDtypeStruct(x.shape, dtype if x.ndim > 1 else x.dtype, sharding=sharding)

    def stack(x: Any) -> Any:
        if x.ndim > 1 and x.dtype == jnp.float32:
            return (x,) * size.num_layers
        sharding = jax.NamedSharding(mesh, jax.P(None, *x.sharding.spec))
        return jax.ShapeDtypeStruct((size.num_layers, *x.shape), x.dtype, sharding=sharding)

    def describe(build: Any) -> Any:
        graph, state = jax.eval_shape(lambda: nnx.split(build(size, None)))
        return nnx.merge(graph, jax.tree.map(place, state, choose_shardings(state, mesh)))

    layer = describe(functools.partial(Layer, make_projection=_Projection))
    return StackedDecoder(describe(_OuterLayers), jax.tree.map(stack, layer))


def load_decoder(model: Architecture, dtype: Any, mesh: jax.sharding.Mesh) -> StackedDecoder:
    """Puts a published decoder on the devices, to multiply in `dtype`."""
    weights, layers = model.read_decoder_weights(), range(model.decoder.num_layers)

    def put(name: str, stored: np.ndarray, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        if stored.shape != wanted.shape:
            raise ValueError(f"its {name} has the shape {stored.shape}, against its config.json")
        return jax.device_put(stored.astype(wanted.dtype, copy=False), wanted.sharding)

    def place(path: Any, wanted: Any) -> Any:
        part, _, name = jax.tree_util.keystr(path[:-1], simple=True, separator="/").partition("/")
        if part == "ends":
            stored = weights.pop(f"ends/{name}")
            return put(name, stored.T if name == "kernel" else stored, wanted)
        each = [weights.pop(f"layers/{n}/{name}").T for n in layers]
        if isinstance(wanted, tuple):
            return tuple(put(name, *pair) for pair in zip(each, wanted, strict=True))
        return put(name, np.stack(each), wanted)

    shapes = describe_decoder(model.decoder, dtype, mesh)
    return jax.tree.map_with_path(place, shapes, is_leaf=lambda x: type(x) is tuple)


class _Projection(nnx.Module):
    def __init__(self, inputs: int, outputs: int, axes: Axes, lora: Lora | None) -> None:
        self.kernel = nnx.Param(jnp.zeros((outputs, inputs)), axes=axes[::-1])

    def __call__(self, number: Int[Array, ""], x: Array) -> Array:
        kernels: Any = self.kernel.get_value()
        if not isinstance(kernels, tuple):
            return matmul(x, kernels[number].T)
        return _multiply_on_cpu(x, kernels, number)


class _OuterLayers(OuterLayers):
    def __init__(self, size: DecoderSize, lora: Lora | None) -> None:
        super().__init__(size, lora)
        if not size.variant.ties_output:
            self.kernel = nnx.Param(jnp.zeros_like(self.table[...]), axes=("vocab", "embed"))

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        kernel = (self.table if self.size.variant.ties_output else self.kernel)[...]
        if kernel.dtype == jnp.bfloat16:
            return matmul(self.norm(x), kernel.T, jnp.float32)
        return _multiply_on_cpu(self.norm(x), [kernel], 0)


def _multiply_on_cpu(x: Float[Array, "... I"], kernels: Sequence[Array], number: Any) -> Array:
    """Multiplies by one of the kernels.

    XLA first repacks the right factor, so that must be `x` if it has few rows. Without the
    barriers XLA would swap them back.
    """
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) >= _MANY_ROWS:
        y = jax.lax.switch(number, [functools.partial(jnp.inner, b=k) for k in kernels], rows)
    else:
        columns = jax.lax.optimization_barrier(rows.T)
        y = jax.lax.switch(number, [functools.partial(jnp.matmul, k) for k in kernels], columns)
        y = jax.lax.optimization_barrier(y).T
    return y.reshape(*x.shape[:-1], -1)
