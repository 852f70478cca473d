"""Layers that every network shares.

A parameter's `axes` are T5X's logical names, which the trainer maps onto the mesh. A
product has its kernel's type, which the trainer may lower to bfloat16.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.models.model import Batch, DataInfo
from crossvqa.text.pieces import PAD_ID

Axes = tuple[str | None, ...]
# For one dropout. With None, nothing is dropped out.
Key = Array | None


def draw_parameter(
    shape: tuple[int, ...], scale: float, axes: Axes, rngs: nnx.Rngs
) -> nnx.Param[Array]:
    """Returns a parameter drawn from a Gaussian whose deviation is `scale`."""
    return nnx.Param(scale * jax.random.normal(rngs.params(), shape), axes=axes)


def dropout(x: Array, rate: float, rngs: nnx.Rngs | None) -> Array:
    """Applies dropout, unless there are no `rngs`."""
    return drop(x, rate, draw_key(rate, rngs))


def draw_key(rate: float, rngs: nnx.Rngs | None) -> Key:
    """Returns the key for one dropout, or None if nothing is to be dropped."""
    return rngs.dropout() if rngs is not None and rate else None


def drop(x: Array, rate: float, key: Key) -> Array:
    """Applies dropout with a key that is already drawn.

    As in T5, all positions of an example share one mask, which saves most random bits.
    """
    if key is None:
        return x
    shape = (x.shape[0], *[1] * (x.ndim - 2), x.shape[-1])
    return x * (jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate))


def matmul(x: Array, kernel: Array, result_type: Any = None) -> Array:
    """Multiplies the last axis by a kernel, in the kernel's type."""
    # XLA's CPU product is a third faster on a matrix than on a stack of them.
    flat = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    product = jnp.matmul(flat, kernel, preferred_element_type=result_type)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


def cast_kernels(dtype: Any, modules: Any) -> Any:
    """Lowers the type of the matrix products, and of nothing else."""

    def cast(path: Any, x: Array) -> Array:
        return x.astype(dtype) if "kernel" in jax.tree_util.keystr(path) else x

    return jax.tree.map_with_path(cast, modules)


class Dense(nnx.Module):
    """A linear map. `bias` is its first value, or None for no bias."""

    def __init__(
        self, inputs: int, outputs: int, axes: Axes, rngs: nnx.Rngs, bias: float | None = None
    ) -> None:
        self.kernel = draw_parameter((inputs, outputs), inputs**-0.5, axes, rngs)
        self.bias = (
            None if bias is None else nnx.Param(jnp.full(outputs, bias, "float32"), axes=axes[1:])
        )

    def __call__(self, x: Array) -> Array:
        y = matmul(x, self.kernel[...])
        return y if self.bias is None else y + self.bias[...]


class Embed(nnx.Module):
    """Embeddings of unit scale, stored √D times smaller so that Adam moves them like kernels."""

    def __init__(self, count: int, width: int, rngs: nnx.Rngs, axis: str | None = None) -> None:
        self.table = draw_parameter((count, width), width**-0.5, (axis, "embed"), rngs)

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
        x_r, x_z, x_n = jnp.split(projected, 3, -1)
        h_r, h_z, h_n = jnp.split(self.from_state(h), 3, -1)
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
        whole, regions, boxes = self.standardize(batch, rngs)
        return self.whole(whole), self.region(regions) + self.box(boxes)

    def standardize(self, batch: Batch, rngs: nnx.Rngs | None) -> tuple[Array, Array, Array]:
        """Returns the global vector, the regions and the boxes, ready to be projected."""
        (whole_mean, whole_spread), (region_mean, region_spread) = self.moments[...]
        whole = (batch["global_vector"] - whole_mean) / whole_spread
        regions = (batch["regions"] - region_mean) / region_spread
        boxes = 4 * batch["boxes"].astype(regions.dtype) - 2  # From [0, 1] to about unit scale.
        rate = self.dropout_rate
        return dropout(whole, rate, rngs), dropout(regions, rate, rngs), boxes


def mask_logits(logits: Array, mask: Array) -> Array:
    """Rules out what `mask` lacks, by a finite value, so that an empty row gives no NaN."""
    return jnp.where(mask, logits.astype(jnp.float32), -1e9)
