"""Llama's decoder (Touvron et al., 2023), and the loading of a SmolVLM's weights into it.

It has grouped queries, and optionally LoRA (Hu et al., 2021). G is the number of key heads. The
caller holds the keys and values, so a layer comes in two halves.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.models.layers import Axes, draw_parameter, mask_logits, matmul
from crossvqa.runtime.smolvlm import Files

_KERNELS = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
}
_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}


@dataclasses.dataclass(frozen=True)
class LlamaSize:
    num_pieces: int
    width: int
    mlp_width: int
    num_heads: int
    num_key_heads: int
    head_width: int
    num_layers: int
    rope_theta: float
    norm_epsilon: float


class Lora(NamedTuple):
    """Freezes the published weights, and trains an update of this rank to each layer's kernels."""

    rank: int
    rngs: nnx.Rngs


class KeysValues(NamedTuple):
    keys: Float[Array, "B G M E"]
    values: Float[Array, "B G M E"]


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
    def __init__(self, size: LlamaSize, lora: Lora | None) -> None:
        self.epsilon = size.norm_epsilon
        self.scale = _reserve_weight((size.width,), ("embed",), lora)

    def __call__(self, x: Array) -> Array:
        return (
            x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.epsilon) * self.scale[...]
        )


class Layer(nnx.Module):
    def __init__(self, size: LlamaSize, lora: Lora | None) -> None:
        self.head_width = size.head_width
        width, inward = size.width, ("embed", "joined_kv")
        queries, keys = (n * size.head_width for n in (size.num_heads, size.num_key_heads))
        self.attention_norm, self.mlp_norm = Norm(size, lora), Norm(size, lora)
        self.query = Projection(width, queries, inward, lora)
        self.key = Projection(width, keys, inward, lora)
        self.value = Projection(width, keys, inward, lora)
        self.out = Projection(queries, width, inward[::-1], lora)
        self.gate = Projection(width, size.mlp_width, ("embed", "mlp"), lora)
        self.expand = Projection(width, size.mlp_width, ("embed", "mlp"), lora)
        self.contract = Projection(size.mlp_width, width, ("mlp", "embed"), lora)

    def project(
        self, x: Float[Array, "B T D"], turns: Float[Array, "2 B T E"]
    ) -> tuple[Float[Array, "B H T E"], KeysValues]:
        """Returns the positions' queries, and their own keys and values."""
        y = self.attention_norm(x)
        q, k, v = (
            part(y).reshape(*y.shape[:2], -1, self.head_width).swapaxes(1, 2)
            for part in (self.query, self.key, self.value)
        )
        return _rotate(q, turns), KeysValues(_rotate(k, turns), v)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        queries: Float[Array, "B H T E"],
        attended: KeysValues,
        sees: Bool[Array, "B T M"],
    ) -> Float[Array, "B T D"]:
        (size, length, _), (keys, values) = x.shape, attended
        grouped = queries.reshape(size, keys.shape[1], -1, self.head_width) / self.head_width**0.5
        logits = jnp.matmul(grouped, keys.mT, preferred_element_type=jnp.float32)
        logits = mask_logits(logits.reshape(size, -1, *sees.shape[1:]), sees[:, None])
        weights = jax.nn.softmax(logits).astype(values.dtype).reshape(*grouped.shape[:3], -1)
        heads = (weights @ values).reshape(queries.shape)
        x += self.out(heads.swapaxes(1, 2).reshape(size, length, -1))
        y = self.mlp_norm(x)
        return x + self.contract(jax.nn.silu(self.gate(y)) * self.expand(y))


class OuterLayers(nnx.Module):
    """The token embeddings, the last norm and the output layer."""

    def __init__(self, size: LlamaSize, lora: Lora | None) -> None:
        self.size = size
        self.table = _reserve_weight((size.num_pieces, size.width), ("vocab", "embed"), lora)
        self.norm = Norm(size, lora)
        self.kernel = _reserve_weight((size.width, size.num_pieces), ("embed", "vocab"), lora)

    def embed(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        return jnp.take(self.table[...], tokens, axis=0).astype(jnp.float32)

    def turns(self, positions: Int[Array, "B T"]) -> Float[Array, "2 B T E"]:
        """Returns the cosine and sine by which RoPE turns each pair of a head's numbers."""
        halves = np.arange(0, self.size.head_width, 2) / self.size.head_width
        angles = positions[..., None] * np.tile(self.size.rope_theta**-halves, 2)
        return jnp.stack([jnp.cos(angles), jnp.sin(angles)])

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        return matmul(self.norm(x), self.kernel[...], jnp.float32)


class Llama(nnx.Module):
    def __init__(self, size: LlamaSize, lora: Lora | None = None) -> None:
        self.ends = OuterLayers(size, lora)
        self.layers = nnx.List(Layer(size, lora) for _ in range(size.num_layers))

    def __call__(
        self,
        x: Float[Array, "B T D"],
        positions: Int[Array, "B T"],
        is_token: Bool[Array, "B T"],
        rematerialize: bool = False,
    ) -> tuple[Float[Array, "B T D"], list[KeysValues]]:
        """Reads whole sequences, whose padding may be anywhere. `ends.logits` takes the result."""
        turns, kept = self.ends.turns(positions), []
        sees = jnp.tri(x.shape[1], dtype=bool) & is_token[:, None]
        read = jax.checkpoint(_read) if rematerialize else _read
        for layer in self.layers:
            x, attended = read(layer, x, turns, sees)
            kept.append(attended)
        return x, kept


def _read(layer: Layer, x: Array, turns: Array, sees: Array) -> tuple[Array, KeysValues]:
    queries, attended = layer.project(x, turns)
    return layer(x, queries, attended, sees), attended


def _rotate(x: Float[Array, "B H T E"], turns: Float[Array, "2 B T E"]) -> Array:
    (first, second), (cos, sin) = jnp.split(x, 2, axis=-1), turns[:, :, None]
    return (x * cos + jnp.concatenate([-second, first], axis=-1) * sin).astype(x.dtype)


def read_size(files: Files) -> LlamaSize:
    """Returns the size of a published model's decoder."""
    text, heads = files.text, files.text["num_attention_heads"]
    return LlamaSize(
        num_pieces=text["vocab_size"],
        width=text["hidden_size"],
        mlp_width=text["intermediate_size"],
        num_heads=heads,
        num_key_heads=text.get("num_key_value_heads") or heads,
        head_width=text.get("head_dim") or text["hidden_size"] // heads,
        num_layers=text["num_hidden_layers"],
        rope_theta=float(text["rope_theta"]),
        norm_epsilon=text["rms_norm_eps"],
    )


def read_weights(files: Files) -> dict[str, np.ndarray]:
    """Returns its arrays by their paths in the network, such as `layers/0/query/kernel`."""
    stored = files.read_weights("text_model", "lm_head")
    table = stored["text_model.embed_tokens.weight"]
    arrays = {
        "ends/table": table,
        "ends/norm/scale": stored["text_model.norm.weight"],
        "ends/kernel": stored.get("lm_head.weight", table).T,  # A tied one is not stored.
    }
    for n in range(files.text["num_hidden_layers"]):
        for kind, names in (("kernel", _KERNELS), ("scale", _NORMS)):
            for ours, theirs in names.items():
                weight = stored[f"text_model.layers.{n}.{theirs}.weight"]
                arrays[f"layers/{n}/{ours}/{kind}"] = weight.T
    return arrays
