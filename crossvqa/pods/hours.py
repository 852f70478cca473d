"""How long a job's stages would take on a slice, and what that estimate assumes.

A step takes as long as the slowest of three things: its matrix products, its reads of the chips'
memory, and a fixed latency. Training is mostly bound by the first, and decoding by the other two.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from crossvqa.data.publishers import Dataset
from crossvqa.pods.chat_lowering import ChatCosts
from crossvqa.training.hardware import Chip, Slice

FLOP_SHARE, BANDWIDTH_SHARE, STEP_SECONDS = 0.4, 0.7, 1e-3
# A TPU makes a 32-bit product from so many of bfloat16.
_FLOAT32_PASSES = 6
# As docs/evidence.md measures it for one core.
_IMAGES_A_CORE, _FEEDING_CORES = 74, 16
_MEGABYTES_A_SECOND = 10

_OF_STEPS = (
    f"A step takes the longest of: its products at {FLOP_SHARE:.0%} of peak FLOPs (a sixth of that "
    f"in float32), its reads of memory at {BANDWIDTH_SHARE:.0%} of peak bandwidth, and "
    f"{STEP_SECONDS * 1000:g} ms of latency. None of these was measured on a TPU."
)
_LEFT_OUT = (
    "Batches are full. The models' downloads, compiling, validation, checkpoints and the hosts' "
    "work on text are left out."
)
OF_FEEDING = (
    f"A host reads and resizes {_IMAGES_A_CORE} images a second on each of {_FEEDING_CORES} cores. "
    "That rate was measured on one core, for 640 x 480 JPEG files."
)

# Seconds, by what bounds them.
Seconds = dict[str, float]


class Requests(NamedTuple):
    """What a chat model does in a stage: the images that it encodes, and its tokens of text."""

    images: int
    read: int
    written: int


@dataclasses.dataclass(frozen=True)
class Timing:
    """One stage of a job.

    Attributes:
        work: How much it does, in words.
        seconds: None if it cannot be estimated.
    """

    name: str
    work: str
    seconds: Mapping[str, float] | None
    assumptions: Sequence[str] = ()


def time_steps(
    count: float, flops: float, read: float, chip: Chip, dtype: str = "bfloat16"
) -> Seconds:
    """Returns the time of so many steps, from the FLOPs and the bytes read of one on one device."""
    passes = _FLOAT32_PASSES if dtype == "float32" else 1
    limits = {
        "FLOPs": flops * passes * chip.devices / (FLOP_SHARE * chip.peak_flops),
        "bandwidth": read * chip.devices / (BANDWIDTH_SHARE * chip.bandwidth),
        "latency": STEP_SECONDS,
    }
    bound = max(limits, key=limits.__getitem__)
    return {bound: count * limits[bound]}


def time_images(count: float, flops: float, pod: Slice) -> Seconds:
    """Returns the time to encode so many images, which the hosts prepare meanwhile."""
    chips = count * flops / (FLOP_SHARE * pod.chip.peak_flops * pod.num_chips)
    hosts = count / (_IMAGES_A_CORE * _FEEDING_CORES * pod.num_hosts)
    return {"FLOPs": chips} if chips > hosts else {"hosts": hosts}


def time_download(dataset: Dataset, parts: Sequence[str]) -> Timing:
    """Returns the time to fetch a dataset, with its licence."""
    size = dataset.count_megabytes(parts)
    of_network = f"A dataset is downloaded and unpacked at {_MEGABYTES_A_SECOND} MB a second, once."
    return Timing(
        f"downloading {dataset.name}",
        f"{size / 1000:.1f} GB",
        {"network": size / _MEGABYTES_A_SECOND},
        [of_network, dataset.describe(parts)],
    )


def time_requests(requests: Requests, costs: ChatCosts, partitions: int, pod: Slice) -> Seconds:
    """Returns the time of a chat model that has a copy on every `partitions` devices."""
    copies = pod.num_devices / partitions
    calls = (requests.read + requests.images * costs.head_tokens) / costs.reading_tokens / copies
    steps = requests.written / costs.writing_replies / copies
    return add(
        time_images(requests.images, costs.tile_flops, pod),
        time_steps(calls, costs.reading_flops / partitions, costs.writing_bytes, pod.chip),
        time_steps(steps, costs.writing_flops / partitions, costs.writing_bytes, pod.chip),
    )


def add(*parts: Seconds) -> Seconds:
    """Returns the time of some parts, one after another."""
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)


def summarize(timings: Sequence[Timing], pod: Slice) -> dict[str, Any]:
    """Returns the keys of a plan that are about time. A total needs every stage's estimate."""

    def describe(seconds: Mapping[str, float] | None) -> dict[str, Any]:
        if seconds is None:
            return {"hours": None, "chip_hours": None, "bound": None}
        hours, bound = sum(seconds.values()) / 3600, max(seconds, key=seconds.__getitem__)
        return {"hours": hours, "chip_hours": hours * pod.num_chips, "bound": bound}

    known = [dict(one.seconds) for one in timings if one.seconds is not None]
    total = describe(add(*known) if len(known) == len(timings) else None)
    stated = [sentence for one in timings for sentence in one.assumptions]
    return {
        "stages": {one.name: {"work": one.work, **describe(one.seconds)} for one in timings},
        "hours": total["hours"],
        "chip_hours": total["chip_hours"],
        "assumptions": list(dict.fromkeys([_OF_STEPS, *stated, _LEFT_OUT] if known else stated)),
    }
