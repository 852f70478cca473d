"""BERT's layers (Devlin et al., 2019), and the loading of a published BERT's weights into them.

A layer adds and then normalises. S is the number of positions attended to.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jaxtyping import Array, Bool, Float, Int
from tokenizers import Tokenizer, models

from crossvqa.models.layers import Dense, Embed, draw_parameter, dropout, mask_logits
from crossvqa.runtime import hub
from crossvqa.text.pieces import EOS_ID, WORD_START
from crossvqa.text.vocabulary import Vocabulary

MAX_POSITIONS = 128
# Places in the table of marks.
_START, _MASK = range(2)

Weights = Mapping[str, np.ndarray]
Renamed = Iterator[tuple[str, np.ndarray]]
_SIZES = {
    "width": "hidden_size",
    "mlp_width": "intermediate_size",
    "num_heads": "num_attention_heads",
}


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
        weights = jax.nn.softmax(mask_logits(logits, other.mask[:, None, None]))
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


def stack_layers(count: int, sizes: Sizes, rngs: nnx.Rngs) -> nnx.List[Layer]:
    return nnx.List([Layer(sizes, rngs) for _ in range(count)])


class Words(nnx.Module):
    """A start mark and the word pieces, with their positions, before any norm."""

    def __init__(self, num_pieces: int, width: int, rngs: nnx.Rngs) -> None:
        self.pieces = Embed(num_pieces, width, rngs, axis="vocab")
        self.marks = Embed(2, width, rngs)
        self.positions = draw_parameter((MAX_POSITIONS, width), 0.3, (None, "embed"), rngs)

    def __call__(
        self, tokens: Int[Array, "B T"], hidden: Bool[Array, "B T"] | None = None
    ) -> Float[Array, "B 1+T D"]:
        x = self.pieces(tokens)
        if hidden is not None:
            x = jnp.where(hidden[..., None], self.marks(jnp.array(_MASK)), x)
        x = jnp.concatenate([self.marks(jnp.full((len(x), 1), _START)), x], axis=1)
        return x + self.positions[: x.shape[1]]


class Head(nnx.Module):
    """A hidden layer with its norm, and an output layer."""

    def __init__(self, inputs: int, width: int, outputs: int, bias: float, rngs: nnx.Rngs) -> None:
        self.hidden = Dense(inputs, width, ("embed", "mlp"), rngs, bias=0.0)
        self.norm = LayerNorm(width)
        self.output = Dense(width, outputs, ("mlp", None), rngs, bias=bias)

    def __call__(self, x: Array) -> Array:
        return self.output(self.norm(jax.nn.gelu(self.hidden(x), approximate=False)))


def load_weights(name: str, config: Any, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Returns arrays by their paths. Each of our pieces gets the mean of BERT's that spell it."""
    files = ("config.json", "model.safetensors", "vocab.txt")
    ways_on = "set TransformerConfig.bert to a folder with a copy, or to None to start at random"
    with hub.open_model(name, *files, ways_on=ways_on) as folder:
        sizes = json.loads((folder / "config.json").read_bytes())
        wrong = [f"{k} = {sizes[v]}" for k, v in _SIZES.items() if getattr(config, k) != sizes[v]]
        if wrong or config.text_layers > sizes["num_hidden_layers"]:
            needs = [*wrong, f"at most {sizes['num_hidden_layers']} text_layers"]
            raise ValueError(f"it needs a TransformerConfig with {', '.join(needs)}")
        weights = {  # Older checkpoints have a prefix, and TensorFlow's names for a norm's arrays.
            key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for key, array in safetensors.numpy.load_file(folder / "model.safetensors").items()
        }
        spelling = models.WordPiece.from_file(str(folder / "vocab.txt"), unk_token="[UNK]")
        return dict(
            rename_text_weights(weights, _spell_pieces(Tokenizer(spelling), vocabulary), config)
        )


def rename_text_weights(weights: Weights, ids: list[list[int]], config: Any) -> Renamed:
    """Yields the arrays of BERT's embeddings and layers, by our paths.

    `ids` spells each of our pieces in BERT's, and then the start and mask marks.
    """
    table, positions, types = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    vectors = np.array([table[own].mean(axis=0) for own in ids]) * config.width**-0.5
    yield "words/pieces/table", vectors[:-2]
    yield "words/marks/table", vectors[-2:]
    yield "words/positions", positions[:MAX_POSITIONS] + types[0]
    yield from rename_norm(weights, "embeddings.LayerNorm", "encoder/text_norm")
    for n in range(config.text_layers):
        yield from rename_layer(weights, f"encoder.layer.{n}", f"encoder/text_layers/{n}")


def rename_layer(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield from rename_attention(weights, f"{theirs}.attention", f"{ours}/attention")
    yield from rename_mlp(weights, f"{theirs}.intermediate", f"{theirs}.output", f"{ours}/mlp")


def rename_attention(weights: Weights, theirs: str, ours: str, part: str = "self") -> Renamed:
    for role in ("query", "key", "value"):
        yield from rename_dense(weights, f"{theirs}.{part}.{role}", f"{ours}/{role}")
    yield from rename_dense(weights, f"{theirs}.output.dense", f"{ours}/out")
    yield from rename_norm(weights, f"{theirs}.output.LayerNorm", f"{ours}/norm")


def rename_mlp(weights: Weights, first: str, second: str, ours: str) -> Renamed:
    yield from rename_dense(weights, f"{first}.dense", f"{ours}/expand")
    yield from rename_dense(weights, f"{second}.dense", f"{ours}/contract")
    yield from rename_norm(weights, f"{second}.LayerNorm", f"{ours}/norm")


def rename_dense(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield f"{ours}/kernel", weights[f"{theirs}.weight"].T
    yield f"{ours}/bias", weights[f"{theirs}.bias"]


def rename_norm(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield f"{ours}/scale", weights[f"{theirs}.weight"]
    yield f"{ours}/bias", weights[f"{theirs}.bias"]


def _spell_pieces(bert: Tokenizer, vocabulary: Vocabulary) -> list[list[int]]:
    marks = bert.get_vocab()

    def spell(piece: str) -> list[int]:
        is_inner = not piece.startswith(WORD_START)
        if is_inner and (whole := bert.token_to_id(f"##{piece}")) and piece.isalnum():
            return [whole]
        return bert.encode(piece.lstrip(WORD_START)).ids or [marks["[UNK]"]]

    ids = [spell(vocabulary.tokenizer.id_to_piece(n)) for n in range(vocabulary.num_pieces)]
    ids[EOS_ID] = [marks["[SEP]"]]
    return [*ids, [marks["[CLS]"]], [marks["[MASK]"]]]
