"""Records what `crossvqa self-check` compares with. Run it if the generator's results change."""

import json

import jax

from crossvqa.pods.checks import arithmetic
from crossvqa.training.mesh import Partitioning

if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    job = arithmetic.tiny_job(Partitioning(num_devices=1), "float32")
    values = {"losses": arithmetic.losses(job), **arithmetic.beams(job)}
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    arithmetic.CPU_VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
