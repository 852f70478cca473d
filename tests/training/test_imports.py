"""What a run that trains nothing imports of the training code."""

SCRIPT = """
import sys
from crossvqa.config import gin_flags, jobs, recipe, parsing
from crossvqa.training import batches, inference, mesh, saved_model, steps
recipe.load_recipe("demo", (), (), ())
print(*(name for name in ("seqio", "orbax.checkpoint") if name in sys.modules))
"""


def test_settings_and_saved_models_load_neither_seqio_nor_orbax(python):
    assert python("-c", SCRIPT).stdout.split() == []
