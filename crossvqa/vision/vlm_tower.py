"""A vision-language model's image side: a SigLIP tower, and a map into the decoder's space."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from crossvqa.architectures import published
from crossvqa.architectures.interface import Architecture
from crossvqa.data.feature_store import ImageFeatures
from crossvqa.errors import InputError
from crossvqa.models.layers import cast_kernels, matmul
from crossvqa.vision.towers import (
    Block,
    LayerNorm,
    Weights,
    apply,
    build_blocks,
    choose_inference_type,
    copy_to_devices,
    cut_patches,
    shard_pixels,
)

# Patches a device at a time. A CPU is fastest when one tile's activations stay in its caches.
_ACCELERATOR_PATCHES = 8192


@dataclasses.dataclass(frozen=True)
class VlmTower:
    """A featurizer. Its regions are the vectors that the model's decoder reads, row after row.

    It knows no words, so the filters that need a detector's evidence pass everything.

    Attributes:
        model: Its name on the hub, or its folder.
        image_size, num_regions: The side of the model's tile, and the vectors that one gives.
    """

    model: str
    image_size: int
    num_regions: int
    batch_size: int = dataclasses.field(default=64, compare=False)

    def featurize(self, pixels: np.ndarray) -> Sequence[ImageFeatures]:
        tower, kind = _load(self.model), type(self).__name__
        if (tower.side, tower.tile_length) != (self.image_size, self.num_regions):
            raise InputError(
                f"{self.model} needs {kind}.image_size = {tower.side} and "
                f"{kind}.num_regions = {tower.tile_length}"
            )
        count = round(self.num_regions**0.5)
        starts = np.indices((count, count))[::-1].reshape(2, -1).T
        corners = np.hstack([starts, starts + 1]) / count
        return [ImageFeatures(vectors.mean(axis=0), vectors, corners) for vectors in tower(pixels)]

    def score_regions(self, regions: np.ndarray, labels: Sequence[str]) -> None:
        return None

    def score_whole(self, vectors: np.ndarray, labels: Sequence[str]) -> None:
        return None


class Tower:
    """The loaded network. Every device of this host has a copy, and takes a share of the tiles.

    Attributes:
        tile_length: The vectors that a tile gives.
    """

    def __init__(self, model: Architecture) -> None:
        stored = model.read_weights("vision_model") | {"connector.kernel": model.read_connector()}
        weights = {name: x.astype(np.float32) for name, x in stored.items()}
        parts = copy_to_devices(*_build_parts(weights, model, choose_inference_type()))
        self._patches, self._blocks, self.connector = parts
        self.side, self.tile_length = model.vision["image_size"], model.tile_length
        each = 1 if jax.default_backend() == "cpu" else _count_tiles(model)
        self.batch_size = each * jax.local_device_count()

    def __call__(self, tiles: UInt8[np.ndarray, "N S S 3"]) -> Float[np.ndarray, "N R D"]:
        vectors = []
        for start in range(0, len(tiles), size := self.batch_size):
            x = apply(self._patches, shard_pixels(tiles[start : start + size], size))
            for block in self._blocks:  # One compilation serves them all.
                x = _run_block(block, x)
            vectors.append(np.asarray(apply(self.connector, x)))
        return np.concatenate(vectors)[: len(tiles)]


def build_abstract_tower(model: Architecture, dtype: Any, mesh: Any) -> tuple[Any, Any]:
    """Returns the shapes of a tower's weights, and its trace on a batch, from settings alone."""
    names = ("hidden_size", "intermediate_size", "patch_size", "image_size")
    width, inner, patch, side = (model.vision[name] for name in names)
    merged = model.merge_patches(np.ones((1, 1, model.factor**2, width)), 0).shape[-1]
    shapes = {
        "patch_embedding.weight": (width, 3, patch, patch),
        "position_embedding.weight": ((side // patch) ** 2, width),
        "connector.kernel": (merged, model.decoder.width),
        "fc1.weight": (inner, width),
        "fc1.bias": (inner,),
        "fc2.weight": (width, inner),
    } | {f"{part}_proj.weight": (width, width) for part in ("q", "k", "v", "out")}

    class Zeros(dict[str, Any]):
        def __missing__(self, name: str) -> Array:
            return jnp.zeros(shapes.get(".".join(name.split(".")[-2:]), width))

    def encode(parts: Any, x: Array) -> Array:
        patches, blocks, connector = parts
        x = patches(x)
        for block in blocks:
            x = _run_block(block, x)
        return connector(x)

    parts = jax.eval_shape(lambda: _build_parts(Zeros(), model, dtype))
    sharding = jax.NamedSharding(mesh, jax.P(mesh.axis_names))
    shape = (_count_tiles(model) * mesh.size, side, side, 3)
    return parts, jax.jit(encode).trace(
        parts, jax.ShapeDtypeStruct(shape, np.uint8, sharding=sharding)
    )


def _count_tiles(model: Architecture) -> int:
    """Returns how many an accelerator takes at a time."""
    return int(np.clip(_ACCELERATOR_PATCHES // (model.tile_length * model.factor**2), 1, 8))


def _build_parts(weights: Weights, model: Architecture, dtype: Any) -> Any:
    parts = (
        _Patches(weights, model.read_image_settings()),
        list(build_blocks(weights, "vision_model", model.vision)),
        _Connector(weights, model),
    )
    return cast_kernels(dtype, parts)


@functools.lru_cache(maxsize=1)
def _load(name: str) -> Tower:
    with published.open_model(name, with_weights=True) as model:
        return Tower(model)


@jax.jit
def _run_block(block: Block, x: Array) -> Array:
    return block(x, causal=False)


class _Patches(nnx.Module):
    def __init__(self, weights: Weights, settings: dict[str, list[float]]) -> None:
        name = "vision_model.embeddings"
        kernel, table = (weights[f"{name}.{x}_embedding.weight"] for x in ("patch", "position"))
        self.side = kernel.shape[-1]
        self.mean, self.spread = (tuple(settings[f"image_{x}"]) for x in ("mean", "std"))
        self.kernel = nnx.Param(jnp.asarray(kernel.reshape(len(kernel), -1).T))
        self.offsets = nnx.Param(jnp.asarray(table + weights[f"{name}.patch_embedding.bias"]))

    def __call__(self, pixels: UInt8[Array, "B S S 3"]) -> Float[Array, "B P F"]:
        x = (pixels / 255 - jnp.array(self.mean)) / jnp.array(self.spread)
        return matmul(cut_patches(x, self.side), self.kernel[...]) + self.offsets[...]


class _Connector(nnx.Module):
    """Makes one vector of each square of `factor` × `factor` patches."""

    def __init__(self, weights: Weights, model: Architecture) -> None:
        self.factor, self.merge = model.factor, model.merge_patches
        self.norm = LayerNorm(
            weights, "vision_model.post_layernorm", model.vision["layer_norm_eps"]
        )
        self.kernel = nnx.Param(jnp.asarray(weights["connector.kernel"]))

    def __call__(self, x: Float[Array, "B P F"]) -> Float[Array, "B R D"]:
        count = round(x.shape[1] ** 0.5) // self.factor
        squares = self.norm(x).reshape(len(x), count, self.factor, count, -1).swapaxes(2, 3)
        squares = squares.reshape(len(x), count**2, self.factor**2, -1)
        return matmul(self.merge(squares, self.norm.epsilon), self.kernel[...], jnp.float32)
