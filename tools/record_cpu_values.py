"""Records what `crossvqa self-check` compares with. Run it if the generator's results change."""

import json

import jax

from crossvqa.pods import checks
from crossvqa.training.mesh import Partitioning

if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    job = checks.make_tiny_job(Partitioning(num_devices=1), "float32")
    values = {"losses": checks.compute_losses(job), **checks.decode_best_beams(job)}
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    checks.CPU_VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
