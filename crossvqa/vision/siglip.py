"""SigLIP (Zhai et al., 2023) for inference: one vector an image, and its match with any text."""

import dataclasses
import functools
import json
import string
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import sentencepiece
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

from crossvqa.data.feature_store import ImageFeatures
from crossvqa.errors import spell_argument
from crossvqa.runtime import hub
from crossvqa.vision.towers import (
    LayerNorm,
    Linear,
    Mlp,
    TextEmbedder,
    Weights,
    apply,
    attend,
    build_blocks,
    copy_to_devices,
    cut_patches,
    normalize,
    shard_pixels,
)

# A config.json leaves out whatever is as in the base model.
_BASE = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}
_NO_MARKS = str.maketrans("", "", string.punctuation)
_END = 1  # It pads too.
_FILES = ("config.json", "spiece.model", "model.safetensors")


class Siglip:
    """The loaded network, with its weights on every local device."""

    def __init__(self, name: str, image_size: int | None = None, ways_on: str = "") -> None:
        with hub.open_model(name, *_FILES, ways_on=ways_on or _suggest_ways_on()) as folder:
            config = json.loads((folder / "config.json").read_bytes())
            if config.get("model_type") != "siglip":
                raise ValueError(f"it is a {config.get('model_type')} model, not SigLIP")
            weights = safetensors.numpy.load_file(folder / "model.safetensors")
            self._pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
            self._image_tower, self._text_tower = copy_to_devices(
                _ImageTower(weights, _BASE | config["vision_config"], image_size),
                _TextTower(weights, _BASE | config["text_config"]),
            )
        self._scale, self._bias = np.exp(weights["logit_scale"]), weights["logit_bias"]
        self._texts = TextEmbedder(self._text_tower, self._tokenize)

    def embed(self, pixels: UInt8[Array, "B S S 3"]) -> Float[Array, "B F"]:
        """Takes squares of any side, so it can read those that a detector has on the devices."""
        return apply(self._image_tower, pixels)

    def logits(self, vectors: Float[np.ndarray, "B F"], texts: Sequence[str]) -> np.ndarray:
        """Returns, for each image and text, the log odds that they belong together."""
        directions = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        return directions @ self._texts(texts).T * self._scale + self._bias

    def embed_texts(self, texts: Sequence[str]) -> Float[np.ndarray, "L F"]:
        """Returns a unit vector for each text."""
        return self._texts(texts)

    def _tokenize(self, texts: Sequence[str]) -> Int[np.ndarray, "L T"]:
        """The model reads the last position, so texts are padded to the length it was taught."""
        length = self._text_tower.positions.shape[0]
        pieces = self._pieces.encode([text.lower().translate(_NO_MARKS) for text in texts])
        return np.array([(ids[: length - 1] + [_END] * length)[:length] for ids in pieces])


load = functools.lru_cache(maxsize=1)(Siglip)


@dataclasses.dataclass(frozen=True)
class SiglipVectors:
    """A featurizer that gives a global vector and no region.

    Attributes:
        image_size: A multiple of the patch size. The position table is resized to it.
    """

    model: str = "google/siglip-base-patch16-224"
    image_size: int = 160
    num_regions: int = 0
    batch_size: int = dataclasses.field(default=8, compare=False)

    def featurize(self, pixels: np.ndarray) -> list[ImageFeatures]:
        embedded = self._load().embed(shard_pixels(pixels, self.batch_size))
        vectors = np.asarray(embedded)[: len(pixels)]
        return [ImageFeatures(one, np.empty((0, len(one))), np.empty((0, 4))) for one in vectors]

    def score_regions(self, regions: np.ndarray, labels: Sequence[str]) -> None:
        """Returns None, since it has no regions."""

    def score_whole(self, vectors: np.ndarray, labels: Sequence[str]) -> None:
        """Returns None, since its vectors only compare images."""

    def embed_captions(self, captions: Sequence[str]) -> Float[np.ndarray, "L F"]:
        """Returns for each a unit vector, which points towards those of the images that it fits."""
        return self._load().embed_texts(captions)

    def _load(self) -> Siglip:
        return load(self.model, self.image_size, "copy it into this machine's Hugging Face cache")


class _TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self.tokens, self.positions = (
            nnx.Param(jnp.asarray(weights[f"text_model.embeddings.{kind}_embedding.weight"]))
            for kind in ("token", "position")
        )
        self.blocks = build_blocks(weights, "text_model", config)
        self.norm = LayerNorm(weights, "text_model.final_layer_norm", config["layer_norm_eps"])
        self.head = Linear(weights, "text_model.head")

    def __call__(self, tokens: Int[Array, "L T"]) -> Float[Array, "L F"]:
        x = self.tokens[...][tokens] + self.positions[...]
        for block in self.blocks:
            x = block(x, causal=False)
        return normalize(self.head(self.norm(x[:, -1])))


class _ImageTower(nnx.Module):
    """A vision transformer, pooled by the attention of one learned query."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], image_size: int | None) -> None:
        name, epsilon = "vision_model", config["layer_norm_eps"]
        kernel = weights[f"{name}.embeddings.patch_embedding.weight"]
        table = weights[f"{name}.embeddings.position_embedding.weight"]
        self.patch_size, self.num_heads = kernel.shape[-1], config["num_attention_heads"]
        taught = round(len(table) ** 0.5)
        self.image_size = image_size or taught * self.patch_size
        if (grid := self.image_size // self.patch_size) != taught:
            square = table.reshape(taught, taught, -1)
            resized = jax.image.resize(square, (grid, grid, square.shape[-1]), "linear")
            table = np.asarray(resized).reshape(grid * grid, -1)
        self.patches = nnx.Param(jnp.asarray(kernel.reshape(len(kernel), -1).T))
        self.offsets = nnx.Param(
            jnp.asarray(table + weights[f"{name}.embeddings.patch_embedding.bias"])
        )
        self.blocks = build_blocks(weights, name, config)
        self.norm = LayerNorm(weights, f"{name}.post_layernorm", epsilon)
        self.probe = nnx.Param(jnp.asarray(weights[f"{name}.head.probe"]))
        thirds = {
            f"{index}.{kind}": third
            for kind in ("weight", "bias")
            for index, third in enumerate(
                np.split(weights[f"{name}.head.attention.in_proj_{kind}"], 3)
            )
        }
        self.query, self.key, self.value = (Linear(thirds, index) for index in "012")
        self.out = Linear(weights, f"{name}.head.attention.out_proj")
        self.mlp_norm = LayerNorm(weights, f"{name}.head.layernorm", epsilon)
        self.mlp = Mlp(weights, f"{name}.head", config["hidden_act"])

    def __call__(self, pixels: UInt8[Array, "B S S 3"]) -> Float[Array, "B F"]:
        for axis in (2, 1):  # As Pillow resizes: the width first, and to whole levels each time.
            shape = (*pixels.shape[:axis], self.image_size, *pixels.shape[axis + 1 :])
            pixels = jax.image.resize(pixels.astype("float32"), shape, "cubic").round().clip(0, 255)
        x = cut_patches(pixels / 127.5 - 1, self.patch_size) @ self.patches[...] + self.offsets[...]
        for block in self.blocks:
            x = block(x, causal=False)
        x, query = self.norm(x), self.query(self.probe[...]).repeat(len(x), axis=0)
        y = self.out(attend(query, self.key(x), self.value(x), self.num_heads, causal=False))
        return (y + self.mlp(self.mlp_norm(y)))[:, 0]


def _suggest_ways_on() -> str:
    without = spell_argument("gin_bindings", ["OwlVit.global_model=None"])
    on_disk = spell_argument("gin_bindings", ["OwlVit.global_model=FOLDER"])
    return (
        f"do without SigLIP, with {without}, which gives worse labels; or name a copy on disk, "
        f"with {on_disk}"
    )
