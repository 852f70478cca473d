"""T5's encoder and decoder (Raffel et al., 2020): pre-norm, no biases, relative positions.

T5 folds constant factors into its initial weights, which suits Adafactor. Here they are
explicit, which suits Adam; T5's weights give the same function once divided by them.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.models.layers import Dense, Key, RmsNorm, draw_key, drop, masked, normal

# The keys are stored transposed, or each step of decoding would transpose them again.
KeysValues = tuple[Float[Array, "... H E M"], Float[Array, "... H M E"]]

_BUCKETS, _MAX_DISTANCE = 32, 128
POSITION_GAIN = 8.0


@dataclasses.dataclass(frozen=True)
class StackSize:
    width: int
    mlp_width: int
    num_heads: int
    num_layers: int
    dropout_rate: float
    head_width: int | None = None
    gated: bool = False
    rematerialize: bool = False

    @property
    def joined_width(self) -> int:
        return self.num_heads * self.head_width if self.head_width else self.width

    def keys(self, count: int, rngs: nnx.Rngs | None) -> list[Key]:
        """A layer's dropout keys, drawn outside it so that computing it again draws none."""
        return [draw_key(self.dropout_rate, rngs) for _ in range(count)]

    def wrap(self, layer: Callable[..., Array]) -> Callable[..., Array]:
        return jax.checkpoint(layer) if self.rematerialize else layer


class Cache(NamedTuple):
    """What the decoder keeps between steps.

    Attributes:
        written: Each layer's entries: the shared positions, then each step's beams in turn.
        is_token: False where the shared positions are padding.
    """

    written: list[KeysValues]
    is_token: Bool[Array, "B P"]
    memories: list[KeysValues]
    mask: Bool[Array, "B M"]


class RelativePositions(nnx.Module):
    """A learned bias for each head and distance."""

    def __init__(self, num_heads: int, causal: bool, rngs: nnx.Rngs) -> None:
        self.causal = causal
        self.table = normal((_BUCKETS, num_heads), 0.02, ("relpos_buckets", "heads"), rngs)

    def __call__(self, length: int) -> Float[Array, "H T T"]:
        bias = POSITION_GAIN * self.table[...][position_buckets(length, self.causal)]
        bias = bias.transpose(2, 0, 1)
        return masked(bias, jnp.tri(length, dtype=bool)) if self.causal else bias


def position_buckets(length: int, causal: bool) -> Int[np.ndarray, "T T"]:
    """For each query and key: exact when near, in log steps when far."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    count = _BUCKETS if causal else _BUCKETS // 2
    distance = np.maximum(-ahead, 0) if causal else np.abs(ahead)
    near = count // 2
    steps = np.log2(np.maximum(distance, near) / near) / np.log2(_MAX_DISTANCE / near)
    far = np.minimum(near + (steps * (count - near)).astype(int), count - 1)
    return np.where(distance < near, distance, far) + (0 if causal else count * (ahead > 0))


class Attention(nnx.Module):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.num_heads = size.num_heads
        self.norm = RmsNorm(size.width)
        self.query = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.key = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.value = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.out = Dense(size.joined_width, size.width, ("joined_kv", "embed"), rngs)

    def keys_values(self, memory: Float[Array, "... M D"]) -> KeysValues:
        return self._heads(self.key(memory)).mT, self._heads(self.value(memory))

    def __call__(
        self, x: Float[Array, "... T D"], memory: KeysValues, bias: Float[Array, "... H T M"]
    ) -> Float[Array, "... T D"]:
        q, (k, v) = self._heads(self.query(x)), memory
        logits = jnp.matmul(q, k, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(logits / q.shape[-1] ** 0.5 + bias).astype(v.dtype)
        return self.out((weights @ v).swapaxes(-2, -3).reshape(*x.shape[:-1], -1))

    def _heads(self, x: Float[Array, "... T D"]) -> Float[Array, "... H T E"]:
        return x.reshape(*x.shape[:-1], self.num_heads, -1).swapaxes(-2, -3)


class Layer(nnx.Module):
    """Self-attention, then attention to the encoder if this is a decoder's layer, then an MLP."""

    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.dropout_rate = size.dropout_rate
        self.attention = Attention(size, rngs)
        self.mlp_norm = RmsNorm(size.width)
        self.expand = Dense(size.width, size.mlp_width, ("embed", "mlp"), rngs)
        self.contract = Dense(size.mlp_width, size.width, ("mlp", "embed"), rngs)
        self.gate = (
            Dense(size.width, size.mlp_width, ("embed", "mlp"), rngs) if size.gated else None
        )

    def attend_to_self(self, x: Array, bias: Array, key: Key) -> Array:
        y = self.attention.norm(x)
        y = self.attention(y, self.attention.keys_values(y), bias)
        return x + drop(y, self.dropout_rate, key)

    def feed_forward(self, x: Array, key: Key) -> Array:
        y = self.mlp_norm(x)
        y = jax.nn.gelu(self.gate(y)) * self.expand(y) if self.gate else jax.nn.relu(self.expand(y))
        return x + drop(self.contract(y), self.dropout_rate, key)


class DecoderLayer(Layer):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        super().__init__(size, rngs)
        self.cross = Attention(size, rngs)

    def attend_to_memory(
        self, x: Array, memory: KeysValues, mask: Bool[Array, "B M"], key: Key
    ) -> Array:
        y = self.cross(self.cross.norm(x), memory, _padding_bias(mask))
        return x + drop(y, self.dropout_rate, key)


class Encoder(nnx.Module):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.size = size
        self.positions = RelativePositions(size.num_heads, False, rngs)
        self.layers = nnx.List(Layer(size, rngs) for _ in range(size.num_layers))
        self.norm = RmsNorm(size.width)

    def __call__(
        self,
        x: Float[Array, "B M D"],
        mask: Bool[Array, "B M"],
        unordered: int,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "B M D"]:
        """The first `unordered` positions are a set, and get no position bias."""
        positions = self.positions(x.shape[1] - unordered)
        bias = jnp.pad(positions, [(0, 0), (unordered, 0), (unordered, 0)]) + _padding_bias(mask)

        def apply(layer: Layer, x: Array, keys: list[Key]) -> Array:
            return layer.feed_forward(layer.attend_to_self(x, bias, keys[0]), keys[1])

        for layer in self.layers:
            x = self.size.wrap(apply)(layer, x, self.size.keys(2, rngs))
        return self.norm(x)


class Decoder(nnx.Module):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.size = size
        self.positions = RelativePositions(size.num_heads, True, rngs)
        self.layers = nnx.List(DecoderLayer(size, rngs) for _ in range(size.num_layers))
        self.norm = RmsNorm(size.width)

    def remember(self, encoded: Float[Array, "B M D"]) -> list[KeysValues]:
        return [layer.cross.keys_values(encoded) for layer in self.layers]

    def __call__(
        self,
        x: Float[Array, "B T D"],
        memories: list[KeysValues],
        mask: Bool[Array, "B M"],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "B T D"]:
        bias = self.positions(x.shape[1])

        def apply(layer: DecoderLayer, x: Array, memory: KeysValues, keys: list[Key]) -> Array:
            x = layer.attend_to_self(x, bias, keys[0])
            return layer.feed_forward(layer.attend_to_memory(x, memory, mask, keys[1]), keys[2])

        for layer, memory in zip(self.layers, memories, strict=True):
            x = self.size.wrap(apply)(layer, x, memory, self.size.keys(3, rngs))
        return self.norm(x).astype(memories[0][0].dtype)  # For the product that gives the logits.

    def begin(
        self,
        x: Float[Array, "B P D"],
        is_token: Bool[Array, "B P"],
        memories: list[KeysValues],
        mask: Bool[Array, "B M"],
        room: int,
    ) -> tuple[Float[Array, "B P D"], Cache]:
        """Decodes the positions that all beams share, and leaves `room` for more entries.

        Positions are relative, so padding on the left changes nothing.
        """
        size, heads, _, width = memories[0][1].shape
        zeros = jnp.zeros((size, heads, x.shape[1] + room, width))
        cache = Cache([(zeros.mT, zeros) for _ in self.layers], is_token, memories, mask)
        bias = self.positions(x.shape[1]) + _padding_bias(is_token)
        unwritten = jnp.zeros((*bias.shape[:-1], room))
        bias = jnp.concatenate([bias, masked(unwritten, unwritten != 0)], axis=-1)
        return self._extend(x, bias, 0, cache)

    def step(
        self,
        x: Float[Array, "B K D"],
        steps: Int[Array, ""],
        ancestors: Int[Array, "B K T"],
        cache: Cache,
    ) -> tuple[Float[Array, "B K D"], Cache]:
        """Decodes one position of each beam.

        An item's beams attend as the tokens of one text would: to one copy of its memory, and to
        what all of them have written, masked down to each one's ancestors.
        """
        (size, width, length), shared = ancestors.shape, cache.is_token.shape[1]
        times = np.concatenate([np.arange(shared), shared + np.arange(length).repeat(width)])
        is_own = (ancestors[..., None] == jnp.arange(width)).reshape(size, width, -1)
        visible = jnp.concatenate([cache.is_token[:, None].repeat(width, axis=1), is_own], axis=-1)
        bias = self.positions(shared + length)[:, shared + steps][:, None, times]
        return self._extend(x, masked(bias, visible[:, None]), shared + steps * width, cache)

    def _extend(
        self, x: Array, bias: Array, offset: Array | int, cache: Cache
    ) -> tuple[Array, Cache]:
        written = []
        for layer, (keys, values), memory in zip(
            self.layers, cache.written, cache.memories, strict=True
        ):
            y = layer.attention.norm(x)
            key, value = layer.attention.keys_values(y)
            keys = jax.lax.dynamic_update_slice_in_dim(keys, key, offset, axis=-1)
            values = jax.lax.dynamic_update_slice_in_dim(values, value, offset, axis=-2)
            written.append((keys, values))
            x += layer.attention(y, (keys, values), bias)
            x = layer.feed_forward(layer.attend_to_memory(x, memory, cache.mask, None), None)
        return self.norm(x), cache._replace(written=written)


def _padding_bias(mask: Bool[Array, "B M"]) -> Float[Array, "B 1 1 M"]:
    return masked(jnp.zeros(()), mask[:, None, None])
