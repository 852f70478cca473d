"""Takes a Parquet dataset with embedded images through `run`, `diagnose` and `export`.

It does so for 500 rows and then 5,000, each with its own image of 190 kB. The writer and the model
under test are trivial, so this measures reading and writing. `prepare` is timed too.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from measuring import in_new_process
from PIL import Image

import crossvqa

os.environ["HF_HUB_OFFLINE"] = "1"


class Writer:
    def write(self, images: Sequence[Any], style: Any) -> Iterator[Any]:
        for image in images:
            yield crossvqa.Candidate(image, f"What is in {image.id}?", ["noise"])


def answer(images: Sequence[Any], questions: Sequence[str]) -> list[str]:
    return ["noise"] * len(images)


def rows(count: int, seed: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    for number in range(count):
        pixels = rng.integers(0, 256, (250, 250, 3), np.uint8)
        Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=0)
        yield {
            "image": {"bytes": content.getvalue()},
            "question": f"Is it {number}?",
            "answer": "no",
        }


def write_source(folder: Path, count: int) -> dict[str, float]:
    import datasets

    text = datasets.Value("string")
    features = datasets.Features(image=datasets.Image(), question=text, answer=text)
    for seed, part in enumerate(("train", "test")):
        given = {"count": count // 2, "seed": seed}
        table = datasets.Dataset.from_generator(
            rows, features, str(folder / "hf"), gen_kwargs=given
        )
        table.to_parquet(folder / "source" / f"{part}-00000-of-00001.parquet")
    return {"parquet_gb": sum(f.stat().st_size for f in (folder / "source").iterdir()) / 1e9}


def work(folder: Path) -> dict[str, float]:
    import crossvqa.commands.diagnose
    import crossvqa.commands.export
    import crossvqa.runs.stages
    import crossvqa.runs.training_stages  # Loading libraries would flatter the ratio.

    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    run, sources, seconds = folder / "run", {"noise": folder / "source"}, {}
    steps = {
        "run": lambda: crossvqa.run(sources, run, writer=Writer(), filters=[], recipe="demo"),
        "diagnose": lambda: crossvqa.diagnose(run, model=answer, home="noise"),
        "export": lambda: crossvqa.export_splits(run, "parquet", folder / "export"),
        "prepare": lambda: crossvqa.prepare(sources, folder / "data", recipe="demo"),
    }
    for name, step in steps.items():
        start = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            step()
        seconds[f"{name}_seconds"] = time.perf_counter() - start
    return seconds | {"seconds": sum(seconds.values())}


def main() -> None:
    results = []
    for count in (500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            size = in_new_process(write_source, Path(folder), count)["parquet_gb"]
            results.append({"rows": count, "parquet_gb": size} | in_new_process(work, Path(folder)))
    small, large = results
    ratios = {f"{key}_ratio": large[key] / small[key] for key in small if key != "rows"}
    print(json.dumps({"sources": results, **ratios}, indent=1))


if __name__ == "__main__":
    main()
