"""Times the generator's training step, and says what share of the devices' peak it uses."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from crossvqa.models.generator import GeneratorConfig
from crossvqa.pods.checks.random_job import RandomJob
from crossvqa.training.flops import model_flops
from crossvqa.training.hardware import peak_flops
from crossvqa.training.mesh import Partitioning, by_device

_LENGTHS = {"inputs": 24, "labels": 16, "targets": 48}
_SMALL = GeneratorConfig(width=128, mlp_width=256, num_heads=4, num_layers=2)
# The network, its type, its word pieces, the examples a device, and the steps that are timed.
_ON_A_CPU = (_SMALL, "float32", 3000, 4, 5)
_ON_AN_ACCELERATOR = (GeneratorConfig(), "bfloat16", 32_000, 128, 30)


def measure_speed() -> dict[str, float]:
    """Where the maker's peak is not known, that of one large product stands in for it."""
    is_cpu = jax.default_backend() == "cpu"
    model, dtype, pieces, each, steps = _ON_A_CPU if is_cpu else _ON_AN_ACCELERATOR
    sizes: dict[str, Any] = {"num_pieces": pieces, "feature_size": 768, "each_device": each}
    job = RandomJob(model, Partitioning(), dtype, lengths=_LENGTHS, **sizes)
    state, (batch, table, votes) = job.learner.initial_state(), job.step_inputs
    flops = model_flops(job.learner.step.trace(state, batch, table, 0, votes).jaxpr.jaxpr)
    seconds = _seconds(job.steps(state, 1 + steps).__next__, steps)

    side, count, sharding = 512 if is_cpu else 8192, job.mesh.size, by_device(job.mesh)
    factors = jax.jit(lambda: jnp.ones((count, side, side), dtype), out_shardings=sharding)()
    square = jax.jit(lambda x: x @ x)
    measured = 2 * count * side**3 / _seconds(lambda: square(factors), steps)
    peak = (peak_flops(jax.devices()[0].device_kind) or 0) * count or measured
    return {
        "batch_size": job.batch_size,
        "examples_per_second": job.batch_size / seconds,
        "model_tflops_per_second": flops / seconds / 1e12,
        "one_product_tflops_per_second": measured / 1e12,
        "peak_tflops_per_second": peak / 1e12,
        "model_flop_utilization_percent": 100 * flops / seconds / peak,
    }


def _seconds(work: Callable[[], Any], repeats: int) -> float:
    """For one call, after a first that compiles."""
    jax.block_until_ready(work())
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / repeats
