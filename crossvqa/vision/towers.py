"""What the pretrained towers of OWL-ViT, SigLIP and the vision-language models share.

Their layers are built from published weights. They run on this host's devices, always in batches of
one shape.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.models.layers import matmul

Weights = Mapping[str, np.ndarray]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "gelu_pytorch_tanh": jax.nn.gelu,
}
# From so many tokens on, heads take turns. All their logits would overflow a CPU's caches, or take
# gigabytes of an accelerator's memory.
_LONG_FOR_CPU, _LONG = 1024, 2048
# A config.json may leave these out.
_CLIP = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}

_TEXT_BATCH = 16
_MAX_TEXTS = 100_000


class Linear(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        self.kernel = nnx.Param(jnp.asarray(weights[f"{name}.weight"].T))
        self.bias = nnx.Param(jnp.asarray(weights[f"{name}.bias"]))

    def __call__(self, x: Array) -> Array:
        return matmul(x, self.kernel[...]) + self.bias[...]


class LayerNorm(nnx.Module):
    def __init__(self, weights: Weights, name: str, epsilon: float = 1e-5) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.asarray(weights[f"{name}.weight"]))
        self.bias = nnx.Param(jnp.asarray(weights[f"{name}.bias"]))

    def __call__(self, x: Array) -> Array:
        variance = x.var(axis=-1, keepdims=True)
        normal = jax.nn.standardize(x, variance=variance, epsilon=self.epsilon)
        return normal * self.scale[...] + self.bias[...]


class Mlp(nnx.Module):
    def __init__(self, weights: Weights, name: str, activation: str) -> None:
        self.activation = activation
        self.expand, self.contract = (Linear(weights, f"{name}.mlp.fc{n}") for n in (1, 2))

    def __call__(self, x: Array) -> Array:
        return self.contract(_ACTIVATIONS[self.activation](self.expand(x)))


class Block(nnx.Module):
    """CLIP's pre-norm transformer layer."""

    def __init__(self, weights: Weights, name: str, config: Mapping[str, Any]) -> None:
        self.num_heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.out = (
            Linear(weights, f"{name}.self_attn.{part}_proj") for part in ("q", "k", "v", "out")
        )
        self.attention_norm, self.mlp_norm = (
            LayerNorm(weights, f"{name}.layer_norm{n}", config["layer_norm_eps"]) for n in (1, 2)
        )
        self.mlp = Mlp(weights, name, config["hidden_act"])

    def __call__(self, x: Float[Array, "B T F"], causal: bool) -> Float[Array, "B T F"]:
        y = self.attention_norm(x)
        x += self.out(attend(self.query(y), self.key(y), self.value(y), self.num_heads, causal))
        return x + self.mlp(self.mlp_norm(x))


def build_blocks(weights: Weights, tower: str, config: Mapping[str, Any]) -> nnx.List[Block]:
    """Returns a tower's layers, from the weights under its name."""
    return nnx.List(
        Block(weights, f"{tower}.encoder.layers.{index}", {**_CLIP, **config})
        for index in range(config["num_hidden_layers"])
    )


def attend(query: Array, key: Array, value: Array, num_heads: int, causal: bool) -> Array:
    """Computes softmax(QKᵀ / √E) V in each head."""
    # With heads before tokens, attention takes under half the time on a CPU.
    q, k, v = (x.reshape(*x.shape[:2], num_heads, -1).swapaxes(1, 2) for x in (query, key, value))
    q /= q.shape[-1] ** 0.5

    def attend_in_heads(q: Array, k: Array, v: Array) -> Array:
        """The logits far outnumber the queries and the results, so those are divided instead."""
        logits = q @ k.mT
        if causal:
            logits = jnp.where(jnp.tri(q.shape[-2], dtype=bool), logits, -jnp.inf)
        weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        return weights @ v / weights.sum(axis=-1, keepdims=True)

    if q.shape[2] < (_LONG_FOR_CPU if jax.default_backend() == "cpu" else _LONG):
        return attend_in_heads(q, k, v).swapaxes(1, 2).reshape(query.shape)
    each = jax.lax.map(lambda head: attend_in_heads(*head), [x.swapaxes(0, 1) for x in (q, k, v)])
    return each.transpose(1, 2, 0, 3).reshape(query.shape)


def cut_patches(pixels: Float[Array, "B S S 3"], side: int) -> Float[Array, "B P N"]:
    """Flattens each patch as a convolution's kernel is: by channel, row and column.

    As by a convolution, pixels past the last whole patch are left out.
    """
    batch, grid = len(pixels), pixels.shape[1] // side
    x = pixels[:, : grid * side, : grid * side]
    x = x.reshape(batch, grid, side, grid, side, 3).transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, grid * grid, -1)


def normalize(x: Array) -> Array:
    """Scales vectors to unit length."""
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)


def choose_inference_type() -> Any:
    """Returns the type of a chat model's matrix products. A CPU is slow in 16 bits."""
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


def copy_to_devices(*modules: Any) -> Any:
    """Returns the modules, with their weights on every local device."""
    return jax.device_put(modules, _make_sharding())


def shard_pixels(pixels: np.ndarray, batch_size: int) -> Array:
    """Shares images among the devices, padded to a whole batch so that nothing compiles again."""
    size = batch_size + -batch_size % jax.local_device_count()
    if size != len(pixels):
        pixels = np.pad(pixels, [(0, size - len(pixels)), (0, 0), (0, 0), (0, 0)])
    return jax.device_put(pixels, _make_sharding("data"))


@jax.jit
def apply(module: Any, *inputs: Array) -> Array:
    """Calls a module, compiled."""
    return module(*inputs)


class TextEmbedder:
    """A text tower that embeds each text once."""

    def __init__(
        self, tower: Any, tokenize: Callable[[Sequence[str]], Int[np.ndarray, "L T"]]
    ) -> None:
        self._tower, self._tokenize = tower, tokenize
        self._known = cachetools.LRUCache[str, np.ndarray](_MAX_TEXTS)

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "L E"]:
        found = {text: self._known[text] for text in texts if text in self._known}
        new = [text for text in dict.fromkeys(texts) if text not in found]
        for start in range(0, len(new), _TEXT_BATCH):
            batch = new[start : start + _TEXT_BATCH]
            tokens = self._tokenize(batch + batch[:1] * (_TEXT_BATCH - len(batch)))
            found.update(zip(batch, np.asarray(apply(self._tower, tokens)), strict=False))
        self._known.update({text: found[text] for text in new})
        return np.stack([found[text] for text in texts])


def _make_sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), ("data",)), jax.P(*axes))
