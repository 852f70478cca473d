"""OWL-ViT as a featurizer: a global vector, regions, boxes and open-vocabulary labels."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float

from crossvqa.data.feature_store import ImageFeatures
from crossvqa.errors import InputError
from crossvqa.runtime import hub
from crossvqa.vision import clip_tokenizer, siglip
from crossvqa.vision.owlvit_network import ClassHead, ImageTower, TextTower
from crossvqa.vision.running import TextCache, apply, on_all_devices, over_devices
from crossvqa.vision.suppression import best_boxes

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
        detector, placed = _load(self), over_devices(pixels, self.batch_size)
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
        detector = _load(self)
        logits = apply(detector.class_head, regions, detector.embed(labels))
        return np.asarray(jax.nn.sigmoid(logits))

    def score_whole(
        self, vectors: Float[np.ndarray, "B F"], labels: Sequence[str]
    ) -> Float[np.ndarray, "B L"] | None:
        if not self.global_model:
            return None
        return siglip.load(self.global_model).logits(vectors, _prompts(labels))


class _Detector:
    """The loaded network, with its weights on every local device."""

    def __init__(self, folder: Path, image_size: int) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") != "owlvit":
            raise InputError(f"it is a {config.get('model_type')} model, not OWL-ViT")
        patch_size = config["vision_config"]["patch_size"]
        if image_size < patch_size or image_size % patch_size:
            raise InputError(f"OwlVit.image_size must be a multiple of {patch_size}")
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        self.image_tower, self.class_head, text_tower = on_all_devices(
            ImageTower(weights, config["vision_config"], image_size),
            ClassHead(weights),
            TextTower(weights, config["text_config"]),
        )
        length = config["text_config"]["max_position_embeddings"]
        self._texts = TextCache(
            text_tower, lambda texts: clip_tokenizer.tokenize(folder, texts, length)
        )
        self.everyday_things = self.embed(EVERYDAY_THINGS)

    def embed(self, labels: Sequence[str]) -> Float[np.ndarray, "L E"]:
        return self._texts(_prompts(labels))


def _prompts(labels: Sequence[str]) -> list[str]:
    return [f"a photo of a {label}" for label in labels]


@functools.lru_cache(maxsize=1)
def _load(settings: OwlVit) -> _Detector:
    patterns = ("*.json", "merges.txt", "model.safetensors")
    name, revision = settings.model, settings.revision
    ways_on = "name a copy on disk, with --gin.OwlVit.model=FOLDER; or import --features"
    with hub.open_model(name, *patterns, revision=revision, ways_on=ways_on) as folder:
        return _Detector(folder, settings.image_size)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _detect(
    tower: ImageTower,
    head: ClassHead,
    queries: Float[Array, "L E"],
    pixels: Array,
    max_overlap: float,
    count: int,
) -> tuple[Array, ...]:
    """The global vectors, and the best regions with their corners. No others leave the devices."""
    global_vectors, regions, boxes = tower(pixels)
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    corners = jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1).clip(0, 1)
    best = best_boxes(corners, head(regions, queries).max(axis=-1), max_overlap, count)[..., None]
    return global_vectors, *(jnp.take_along_axis(x, best, axis=1) for x in (regions, corners))
