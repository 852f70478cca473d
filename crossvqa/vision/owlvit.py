"""OWL-ViT (Minderer et al., 2022) as a featurizer: regions, boxes and open-vocabulary labels.

Shapes: B images, S side in pixels, T tokens, P patches, R regions kept, F the image tower's width,
E the width shared with text, L labels.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from crossvqa.data.feature_store import ImageFeatures
from crossvqa.errors import InputError, spell_argument
from crossvqa.runtime import hub
from crossvqa.vision import siglip
from crossvqa.vision.towers import (
    LayerNorm,
    Linear,
    TextEmbedder,
    Weights,
    apply,
    build_blocks,
    copy_to_devices,
    cut_patches,
    normalize,
    shard_pixels,
)

# OWL-ViT has no objectness score, so a region ranks by its best match among these. They are
# fixed, so that new training text changes the labels and leaves the stored features valid.
EVERYDAY_THINGS = tuple(
    """object person man woman child face hand hair shirt jacket trousers dress hat shoe glasses
    bag umbrella animal dog cat bird horse cow sheep bear elephant giraffe zebra fish insect
    vehicle car bus truck train airplane boat bicycle motorcycle wheel sign light pole fence
    bench building tower bridge window door roof wall floor road sky cloud mountain water snow
    sand grass tree plant flower rock furniture table chair sofa bed shelf cabinet lamp mirror
    curtain rug pillow towel toilet sink oven refrigerator appliance screen laptop keyboard
    phone remote camera clock book paper label text logo picture money card box package can
    bottle jar cup bowl plate cutlery pan food fruit vegetable meat bread pizza sandwich cake
    drink toy ball racket bat kite frisbee skateboard surfboard skis helmet tool instrument
    flag vase basket hydrant""".split()
)

_PIXEL_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_PIXEL_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
_FREE, _SUPPRESSED, _TAKEN = range(3)
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


@dataclasses.dataclass(frozen=True)
class OwlVit:
    """Features from an OWL-ViT detector.

    Attributes:
        model: A name on the Hugging Face hub, or a local folder with `model.safetensors`.
        revision: The hub's branch or commit.
        image_size: The side in pixels, a multiple of the patch size. The position table is
            resized to it.
        num_regions: How many regions to store.
        max_overlap: A box that overlaps a better one by more than this IoU goes to the back.
        global_model: A SigLIP model, named likewise, which then gives the global vector and
            labels the whole image. It must be as wide as the detector.
        batch_size: Images a step, over all local devices.
    """

    model: str = "google/owlvit-base-patch32"
    revision: str | None = None
    image_size: int = 768
    num_regions: int = 36
    max_overlap: float = 0.6
    global_model: str | None = None
    batch_size: int = dataclasses.field(default=8, compare=False)

    def __post_init__(self) -> None:
        for name in ("image_size", "num_regions", "batch_size"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"OwlVit.{name} must be a whole number above 0")

    def featurize(self, pixels: np.ndarray) -> list[ImageFeatures]:
        detector, placed = load_detector(self), shard_pixels(pixels, self.batch_size)
        outputs = _detect(
            detector.image_tower,
            detector.class_head,
            detector.everyday_things,
            placed,
            self.max_overlap,
            self.num_regions,
        )
        if self.global_model:
            vectors = siglip.load(self.global_model).embed(placed)
            if vectors.shape[-1] != outputs[0].shape[-1]:
                raise InputError(f"{self.global_model} is not as wide as {self.model}")
            outputs = (vectors, *outputs[1:])
        return list(map(ImageFeatures, *(x[: len(pixels)] for x in jax.device_get(outputs))))

    def score_regions(
        self, regions: Float[np.ndarray, "B R F"], labels: Sequence[str]
    ) -> Float[np.ndarray, "B R L"]:
        detector = load_detector(self)
        logits = apply(detector.class_head, regions, detector.embed(labels))
        return np.asarray(jax.nn.sigmoid(logits))

    def score_whole(
        self, vectors: Float[np.ndarray, "B F"], labels: Sequence[str]
    ) -> Float[np.ndarray, "B L"] | None:
        if not self.global_model:
            return None
        return siglip.load(self.global_model).logits(vectors, _word_prompts(labels))


class Detector:
    """The loaded network, with its weights on every local device."""

    def __init__(self, folder: Path, image_size: int) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") != "owlvit":
            raise InputError(f"it is a {config.get('model_type')} model, not OWL-ViT")
        patch_size = config["vision_config"]["patch_size"]
        if image_size < patch_size or image_size % patch_size:
            raise InputError(f"OwlVit.image_size must be a multiple of {patch_size}")
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        self.image_tower, self.class_head, text_tower = copy_to_devices(
            _ImageTower(weights, config["vision_config"], image_size),
            _ClassHead(weights),
            _TextTower(weights, config["text_config"]),
        )
        length = config["text_config"]["max_position_embeddings"]
        self._texts = TextEmbedder(text_tower, lambda texts: _tokenize(folder, texts, length))
        self.everyday_things = self.embed(EVERYDAY_THINGS)

    def embed(self, labels: Sequence[str]) -> Float[np.ndarray, "L E"]:
        return self._texts(_word_prompts(labels))


@functools.lru_cache(maxsize=1)
def load_detector(settings: OwlVit) -> Detector:
    """Loads the network that the settings name, and keeps the last one."""
    patterns = ("*.json", "merges.txt", "model.safetensors")
    name, revision = settings.model, settings.revision
    binding = spell_argument("gin_bindings", ["OwlVit.model=FOLDER"])
    ways_on = f"name a copy on disk, with {binding}; or import {spell_argument('features')}"
    with hub.open_model(name, *patterns, revision=revision, ways_on=ways_on) as folder:
        return Detector(folder, settings.image_size)


class _TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        name = "owlvit.text_model"
        self.tokens = nnx.Param(jnp.asarray(weights[f"{name}.embeddings.token_embedding.weight"]))
        self.positions = nnx.Param(
            jnp.asarray(weights[f"{name}.embeddings.position_embedding.weight"])
        )
        self.blocks = build_blocks(weights, name, config)
        self.norm = LayerNorm(weights, f"{name}.final_layer_norm")
        self.projection = nnx.Param(jnp.asarray(weights["owlvit.text_projection.weight"].T))

    def __call__(self, tokens: Int[Array, "L T"]) -> Float[Array, "L E"]:
        x = self.tokens[...][tokens] + self.positions[...][: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, causal=True)
        # The end-of-text token has the highest id, and attends to no padding after it.
        ends = x[jnp.arange(len(x)), tokens.argmax(axis=1)]
        return normalize(self.norm(ends) @ self.projection[...])


class _ImageTower(nnx.Module):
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
        self.blocks = build_blocks(weights, name, config)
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
        return x[:, 0], regions, jax.nn.sigmoid(self.box_head[-1](y) + _compute_box_prior(grid))


class _ClassHead(nnx.Module):
    def __init__(self, weights: Weights) -> None:
        self.embed = Linear(weights, "class_head.dense0")
        self.shift = Linear(weights, "class_head.logit_shift")
        self.scale = Linear(weights, "class_head.logit_scale")

    def __call__(
        self, regions: Float[Array, "B P F"], queries: Float[Array, "L E"]
    ) -> Float[Array, "B P L"]:
        similarity = normalize(self.embed(regions)) @ queries.T
        return (similarity + self.shift(regions)) * (jax.nn.elu(self.scale(regions)) + 1)


def _compute_box_prior(grid: int) -> Float[np.ndarray, "P 4"]:
    """Returns, in logits, a box of one patch's size, centred on that patch's far corner."""
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    ones = np.ones(grid * grid)
    box = np.stack([columns + 1, rows + 1, ones, ones], axis=-1) / grid
    return (np.log(box + 1e-4) - np.log1p(1e-4 - box)).astype(np.float32)


def _resize_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """Resizes bicubically with a = -0.75, as transformers does it; `jax.image` has a = -0.5."""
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


@functools.partial(jax.jit, static_argnums=(4, 5))
def _detect(
    tower: _ImageTower,
    head: _ClassHead,
    queries: Float[Array, "L E"],
    pixels: Array,
    max_overlap: float,
    count: int,
) -> tuple[Array, ...]:
    """Returns the global vectors, and the best regions with their corners, and no others."""
    global_vectors, regions, boxes = tower(pixels)
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    corners = jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1).clip(0, 1)
    best = choose_boxes(corners, head(regions, queries).max(axis=-1), max_overlap, count)[..., None]
    return global_vectors, *(jnp.take_along_axis(x, best, axis=1) for x in (regions, corners))


@functools.partial(jax.jit, static_argnums=(2, 3))
def choose_boxes(
    corners: Float[Array, "B P 4"], scores: Float[Array, "B P"], max_overlap: float, count: int
) -> Int[Array, "B R"]:
    """Returns the places of the `count` best boxes, by non-maximum suppression.

    One that overlaps a chosen one too much comes after all others.
    """

    def choose_in_image(corners: Array, scores: Array) -> Array:
        x1, y1, x2, y2 = corners.T
        areas = (x2 - x1) * (y2 - y1)

        def take(states: Array, _: None) -> tuple[Array, Array]:
            best = jnp.where(states == states.min(), scores, -jnp.inf).argmax()
            width = jnp.minimum(x2, x2[best]) - jnp.maximum(x1, x1[best])
            height = jnp.minimum(y2, y2[best]) - jnp.maximum(y1, y1[best])
            shared = width.clip(0) * height.clip(0)
            overlaps = shared > max_overlap * (areas + areas[best] - shared)
            states = jnp.maximum(states, jnp.where(overlaps, _SUPPRESSED, _FREE))
            return jnp.where(jnp.arange(len(scores)) == best, _TAKEN, states), best

        return jax.lax.scan(take, jnp.full(len(scores), _FREE), length=min(count, len(scores)))[1]

    return jax.vmap(choose_in_image)(corners, scores)


def _word_prompts(labels: Sequence[str]) -> list[str]:
    return [f"a photo of a {label}" for label in labels]


def _tokenize(folder: Path, texts: Sequence[str], max_length: int) -> Int[np.ndarray, "L T"]:
    """Returns CLIP's start, text and end tokens, padded with zeros to one of a few lengths."""
    tokenizer = _load_tokenizer(folder)
    start, end = (tokenizer.token_to_id(f"<|{edge}oftext|>") for edge in ("start", "end"))
    encodings = tokenizer.encode_batch(list(texts), add_special_tokens=False)
    rows = [[start, *encoding.ids[: max_length - 2], end] for encoding in encodings]
    width = min(-(-max(map(len, rows)) // 8) * 8, max_length)
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32)


@functools.lru_cache(maxsize=1)
def _load_tokenizer(folder: Path) -> Tokenizer:
    # transformers saves one file; the published models hold a vocabulary and its merges.
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    vocab, merges = str(folder / "vocab.json"), str(folder / "merges.txt")
    tokenizer = Tokenizer(models.BPE.from_file(vocab, merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECES), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    return tokenizer
