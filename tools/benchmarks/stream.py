"""Streams one host's share of the paper's batch to its device, from a store and one ten times it.

Each image has one example, as in caption pre-training, so no row is used twice. The shards are
links to a few files of random numbers, which keeps them all in the file cache.
"""

import argparse
import contextlib
import itertools
import json
import os
import tempfile
import time

import jax
import numpy as np
from measuring import in_new_process

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import FeatureStore, ImageFeatures
from crossvqa.models.generator import GeneratorConfig
from crossvqa.runtime.paths import Path
from crossvqa.training.batches import TaskData
from crossvqa.training.feed import Feed
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training

_BATCH = 4096 // 4
_SHARD, _REGIONS, _DISTINCT_SHARDS = 1024, 36, 8
_LENGTHS = {"inputs": 24, "labels": 16, "targets": 48}
_STEPS = 200


def write_store(folder: Path, num_shards: int, size: int) -> None:
    store, rng = FeatureStore(folder), np.random.default_rng(0)
    for index in range(_DISTINCT_SHARDS):
        vectors = rng.random((_SHARD, 1 + _REGIONS, size), np.float32)
        rows = [("", ImageFeatures(v[0], v[1:], v[1:, :4])) for v in vectors]
        store.write_shard(index, rows, _REGIONS)
    for index, kind in itertools.product(range(_DISTINCT_SHARDS, num_shards), ("npy", "json")):
        names = (f"shard-{i:06d}.{kind}" for i in (index % _DISTINCT_SHARDS, index))
        os.link(*(folder / name for name in names))


def stream(folder: str) -> dict[str, float]:
    bank = FeatureBank({"images": FeatureStore(Path(folder))}, {})
    columns = {name: np.ones((len(bank), length), np.int32) for name, length in _LENGTHS.items()}
    task = TaskData("task", columns | {"row": np.arange(len(bank), dtype=np.int32)})
    training = Training(GeneratorConfig(), _STEPS, _BATCH, shuffle_memory_gb=0)
    feed, start = Feed(training, [task], bank, Partitioning(store_memory_gb=0)), time.perf_counter()
    with contextlib.closing(feed.stream(0)) as batches:
        for batch in itertools.islice(batches, _STEPS):
            jax.block_until_ready(batch)
    return {
        "images": len(bank),
        "store_gb": sum(f.stat().length for f in Path(folder).glob("*.npy")) / 1e9,
        "text_gb": sum(column.nbytes for column in columns.values()) / 1e9,
        "examples_per_second": _STEPS * _BATCH / (time.perf_counter() - start),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feature_size", type=int, default=768)
    size, results = parser.parse_args().feature_size, []
    for num_shards in (48, 480):
        with tempfile.TemporaryDirectory() as folder:
            write_store(Path(folder), num_shards, size)
            results.append(in_new_process(stream, folder))
    ratio = results[1]["peak_gb"] / results[0]["peak_gb"]
    print(json.dumps({"stores": results, "memory_ratio": ratio}, indent=1))


if __name__ == "__main__":
    main()
