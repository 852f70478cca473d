import dataclasses

import jax
import numpy as np
import pytest

from crossvqa import InputError
from crossvqa.data.prepared import DataDir
from crossvqa.models.classifier import ClassifierConfig
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.models.tagger import TaggerConfig
from crossvqa.training import loop
from crossvqa.training.batches import Mixer, select, with_features
from crossvqa.training.inference import Runner, averages
from crossvqa.training.mesh import Partitioning, shard_batch
from crossvqa.training.steps import Learner, Training
from crossvqa.training.task_data import TaskReader

MODELS = {
    "vqag": GeneratorConfig(width=16, mlp_width=32, num_heads=2, num_layers=1, num_regions=3),
    "tagger": TaggerConfig(width=16, num_regions=3),
    "vqa": ClassifierConfig(8, 8, 8, 8, num_regions=3),
}
ONE_DEVICE = Partitioning(num_devices=1).mesh()
SHORT = Training(MODELS["tagger"], steps=6, batch_size=8, eval_period=2, learning_rate=1e-2)


def read(data_dir, kind):
    data = DataDir(data_dir)
    bank, (train, val) = TaskReader.open(data, f"crossvqa_{kind}", None).read("train", "val")
    return loop.TrainingData(train, val, bank, data.vocabulary)


@pytest.fixture(scope="module")
def data(data_dir):
    return read(data_dir, "tagger")


def weights(saved, data, mesh=ONE_DEVICE):
    return np.concatenate(
        [np.ravel(x) for x in jax.tree.leaves(saved.runner(data.bank, mesh, 8).model)]
    )


@pytest.mark.parametrize("kind", MODELS)
def test_eight_devices_give_one_devices_loss(kind, data_dir):
    data = read(data_dir, kind)
    training = Training(MODELS[kind], steps=3, batch_size=16, learning_rate=1e-2)
    info = DataInfo.of(data.vocabulary, data.bank.moments(data.train[0].columns["row"], 3))
    mixer, losses, predictions = Mixer(data.train, 16, 0, 0.0), [], []
    for mesh in (ONE_DEVICE, Partitioning(1).mesh(), Partitioning(2).mesh()):
        learner = Learner(training, info, mesh)
        state = learner.initial_state()
        runner = Runner(learner.model(state), 3, data.bank, mesh, 8)
        predictions.append(list(runner.predict(select(data.val[0].columns, slice(5)))))
        losses.append([])
        for step in range(3):
            batch = shard_batch(with_features(mixer.batch(step), data.bank, 3), mesh)
            state, metrics = learner.step(state, batch, step)
            losses[-1].append(averages([metrics])["loss"])
    assert dict(mesh.shape) == {"data": 4, "model": 2}
    assert any(not x.sharding.is_fully_replicated for x in jax.tree.leaves(state.params))
    np.testing.assert_allclose(losses[1:], [losses[0]] * 2, rtol=1e-4)
    for sharded in predictions[1:]:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3), sharded, predictions[0])


def test_an_interrupted_job_ends_with_the_same_weights(data, tmp_path, monkeypatch):
    whole = loop.train_model(SHORT, data, tmp_path / "whole", ONE_DEVICE)
    batch, asked = Mixer.batch, []

    def interrupted_once(self, step):
        asked.append(step)
        if asked == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return batch(self, step)

    monkeypatch.setattr(Mixer, "batch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        loop.train_model(SHORT, data, tmp_path / "cut", ONE_DEVICE)
    resumed = loop.train_model(SHORT, data, tmp_path / "cut", ONE_DEVICE)
    assert asked == [0, 1, 2, 3, 2, 3, 4, 5]
    np.testing.assert_array_equal(
        weights(resumed, data, Partitioning(2).mesh()), weights(whole, data)
    )

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(tmp_path / "whole" / "train")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [2, 4, 6]


def test_early_stopping_keeps_the_best_and_the_latest(data, tmp_path, monkeypatch):
    merits = iter([1.0, 3.0, 2.0, 2.5, 9.0])
    monkeypatch.setattr(loop, "_validate", lambda *_: next(merits))
    training = dataclasses.replace(SHORT, steps=100, patience=2)
    for _ in range(2):  # The second call must not train on.
        assert loop.train_model(training, data, tmp_path, ONE_DEVICE).step == 4
    assert sorted(p.name for p in tmp_path.glob("checkpoint_*")) == ["checkpoint_4", "checkpoint_8"]
    with pytest.raises(InputError, match=r"another configuration \(seed was 0, now 1\)"):
        loop.train_model(dataclasses.replace(training, seed=1), data, tmp_path, ONE_DEVICE)


def test_a_loss_that_is_not_finite_is_never_saved(data, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        loop.train_model(dataclasses.replace(SHORT, learning_rate=1e30), data, tmp_path, ONE_DEVICE)
    assert not list(tmp_path.glob("checkpoint_*"))


def test_filler_rows_are_not_counted(data):
    info = DataInfo.of(data.vocabulary, data.bank.moments(data.train[0].columns["row"], 3))
    learner = Learner(SHORT, info, ONE_DEVICE)
    model, columns = learner.model(learner.initial_state()), data.val[0].columns
    exact, padded = (Runner(model, 3, data.bank, ONE_DEVICE, size) for size in (6, 4))
    assert padded.metrics(columns) == pytest.approx(exact.metrics(columns), rel=1e-5)
    assert len(list(padded.predict(columns))) == 6


def test_the_rate_warms_up_and_falls_in_a_line():
    rate = Training(MODELS["tagger"], steps=109, warmup_steps=9, learning_rate=1.0).schedule()
    np.testing.assert_allclose([rate(t) for t in (0, 4, 9, 59, 109)], [0.1, 0.5, 1, 0.5, 0], 1e-6)


def test_an_indivisible_batch_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="batch of 6 does not divide over 8"):
        loop.train_model(
            dataclasses.replace(SHORT, batch_size=6), data, tmp_path, Partitioning().mesh()
        )
