"""The decoder of a published vision-language model: Llama's (Touvron et al., 2023), with variants.

It has grouped queries, and optionally LoRA (Hu et al., 2021). G is the number of key heads. The
caller holds the keys and values, so a layer comes in two halves.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.architectures.interface import DecoderSize
from crossvqa.models.layers import Axes, draw_parameter, mask_logits, matmul


class Lora(NamedTuple):
    """Freezes the published weights, and trains an update of this rank to each layer's kernels."""

    rank: int
    rngs: nnx.Rngs


class KeysValues(NamedTuple):
    keys: Float[Array, "B G M E"]
    values: Float[Array, "B G M E"]


class View(NamedTuple):
    """What a layer knows of some tokens' places.

    Attributes:
        turns: The cosine and sine by which RoPE turns each pair of a head's numbers.
        sees: Whether each token attends to each key.
    """

    turns: Float[Array, "2 B T E"]
    sees: Bool[Array, "B T M"]


def _reserve_weight(shape: tuple[int, ...], axes: Axes, lora: Lora | None) -> nnx.Variable[Array]:
    """Makes room for a weight that is loaded later. The trainer changes only a `Param`."""
    return (nnx.Variable if lora else nnx.Param)(jnp.zeros(shape), axes=axes)


class Projection(nnx.Module):
    def __init__(self, inputs: int, outputs: int, axes: Axes, lora: Lora | None) -> None:
        self.kernel = _reserve_weight((inputs, outputs), axes, lora)
        self.down_kernel, self.up_kernel = nnx.data(None), nnx.data(None)
        if lora:
            self.down_kernel = draw_parameter(
                (inputs, lora.rank), inputs**-0.5, (axes[0], None), lora.rngs
            )
            self.up_kernel = nnx.Param(jnp.zeros((lora.rank, outputs)), axes=(None, axes[1]))

    def __call__(self, x: Array) -> Array:
        y = matmul(x, self.kernel[...])
        if self.down_kernel is None or self.up_kernel is None:
            return y
        return y + matmul(matmul(x, self.down_kernel[...]), self.up_kernel[...])


class Norm(nnx.Module):
    def __init__(self, size: DecoderSize, lora: Lora | None, of_head: bool = False) -> None:
        self.epsilon = size.norm_epsilon
        width, axis = (size.head_width, None) if of_head else (size.width, "embed")
        self.scale = _reserve_weight((width,), (axis,), lora)

    def __call__(self, x: Array) -> Array:
        y = x.astype(jnp.float32)
        y *= jax.lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + self.epsilon)
        return (y * self.scale[...]).astype(x.dtype)


class Layer(nnx.Module):
    def __init__(
        self,
        size: DecoderSize,
        lora: Lora | None,
        make_projection: Callable[..., Callable[..., Array]] = Projection,
    ) -> None:
        self.size = size
        width, inward = size.width, ("embed", "joined_kv")
        queries, keys = (n * size.head_width for n in (size.num_heads, size.num_key_heads))
        self.attention_norm, self.mlp_norm = Norm(size, lora), Norm(size, lora)
        self.query = make_projection(width, queries, inward, lora)
        self.key = make_projection(width, keys, inward, lora)
        self.value = make_projection(width, keys, inward, lora)
        self.out = make_projection(queries, width, inward[::-1], lora)
        self.gate = make_projection(width, size.mlp_width, ("embed", "mlp"), lora)
        self.expand = make_projection(width, size.mlp_width, ("embed", "mlp"), lora)
        self.contract = make_projection(size.mlp_width, width, ("mlp", "embed"), lora)
        if size.variant.norms_heads:
            self.query_norm = Norm(size, lora, of_head=True)
            self.key_norm = Norm(size, lora, of_head=True)
        if size.variant.norms_outputs:
            self.attention_output_norm, self.mlp_output_norm = Norm(size, lora), Norm(size, lora)

    def project(
        self, x: Float[Array, "B T D"], view: View
    ) -> tuple[Float[Array, "B H T E"], KeysValues]:
        """Returns the positions' queries, and their own keys and values."""
        y = self.attention_norm(x)
        q, k, v = (
            part(y).reshape(*y.shape[:2], -1, self.size.head_width).swapaxes(1, 2)
            for part in (self.query, self.key, self.value)
        )
        if self.size.variant.norms_heads:
            q, k = self.query_norm(q), self.key_norm(k)
        return _rotate(q, view.turns), KeysValues(_rotate(k, view.turns), v)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        queries: Float[Array, "B H T E"],
        attended: KeysValues,
        view: View,
    ) -> Float[Array, "B T D"]:
        (batch, length, _), (keys, values), variant = x.shape, attended, self.size.variant
        grouped = queries.reshape(batch, keys.shape[1], -1, self.size.head_width)
        grouped /= (self.size.query_width or self.size.head_width) ** 0.5
        logits = jnp.matmul(grouped, keys.mT, preferred_element_type=jnp.float32)
        logits = mask_logits(logits.reshape(batch, -1, *view.sees.shape[1:]), view.sees[:, None])
        weights = jax.nn.softmax(logits).astype(values.dtype).reshape(*grouped.shape[:3], -1)
        heads = (weights @ values).reshape(queries.shape)
        y = self.out(heads.swapaxes(1, 2).reshape(batch, length, -1))
        x += self.attention_output_norm(y) if variant.norms_outputs else y
        y = self.mlp_norm(x)
        y = self.contract(getattr(jax.nn, variant.activation)(self.gate(y)) * self.expand(y))
        return x + (self.mlp_output_norm(y) if variant.norms_outputs else y)


class OuterLayers(nnx.Module):
    """The token embeddings, the last norm and the output layer."""

    def __init__(self, size: DecoderSize, lora: Lora | None) -> None:
        self.size = size
        self.table = _reserve_weight((size.num_pieces, size.width), ("vocab", "embed"), lora)
        self.norm = Norm(size, lora)
        if not size.variant.ties_output:
            self.kernel = _reserve_weight((size.width, size.num_pieces), ("embed", "vocab"), lora)

    def embed(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        x = jnp.take(self.table[...], tokens, axis=0).astype(jnp.float32)
        return x * self.size.width**0.5 if self.size.variant.scales_table else x

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        kernel = self.table[...].T if self.size.variant.ties_output else self.kernel[...]
        return matmul(self.norm(x), kernel, jnp.float32)


class Decoder(nnx.Module):
    def __init__(self, size: DecoderSize, lora: Lora | None = None) -> None:
        self.ends = OuterLayers(size, lora)
        self.layers = nnx.List(Layer(size, lora) for _ in range(size.num_layers))

    def __call__(
        self,
        x: Float[Array, "B T D"],
        positions: Int[Array, "B T"],
        is_token: Bool[Array, "B T"],
        is_tile: Bool[Array, "B T"],
        rematerialize: bool = False,
    ) -> tuple[Float[Array, "B T D"], list[KeysValues]]:
        """Reads whole sequences, whose padding may be anywhere. `ends.logits` takes the result."""
        size, sees, kept = self.ends.size, jnp.tri(x.shape[1], dtype=bool), []
        if size.variant.sees_whole_tile:
            sees |= is_tile[:, None] & is_tile[..., None]
        views = make_views(size, positions, positions, sees & is_token[:, None])
        read = jax.checkpoint(_read) if rematerialize else _read
        for layer, is_local in zip(self.layers, size.list_local_layers(), strict=True):
            x, attended = read(layer, x, views[is_local])
            kept.append(attended)
        return x, kept


def make_views(
    size: DecoderSize,
    positions: Int[Array, "B T"],
    key_positions: Int[Array, "B M"],
    sees: Bool[Array, "B T M"],
) -> list[View]:
    """Returns a global layer's view, and then a local one's if the decoder has a window."""
    halves = np.arange(0, size.head_width, 2) / size.head_width

    def compute_turns(frequencies: np.ndarray) -> Array:
        angles = positions[..., None] * np.tile(frequencies, 2)
        return jnp.stack([jnp.cos(angles), jnp.sin(angles)])

    views = [View(compute_turns(_slow_down(size.rope_theta**-halves, size.rope_scaling)), sees)]
    if size.window:
        is_near = positions[..., None] - key_positions[:, None] < size.window
        theta = size.local_rope_theta or size.rope_theta
        views.append(View(compute_turns(theta**-halves), sees & is_near))
    return views


def _slow_down(frequencies: np.ndarray, scaling: tuple[float, ...]) -> np.ndarray:
    """Llama 3.1 leaves alone the frequencies that turn many times within its first context."""
    factor, *band = scaling or (1,)
    kept = 0.0
    if band:
        low, high, context = band
        kept = np.interp(context * frequencies / (2 * np.pi), [low, high], [0, 1])
    return frequencies * (kept + (1 - kept) / factor)


def _read(layer: Layer, x: Array, view: View) -> tuple[Array, KeysValues]:
    queries, attended = layer.project(x, view)
    return layer(x, queries, attended, view), attended


def _rotate(x: Float[Array, "B H T E"], turns: Float[Array, "2 B T E"]) -> Array:
    (first, second), (cos, sin) = jnp.split(x, 2, axis=-1), turns[:, :, None]
    return (x * cos + jnp.concatenate([-second, first], axis=-1) * sin).astype(x.dtype)
