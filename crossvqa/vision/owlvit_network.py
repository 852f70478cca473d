"""OWL-ViT (Minderer et al., 2022) for inference, built from its published weights.

Shapes: B pictures or texts, S side in pixels, T tokens, P patches, F the image tower's
width, E the width shared with text, L labels.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

Weights = Mapping[str, np.ndarray]

_PIXEL_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_PIXEL_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)


class _Linear(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        self.kernel = nnx.Param(jnp.asarray(weights[f"{name}.weight"].T))
        self.bias = nnx.Param(jnp.asarray(weights[f"{name}.bias"]))

    def __call__(self, x: Array) -> Array:
        # XLA's CPU product is a third faster on a matrix than on a stack of them.
        y = x.reshape(-1, x.shape[-1]) @ self.kernel[...] + self.bias[...]
        return y.reshape(*x.shape[:-1], -1)


class _LayerNorm(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        self.scale = nnx.Param(jnp.asarray(weights[f"{name}.weight"]))
        self.bias = nnx.Param(jnp.asarray(weights[f"{name}.bias"]))

    def __call__(self, x: Array) -> Array:
        normal = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=1e-5)
        return normal * self.scale[...] + self.bias[...]


class _Block(nnx.Module):
    """CLIP's pre-norm transformer layer."""

    def __init__(self, weights: Weights, name: str, num_heads: int) -> None:
        self.num_heads = num_heads
        self.query = _Linear(weights, f"{name}.self_attn.q_proj")
        self.key = _Linear(weights, f"{name}.self_attn.k_proj")
        self.value = _Linear(weights, f"{name}.self_attn.v_proj")
        self.out = _Linear(weights, f"{name}.self_attn.out_proj")
        self.attention_norm = _LayerNorm(weights, f"{name}.layer_norm1")
        self.mlp_norm = _LayerNorm(weights, f"{name}.layer_norm2")
        self.expand = _Linear(weights, f"{name}.mlp.fc1")
        self.contract = _Linear(weights, f"{name}.mlp.fc2")

    def __call__(self, x: Float[Array, "B T F"], causal: bool) -> Float[Array, "B T F"]:
        y = self.attention_norm(x)
        # With heads before tokens, attention takes under half the time on a CPU.
        q, k, v = (
            project(y).reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        logits = q @ k.mT / q.shape[-1] ** 0.5
        if causal:
            logits = jnp.where(jnp.tri(x.shape[1], dtype=bool), logits, -jnp.inf)
        x += self.out((jax.nn.softmax(logits) @ v).swapaxes(1, 2).reshape(x.shape))
        y = self.expand(self.mlp_norm(x))
        return x + self.contract(y * jax.nn.sigmoid(1.702 * y))


def _blocks(weights: Weights, tower: str, config: Mapping[str, Any]) -> nnx.List[_Block]:
    return nnx.List(
        _Block(weights, f"{tower}.encoder.layers.{index}", config["num_attention_heads"])
        for index in range(config["num_hidden_layers"])
    )


class TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        name = "owlvit.text_model"
        self.tokens = nnx.Param(jnp.asarray(weights[f"{name}.embeddings.token_embedding.weight"]))
        self.positions = nnx.Param(
            jnp.asarray(weights[f"{name}.embeddings.position_embedding.weight"])
        )
        self.blocks = _blocks(weights, name, config)
        self.norm = _LayerNorm(weights, f"{name}.final_layer_norm")
        self.projection = nnx.Param(jnp.asarray(weights["owlvit.text_projection.weight"].T))

    def __call__(self, tokens: Int[Array, "L T"]) -> Float[Array, "L E"]:
        x = self.tokens[...][tokens] + self.positions[...][: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, causal=True)
        # The end-of-text token has the highest id, and attends to no padding after it.
        ends = x[jnp.arange(len(x)), tokens.argmax(axis=1)]
        return _unit(self.norm(ends) @ self.projection[...])


class ImageTower(nnx.Module):
    """The vision transformer and the box head, for pictures of `image_size` pixels a side."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], image_size: int) -> None:
        name = "owlvit.vision_model"
        patches = weights[f"{name}.embeddings.patch_embedding.weight"]
        self.patch_size = patches.shape[-1]
        self.grid = image_size // self.patch_size
        self.patches = nnx.Param(jnp.asarray(patches.reshape(len(patches), -1).T))
        self.class_token = nnx.Param(jnp.asarray(weights[f"{name}.embeddings.class_embedding"]))
        table = weights[f"{name}.embeddings.position_embedding.weight"]
        self.positions = nnx.Param(jnp.asarray(_resize_positions(table, self.grid)))
        self.first_norm = _LayerNorm(weights, f"{name}.pre_layernorm")
        self.blocks = _blocks(weights, name, config)
        self.last_norm = _LayerNorm(weights, f"{name}.post_layernorm")
        self.merged_norm = _LayerNorm(weights, "layer_norm")
        self.box_head = nnx.List(_Linear(weights, f"box_head.dense{index}") for index in range(3))

    def __call__(
        self, pixels: UInt8[Array, "B S S 3"]
    ) -> tuple[Float[Array, "B F"], Float[Array, "B P F"], Float[Array, "B P 4"]]:
        """Returns the class token, and each patch's embedding and box (centre and size)."""
        batch, grid, patch = len(pixels), self.grid, self.patch_size
        x = (pixels / 255 - _PIXEL_MEAN) / _PIXEL_STD
        x = x.reshape(batch, grid, patch, grid, patch, 3).transpose(0, 1, 3, 5, 2, 4)
        x = x.reshape(batch, grid * grid, -1) @ self.patches[...]
        first = jnp.broadcast_to(self.class_token[...], (batch, 1, x.shape[-1]))
        x = self.first_norm(jnp.concatenate([first, x], axis=1) + self.positions[...])
        for block in self.blocks:
            x = block(x, causal=False)
        x = self.last_norm(x)
        regions = self.merged_norm(x[:, 1:] * x[:, :1])
        y = regions
        for layer in self.box_head[:-1]:
            y = jax.nn.gelu(layer(y), approximate=False)
        return x[:, 0], regions, jax.nn.sigmoid(self.box_head[-1](y) + _box_prior(grid))


class ClassHead(nnx.Module):
    def __init__(self, weights: Weights) -> None:
        self.embed = _Linear(weights, "class_head.dense0")
        self.shift = _Linear(weights, "class_head.logit_shift")
        self.scale = _Linear(weights, "class_head.logit_scale")

    def __call__(
        self, regions: Float[Array, "B P F"], queries: Float[Array, "L E"]
    ) -> Float[Array, "B P L"]:
        similarity = _unit(self.embed(regions)) @ queries.T
        return (similarity + self.shift(regions)) * (jax.nn.elu(self.scale(regions)) + 1)


def _unit(x: Array) -> Array:
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)


def _box_prior(grid: int) -> Float[np.ndarray, "P 4"]:
    """In logits, a box of one patch's size, centred on that patch's far corner."""
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    ones = np.ones(grid * grid)
    box = np.stack([columns + 1, rows + 1, ones, ones], axis=-1) / grid
    return (np.log(box + 1e-4) - np.log1p(1e-4 - box)).astype(np.float32)


def _resize_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """Bicubic resizing with a = -0.75, as transformers does it; `jax.image` has a = -0.5."""
    old = round((len(table) - 1) ** 0.5)
    centres = (np.arange(grid) + 0.5) * old / grid - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    kernel = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1).astype(int)])
    patches = np.einsum(
        "ya,abf,xb->yxf", matrix, table[1:].reshape(old, old, -1), matrix, optimize=True
    )
    return np.concatenate([table[:1], patches.reshape(grid * grid, -1)]).astype(np.float32)
