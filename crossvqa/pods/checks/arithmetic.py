"""Trains, saves and decodes a tiny generator, and compares the results with a CPU's."""

import functools
import json
import pathlib
from typing import Any

import jax
import numpy as np

from crossvqa.models.generator import GeneratorConfig
from crossvqa.pods.checks.comparing import expect
from crossvqa.pods.checks.random_job import EXAMPLES, RandomJob
from crossvqa.runtime.paths import Path
from crossvqa.training import inference
from crossvqa.training.checkpoints import Checkpoints
from crossvqa.training.mesh import Partitioning, everywhere

# tools/record_cpu_values.py writes it.
CPU_VALUES = pathlib.Path(__file__).with_name("cpu_values.json")

_MODEL = GeneratorConfig(
    width=32,
    mlp_width=64,
    num_heads=2,
    num_layers=1,
    num_regions=4,
    dropout_rate=0.0,
    feature_dropout_rate=0.0,
    image_mask_rate=0.0,
    beam_alpha=4.0,  # With so few word pieces, a search would otherwise end at once.
)
_STEPS = 4
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-3}


class TinyGenerator:
    """Its methods that check something return their figures."""

    def __init__(self) -> None:
        self._job = functools.cache(tiny_job)
        halves = jax.device_count() % 2 == 0
        self._split = Partitioning(num_partitions=1 + halves, fully_sharded=True)

    def check_training(self) -> dict[str, float]:
        return self._check_losses(Partitioning(), "float32")

    def check_sharded_training(self) -> dict[str, float]:
        return self._check_losses(self._split, "float32")

    def check_bfloat16_training(self) -> dict[str, float]:
        return self._check_losses(Partitioning(), "bfloat16")

    def check_decoding(self) -> dict[str, float]:
        job = self._job(Partitioning(), "float32")
        found, stored = beams(job), json.loads(CPU_VALUES.read_bytes())
        copies = job.batch_size // EXAMPLES
        expect("the best beams' tokens", found["tokens"], stored["tokens"] * copies)
        scores = (found["scores"], stored["scores"] * copies)
        return {"error": expect("the best beams' scores", *scores, _TOLERANCES["float32"])}

    def check_checkpoint(self, folder: Path) -> dict[str, float]:
        """Saves sharded weights, and restores them whole on each device."""
        job = self._job(self._split, "float32")
        [(state, _)] = job.steps(job.fixed_state(), 1)
        whole = jax.tree.map(lambda _: everywhere(job.mesh), state)
        with Checkpoints(folder) as saved:
            saved.save(1, None, state=state)
        restored = Checkpoints(folder, read_only=True).restore(1, "state", state, whole)
        before = jax.jit(lambda same: same, out_shardings=whole)(state)
        flat = [
            np.hstack([np.ravel(x) for x in jax.tree.leaves(one)]) for one in (restored, before)
        ]
        expect("the restored weights and optimiser", flat[0], flat[1])
        return {"values": flat[0].size}

    def _check_losses(self, partitioning: Partitioning, dtype: str) -> dict[str, float]:
        found = losses(self._job(partitioning, dtype))
        stored = json.loads(CPU_VALUES.read_bytes())["losses"]
        return {"error": expect("the steps' losses", found, stored, _TOLERANCES[dtype])}


def tiny_job(partitioning: Partitioning, dtype: str) -> RandomJob:
    lengths = {"inputs": 8, "labels": 4, "targets": 9}
    return RandomJob(_MODEL, partitioning, dtype, num_pieces=9, feature_size=8, lengths=lengths)


def losses(job: RandomJob) -> list[float]:
    steps = job.steps(job.fixed_state(), _STEPS)
    return [inference.averages([metrics])["loss"] for _, metrics in steps]


def beams(job: RandomJob) -> dict[str, list[Any]]:
    """Each example's best."""
    found = inference.predict(job.learner.model(job.fixed_state()), job.batch_to_decode(), job.mesh)
    return {name: np.asarray(values)[:, 0].tolist() for name, values in found.items()}
