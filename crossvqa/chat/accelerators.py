"""This host's accelerators, and leaving them to a model's server.

A TPU belongs to the first process that opens it, and JAX takes most of a GPU's memory. So they are
found here without JAX, which must stay on the CPU while a server needs them.
"""

import dataclasses
import logging
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from crossvqa.chat import specs
from crossvqa.errors import InputError

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# By their PCI ids, and as `hardware.CHIPS` names them.
_TPUS = {"0x005e": "v4", "0x0062": "v5p", "0x0063": "v5litepod", "0x006f": "v6e", "0x0076": "tpu7x"}
# Of a device's memory. The rest is for the cache and the activations.
_WEIGHTS_SHARE = 0.6
_LIST_GPUS = ("--query-gpu=memory.total", "--format=csv,noheader,nounits")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Accelerators:
    """Those of one host.

    Attributes:
        devices: How many a framework sees. Some TPU chips are two.
        memory: Of each device, in bytes.
        tpu_chips: 0 for GPUs.
    """

    devices: int
    memory: float
    tpu_chips: int = 0


def find_local() -> Accelerators | None:
    """Returns this host's TPUs or NVIDIA GPUs, if it has any."""
    return _find_tpus() or _find_gpus()


def divide_devices(
    chips: Accelerators | None, weight_bytes: int, heads: int | None, at_least: int = 1
) -> tuple[int, int]:
    """Returns how many devices share one copy of a model, and how many copies a host then has.

    Copies need not talk to each other, so a copy gets the fewest devices that hold it.

    >>> four = Accelerators(devices=4, memory=32e9)
    >>> [divide_devices(four, size, heads=32) for size in (9e9, 24e9, 55e9)]
    [(1, 4), (2, 2), (4, 1)]
    """
    if not chips:
        return at_least, 1
    count = chips.devices
    sizes = [n for n in range(at_least, count + 1) if count % n == 0 and (heads or n) % n == 0]
    if not sizes:
        raise InputError(
            f"num_partitions is {at_least}, and must divide this host's {count} devices and the "
            "model's attention heads"
        )
    roomy = (n for n in sizes if weight_bytes <= _WEIGHTS_SHARE * n * chips.memory)
    partitions = next(roomy, sizes[-1])
    return partitions, count // partitions


def leave_to_server(models: Iterable[Any], jax_work: str | None = None) -> bool:
    """Keeps JAX on the CPU from now on, if one of a job's models has a server that needs them.

    It must be called before JAX starts its back end.

    Args:
        jax_work: Names what else in the job needs the accelerators, which is then refused.

    Returns:
        Whether there are accelerators, and they are the server's.
    """
    models = list(models)
    served = next(filter(specs.is_served, models), None)
    if not (served and find_local()):
        return False
    if rival := jax_work or next(filter(specs.find_flax_name, models), None):
        raise InputError(
            f"{served} takes all of this host's accelerators, and {rival} needs them too. Name it "
            "as flax: if it can be, or serve it on another machine and name it as openai:"
        )
    import jax

    if jax.config.values["jax_platforms"] != "cpu":
        _log.info("The accelerators are left to %s, so JAX stays on the CPU", served)
        jax.config.update("jax_platforms", "cpu")
    return True


def check_free(spec: str) -> None:
    """Refuses a model with a server if this process has already opened the TPU."""
    if not leave_to_server([spec]):
        return
    import jax

    if jax.default_backend() == "tpu":
        raise InputError(
            f"{spec} needs this host's TPU, and JAX has already opened it in this process. Start "
            "again with JAX_PLATFORMS=cpu in the environment"
        )


def _find_tpus() -> Accelerators | None:
    found = {  # A chip of two devices has two functions at one address.
        entry.name.rpartition(".")[0]: name
        for entry in PCI_DEVICES.glob("*")
        if (entry / "vendor").read_text().strip() == _GOOGLE
        and (name := _TPUS.get((entry / "device").read_text().strip()))
    }
    if not found:
        return None
    from crossvqa.training.hardware import CHIPS

    chip = CHIPS[next(iter(found.values()))]
    return Accelerators(len(found) * chip.devices, chip.memory / chip.devices, len(found))


def _find_gpus() -> Accelerators | None:
    if not (program := shutil.which("nvidia-smi")):
        return None
    listed = subprocess.run([program, *_LIST_GPUS], capture_output=True, text=True)
    lines = [] if listed.returncode else listed.stdout.split()
    # One that shares the CPU's memory gives no figure.
    sizes = [int(line) * 2**20 if line.isdigit() else float("inf") for line in lines]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(len(sizes), sum(name not in ("", "-1") for name in visible.split(",")))
    else:
        count = len(sizes)
    return Accelerators(count, min(sizes)) if count else None
