"""Meshes of mock TPUs, which have the coordinates that JAX lays a mesh out by."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from crossvqa import InputError
from crossvqa.training import hardware
from crossvqa.training.hardware import Slice
from crossvqa.training.mesh import Partitioning

FLAT, SOLID = [8, 16, 32, 64, 128, 256], [2**power for power in range(3, 13)]
SIZES = dict.fromkeys(("v2", "v3"), (*FLAT, 512)) | dict.fromkeys(("v4", "v5p", "tpu7x"), SOLID)
SIZES |= dict.fromkeys(("v5litepod", "v6e"), (1, 4, *FLAT))


@dataclasses.dataclass(frozen=True)
class Tpu:
    id: int
    device_kind: str
    coords: tuple
    core_on_chip: int
    slice_index: int = 0
    process_index: int = 0
    platform = "tpu"


def devices_of(pod, kind):
    x, y, z = [*map(int, pod.topology.split("x")), 1][:3]
    places = itertools.product(range(z), range(y), range(x), range(pod.chip.devices))
    return [Tpu(n, kind, place[2::-1], place[3]) for n, place in enumerate(places)]


@pytest.mark.parametrize("generation", hardware.CHIPS)
def test_every_type_gives_a_mesh_whose_model_axis_joins_neighbours(generation, monkeypatch):
    for size in SIZES[generation]:
        pod = Slice.from_name(f"{generation}-{size}")
        for kind, partitions in itertools.product(pod.chip.kinds, (1, 2, 4, 8)):
            if partitions > pod.num_devices:
                continue
            monkeypatch.setattr(jax, "devices", lambda found=devices_of(pod, kind): found)  # noqa: B008
            mesh = Partitioning(num_partitions=partitions).build_mesh()
            assert mesh.devices.shape == (pod.num_devices // partitions, partitions)
            assert sorted(device.id for device in mesh.devices.flat) == list(range(mesh.size))
            spans = np.ptp([[device.coords for device in row] for row in mesh.devices], axis=1)
            assert spans.sum(axis=1).max() < partitions, (pod.name, partitions)


def test_tpu7x_has_two_devices_a_chip():
    pod = Slice.from_name("TPU7x-128")
    assert (pod.topology, pod.num_chips, pod.num_devices, pod.num_hosts) == ("4x4x4", 64, 128, 16)
    assert hardware.get_peak_flops("TPU7x") == 2307e12 / 2


def test_several_slices_are_refused(monkeypatch):
    one = devices_of(Slice.from_name("v4-8"), "TPU v4")
    both = [*one, *(dataclasses.replace(d, id=d.id + 4, slice_index=1) for d in one)]
    monkeypatch.setattr(jax, "devices", lambda: both)
    with pytest.raises(InputError, match="one TPU slice"):
        Partitioning().build_mesh()
