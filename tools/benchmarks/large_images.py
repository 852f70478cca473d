"""The peak memory of preparing six PNGs of 79 megapixels, with as many threads as a TPU host has.

Each kind is prepared in a process of its own, beside six tiny images for comparison.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import in_new_process
from PIL import Image

import crossvqa

_SIDE = 8888
_KINDS = {"tiny": "RGB", "rgb": "RGB", "rgba": "RGBA", "sixteen_bits": "I;16", "noise": "RGB"}


def write_images(folder: Path, kind: str) -> dict[str, float]:
    """Noise does not compress, so each of its files takes 237 MB."""
    side = 64 if kind == "tiny" else _SIDE
    image = Image.linear_gradient("L").resize((side, side)).convert(_KINDS[kind])
    if kind == "noise":
        image = Image.fromarray(
            np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
        )
    for number in range(6):
        image.paste(image.crop((0, 60, 4, 64)), (number * 4, 0))
        image.save(folder / f"{number}.png", compress_level=int(kind != "noise"))
    (folder / "train.csv").write_text("image,question,answer\n0.png,What is it?,a ramp")
    return {}


def prepare(source: Path, data: Path) -> dict[str, float]:
    os.cpu_count = lambda: 112
    counts = crossvqa.prepare({"large": source}, data, recipe="demo")
    return {"images": counts["large"]["images"]}


def main() -> None:
    results = {}
    for kind in _KINDS:
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as data:
            in_new_process(write_images, Path(source), kind)
            results[kind] = in_new_process(prepare, Path(source), Path(data))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
