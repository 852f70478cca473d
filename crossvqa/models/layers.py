"""Layers that every network shares.

A parameter's `axes` are T5X's logical names, which the trainer maps onto the mesh. A
product has its kernel's type, which the trainer may lower to bfloat16.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.models.model import Batch, DataInfo
from crossvqa.text.pieces import PAD_ID
from crossvqa.text.questions import CONTROLS

Axes = tuple[str | None, ...]
# For one dropout. With None, nothing is dropped out.
Key = Array | None


def normal(shape: tuple[int, ...], scale: float, axes: Axes, rngs: nnx.Rngs) -> nnx.Param[Array]:
    return nnx.Param(scale * jax.random.normal(rngs.params(), shape), axes=axes)


def dropout(x: Array, rate: float, rngs: nnx.Rngs | None) -> Array:
    return drop(x, rate, draw_key(rate, rngs))


def draw_key(rate: float, rngs: nnx.Rngs | None) -> Key:
    return rngs.dropout() if rngs is not None and rate else None


def drop(x: Array, rate: float, key: Key) -> Array:
    """As in T5, all positions of an example share one mask, which saves most random bits."""
    if key is None:
        return x
    shape = (x.shape[0], *[1] * (x.ndim - 2), x.shape[-1])
    return x * (jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate))


def matmul(x: Array, kernel: Array, result_type: Any = None) -> Array:
    # XLA's CPU product is a third faster on a matrix than on a stack of them.
    flat = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    product = jnp.matmul(flat, kernel, preferred_element_type=result_type)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


def with_kernels_in(dtype: Any, modules: Any) -> Any:
    """Lowers the type of the matrix products, and of nothing else."""

    def cast(path: Any, x: Array) -> Array:
        return x.astype(dtype) if "kernel" in jax.tree_util.keystr(path) else x

    return jax.tree.map_with_path(cast, modules)


class Dense(nnx.Module):
    """A linear map. `bias` is its first value, or None for no bias."""

    def __init__(
        self, inputs: int, outputs: int, axes: Axes, rngs: nnx.Rngs, bias: float | None = None
    ) -> None:
        self.kernel = normal((inputs, outputs), inputs**-0.5, axes, rngs)
        self.bias = (
            None if bias is None else nnx.Param(jnp.full(outputs, bias, "float32"), axes=axes[1:])
        )

    def __call__(self, x: Array) -> Array:
        y = matmul(x, self.kernel[...])
        return y if self.bias is None else y + self.bias[...]


class Embed(nnx.Module):
    """Embeddings of unit scale, stored √D times smaller so that Adam moves them like kernels."""

    def __init__(self, count: int, width: int, rngs: nnx.Rngs, axis: str | None = None) -> None:
        self.table = normal((count, width), width**-0.5, (axis, "embed"), rngs)

    def __call__(self, ids: Int[Array, "..."]) -> Float[Array, "... D"]:
        table = self.table[...]
        return jnp.take(table, ids, axis=0) * table.shape[1] ** 0.5

    def attend(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        return matmul(x, self.table[...].T.astype(x.dtype), jnp.float32)


class Gru(nnx.Module):
    """A GRU over word pieces, whose state stops changing at the padding."""

    def __init__(self, num_pieces: int, word_width: int, width: int, rngs: nnx.Rngs) -> None:
        self.width = width
        self.words = Embed(num_pieces, word_width, rngs, axis="vocab")
        self.from_word = Dense(word_width, 3 * width, ("embed", "mlp"), rngs, bias=0.0)
        self.from_state = Dense(width, 3 * width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(self, tokens: Int[Array, "B T"]) -> Float[Array, "B D"]:
        def step(h: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
            x, is_token = inputs
            return jnp.where(is_token[:, None], self.advance(h, x), h), None

        inputs = self.project(tokens.T), tokens.T != PAD_ID
        return jax.lax.scan(step, jnp.zeros((len(tokens), self.width)), inputs)[0]

    def project(self, tokens: Int[Array, "..."]) -> Array:
        return self.from_word(self.words(tokens))

    def advance(self, h: Array, projected: Array) -> Array:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = (
            jnp.split(y, 3, -1) for y in (projected, self.from_state(h))
        )
        reset, keep = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
        return keep * h + (1 - keep) * jnp.tanh(x_n + reset * h_n)


class RmsNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width), axes=("embed",))

    def __call__(self, x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * self.scale[...]


class ImageEmbed(nnx.Module):
    """Standardises stored features by the training set's moments, and projects them."""

    def __init__(self, data: DataInfo, width: int, dropout_rate: float, rngs: nnx.Rngs) -> None:
        size = data.feature_moments.shape[-1]
        self.dropout_rate = dropout_rate
        self.moments = nnx.Variable(jnp.asarray(data.feature_moments))
        self.whole = Dense(size, width, (None, "embed"), rngs)
        self.region = Dense(size, width, (None, "embed"), rngs)
        self.box = Dense(5, width, (None, "embed"), rngs)

    def __call__(
        self, batch: Batch, rngs: nnx.Rngs | None
    ) -> tuple[Float[Array, "B D"], Float[Array, "B R D"]]:
        (whole_mean, whole_spread), (region_mean, region_spread) = self.moments[...]
        whole = (batch["global_vector"] - whole_mean) / whole_spread
        regions = (batch["regions"] - region_mean) / region_spread
        boxes = 4 * batch["boxes"].astype(regions.dtype) - 2  # From [0, 1] to about unit scale.
        return (
            self.whole(dropout(whole, self.dropout_rate, rngs)),
            self.region(dropout(regions, self.dropout_rate, rngs)) + self.box(boxes),
        )


def masked(logits: Array, mask: Array) -> Array:
    """Finite, so that a row with nothing to attend to gives no NaN."""
    return jnp.where(mask, logits.astype(jnp.float32), -1e9)


def select_controls(
    inputs: Int[Array, "B T"], names: Sequence[str], sep_id: int
) -> tuple[Int[Array, "B T"], Int[Array, "B T"]]:
    """Keeps the named controls of the four in `inputs`, and says which each token is of.

    The kept tokens close ranks, or the gaps would give away the others' lengths.
    """
    is_sep = inputs == sep_id
    kinds = jnp.minimum(jnp.cumsum(is_sep, axis=1) - is_sep, len(CONTROLS) - 1)
    keep = jnp.array([name in names for name in CONTROLS])[kinds] & (inputs != PAD_ID)
    order = jnp.argsort(~keep, axis=1, stable=True)
    return (
        jnp.take_along_axis(jnp.where(keep, inputs, PAD_ID), order, axis=1),
        jnp.take_along_axis(kinds, order, axis=1),
    )
