"""The layers that OWL-ViT, SigLIP and SmolVLM's tower share, built from published weights."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.models.layers import matmul

Weights = Mapping[str, np.ndarray]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "gelu_pytorch_tanh": jax.nn.gelu,
}
# From so many tokens on, all heads' logits would overflow a CPU's caches, so heads take turns.
_LONG = 1024
# A config.json may leave these out.
_CLIP = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}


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


def blocks(weights: Weights, tower: str, config: Mapping[str, Any]) -> nnx.List[Block]:
    return nnx.List(
        Block(weights, f"{tower}.encoder.layers.{index}", {**_CLIP, **config})
        for index in range(config["num_hidden_layers"])
    )


def attend(query: Array, key: Array, value: Array, num_heads: int, causal: bool) -> Array:
    # With heads before tokens, attention takes under half the time on a CPU.
    q, k, v = (x.reshape(*x.shape[:2], num_heads, -1).swapaxes(1, 2) for x in (query, key, value))

    def of_heads(q: Array, k: Array, v: Array) -> Array:
        logits = q @ k.mT / q.shape[-1] ** 0.5
        if causal:
            logits = jnp.where(jnp.tri(q.shape[-2], dtype=bool), logits, -jnp.inf)
        return jax.nn.softmax(logits) @ v

    if q.shape[2] < _LONG or jax.default_backend() != "cpu":
        return of_heads(q, k, v).swapaxes(1, 2).reshape(query.shape)
    each = jax.lax.map(lambda head: of_heads(*head), [x.swapaxes(0, 1) for x in (q, k, v)])
    return each.transpose(1, 2, 0, 3).reshape(query.shape)


def cut_patches(pixels: Float[Array, "B S S 3"], side: int) -> Float[Array, "B P N"]:
    """Flattens each patch as a convolution's kernel is: by channel, row and column."""
    batch, grid = len(pixels), pixels.shape[1] // side
    x = pixels.reshape(batch, grid, side, grid, side, 3).transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, grid * grid, -1)


def unit(x: Array) -> Array:
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)
