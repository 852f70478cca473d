"""What `self-check` tries on the devices and in the bucket.

Each check returns its figures, or raises `MismatchError` if its result differs from NumPy's or
from a CPU's.
"""

import functools
import json
import pathlib
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.data.feature_store import RowLayout
from crossvqa.models.generator import GeneratorConfig
from crossvqa.pods.random_job import EXAMPLES, RandomJob, make_rng
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path, Stamps
from crossvqa.training import device_store, inference
from crossvqa.training.checkpoints import Checkpoints
from crossvqa.training.hardware import get_peak_flops
from crossvqa.training.mesh import (
    AXES,
    Partitioning,
    find_local_places,
    replicate,
    shard_batch,
    shard_by_device,
)
from crossvqa.training.monitor import count_flops

# tools/record_cpu_values.py writes it.
CPU_VALUES = pathlib.Path(__file__).with_name("cpu_values.json")

# A bucket takes a small file and a large one in different ways.
_FILE_SIZES = {"small": 1000, "large": 6 * 2**20}
_TINY_MODEL = GeneratorConfig(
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
_TINY_STEPS = 4
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-3}
_TIMED_LENGTHS = {"inputs": 24, "labels": 16, "targets": 48}
_SMALL = GeneratorConfig(width=128, mlp_width=256, num_heads=4, num_layers=2)
# The network, its type, its word pieces, the examples a device, and the steps that are timed.
_ON_A_CPU = (_SMALL, "float32", 3000, 4, 5)
_ON_AN_ACCELERATOR = (GeneratorConfig(), "bfloat16", 32_000, 128, 30)


class MismatchError(Exception):
    """A check ran, and its result is wrong."""


def check_files(folder: Path) -> dict[str, float]:
    """Has each host write and replace files, and then list and read those of the next host."""
    own, other = hosts.index(), (hosts.index() + 1) % hosts.count()

    def write() -> float:
        storage.write_bytes(first := folder / f"small-{own}", b"to be replaced")
        before, start = Stamps()(str(first)), time.perf_counter()
        for kind in _FILE_SIZES:
            storage.write_bytes(folder / f"{kind}-{own}", _make_content(kind, own))
        seconds = time.perf_counter() - start
        return seconds if Stamps()(str(first)) not in (before, None) else 0.0

    seconds = hosts.run_on_each(write)
    if not all(seconds):
        raise MismatchError(f"{folder}: a file that was replaced does not show as changed")
    names = sorted(f"{kind}-{host}" for kind in _FILE_SIZES for host in range(hosts.count()))
    if (listed := [file.name for file in paths.list_matching(folder)]) != names:
        raise MismatchError(f"{folder}: lists {len(listed)} files, and should list {len(names)}")
    for kind in _FILE_SIZES:
        file, content = folder / f"{kind}-{other}", _make_content(kind, other)
        if (paths.read_bytes(file), paths.read_bytes(file, 10, 500)) != (content, content[10:500]):
            raise MismatchError(f"{file}: reads back other than it was written")
    return {"written_mb_per_second_per_host": sum(_FILE_SIZES.values()) / 1e6 / max(seconds)}


def check_collectives() -> dict[str, float]:
    """Moves numbers between all the devices, and compares what arrives with NumPy's result."""
    mesh = Partitioning().build_mesh()
    count = mesh.size
    # Whole numbers, whose sums are exact in any order.
    given = make_rng("collectives").randint(0, 100, (count, count)).astype(np.float32)
    neighbours = [(device, (device + 1) % count) for device in range(count)]

    def on_device(row: jax.Array) -> dict[str, jax.Array]:
        return {
            "sum": jax.lax.psum(row, AXES),
            "scattered sum": jax.lax.psum_scatter(row[0], AXES, tiled=True),
            "gather": jax.lax.all_gather(row[0, 0], AXES)[None],
            "shift": jax.lax.ppermute(row, AXES, neighbours),
            "exchange": jax.lax.all_to_all(row, AXES, 1, 1, tiled=True),
        }

    expected = {
        "sum": np.tile(given.sum(axis=0), (count, 1)),
        "scattered sum": given.sum(axis=0),
        "gather": np.tile(given[:, 0], (count, 1)),
        "shift": np.roll(given, 1, axis=0),
        "exchange": given.T,
    }
    moved: Any = jax.shard_map(on_device, mesh=mesh, in_specs=jax.P(AXES), out_specs=jax.P(AXES))
    placed = jax.make_array_from_callback(given.shape, shard_by_device(mesh), given.__getitem__)
    found = jax.jit(moved, out_shardings=replicate(mesh))(placed)
    for name, values in expected.items():
        _expect(f"the {name} over the devices", found[name], values)
    return {"devices": count}


def check_feature_exchange() -> dict[str, float]:
    """Tries the look-up that feeds training. Every bit must arrive, of tiny numbers too."""
    mesh, layout = Partitioning().build_mesh(), RowLayout(64, 2)
    count, rng = 4 * mesh.size, make_rng("features")
    rows = rng.randn(count, layout.width) * 10.0 ** rng.randint(-7, 4, (count, 1))
    rows, wanted = rows.astype(np.float16), rng.randint(-1, count, count).astype(np.int32)
    table = device_store.load_table(rows.__getitem__, np.arange(count), layout, mesh)
    places = shard_batch({"row": wanted[find_local_places(count, mesh)]}, count, mesh)["row"]

    def look_up(table: jax.Array, places: jax.Array) -> jax.Array:
        return device_store.look_up(table, places, layout.width, mesh).astype(jnp.float32)

    found = jax.jit(look_up, out_shardings=replicate(mesh))(table, places)
    _expect(
        "the features that were looked up", found, np.where(wanted[:, None] < 0, 0, rows[wanted])
    )
    return {"rows": count}


class TinyGenerator:
    """A tiny generator that is trained, saved and decoded, and compared with a CPU's."""

    def __init__(self) -> None:
        self._job = functools.cache(make_tiny_job)
        partitions = 2 if jax.device_count() % 2 == 0 else 1
        self._split = Partitioning(num_partitions=partitions, fully_sharded=True)

    def check_training(self) -> dict[str, float]:
        return self._check_losses(Partitioning(), "float32")

    def check_sharded_training(self) -> dict[str, float]:
        return self._check_losses(self._split, "float32")

    def check_bfloat16_training(self) -> dict[str, float]:
        return self._check_losses(Partitioning(), "bfloat16")

    def check_decoding(self) -> dict[str, float]:
        job = self._job(Partitioning(), "float32")
        found, stored = decode_best_beams(job), json.loads(CPU_VALUES.read_bytes())
        copies = job.batch_size // EXAMPLES
        _expect("the best beams' tokens", found["tokens"], stored["tokens"] * copies)
        scores, tolerance = stored["scores"] * copies, _TOLERANCES["float32"]
        return {"error": _expect("the best beams' scores", found["scores"], scores, tolerance)}

    def check_checkpoint(self, folder: Path) -> dict[str, float]:
        """Saves sharded weights, and restores them whole on each device."""
        job = self._job(self._split, "float32")
        [(state, _)] = job.run_steps(job.make_fixed_state(), 1)
        whole = jax.tree.map(lambda _: replicate(job.mesh), state)
        with Checkpoints(folder) as saved:
            saved.save(1, None, state=state)
        restored = Checkpoints(folder, read_only=True).restore(1, "state", state, whole)
        before = jax.jit(lambda same: same, out_shardings=whole)(state)
        flat = [
            np.hstack([np.ravel(x) for x in jax.tree.leaves(one)]) for one in (restored, before)
        ]
        _expect("the restored weights and optimiser", flat[0], flat[1])
        return {"values": flat[0].size}

    def _check_losses(self, partitioning: Partitioning, dtype: str) -> dict[str, float]:
        found = compute_losses(self._job(partitioning, dtype))
        stored = json.loads(CPU_VALUES.read_bytes())["losses"]
        return {"error": _expect("the steps' losses", found, stored, _TOLERANCES[dtype])}


def make_tiny_job(partitioning: Partitioning, dtype: str) -> RandomJob:
    """Returns the job whose results `CPU_VALUES` holds."""
    lengths = {"inputs": 8, "labels": 4, "targets": 9}
    return RandomJob(
        _TINY_MODEL, partitioning, dtype, num_pieces=9, feature_size=8, lengths=lengths
    )


def compute_losses(job: RandomJob) -> list[float]:
    """Returns the losses of the job's first steps."""
    steps = job.run_steps(job.make_fixed_state(), _TINY_STEPS)
    return [inference.average_metrics([metrics])["loss"] for _, metrics in steps]


def decode_best_beams(job: RandomJob) -> dict[str, list[Any]]:
    """Returns the tokens and the score of each example's best beam."""
    found = inference.predict(
        job.learner.model(job.make_fixed_state()), job.make_batch_to_decode(), job.mesh
    )
    return {name: np.asarray(values)[:, 0].tolist() for name, values in found.items()}


def measure_speed() -> dict[str, float]:
    """Times the generator's training step, and says what share of the devices' peak it uses.

    Where the maker's peak is not known, that of one large product stands in for it.
    """
    is_cpu = jax.default_backend() == "cpu"
    model, dtype, pieces, each, steps = _ON_A_CPU if is_cpu else _ON_AN_ACCELERATOR
    job = RandomJob(
        model,
        Partitioning(),
        dtype,
        num_pieces=pieces,
        feature_size=768,
        lengths=_TIMED_LENGTHS,
        each_device=each,
    )
    state, (batch, table, votes) = job.learner.initial_state(), job.step_inputs
    flops = count_flops(job.learner.step.trace(state, batch, table, 0, votes).jaxpr.jaxpr)
    seconds = _time_call(job.run_steps(state, 1 + steps).__next__, steps)

    side, count, sharding = 512 if is_cpu else 8192, job.mesh.size, shard_by_device(job.mesh)
    factors = jax.jit(lambda: jnp.ones((count, side, side), dtype), out_shardings=sharding)()
    square = jax.jit(lambda x: x @ x)
    measured = 2 * count * side**3 / _time_call(lambda: square(factors), steps)
    peak = (get_peak_flops(jax.devices()[0].device_kind) or 0) * count or measured
    return {
        "batch_size": job.batch_size,
        "examples_per_second": job.batch_size / seconds,
        "model_tflops_per_second": flops / seconds / 1e12,
        "one_product_tflops_per_second": measured / 1e12,
        "peak_tflops_per_second": peak / 1e12,
        "model_flop_utilization_percent": 100 * flops / seconds / peak,
    }


def _time_call(work: Callable[[], Any], repeats: int) -> float:
    """Returns the seconds of one call, after a first that compiles."""
    jax.block_until_ready(work())
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / repeats


def _expect(what: str, found: Any, expected: Any, tolerance: float = 0.0) -> float:
    """Returns the largest error, as a share of the expected value or of 1 if that is larger."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape:
        raise MismatchError(f"{what}: the shape is {found.shape}, and should be {expected.shape}")
    errors = abs(found - expected) / np.maximum(abs(expected), 1)
    if len(wrong := np.argwhere(~(errors <= tolerance))):
        first = tuple(wrong[0])
        raise MismatchError(
            f"{what}: {len(wrong):,} of {found.size:,} values are wrong. The one at "
            f"{wrong[0].tolist()} is {found[first]:.7g}, and should be {expected[first]:.7g}"
        )
    return float(errors.max())


def _make_content(kind: str, host: int) -> bytes:
    """Returns bytes that end in a carriage return, which an upload may take for its framing."""
    return make_rng(f"{kind}{host}").bytes(_FILE_SIZES[kind] - 1) + b"\r"
