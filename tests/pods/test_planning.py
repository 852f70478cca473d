import json
import re

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.pods import planning
from crossvqa.pods.lowering import lower_for_tpu

TINY = ["models/vqag_tiny.gin"]


@pytest.mark.parametrize(("tpu_type", "devices"), [("v3-32", 32), ("v5litepod-256", 256)])
def test_every_paper_size_model_lowers(cli, tpu_type, devices):
    status, output, errors = cli("plan", "--tpu_type", tpu_type, "--recipe=paper", "--json")
    assert status == 0, errors
    plan = json.loads(output)
    assert list(plan["models"]) == ["generator", "tagger", "classifier"]
    for model in plan["models"].values():
        assert model["mesh"] == {"data": devices, "model": 1}
        assert 12 * model["parameters"] < model["bytes_per_chip"] < plan["chip_memory"]
    # Training takes about 6 FLOPs a parameter and token, and each token meets half of them.
    tokens = 4096 * (2 + 16 + 24 + 16 + 48) / 2
    assert plan["flops_per_step"] == pytest.approx(6 * plan["parameters"] * tokens, rel=0.15)


def test_the_lowered_program_is_for_the_whole_mesh():
    layout = ["Partitioning.num_partitions = 2", "Partitioning.fully_sharded = True"]
    [stage] = planning.stages(TINY, [*layout, "BATCH_SIZE = 256"], ())
    job = planning.abstract_job(stage, stage.partitioning.abstract_mesh(256), 8)
    text = lower_for_tpu(job.train_step(10_000)).as_text()
    assert "num_partitions = 256" in text and '"data"=128, "model"=2' in text


def test_a_model_that_cannot_fit_is_refused_with_advice_that_works():
    large = ["BATCH_SIZE = 262144"]
    with pytest.raises(InputError, match=r"GB a chip, which has 17\.2") as refusal:
        crossvqa.plan("v5e-4", TINY, large)
    [advice] = re.findall(r"Training.num_microbatches = \d+", str(refusal.value))
    assert crossvqa.plan("v5e-4", TINY, [*large, advice])["bytes_per_chip"] < 17.2e9


@pytest.mark.parametrize(
    ("tpu_type", "message"),
    [
        ("v5e-256", "a batch of 64 does not divide .* a multiple of 256"),
        ("v4-31", "the sizes of v4 are 8, 16, 32"),
        ("a100", "unknown TPU type"),
    ],
)
def test_what_cannot_run_is_refused(tpu_type, message):
    with pytest.raises(InputError, match=message):
        crossvqa.plan(tpu_type, TINY)
