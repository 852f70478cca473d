"""Training steps of the paper-size generator and classifier, beside the same models in torch.

Weights and features are random. crossvqa draws its batches through the trainer's own feed, and
torch is handed one that is already on its device. A GPU runs bfloat16, and a CPU 32 bits.

The targets on a GPU are 40% of the peak at batch 4,096, and a classifier's epoch in 5 s. On a CPU,
XLA maps fresh memory for each step, and `GLIBC_TUNABLES=glibc.malloc.hugetlb=1` saves a tenth.
"""

import contextlib
import importlib.util
import tempfile
import time
from collections.abc import Callable
from typing import Any

import measuring  # isort: skip  (It sets up the libraries below.)

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import FeatureStore, ImageFeatures
from crossvqa.models.classifier import ClassifierConfig
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.runtime.paths import Path
from crossvqa.training import hardware, inference
from crossvqa.training.batches import TaskData, select
from crossvqa.training.feed import Feed
from crossvqa.training.mesh import Partitioning
from crossvqa.training.monitor import count_flops
from crossvqa.training.steps import Learner, Training

_ON_CPU = jax.default_backend() == "cpu"
_DTYPE, _STEPS, _SIDE = ("float32", 1, 3072) if _ON_CPU else ("bfloat16", 20, 8192)
_IMAGES, _EXAMPLES, _PIECES, _SEP, _ANSWERS = 512, 8192, 8000, 3, 3129
_VQA2_QUESTIONS = 443_757
# Each model's training, the width of its features, and its tokens.
_WORKLOADS = {
    "generator": (
        Training(GeneratorConfig(), 10_000, 32 if _ON_CPU else 4096, dtype=_DTYPE),
        768,
        {"inputs": 24, "labels": 16, "targets": 32},
    ),
    "classifier": (
        Training(ClassifierConfig(), 10_000, 512, optimizer="adamax", dtype=_DTYPE),
        2048,
        {"inputs": 14},
    ),
}


def random_data(folder: Path, size: int, lengths: dict[str, int]) -> tuple[FeatureBank, TaskData]:
    rng, store = np.random.default_rng(0), FeatureStore(folder)
    vectors = rng.standard_normal((_IMAGES, 37, size), np.float32)
    store.write_shard(0, [("", ImageFeatures(v[0], v[1:], v[1:, :4])) for v in vectors], 36)
    columns = {n: rng.integers(_SEP + 1, _PIECES, (_EXAMPLES, t)) for n, t in lengths.items()}
    columns["inputs"][:, [2, 4, 7]] = _SEP
    columns |= {"row": np.arange(_EXAMPLES) % _IMAGES, "style": np.arange(_EXAMPLES) % 2}
    columns["answer_ids"] = rng.integers(1, _ANSWERS, (_EXAMPLES, 10))
    columns = {name: column.astype(np.int32) for name, column in columns.items()}
    columns["answer_scores"] = rng.random((_EXAMPLES, 10), np.float32) / 5
    return FeatureBank({"images": FeatureStore(folder)}, {}), TaskData("task", columns)


def in_torch(
    name: str, training: Training, params: Any, batch: dict[str, np.ndarray]
) -> tuple[Callable[[], float], float]:
    """A function that takes the steps, and the batch's loss before any, without dropout."""
    import torch
    import torch_models

    torch.set_num_threads(measuring.THREADS)
    device = "cpu" if _ON_CPU else "cuda"
    weights = {
        jax.tree_util.keystr(path[:-1], simple=True, separator="/"): np.asarray(x)
        for path, x in jax.tree.leaves_with_path(params)
    }
    model = getattr(torch_models, name.title())(training.model, weights, _SEP).to(device)
    tensors = {key: torch.tensor(x, device=device) for key, x in batch.items()}
    if training.optimizer == "adam":
        optimizer: Any = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True)
    else:
        optimizer = torch.optim.Adamax(model.parameters(), 1e-4, foreach=True)

    def steps() -> float:
        for _ in range(_STEPS):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=not _ON_CPU):
                loss = model.train()(tensors)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.max_gradient_norm)
            optimizer.step()
        return loss.item()

    with torch.no_grad():
        return steps, model.eval()(tensors).item()


def measure(name: str, folder: Path, repeats: int) -> dict[str, Any]:
    training, size, lengths = _WORKLOADS[name]
    bank, task = random_data(folder, size, lengths)
    moments = np.stack([np.zeros((2, size), "f"), np.ones((2, size), "f")], axis=1)
    partitioning = Partitioning(num_devices=1)
    mesh, num_regions = partitioning.build_mesh(), training.model.num_regions
    learner = Learner(training, DataInfo(_PIECES, _SEP, 2, 1, 1, _ANSWERS, moments), mesh)
    state, feed = learner.initial_state(), Feed(training, [task], bank, partitioning)
    first = select(task.columns, slice(training.batch_size))
    runner = inference.Runner(learner.model(state), num_regions, bank, mesh, training.batch_size)
    losses = {measuring.OURS: runner.compute_metrics(first)["loss"]}
    batches, votes, waits = feed.stream(0), np.zeros(1, bool), []
    flops = count_flops(learner.step.trace(state, next(batches), feed.table, 0, votes).jaxpr.jaxpr)

    def steps() -> None:
        nonlocal state
        start, waited = time.perf_counter(), feed.waited
        for step in range(_STEPS):
            state, _, _ = learner.step(state, next(batches), feed.table, step, votes)
        jax.block_until_ready(state)
        waits.append(100 * (feed.waited - waited) / (time.perf_counter() - start))

    square = jax.random.normal(jax.random.key(0), (_SIDE, _SIDE), _DTYPE)
    contenders = {
        measuring.OURS: steps,
        "product": lambda: jax.block_until_ready(
            [jnp.matmul(square, square) for _ in range(_STEPS)]
        ),
    }
    if importlib.util.find_spec("torch"):
        batch = first | bank.gather(first["row"], num_regions)
        contenders["torch"], losses["torch"] = in_torch(name, training, state.params, batch)
    with contextlib.closing(batches):
        figures, _ = measuring.race(contenders, repeats)
    del figures["speedup"]["product"]
    step = figures["seconds"][measuring.OURS]["median"] / _STEPS
    peak = 2 * _SIDE**3 * _STEPS / figures["seconds"].pop("product")["min"]
    rated = hardware.get_peak_flops(jax.devices()[0].device_kind)
    return figures | {
        "batch_size": training.batch_size,
        "examples_per_second": training.batch_size / step,
        "vqa2_epoch_seconds": _VQA2_QUESTIONS / training.batch_size * step,
        "product_peak_gflops": peak / 1e9,
        "percent_of_product_peak": {
            who: 100 * flops * _STEPS / seconds["median"] / peak
            for who, seconds in figures["seconds"].items()
        },
        "flop_utilization_percent": rated and 100 * flops / step / rated,
        "input_wait_percent": float(np.mean(waits[1:])),
        "first_loss": losses,
    }


def main() -> None:
    arguments = measuring.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = {n: measure(n, Path(folder) / n, arguments.repeats) for n in _WORKLOADS}
    peers = results["generator"]["speedup"]
    lowest = {peer: min(r["speedup"][peer] for r in results.values()) for peer in peers}
    losses = {name: list(result["first_loss"].values()) for name, result in results.items()}
    measuring.report(
        {"device": jax.devices()[0].device_kind, "dtype": _DTYPE, "speedup": lowest, **results},
        arguments.json,
        ", ".join(name for name, x in losses.items() if np.ptp(x) > (1e-4 if _ON_CPU else 1e-2)),
    )


if __name__ == "__main__":
    main()
