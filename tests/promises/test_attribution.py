"""A small version of tools/benchmarks/attribution.py, on images that set no threshold."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from crossvqa.diagnosis.samples import Sampler
from crossvqa.runtime import paths

TOOL = Path(__file__).parents[2] / "tools" / "benchmarks" / "attribution.py"


def test_known_divisions_are_found(real_data, downloads, usual_network, pytestconfig):
    downloads(usual_network.model)
    tool = SimpleNamespace(**runpy.run_path(TOOL))
    cache = paths.as_path(pytestconfig.cache.mkdir("attribution"))
    known = tool.Known.read(paths.as_path(real_data / "known_answers"), cache, "report")
    sampler = Sampler(usual_network, [cache / "embeddings"])
    names = ("no shift", "questions", "blur", "half blurred, questions", "blur, questions")
    *divided, undivided = (tool.measure_case(known, tool.CASES[n], sampler, 20) for n in names)
    print(divided)
    assert undivided["divided"] == 0
    for found in divided:
        assert found["divided"] >= 90 and min(found["covered"].values()) >= 90
        assert found["mean_error"] == pytest.approx({"image": 0, "language": 0}, abs=4)
    assert sum(found["wrong"] for found in divided) / len(divided) < 2
