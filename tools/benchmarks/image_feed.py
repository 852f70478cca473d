"""How fast a host can featurize when the networks cost nothing, on one core and on all."""

import functools
import os
import tempfile
import time
import types
from typing import Any

import measuring  # isort: skip  (It sets up the libraries below.)

import numpy as np
from PIL import Image

_WARM_UP, _PATCHES, _WIDTH = 64, 576, 768


def write_images(folder: str, count: int) -> None:
    """Grainy patches of colour, of the size of COCO's images in pixels and in bytes."""
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 12, (480, 640, 3))
    for number in range(count):
        patches = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((640, 480))
        image = Image.fromarray((patches + grain).clip(0, 255).astype(np.uint8))
        image.save(f"{folder}/{number}.jpg", quality=92)


def remove_networks() -> None:
    """The towers give outputs of the real shapes. SigLIP's resizing is part of its tower."""
    import jax.numpy as jnp
    from flax import nnx

    from crossvqa.vision import owlvit, siglip, towers

    boxes = np.random.default_rng(0).uniform(0.1, 0.6, (_PATCHES, 4))

    class Whole(nnx.Module):
        def __call__(self, pixels: Any) -> Any:
            return pixels[:, 0, :1, 0] * jnp.ones(_WIDTH)

    class Tower(nnx.Module):
        def __call__(self, pixels: Any) -> Any:
            rows = pixels[:, 0, :_PATCHES, :1] / 255
            return Whole()(pixels), rows * jnp.ones(_WIDTH), boxes + rows / 100

    class Head(nnx.Module):
        def __call__(self, regions: Any, queries: Any) -> Any:
            return regions[..., :1]

    detector = types.SimpleNamespace(image_tower=Tower(), class_head=Head(), everyday_things=0)
    whole = types.SimpleNamespace(embed=functools.partial(towers.apply, Whole()))
    owlvit.load_detector, siglip.load = lambda _: detector, lambda _: whole


def featurize_on(cores: int, folder: str) -> dict[str, float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # Before any thread starts.
    from crossvqa.data.example import Example
    from crossvqa.data.prepared import PreparedSource
    from crossvqa.preparation.featurizing import featurize
    from crossvqa.preparation.named_sources import Source
    from crossvqa.preparation.settings import Preparation
    from crossvqa.runtime.paths import Path
    from crossvqa.vision.owlvit import OwlVit

    remove_networks()
    settings = Preparation(OwlVit(folder, global_model=folder, batch_size=64), shard_size=1024)
    examples = [Example(name, name, f"{folder}/{name}") for name in sorted(os.listdir(folder))]

    def rate(examples: list[Example], target: Path) -> float:
        start = time.perf_counter()
        found = featurize(Source("a", examples), PreparedSource(target), settings, None)
        return len(found.images) / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as out:
        rate(examples[:_WARM_UP], Path(out, "warm"))
        first, again = (rate(examples, Path(out, "a")) for _ in range(2))
    return {"images_per_second": first, "restart_images_per_second": again}


def main() -> None:
    parser = measuring.parser(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=1536)
    arguments = parser.parse_args()
    counts = sorted({1, measuring.THREADS})
    with tempfile.TemporaryDirectory() as folder:
        write_images(folder, arguments.images)
        rounds = [
            [measuring.in_new_process(featurize_on, cores, folder) for cores in counts]
            for _ in range(arguments.repeats)
        ]
    medians = [
        {name: float(np.median([one[name] for one in runs])) for name in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]
    scaling = medians[-1]["images_per_second"] / medians[0]["images_per_second"]
    by_cores = dict(zip(map(str, counts), medians, strict=True))
    measuring.report({"cores": by_cores, "all_cores_over_one": scaling}, arguments.json)


if __name__ == "__main__":
    main()
