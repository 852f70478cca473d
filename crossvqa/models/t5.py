"""T5's encoder and decoder (Raffel et al., 2020), and the loading of T5's and Flan-T5's weights.

The layers are pre-norm, with no biases and with relative positions. T5 folds constant factors into
its initial weights, which suits Adafactor. Here they are explicit, which suits Adam; T5's weights
give the same function once divided by them.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.errors import InputError, spell_argument
from crossvqa.models.layers import Dense, Key, RmsNorm, draw_key, draw_parameter, drop, mask_logits
from crossvqa.models.packing import Packing
from crossvqa.runtime import hub
from crossvqa.text.pieces import WITHOUT_T5, load_t5_pieces
from crossvqa.text.vocabulary import Vocabulary

# The keys are stored transposed, or each step of decoding would transpose them again.
KeysValues = tuple[Float[Array, "... H E M"], Float[Array, "... H M E"]]

_BUCKETS, _MAX_DISTANCE = 32, 128
POSITION_GAIN = 8.0

_NUM_SEGMENTS = 7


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

    def draw_keys(self, count: int, rngs: nnx.Rngs | None) -> list[Key]:
        """Draws a layer's dropout keys outside it, so that computing it again draws none."""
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

    def grow(self, room: int) -> "Cache":
        """Returns the cache with room for so many entries after the shared ones."""

        def pad(x: Array, axis: int) -> Array:
            more = self.is_token.shape[1] + room - x.shape[axis]
            return jnp.pad(x, [(0, more if one == axis else 0) for one in range(x.ndim)])

        return self._replace(written=[(pad(k, 3), pad(v, 2)) for k, v in self.written])


class RelativePositions(nnx.Module):
    """A learned bias for each head and distance."""

    def __init__(self, num_heads: int, causal: bool, rngs: nnx.Rngs) -> None:
        self.causal = causal
        self.table = draw_parameter((_BUCKETS, num_heads), 0.02, ("relpos_buckets", "heads"), rngs)

    def __call__(self, length: int) -> Float[Array, "H T T"]:
        bias = POSITION_GAIN * self.table[...][bucket_positions(length, self.causal)]
        bias = bias.transpose(2, 0, 1)
        return mask_logits(bias, jnp.tri(length, dtype=bool)) if self.causal else bias


def bucket_positions(length: int, causal: bool) -> Int[np.ndarray, "T T"]:
    """Returns the bucket of each query and key: exact when near, in log steps when far."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    count = _BUCKETS if causal else _BUCKETS // 2
    distance = np.maximum(-ahead, 0) if causal else np.abs(ahead)
    near = count // 2
    steps = np.log2(np.maximum(distance, near) / near) / np.log2(_MAX_DISTANCE / near)
    far = np.minimum(near + (steps * (count - near)).astype(int), count - 1)
    buckets = np.where(distance < near, distance, far)
    return buckets if causal else np.where(ahead > 0, buckets + count, buckets)


class Attention(nnx.Module):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.num_heads = size.num_heads
        self.norm = RmsNorm(size.width)
        self.query = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.key = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.value = Dense(size.width, size.joined_width, ("embed", "joined_kv"), rngs)
        self.out = Dense(size.joined_width, size.width, ("joined_kv", "embed"), rngs)

    def project_memory(self, memory: Float[Array, "... M D"]) -> KeysValues:
        return self.arrange(self.key(memory), self.value(memory))

    def arrange(self, keys: Float[Array, "... M D"], values: Float[Array, "... M D"]) -> KeysValues:
        return self._split_heads(keys).mT, self._split_heads(values)

    def __call__(
        self, x: Float[Array, "... T D"], memory: KeysValues, bias: Float[Array, "... H T M"]
    ) -> Float[Array, "... T D"]:
        return self.out(self.mix(self.query(x), memory, bias))

    def mix(
        self, queries: Float[Array, "... T D"], memory: KeysValues, bias: Float[Array, "... H T M"]
    ) -> Float[Array, "... T D"]:
        """Returns each query's weighted sum of the values, with the heads joined."""
        q, (k, v) = self._split_heads(queries), memory
        logits = jnp.matmul(q, k, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(logits / q.shape[-1] ** 0.5 + bias).astype(v.dtype)
        return (weights @ v).swapaxes(-2, -3).reshape(queries.shape)

    def _split_heads(self, x: Float[Array, "... T D"]) -> Float[Array, "... H T E"]:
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
        y = self.attention(y, self.attention.project_memory(y), bias)
        return x + drop(y, self.dropout_rate, key)

    def feed_forward(self, x: Array, key: Key) -> Array:
        y = self.mlp_norm(x)
        y = jax.nn.gelu(self.gate(y)) * self.expand(y) if self.gate else jax.nn.relu(self.expand(y))
        return x + drop(self.contract(y), self.dropout_rate, key)

    def encode_packed(self, x: Float[Array, "N C D"], bias: Array, packing: Packing) -> Array:
        """Applies an encoder's layer without dropout. Only the attention sees the padding."""
        attention = self.attention

        def project(x: Array) -> list[Array]:
            y = attention.norm(x)
            return [attention.query(y), attention.key(y), attention.value(y)]

        def finish(x: Array, mixed: Array) -> Array:
            return self.feed_forward(x + attention.out(mixed), None)

        queries, keys, values = map(packing.unpack, packing.map(project, x))
        mixed = attention.mix(queries, attention.arrange(keys, values), bias)
        return packing.map(finish, x, packing.pack(mixed))


class DecoderLayer(Layer):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        super().__init__(size, rngs)
        self.cross = Attention(size, rngs)

    def attend_to_memory(
        self, x: Array, memory: KeysValues, mask: Bool[Array, "B M"], key: Key
    ) -> Array:
        y = self.cross(self.cross.norm(x), memory, _mask_padding(mask))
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
        bias = self._compute_bias(mask, unordered)

        def apply(layer: Layer, x: Array, keys: list[Key]) -> Array:
            return layer.feed_forward(layer.attend_to_self(x, bias, keys[0]), keys[1])

        for layer in self.layers:
            x = self.size.wrap(apply)(layer, x, self.size.draw_keys(2, rngs))
        return self.norm(x)

    def encode_packed(
        self, x: Float[Array, "B M D"], mask: Bool[Array, "B M"], unordered: int, packing: Packing
    ) -> Float[Array, "N C D"]:
        """Returns the packed tokens of what a call without dropout would."""
        x, bias = packing.pack(x), self._compute_bias(mask, unordered)
        for layer in self.layers:
            x = layer.encode_packed(x, bias, packing)
        return self.norm(x)

    def _compute_bias(self, mask: Bool[Array, "B M"], unordered: int) -> Float[Array, "B H M M"]:
        positions = self.positions(mask.shape[1] - unordered)
        return jnp.pad(positions, [(0, 0), (unordered, 0), (unordered, 0)]) + _mask_padding(mask)


class Decoder(nnx.Module):
    def __init__(self, size: StackSize, rngs: nnx.Rngs) -> None:
        self.size = size
        self.positions = RelativePositions(size.num_heads, True, rngs)
        self.layers = nnx.List(DecoderLayer(size, rngs) for _ in range(size.num_layers))
        self.norm = RmsNorm(size.width)

    def remember(self, encoded: Float[Array, "B M D"]) -> list[KeysValues]:
        return [layer.cross.project_memory(encoded) for layer in self.layers]

    def remember_packed(self, encoded: Float[Array, "N C D"], packing: Packing) -> list[KeysValues]:
        def remember(cross: Attention) -> KeysValues:
            projected = packing.map(lambda x: (cross.key(x), cross.value(x)), encoded)
            return cross.arrange(*map(packing.unpack, projected))

        return [remember(layer.cross) for layer in self.layers]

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
            x = self.size.wrap(apply)(layer, x, memory, self.size.draw_keys(3, rngs))
        return self.norm(x).astype(memories[0][0].dtype)  # For the product that gives the logits.

    def begin(
        self,
        x: Float[Array, "B P D"],
        is_token: Bool[Array, "B P"],
        memories: list[KeysValues],
        mask: Bool[Array, "B M"],
    ) -> tuple[Float[Array, "B P D"], Cache]:
        """Decodes the positions that all beams share. The cache must grow before a step.

        Positions are relative, so padding on the left changes nothing.
        """
        size, heads, _, width = memories[0][1].shape
        zeros = jnp.zeros((size, heads, x.shape[1], width))
        cache = Cache([(zeros.mT, zeros) for _ in self.layers], is_token, memories, mask)
        return self._extend(x, self.positions(x.shape[1]) + _mask_padding(is_token), 0, cache)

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
        return self._extend(x, mask_logits(bias, visible[:, None]), shared + steps * width, cache)

    def _extend(
        self, x: Array, bias: Array, offset: Array | int, cache: Cache
    ) -> tuple[Array, Cache]:
        written = []
        for layer, (keys, values), memory in zip(
            self.layers, cache.written, cache.memories, strict=True
        ):
            y = layer.attention.norm(x)
            key, value = layer.attention.project_memory(y)
            keys = jax.lax.dynamic_update_slice_in_dim(keys, key, offset, axis=-1)
            values = jax.lax.dynamic_update_slice_in_dim(values, value, offset, axis=-2)
            written.append((keys, values))
            x += layer.attention(y, (keys, values), bias)
            x = layer.feed_forward(layer.attend_to_memory(x, memory, cache.mask, None), None)
        return self.norm(x), cache._replace(written=written)


def _mask_padding(mask: Bool[Array, "B M"]) -> Float[Array, "B 1 1 M"]:
    return mask_logits(jnp.zeros(()), mask[:, None, None])


def load_weights(name: str, config: Any, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Returns arrays by their paths in a generator, if its `config` and `vocabulary` fit them."""
    if vocabulary.pieces != load_t5_pieces(name):
        binding = spell_argument("gin_bindings", [f"Preparation.pieces_from={name}"])
        raise InputError(f"{name} needs its own word pieces; prepare the data with {binding}")
    with hub.open_model(name, "config.json", "model.safetensors", ways_on=WITHOUT_T5) as folder:
        sizes = read_sizes(json.loads((folder / "config.json").read_bytes()))
        given = vars(config) | {"head_width": config.head_width or config.width // config.num_heads}
        if wrong := [f"{key} = {size}" for key, size in sizes.items() if given[key] != size]:
            raise ValueError(f"it needs a GeneratorConfig with {', '.join(wrong)}")
        return dict(
            rename_weights(safetensors.numpy.load_file(folder / "model.safetensors"), sizes)
        )


def read_sizes(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a `GeneratorConfig`, from a T5's `config.json`."""
    activation = config.get("feed_forward_proj", "relu")
    is_even = config.get("num_decoder_layers", config.get("num_layers")) == config.get("num_layers")
    if config.get("model_type") != "t5" or activation not in ("relu", "gated-gelu") or not is_even:
        raise ValueError("it is not shaped like T5 or Flan-T5")
    names = {"width": "d_model", "mlp_width": "d_ff", "head_width": "d_kv"}
    names |= {"num_heads": "num_heads", "num_layers": "num_layers"}
    sizes = {ours: config[theirs] for ours, theirs in names.items()}
    return sizes | {"gated": activation != "relu"}


def rename_weights(
    weights: Mapping[str, np.ndarray], sizes: Mapping[str, Any]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields T5's arrays by their paths in a generator, rescaled for our layers."""
    tokens = weights["shared.weight"]
    yield "tokens/table", tokens / sizes["width"] ** 0.5
    yield "gain", tokens.std()
    # At first, text reaches the encoder just as T5 knows it.
    yield "segments/table", np.zeros((_NUM_SEGMENTS, sizes["width"]))
    if sizes["gated"]:
        yield "output/table", weights["lm_head.weight"]
    mlp = {"gate": "wi_0", "expand": "wi_1"} if sizes["gated"] else {"expand": "wi"}
    for stack in ("encoder", "decoder"):
        attentions = {"attention": "SelfAttention"}
        if stack == "decoder":
            attentions["cross"] = "EncDecAttention"
        bias = weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        yield f"{stack}/positions/table", bias / POSITION_GAIN
        yield f"{stack}/norm/scale", weights[f"{stack}.final_layer_norm.weight"]
        for index in range(sizes["num_layers"]):
            ours, theirs = f"{stack}/layers/{index}", f"{stack}.block.{index}.layer"
            for number, (part, kind) in enumerate(attentions.items()):
                yield f"{ours}/{part}/norm/scale", weights[f"{theirs}.{number}.layer_norm.weight"]
                for role in ("query", "key", "value", "out"):
                    kernel = weights[f"{theirs}.{number}.{kind}.{role[0]}.weight"].T
                    scale = sizes["head_width"] ** 0.5 if role == "query" else 1
                    yield f"{ours}/{part}/{role}/kernel", scale * kernel
            last = f"{theirs}.{len(attentions)}"
            yield f"{ours}/mlp_norm/scale", weights[f"{last}.layer_norm.weight"]
            for role, short in (mlp | {"contract": "wo"}).items():
                yield f"{ours}/{role}/kernel", weights[f"{last}.DenseReluDense.{short}.weight"].T
