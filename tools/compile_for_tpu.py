"""Compiles a recipe's steps with the TPU's own compiler, and checks `plan` against it.

It needs the `tpu` extra and no TPU:  python tools/compile_for_tpu.py v4-32 recipes/paper.gin
"""

import argparse
import math
import os
import re

os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # There is no TPU VM to ask about.

import jax
from jax.experimental import topologies

from crossvqa.pods import planning
from crossvqa.training.hardware import Slice
from crossvqa.training.mesh import AXES

_COLLECTIVE = r"= (.*?) (?:all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)"
_STORED_PICTURES = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tpu_type")
    parser.add_argument("gin_file")
    parser.add_argument("bindings", nargs="*")
    parser.add_argument("--only", help="one model of the recipe")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    pod = Slice.named(arguments.tpu_type)
    generation = pod.name.partition("-")[0].replace("litepod", "e")
    is_paired = pod.chip.cores > pod.chip.devices  # A chip's two cores act as one device.
    options = {"chip_config_name": "megacore"} if is_paired else {}
    devices = topologies.get_topology_desc(f"{generation}:{pod.topology}", "tpu", **options).devices
    for stage in planning.stages([arguments.gin_file], arguments.bindings, ()):
        if arguments.only not in (None, stage.name):
            continue
        abstract = stage.partitioning.abstract_mesh(len(devices))
        mesh = jax.make_mesh(abstract.axis_sizes, AXES, abstract.axis_types, devices=devices)
        job = planning.abstract_job(stage, mesh, 768)
        compiled = job.train_step(_STORED_PICTURES).lower().compile()
        job.decode_step(stage.decode_batch_size).lower().compile()
        memory, row = compiled.memory_analysis(), job.learner.layout.num_bytes
        store = _STORED_PICTURES * row / len(devices)
        used = memory.argument_size_in_bytes + memory.temp_size_in_bytes - store
        shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(_COLLECTIVE, compiled.as_text())))
        largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
        print(
            f"{stage.name}: estimated {job.memory().total / 1e9:.2f} GB a device, compiled "
            f"{used / 1e9:.2f} GB. The largest collective holds "
            f"{largest / (_STORED_PICTURES * job.learner.layout.width):.2%} of the store's numbers."
        )


if __name__ == "__main__":
    main()
