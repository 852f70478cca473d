"""OWL-ViT (Minderer et al., 2022) for inference, built from its published weights.

Shapes: B images or texts, S side in pixels, T tokens, P patches, F the image tower's
width, E the width shared with text, L labels.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

from crossvqa.vision.layers import LayerNorm, Linear, Weights, blocks, cut_patches, unit

_PIXEL_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_PIXEL_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)


class TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        name = "owlvit.text_model"
        self.tokens = nnx.Param(jnp.asarray(weights[f"{name}.embeddings.token_embedding.weight"]))
        self.positions = nnx.Param(
            jnp.asarray(weights[f"{name}.embeddings.position_embedding.weight"])
        )
        self.blocks = blocks(weights, name, config)
        self.norm = LayerNorm(weights, f"{name}.final_layer_norm")
        self.projection = nnx.Param(jnp.asarray(weights["owlvit.text_projection.weight"].T))

    def __call__(self, tokens: Int[Array, "L T"]) -> Float[Array, "L E"]:
        x = self.tokens[...][tokens] + self.positions[...][: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, causal=True)
        # The end-of-text token has the highest id, and attends to no padding after it.
        ends = x[jnp.arange(len(x)), tokens.argmax(axis=1)]
        return unit(self.norm(ends) @ self.projection[...])


class ImageTower(nnx.Module):
    """The vision transformer and the box head, for images of `image_size` pixels a side."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], image_size: int) -> None:
        name = "owlvit.vision_model"
        patches = weights[f"{name}.embeddings.patch_embedding.weight"]
        self.patch_size = patches.shape[-1]
        self.grid = image_size // self.patch_size
        self.patches = nnx.Param(jnp.asarray(patches.reshape(len(patches), -1).T))
        self.class_token = nnx.Param(jnp.asarray(weights[f"{name}.embeddings.class_embedding"]))
        table = weights[f"{name}.embeddings.position_embedding.weight"]
        self.positions = nnx.Param(jnp.asarray(_resize_positions(table, self.grid)))
        self.first_norm = LayerNorm(weights, f"{name}.pre_layernorm")
        self.blocks = blocks(weights, name, config)
        self.last_norm = LayerNorm(weights, f"{name}.post_layernorm")
        self.merged_norm = LayerNorm(weights, "layer_norm")
        self.box_head = nnx.List(Linear(weights, f"box_head.dense{index}") for index in range(3))

    def __call__(
        self, pixels: UInt8[Array, "B S S 3"]
    ) -> tuple[Float[Array, "B F"], Float[Array, "B P F"], Float[Array, "B P 4"]]:
        """Returns the class token, and each patch's embedding and box (centre and size)."""
        batch, grid = len(pixels), self.grid
        x = cut_patches((pixels / 255 - _PIXEL_MEAN) / _PIXEL_STD, self.patch_size)
        x = x @ self.patches[...]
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
        self.embed = Linear(weights, "class_head.dense0")
        self.shift = Linear(weights, "class_head.logit_shift")
        self.scale = Linear(weights, "class_head.logit_scale")

    def __call__(
        self, regions: Float[Array, "B P F"], queries: Float[Array, "L E"]
    ) -> Float[Array, "B P L"]:
        similarity = unit(self.embed(regions)) @ queries.T
        return (similarity + self.shift(regions)) * (jax.nn.elu(self.scale(regions)) + 1)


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
