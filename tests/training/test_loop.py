import dataclasses
import os
import shutil
import signal

import jax
import numpy as np
import pytest

from crossvqa import InputError
from crossvqa.models.tagger import TaggerConfig
from crossvqa.runtime.paths import Path
from crossvqa.training import loop
from crossvqa.training.checkpoints import list_steps
from crossvqa.training.inference import Runner
from crossvqa.training.mesh import Partitioning
from crossvqa.training.monitor import Monitor
from crossvqa.training.steps import Training

ONE_DEVICE = Partitioning(num_devices=1)
MODEL = TaggerConfig(width=16, num_regions=3)
SHORT = Training(MODEL, steps=12, batch_size=8, eval_period=4, learning_rate=1e-2)


@pytest.fixture(scope="module")
def data(read):
    return read("tagger")


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    training = dataclasses.replace(SHORT, profile=True)
    return loop.train_model(training, data, Path(tmp_path_factory.mktemp("whole")), ONE_DEVICE)


@pytest.fixture
def train(data, tmp_path):
    def train(partitioning=ONE_DEVICE, **changes):
        training = dataclasses.replace(SHORT, **changes)
        return loop.train_model(training, data, Path(tmp_path / "model"), partitioning)

    return train


def weights(saved, data):
    model = saved.build_runner(data.bank, ONE_DEVICE.build_mesh(), 8).model
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(model)])


def test_events_tell_the_loss_and_the_speed_and_one_setting_adds_a_profile(whole):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(whole.folder / "train")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [4, 8, 12]
    assert all(event.value > 0 for event in events.Scalars("examples_per_second"))
    assert all(0 <= event.value < 100 for event in events.Scalars("input_wait_percent"))
    assert list(whole.folder.glob("train/plugins/profile/*/*.xplane.pb"))


def test_sigterm_saves_and_the_job_ends_with_the_same_weights(whole, data, train, monkeypatch):
    def before_a_step(self, steps_done):
        if steps_done == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Monitor, "profile", before_a_step)
        train()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed = train(Partitioning(num_devices=1, store_memory_gb=0))
    assert list_steps(resumed.folder)[-2:] == [8, 12]
    np.testing.assert_allclose(weights(resumed, data), weights(whole, data), atol=1e-6)


def test_early_stopping_keeps_the_best_and_the_last_two(train, data, monkeypatch):
    losses = iter(np.repeat([9.0, 7.0, 8.0, 7.5, 8.0, 1.0], len(data.val)))
    monkeypatch.setattr(Runner, "compute_metrics", lambda *_: {"loss": next(losses)})
    for _ in range(2):  # The second call must not train on.
        assert (saved := train(steps=100, patience=3)).step == 8
    assert list_steps(saved.folder) == [8, 16, 20]
    with pytest.raises(InputError, match=r"another configuration \(seed was 0, now 1\)"):
        train(steps=100, seed=1)


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(train, tmp_path, monkeypatch):
    monkeypatch.setattr(Training, "schedule", lambda _: lambda step: 1e-2 + 1e30 * (step > 5))
    with pytest.raises(InputError, match=r"not finite by step 8\. checkpoint_4 is the last good"):
        train()
    assert list_steps(Path(tmp_path / "model")) == [4]


def flip_a_bit(checkpoint):
    largest = max(checkpoint.glob("optimizer/*/d/*"), key=lambda file: file.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)


def empty_every_file(checkpoint):
    for file in filter(os.path.isfile, checkpoint.rglob("*")):
        file.write_bytes(b"")


@pytest.mark.parametrize("damage", [flip_a_bit, empty_every_file])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(damage, whole, train, tmp_path):
    folder = shutil.copytree(whole.folder, tmp_path / "model")
    damage(folder / "checkpoint_12")
    with pytest.raises(InputError, match=r"checkpoint_12: damaged.*goes on from checkpoint_8"):
        train(steps=13)
    shutil.rmtree(folder / "checkpoint_12")
    assert train(steps=8).step <= 8


def test_filler_rows_are_not_counted(whole, data):
    columns = data.val[0].columns
    exact, padded = (
        whole.build_runner(data.bank, ONE_DEVICE.build_mesh(), size) for size in (6, 4)
    )
    assert padded.compute_metrics(columns) == pytest.approx(
        exact.compute_metrics(columns), rel=1e-5
    )
    assert len(list(padded.predict(columns))) == 6


def test_an_indivisible_batch_is_refused(train):
    with pytest.raises(InputError, match=r"over 8 data-parallel devices in 2 microbatches.*as 16"):
        train(Partitioning(), batch_size=8, num_microbatches=2)
