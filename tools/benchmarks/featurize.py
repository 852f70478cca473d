"""JPEG files to a feature store, with OWL-ViT and SigLIP, beside the same job in transformers."""

import itertools
import tempfile
from collections.abc import Callable

import measuring  # isort: skip  (It sets up the libraries below.)

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from crossvqa.data.feature_store import FeatureStore, ImageFeatures
from crossvqa.runtime.paths import Path
from crossvqa.vision.featurizer import fill_store
from crossvqa.vision.owlvit import EVERYDAY_THINGS, OwlVit, choose_boxes

_SIGLIP, _IMAGES = "google/siglip-base-patch16-224", 16


def write_images(folder: Path) -> dict[str, str]:
    """Patches of colour, at the size of COCO's images."""
    rng, files = np.random.default_rng(0), {str(n): f"{folder}/{n}.jpg" for n in range(_IMAGES)}
    for file in files.values():
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((640, 480)).save(file)
    return files


def with_transformers(settings: OwlVit, files: dict[str, str]) -> Callable[[FeatureStore], None]:
    """It embeds the queries once, and borrows crossvqa's ranking and store."""
    torch.set_num_threads(measuring.THREADS)
    torch.set_grad_enabled(False)
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    detector = transformers.OwlViTForObjectDetection.from_pretrained(settings.model).to(device)
    siglip = transformers.SiglipVisionModel.from_pretrained(_SIGLIP).to(device)
    size = {"height": settings.image_size, "width": settings.image_size}
    processors = (
        transformers.OwlViTImageProcessorPil.from_pretrained(settings.model, size=size),
        transformers.SiglipImageProcessorPil.from_pretrained(_SIGLIP),
    )
    prompts = [f"a photo of a {thing}" for thing in EVERYDAY_THINGS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
    tokens = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
    queries = detector.owlvit.get_text_features(**tokens).pooler_output

    def featurize(batch: list[str]) -> list[ImageFeatures]:
        images = [Image.open(file).convert("RGB") for file in batch]
        large, small = (p(images, return_tensors="pt").pixel_values.to(device) for p in processors)
        grid, _ = detector.image_embedder(large, interpolate_pos_encoding=True)
        regions = grid.flatten(1, 2)
        logits, _ = detector.class_predictor(regions, queries.expand(len(batch), -1, -1))
        centres, sizes = detector.box_predictor(regions, grid, True).chunk(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clip(0, 1)
        outputs = (siglip(small).pooler_output, regions, corners, logits.amax(-1))
        wholes, by_patch, boxes, scores = (x.cpu().numpy() for x in outputs)
        ranked = np.asarray(choose_boxes(boxes, scores, settings.max_overlap, settings.num_regions))
        return [
            ImageFeatures(wholes[i], by_patch[i, best], boxes[i, best])
            for i, best in enumerate(ranked)
        ]

    def fill(store: FeatureStore) -> None:
        paths, step = list(files.values()), settings.batch_size
        found = [f for i in range(0, len(paths), step) for f in featurize(paths[i : i + step])]
        store.write_shard(0, list(zip(files, found, strict=True)), settings.num_regions)

    return fill


def likeness(ours: FeatureStore, theirs: FeatureStore) -> dict[str, float]:
    """The lowest cosines. Near ties can swap regions, so each meets its closest."""
    rows, layout = np.arange(_IMAGES), ours.layout
    one, other = (layout.unpack(s.read(rows, layout.num_regions)) for s in (ours, theirs))
    cosines = {}
    for name, compared in (("global_vector", 1), ("regions", 16)):
        a, b = (x[name].reshape(_IMAGES, -1, layout.size).astype("f") for x in (one, other))
        a, b = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (a[:, :compared], b))
        cosines[name] = float((a @ b.mT).max(axis=-1).min())
    return cosines


def main() -> None:
    parser = measuring.parser(__doc__, repeats=3)
    parser.add_argument("--image_size", type=int, default=416, help="the small recipe's by default")
    arguments = parser.parse_args()
    settings = OwlVit(image_size=arguments.image_size, global_model=_SIGLIP)
    with tempfile.TemporaryDirectory() as folder:
        files = write_images(Path(folder))
        folders = (Path(folder) / f"store-{number}" for number in itertools.count())

        def into_a_new_store(fill: Callable[[FeatureStore], object]) -> Callable[[], Path]:
            def work() -> Path:
                fill(FeatureStore(target := next(folders)))
                return target

            return work

        contenders = {
            measuring.OURS: into_a_new_store(lambda s: fill_store(s, settings, files, _IMAGES)),
            "transformers": into_a_new_store(with_transformers(settings, files)),
        }
        figures, stores = measuring.race(contenders, arguments.repeats)
        cosines = likeness(*map(FeatureStore, stores.values()))
    rate = _IMAGES / figures["seconds"][measuring.OURS]["median"]
    measuring.report(
        {"device": jax.devices()[0].device_kind, **figures}
        | {"images_per_second": rate, "lowest_cosine": cosines},
        arguments.json,
        ", ".join(name for name, cosine in cosines.items() if cosine < 0.99),
    )


if __name__ == "__main__":
    main()
