"""A SmolVLM's image side: a SigLIP tower, a pixel shuffle, and a map into the decoder's space.

The tower reads square tiles, which `Tiling` cuts as the model's own processor would.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8
from PIL import Image

from crossvqa.data.feature_store import ImageFeatures
from crossvqa.errors import InputError, list_some
from crossvqa.models.layers import cast_kernels, matmul
from crossvqa.runtime import smolvlm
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

# Tiles a device at a time. A CPU is fastest when one tile's activations stay in its caches.
_ACCELERATOR_BATCH = 8

_OPTIONS = ("do_image_splitting", "size")
_MAX_EDGE = 4096


@dataclasses.dataclass(frozen=True)
class SmolVlm:
    """A featurizer. Its regions are the vectors that the model's decoder reads, row after row.

    It knows no words, so the filters that need a detector's evidence pass everything.

    Attributes:
        model: Its name on the hub, or its folder.
        image_size, num_regions: The side of the model's tile, and the vectors that one gives.
    """

    model: str = smolvlm.DEFAULT
    image_size: int = 512
    num_regions: int = 64
    batch_size: int = dataclasses.field(default=64, compare=False)

    def featurize(self, pixels: np.ndarray) -> Sequence[ImageFeatures]:
        tower = _load(self.model)
        if (tower.side, tower.tile_length) != (self.image_size, self.num_regions):
            raise InputError(
                f"{self.model} needs SmolVlm.image_size = {tower.side} and "
                f"SmolVlm.num_regions = {tower.tile_length}"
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

    def __init__(self, files: smolvlm.Files) -> None:
        stored = files.read_weights("vision_model", "connector")
        weights = {name: x.astype(np.float32) for name, x in stored.items()}
        parts = copy_to_devices(*_build_parts(weights, files, choose_inference_type()))
        self._patches, self._blocks, self.connector = parts
        patches = self._patches.offsets.shape[0]
        self.side = round(patches**0.5) * self._patches.side
        self.tile_length = patches // self.connector.factor**2
        each = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        self.batch_size = each * jax.local_device_count()

    def __call__(self, tiles: UInt8[np.ndarray, "N S S 3"]) -> Float[np.ndarray, "N R D"]:
        vectors = []
        for start in range(0, len(tiles), size := self.batch_size):
            x = apply(self._patches, shard_pixels(tiles[start : start + size], size))
            for block in self._blocks:  # One compilation serves them all.
                x = _run_block(block, x)
            vectors.append(np.asarray(apply(self.connector, x)))
        return np.concatenate(vectors)[: len(tiles)]


class Tiles(NamedTuple):
    """An image's tiles, row after row, then all of it. Without splitting there are no rows."""

    pixels: UInt8[np.ndarray, "N S S 3"]
    rows: int = 0
    columns: int = 0


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The way in which an image is cut into tiles.

    Attributes:
        edge: Every image is first scaled to this longest edge, even if it ends as one tile.
    """

    side: int
    edge: int
    resample: Image.Resampling
    splits: bool

    @classmethod
    def of(cls, files: smolvlm.Files, options: Mapping[str, Any]) -> "Tiling":
        """Returns the published tiling, with `options` as transformers spells them."""
        settings = {**_read_image_settings(files), **options}
        resample = Image.Resampling(settings.get("resample", Image.Resampling.LANCZOS))
        side, edge = (settings[name]["longest_edge"] for name in ("max_image_size", "size"))
        return cls(side, edge, resample, settings.get("do_image_splitting", True))

    def cut(self, image: Image.Image) -> Tiles:
        image, side = self._resize(image.convert("RGB"), self.edge, 2), self.side
        if self.splits:
            image = self._resize(image, math.ceil(max(image.size) / side) * side, side)
        whole = np.asarray(image.resize((side, side), self.resample))[None]
        if not self.splits or image.size == (side, side):
            return Tiles(whole)
        rows, columns = image.height // side, image.width // side
        grid = np.asarray(image).reshape(rows, side, columns, side, 3).swapaxes(1, 2)
        return Tiles(np.concatenate([grid.reshape(-1, side, side, 3), whole]), rows, columns)

    def _resize(self, image: Image.Image, longer: int, unit: int) -> Image.Image:
        """Keeps the proportions, but rounds the shorter edge up to a multiple of `unit`."""
        ratio, is_wide = image.width / image.height, image.width >= image.height
        shorter = int(longer / ratio if is_wide else longer * ratio)
        shorter = max(1, shorter + -shorter % unit)
        return image.resize((longer, shorter) if is_wide else (shorter, longer), self.resample)


def check_options(options: Mapping[str, Any]) -> None:
    """Refuses options of transformers' processor that `Tiling` cannot obey."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(
            f"a flax: model's processor takes only {list_some(_OPTIONS)}, not {list_some(unknown)}"
        )
    size = options.get("size", {"longest_edge": 1})
    edge = size.get("longest_edge") if isinstance(size, Mapping) else None
    if not (isinstance(edge, int) and 0 < edge <= _MAX_EDGE):
        raise InputError(f'the processor\'s size must be {{"longest_edge": N}}, to {_MAX_EDGE}')
    if not isinstance(options.get("do_image_splitting", False), bool):
        raise InputError("the processor's do_image_splitting must be true or false")


def build_abstract_tower(files: smolvlm.Files, dtype: Any, mesh: Any) -> tuple[Any, Any]:
    """Returns the shapes of a tower's weights, and its trace on a batch, from settings alone."""
    vision, factor = files.vision, files.config.get("scale_factor", 2)
    width, inner, patch = (vision[k] for k in ("hidden_size", "intermediate_size", "patch_size"))
    side = vision["image_size"]
    shapes = {
        "patch_embedding.weight": (width, 3, patch, patch),
        "position_embedding.weight": ((side // patch) ** 2, width),
        "proj.weight": (files.text["hidden_size"], width * factor**2),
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

    parts = jax.eval_shape(lambda: _build_parts(Zeros(), files, dtype))
    sharding = jax.NamedSharding(mesh, jax.P(mesh.axis_names))
    shape = (_ACCELERATOR_BATCH * mesh.size, side, side, 3)
    return parts, jax.jit(encode).trace(
        parts, jax.ShapeDtypeStruct(shape, np.uint8, sharding=sharding)
    )


def _build_parts(weights: Weights, files: smolvlm.Files, dtype: Any) -> Any:
    parts = (
        _Patches(weights, _read_image_settings(files)),
        list(build_blocks(weights, "vision_model", files.vision)),
        _Connector(weights, files.config.get("scale_factor", 2), files.vision["layer_norm_eps"]),
    )
    return cast_kernels(dtype, parts)


@functools.lru_cache(maxsize=1)
def _load(name: str) -> Tower:
    with smolvlm.open_files(name, with_weights=True) as files:
        return Tower(files)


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
    """Joins each square of `factor` × `factor` patches into one vector."""

    def __init__(self, weights: Weights, factor: int, epsilon: float) -> None:
        self.factor = factor
        self.norm = LayerNorm(weights, "vision_model.post_layernorm", epsilon)
        self.kernel = nnx.Param(jnp.asarray(weights["connector.modality_projection.proj.weight"].T))

    def __call__(self, x: Float[Array, "B P F"]) -> Float[Array, "B R D"]:
        count = round(x.shape[1] ** 0.5) // self.factor
        squares = self.norm(x).reshape(len(x), count, self.factor, count, -1).swapaxes(2, 3)
        return matmul(squares.reshape(len(x), count**2, -1), self.kernel[...], jnp.float32)


def _read_image_settings(files: smolvlm.Files) -> dict[str, Any]:
    nested = files.read_settings("processor_config").get("image_processor")
    return nested or files.read_settings("preprocessor_config")
