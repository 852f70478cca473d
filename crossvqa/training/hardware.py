"""What the accelerators offer, from their makers' figures."""

import dataclasses
import re

from crossvqa.errors import InputError

_GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Chip:
    """One generation of TPU.

    Attributes:
        kinds: What JAX calls it.
        peak_flops: In bfloat16.
        bandwidth: Of its memory, in bytes a second.
        cores: What a chip counts for in a type's name: v4-32 has 16 chips.
        devices: How many devices JAX makes of a chip.
        runtime: The TPU VM's software version, or None if queued resources do not offer it.
        machine: GKE's machine type, without the number of chips.
        is_solid: Whether its network has three dimensions.
    """

    kinds: tuple[str, ...]
    memory: int
    peak_flops: float
    bandwidth: float
    cores: int
    devices: int
    runtime: str | None
    machine: str | None
    is_solid: bool = False


CHIPS = {
    "v2": Chip(("TPU v2",), 16 * _GIB, 45e12, 700e9, 2, 2, "tpu-ubuntu2204-base", None),
    "v3": Chip(("TPU v3",), 32 * _GIB, 123e12, 900e9, 2, 2, "tpu-ubuntu2204-base", None),
    "v4": Chip(
        ("TPU v4",), 32 * _GIB, 275e12, 1200e9, 2, 1, "tpu-ubuntu2204-base", "ct4p-hightpu", True
    ),
    "v5litepod": Chip(
        ("TPU v5 lite", "TPU v5e"),
        16 * _GIB,
        197e12,
        819e9,
        1,
        1,
        "v2-alpha-tpuv5-lite",
        "ct5lp-hightpu",
    ),
    "v5p": Chip(
        ("TPU v5", "TPU v5p"),
        95 * _GIB,
        459e12,
        2765e9,
        2,
        1,
        "v2-alpha-tpuv5",
        "ct5p-hightpu",
        True,
    ),
    "v6e": Chip(
        ("TPU v6 lite", "TPU v6e"),
        32 * _GIB,
        918e12,
        1640e9,
        1,
        1,
        "v2-alpha-tpuv6e",
        "ct6e-standard",
    ),
    "tpu7x": Chip(
        ("TPU7x", "TPU7"), 192 * _GIB, 2307e12, 7380e9, 2, 2, None, "tpu7x-standard", True
    ),
}
# FLOPs in dense bfloat16 and bytes a second, by the start of JAX's name for the device.
# The longer name comes first.
_GPU_PEAKS = {
    "NVIDIA A100-SXM4-80GB": (312e12, 2039e9),
    "NVIDIA A100 80GB": (312e12, 1935e9),
    "NVIDIA A100": (312e12, 1555e9),
    "NVIDIA H100 PCIe": (756e12, 2000e9),
    "NVIDIA H100": (989e12, 3350e9),
    "NVIDIA H200": (989e12, 4800e9),
}
# The usual slices, by their number of chips: flat ones, and solid ones.
_FLAT = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_SOLID = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8"}
_SOLID |= {256: "4x8x8", 512: "8x8x8", 1024: "8x8x16", 2048: "8x16x16"}


@dataclasses.dataclass(frozen=True)
class Slice:
    """A TPU type such as `v4-32`.

    Attributes:
        host_chips: Four, or up to eight if one host has a whole v5e or v6e slice.
    """

    name: str
    chip: Chip
    num_chips: int
    topology: str
    host_chips: int

    @classmethod
    def from_name(cls, name: str) -> "Slice":
        """Reads a type as gcloud spells it. `v5e` stands for `v5litepod`.

        >>> pod = Slice.from_name("v4-32")
        >>> pod.num_chips, pod.num_hosts, pod.topology
        (16, 4, '2x2x4')
        """
        spelled = name.lower().replace("v5e-", "v5litepod-")
        if not (match := re.fullmatch(r"(\w+)-(\d+)", spelled)) or match[1] not in CHIPS:
            raise InputError(
                f"unknown TPU type {name!r}; write one of {', '.join(CHIPS)} and a size, as v4-32"
            )
        chip = CHIPS[match[1]]
        shapes = _SOLID if chip.is_solid else _FLAT
        sizes = {chips * chip.cores: chips for chips in shapes if chips > 1 or chip.cores == 1}
        if not (num_chips := sizes.get(int(match[2]))):
            raise InputError(f"{name}: the sizes of {match[1]} are {', '.join(map(str, sizes))}")
        host_chips = num_chips if chip.cores == 1 and num_chips <= 8 else 4
        return cls(spelled, chip, num_chips, shapes[num_chips], host_chips)

    @property
    def generation(self) -> str:
        """Its key in `CHIPS`."""
        return self.name.partition("-")[0]

    @property
    def num_devices(self) -> int:
        return self.num_chips * self.chip.devices

    @property
    def num_hosts(self) -> int:
        return self.num_chips // self.host_chips


def get_peak_flops(device_kind: str) -> float | None:
    """Returns the most that one device can do in a second, if that is known."""
    return _find_peaks(device_kind)[0]


def get_peak_bandwidth(device_kind: str) -> float | None:
    """Returns the most bytes of its memory that one device can read in a second, if known."""
    return _find_peaks(device_kind)[1]


def _find_peaks(device_kind: str) -> tuple[float | None, float | None]:
    for chip in CHIPS.values():
        if device_kind in chip.kinds:
            return chip.peak_flops / chip.devices, chip.bandwidth / chip.devices
    gpus = (peaks for name, peaks in _GPU_PEAKS.items() if device_kind.startswith(name))
    return next(gpus, (None, None))
