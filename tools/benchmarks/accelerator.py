"""Training, beam search and a VLM's decoding on one device, as shares of that device's peaks.

The networks have their full size and random weights. It runs in a bare checkout with JAX, Flax,
optax and NumPy, and needs no network. A CPU gets small batches.
"""

import dataclasses
import importlib.util
import itertools
import pathlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import measuring  # isort: skip  (It sets up the libraries below.)

import flax.nnx  # noqa: F401 (It must not take a stand-in for one of its optional libraries.)
import jax
import jax.numpy as jnp
import numpy as np

# The measured code imports these, but never calls them.
_UNUSED = """jaxtyping jinja2 lazy_loader PIL pillow_heif pluralizer safetensors sentencepiece
tokenizers"""
for name in _UNUSED.split():
    if not importlib.util.find_spec(name):
        stand_in = mock.MagicMock(**{"attach_stub.return_value": (None, None, [])})
        sys.modules |= dict.fromkeys([name, f"{name}.numpy", f"{name}.sandbox"], stand_in)
sys.path.append(str(pathlib.Path(__file__).parents[2]))

from crossvqa.architectures.gemma3 import Gemma3
from crossvqa.architectures.interface import DecoderSize
from crossvqa.chat import device_steps
from crossvqa.chat.pool import VECTOR, Head, Pool, Turn
from crossvqa.chat.stacked_decoder import describe_decoder
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.pairs import MAX_FORCED
from crossvqa.pods.lowering import measure_decoding
from crossvqa.pods.random_job import EXAMPLES, RandomJob
from crossvqa.training import hardware, inference
from crossvqa.training.mesh import Partitioning
from crossvqa.training.monitor import count_flops

_DEVICE = jax.devices()[0]
_ON_CPU = _DEVICE.platform == "cpu"
_DTYPE = "float32" if _ON_CPU else "bfloat16"
_ONE_DEVICE = Partitioning(num_devices=1)
_LENGTHS = {"inputs": 24, "labels": 16, "targets": 48}
_GEMMA_4B = DecoderSize(
    num_pieces=262_208,
    width=2560,
    mlp_width=10_240,
    num_heads=8,
    num_key_heads=4,
    head_width=256,
    num_layers=34,
    rope_theta=1e6,
    norm_epsilon=1e-6,
    rope_scaling=(8.0,),
    window=1024,
    global_period=6,
    local_rope_theta=1e4,
    variant=Gemma3.variant,
)
_IMAGE_TOKENS = 256


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The networks, and how much work each is given.

    Attributes:
        side: Of the matrices that measure the device's own peaks.
        steps: The training steps that are timed together.
        prompt, written: The tokens of each reply: those read after its image, and those written.
    """

    generator: GeneratorConfig = dataclasses.field(default_factory=GeneratorConfig)
    pieces: int = 32_000
    decoder: DecoderSize = _GEMMA_4B
    side: int = 16_384
    batch: int = 128
    steps: int = 20
    images: int = 32
    replies: int = 64
    prompt: int = 32
    written: int = 64


@dataclasses.dataclass(frozen=True)
class Peaks:
    """FLOPs and bytes a second."""

    flops: float
    bandwidth: float

    def compare(self, seconds: float, flops: float, read: float = 0) -> dict[str, float]:
        shares = {"percent_of_peak_flops": 100 * flops / seconds / self.flops}
        if read:
            shares["percent_of_peak_bandwidth"] = 100 * read / seconds / self.bandwidth
        return {"seconds": seconds, **shares}


def choose_sizes(is_tiny: bool) -> Sizes:
    if not (_ON_CPU or is_tiny):  # The batch doubles with the memory, from a v5e's.
        return Sizes(batch=128 * 2 ** max(0, int(np.log2(_count_memory() / 14e9))))
    small = Sizes(side=4096, batch=EXAMPLES, steps=1, images=1, replies=8, prompt=8, written=8)
    if not is_tiny:
        return small
    widths = {"width": 32, "mlp_width": 64, "num_layers": 1}
    return dataclasses.replace(
        small,
        generator=GeneratorConfig(**widths),
        pieces=500,
        decoder=dataclasses.replace(_GEMMA_4B, num_pieces=500, head_width=8, **widths),
        side=256,
    )


def time_call(work: Callable[[], Any], repeats: int) -> float:
    """Returns the median seconds, after a first call that compiles."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def measure_peaks(sizes: Sizes, repeats: int) -> Peaks:
    """Times one large product, and a product with a vector, which only reads its matrix."""
    multiply, square = jax.jit(jnp.matmul), _fill((sizes.side, sizes.side), _DTYPE)
    tall = _fill((4 * sizes.side, sizes.side), _DTYPE)
    column = square[0]
    return Peaks(
        flops=2 * sizes.side**3 / time_call(lambda: multiply(square, square), repeats),
        bandwidth=tall.nbytes / time_call(lambda: multiply(tall, column), repeats),
    )


def measure_generator(sizes: Sizes, peaks: Peaks, repeats: int) -> dict[str, Any]:
    job = RandomJob(
        sizes.generator,
        _ONE_DEVICE,
        _DTYPE,
        num_pieces=sizes.pieces,
        feature_size=768,
        lengths=_LENGTHS,
        each_device=sizes.batch,
    )
    # With untrained weights no beam ends, so the search takes all its steps.
    state = job.learner.initial_state()
    inputs = job.learner.model(state), job.make_batch_to_decode(), job.mesh
    costs = measure_decoding(inference.predict.trace(*inputs), job.mesh, _LENGTHS["targets"])
    seconds = time_call(lambda: inference.predict(*inputs), repeats)
    steps = costs.steps - MAX_FORCED - 1  # Those tokens come before the loop.
    search = peaks.compare(
        seconds, costs.start_flops + steps * costs.step_flops, steps * costs.step_bytes
    )
    search["pairs_per_second"] = job.batch_size / seconds

    batch, table, votes = job.step_inputs
    flops = count_flops(job.learner.step.trace(state, batch, table, 0, votes).jaxpr.jaxpr)
    metrics = (own for _, own in job.run_steps(state, sys.maxsize))
    seconds = time_call(lambda: list(itertools.islice(metrics, sizes.steps)), repeats) / sizes.steps
    training = peaks.compare(seconds, flops) | {"examples_per_second": job.batch_size / seconds}
    return {"batch_size": job.batch_size, "training": training, "beam_search": search}


def measure_vlm(sizes: Sizes, peaks: Peaks, repeats: int) -> dict[str, Any]:
    """Times replies of one token and longer ones. They differ only by the steps that write."""
    size, mesh, rng = sizes.decoder, _ONE_DEVICE.build_local_mesh(), np.random.default_rng(0)
    shapes = describe_decoder(size, _DTYPE, mesh)
    decoder = jax.tree.map(lambda x: jax.device_put(_fill(x.shape, x.dtype), x.sharding), shapes)
    pool, keys = Pool(decoder, mesh), itertools.count()
    vectors = rng.standard_normal((_IMAGE_TOKENS, size.width), np.float32)
    prompts = rng.integers(size.num_pieces, size=(sizes.replies, sizes.prompt)).tolist()
    never_ends = jnp.zeros(size.num_pieces, jnp.uint32)

    def reply(length: int) -> None:
        heads = [
            Head(b"%d" % next(keys), np.full(_IMAGE_TOKENS, VECTOR), vectors)
            for _ in range(sizes.images)
        ]
        turns = [Turn(heads[n % len(heads)], own, length, seed=n) for n, own in enumerate(prompts)]
        pool.reply(turns, never_ends)
        assert all(len(turn.written) == length for turn in turns)

    reading = time_call(lambda: reply(1), repeats)
    step = (time_call(lambda: reply(1 + sizes.written), repeats) - reading) / sizes.written
    layers, ends = (sum(x.size for x in jax.tree.leaves(part)) for part in decoder[::-1])
    read = sizes.images * _IMAGE_TOKENS + sizes.replies * sizes.prompt
    pages = (read + sizes.replies * sizes.written // 2) // device_steps.PAGE
    step_bytes = device_steps.count_step_bytes(decoder, pool.store, pages)
    return {
        "replies": sizes.replies,
        "vlm_reading": peaks.compare(reading, 2 * layers * read)
        | {"tokens_per_second": read / reading},
        "vlm_writing": peaks.compare(step, 2 * (layers + ends) * sizes.replies, step_bytes)
        | {"tokens_per_second": sizes.replies / step},
    }


def _fill(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Repeats some random numbers, since drawing billions would take a CPU minutes."""
    some = jnp.asarray(np.random.default_rng(0).normal(0, 0.02, 100_003), dtype)
    return jax.jit(jnp.resize, static_argnums=1)(some, shape)


def _count_memory() -> int:
    return _DEVICE.memory_stats()["bytes_limit"]


def main() -> None:
    parser = measuring.parser(__doc__, repeats=1 if _ON_CPU else 5)
    parser.add_argument("--tiny", action="store_true", help="only checks that it runs")
    arguments, start = parser.parse_args(), time.perf_counter()
    sizes, repeats, kind = choose_sizes(arguments.tiny), arguments.repeats, _DEVICE.device_kind
    measured = measure_peaks(sizes, 5)
    rated = hardware.get_peak_flops(kind), hardware.get_peak_bandwidth(kind)
    peaks = Peaks(*rated) if all(rated) else measured
    figures = {
        "device": kind,
        "jax": jax.__version__,
        "peaks_are": "measured" if peaks is measured else "the maker's",
        "tflops": {"peak": peaks.flops / 1e12, "measured": measured.flops / 1e12},
        "gb_per_second": {"peak": peaks.bandwidth / 1e9, "measured": measured.bandwidth / 1e9},
        **measure_generator(sizes, peaks, repeats),
        **measure_vlm(sizes, peaks, repeats),
    }
    measuring.report(figures | {"all_seconds": time.perf_counter() - start}, arguments.json)


if __name__ == "__main__":
    main()
