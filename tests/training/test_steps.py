import dataclasses
import math
import re

import jax
import numpy as np
import pytest

from crossvqa.models.classifier import ClassifierConfig
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.models.tagger import TaggerConfig
from crossvqa.pods.lowering import lower_for_tpu
from crossvqa.training import device_store
from crossvqa.training.batches import select, select_numeric
from crossvqa.training.feed import Feed
from crossvqa.training.inference import Runner, average_metrics, predict
from crossvqa.training.loop import StopRequest
from crossvqa.training.mesh import Partitioning
from crossvqa.training.monitor import count_flops
from crossvqa.training.steps import Learner, Training

MODELS = {
    "vqag": GeneratorConfig(width=16, mlp_width=32, num_heads=2, num_layers=1, num_regions=3),
    "tagger": TaggerConfig(width=16, num_regions=3),
    "vqa": ClassifierConfig(8, 8, 8, 8, num_regions=3),
}
STREAMED = Partitioning(num_devices=1, store_memory_gb=0)
SPREAD = Partitioning(num_partitions=2, fully_sharded=True)


class Job:
    """Three steps of a model, from the same first weights whatever the settings."""

    starts = {}  # noqa: RUF012

    def __init__(self, data, model, partitioning=STREAMED, **settings):
        training = Training(model, steps=3, batch_size=16, learning_rate=1e-2, **settings)
        moments = data.bank.compute_moments(data.train[0].columns["row"], 3)
        self.data, self.mesh = data, partitioning.build_mesh()
        info = DataInfo.of(data.vocabulary, moments)
        self.learner = Learner(training, info, self.mesh, partitioning.fully_sharded)
        if model not in self.starts:
            self.starts[model] = jax.device_get(self.learner.initial_state())
        self.state = jax.device_put(self.starts[model], self.learner.shardings)
        self.feed = Feed(training, data.train, data.bank, partitioning)
        with StopRequest(self.mesh) as stop:
            self.votes = stop.get_votes()

    def traced(self, table=None):
        table = self.feed.table if table is None else table
        return self.learner.step.trace(self.state, next(self.feed.stream(0)), table, 0, self.votes)

    def predictions(self):
        runner = Runner(self.learner.model(self.state), 3, self.data.bank, self.mesh, 8)
        return list(runner.predict(select(self.data.val[0].columns, slice(5))))

    def losses(self):
        found = []
        for step, batch in zip(range(3), self.feed.stream(0), strict=False):
            inputs = (self.state, batch, self.feed.table, step, self.votes)
            self.state, metrics, _ = self.learner.step(*inputs)
            found.append(average_metrics([metrics])["loss"])
        return found


@pytest.mark.parametrize("kind", MODELS)
def test_eight_devices_holding_the_features_give_one_streaming_devices_loss(kind, read):
    one, eight = (Job(read(kind), MODELS[kind], layout) for layout in (STREAMED, SPREAD))
    assert (one.feed.table, dict(eight.mesh.shape)) == (None, {"data": 4, "model": 2})
    assert len(eight.feed.table.addressable_shards[0].data) == len(eight.feed.table) // 8
    specs = {axis for x in jax.tree.leaves(eight.state.optimizer) for axis in x.sharding.spec}
    assert specs >= {"data", "model"}
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-3), eight.predictions(), one.predictions()
    )
    np.testing.assert_allclose(eight.losses(), one.losses(), rtol=1e-4)


def test_microbatches_and_rematerialising_change_no_loss_and_bfloat16_little(read):
    data = read("vqag")
    rates = dict.fromkeys(("dropout_rate", "feature_dropout_rate", "image_mask_rate"), 0.0)
    model = dataclasses.replace(MODELS["vqag"], **rates)
    plain = Job(data, model)
    frugal = Job(data, dataclasses.replace(model, rematerialize=True), num_microbatches=4)
    half = Job(data, model, dtype="bfloat16")
    assert "remat" in str(frugal.traced().jaxpr) and "remat" not in str(plain.traced().jaxpr)
    assert count_flops(frugal.traced().jaxpr.jaxpr) == count_flops(plain.traced().jaxpr.jaxpr)
    products = re.findall(r"dot_general.* : \(tensor<[\dx]*(\w+)>", half.traced().lower().as_text())
    assert products.count("bf16") > 0.6 * len(products)
    expected = plain.losses()
    np.testing.assert_allclose(frugal.losses(), expected, rtol=1e-4)
    np.testing.assert_allclose(half.losses(), expected, rtol=2e-2)
    assert {x.dtype.name for x in jax.tree.leaves(half.state.params)} == {"float32"}


def test_products_said_to_be_in_32_bits_are_so_on_a_tpu(read):
    def share_in_32_bits(traced):
        products = re.findall(r"dot_general.*", lower_for_tpu(traced).as_text())
        return np.mean(["HIGHEST" in product for product in products])

    full, half = (Job(read("vqag"), MODELS["vqag"], dtype=d) for d in ("float32", "bfloat16"))
    batch = select_numeric(select(half.data.val[0].columns, slice(8)))
    batch |= half.data.bank.gather(batch["row"], 3)
    decoding = predict.trace(half.learner.model(half.state), batch, half.mesh)
    assert list(map(share_in_32_bits, (full.traced(), decoding, half.traced()))) == [1, 1, 0]
    with jax.default_matmul_precision("bfloat16"):
        assert share_in_32_bits(full.traced()) == 0


def test_flops_agree_with_xla(read):
    traced = Job(read("tagger"), TaggerConfig(width=512, num_regions=3)).traced()
    xla = traced.lower().cost_analysis()["flops"]  # It also counts the optimiser's arithmetic.
    assert 0.75 * xla < count_flops(traced.jaxpr.jaxpr) <= xla


def test_no_collective_moves_the_store(read):
    job = Job(read("tagger"), MODELS["tagger"], SPREAD)
    table = device_store.describe_table(80_000, job.learner.layout, job.mesh)
    program = job.traced(table).lower().compile().as_text()
    kinds = "all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute"
    moved = re.findall(r"(\w+)\[([\d,]+)\]", " ".join(re.findall(rf"= (.*?) (?:{kinds})", program)))
    sizes = [(kind, math.prod(map(int, shape.split(",")))) for kind, shape in moved]
    assert f"u32[{table.shape[0] // 8},{table.shape[1]}]" in program
    assert max(size for kind, size in sizes if kind == "u32") <= 16 * table.shape[1]
    # TensorFlow's XlaReduceScatter and CrossReplicaSum list what a TPU can sum.
    assert {kind for kind, _ in sizes} <= {"f32", "bf16", "s32", "u32", "pred"}
    assert max(size for _, size in sizes) < table.size / 8 / 100


def test_the_rate_warms_up_and_falls_in_a_line():
    rate = Training(MODELS["tagger"], steps=109, warmup_steps=9, learning_rate=1.0).schedule()
    np.testing.assert_allclose([rate(t) for t in (0, 4, 9, 59, 109)], [0.1, 0.5, 1, 0.5, 0], 1e-6)
