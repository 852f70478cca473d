"""The one benchmark that must run on a bare machine with an accelerator."""

import json
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "tools" / "benchmarks"
# It hides every package that installing JAX, Flax and optax would not have brought.
BARE = """
import importlib.metadata as installed, runpy, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

def list_needs(name, extras=()):
    yield canonicalize_name(name)
    for one in map(Requirement, installed.requires(name) or ()):
        if not one.marker or any(one.marker.evaluate({"extra": e}) for e in ("", *extras)):
            yield from list_needs(one.name, one.extras)

allowed = {"crossvqa", *list_needs("jax"), *list_needs("flax"), *list_needs("optax")}
for module, owners in installed.packages_distributions().items():
    if allowed.isdisjoint(map(canonicalize_name, owners)):
        sys.modules[module] = None
assert sys.modules["jaxtyping"] is sys.modules["tensorflow"] is None
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module("accelerator", run_name="__main__")
"""


def test_it_needs_only_jax_flax_and_optax(python):
    figures = json.loads(python("-c", BARE, str(BENCHMARKS), "--tiny", "--json").stdout)
    assert figures["training"]["percent_of_peak_flops"] > 0
    assert figures["beam_search"]["percent_of_peak_bandwidth"] > 0
    assert figures["vlm_reading"]["tokens_per_second"] > 0
    assert "percent_of_peak_bandwidth" in figures["vlm_writing"]
