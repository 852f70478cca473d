"""BERT's layers, which add and then normalise. S is the number of positions attended to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.models.layers import Dense, Embed, dropout, masked, normal

MAX_POSITIONS = 128
# Places in the table of marks.
START, MASK = range(2)


class Sizes(NamedTuple):
    width: int
    mlp_width: int
    num_heads: int
    dropout_rate: float


class Stream(NamedTuple):
    """A sequence, and which of its positions hold something."""

    x: Float[Array, "B T D"]
    mask: Bool[Array, "B T"]


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width), axes=("embed",))
        self.bias = nnx.Param(jnp.zeros(width), axes=("embed",))

    def __call__(self, x: Array) -> Array:
        centred = x.astype(jnp.float32) - x.mean(axis=-1, keepdims=True, dtype=jnp.float32)
        standard = centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-12)
        return standard * self.scale[...] + self.bias[...]


class Attention(nnx.Module):
    """A stream attends to itself or to another. The heads' sizes may be another stream's."""

    def __init__(self, width: int, other_width: int, heads: Sizes, rngs: nnx.Rngs) -> None:
        self.num_heads, self.dropout_rate = heads.num_heads, heads.dropout_rate
        inward = ("embed", "joined_kv")
        self.query = Dense(width, heads.width, inward, rngs, bias=0.0)
        self.key = Dense(other_width, heads.width, inward, rngs, bias=0.0)
        self.value = Dense(other_width, heads.width, inward, rngs, bias=0.0)
        self.out = Dense(heads.width, width, inward[::-1], rngs, bias=0.0)
        self.norm = LayerNorm(width)

    def __call__(self, own: Stream, other: Stream, rngs: nnx.Rngs | None) -> Stream:
        projected = self.query(own.x), self.key(other.x), self.value(other.x)
        q, k, v = (y.reshape(*y.shape[:2], self.num_heads, -1) for y in projected)
        logits = jnp.einsum("bthe,bshe->bhts", q, k) * q.shape[-1] ** -0.5
        weights = jax.nn.softmax(masked(logits, other.mask[:, None, None]))
        mixed = jnp.einsum("bhts,bshe->bthe", weights.astype(v.dtype), v)
        update = self.out(mixed.reshape(*mixed.shape[:2], -1))
        return own._replace(x=self.norm(own.x + dropout(update, self.dropout_rate, rngs)))


class Mlp(nnx.Module):
    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.dropout_rate = sizes.dropout_rate
        self.expand = Dense(sizes.width, sizes.mlp_width, ("embed", "mlp"), rngs, bias=0.0)
        self.contract = Dense(sizes.mlp_width, sizes.width, ("mlp", "embed"), rngs, bias=0.0)
        self.norm = LayerNorm(sizes.width)

    def __call__(self, own: Stream, rngs: nnx.Rngs | None) -> Stream:
        update = self.contract(jax.nn.gelu(self.expand(own.x), approximate=False))
        return own._replace(x=self.norm(own.x + dropout(update, self.dropout_rate, rngs)))


class Layer(nnx.Module):
    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.attention = Attention(sizes.width, sizes.width, sizes, rngs)
        self.mlp = Mlp(sizes, rngs)

    def __call__(self, own: Stream, rngs: nnx.Rngs | None) -> Stream:
        return self.mlp(self.attention(own, own, rngs), rngs)


def layers(count: int, sizes: Sizes, rngs: nnx.Rngs) -> nnx.List[Layer]:
    return nnx.List([Layer(sizes, rngs) for _ in range(count)])


class Words(nnx.Module):
    """A start mark and the word pieces, with their positions, before any norm."""

    def __init__(self, num_pieces: int, width: int, rngs: nnx.Rngs) -> None:
        self.pieces = Embed(num_pieces, width, rngs, axis="vocab")
        self.marks = Embed(2, width, rngs)
        self.positions = normal((MAX_POSITIONS, width), 0.3, (None, "embed"), rngs)

    def __call__(
        self, tokens: Int[Array, "B T"], hidden: Bool[Array, "B T"] | None = None
    ) -> Float[Array, "B 1+T D"]:
        x = self.pieces(tokens)
        if hidden is not None:
            x = jnp.where(hidden[..., None], self.marks(jnp.array(MASK)), x)
        x = jnp.concatenate([self.marks(jnp.full((len(x), 1), START)), x], axis=1)
        return x + self.positions[: x.shape[1]]


class Head(nnx.Module):
    """A hidden layer with its norm, and an output layer."""

    def __init__(self, inputs: int, width: int, outputs: int, bias: float, rngs: nnx.Rngs) -> None:
        self.hidden = Dense(inputs, width, ("embed", "mlp"), rngs, bias=0.0)
        self.norm = LayerNorm(width)
        self.output = Dense(width, outputs, ("mlp", None), rngs, bias=bias)

    def __call__(self, x: Array) -> Array:
        return self.output(self.norm(jax.nn.gelu(self.hidden(x), approximate=False)))
