"""The one training loop."""

import contextlib
import dataclasses
import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX import SummaryWriter

from crossvqa import storage
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import NO_ROW
from crossvqa.errors import InputError
from crossvqa.models.model import DataInfo
from crossvqa.progress import progress_bar
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training import checkpoints, saved_model
from crossvqa.training.batches import Mixer, TaskData, select, with_features
from crossvqa.training.inference import Runner, averages
from crossvqa.training.mesh import check_batch_size, shard_batch
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Learner, Training, TrainState

_LOG_PERIOD = 50
# Changing these continues a model. Changing anything else makes another one.
_ADJUSTABLE = ("steps", "eval_period", "patience")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainingData:
    train: Sequence[TaskData]
    val: Sequence[TaskData]
    bank: FeatureBank
    vocabulary: Vocabulary


def describe_job(
    training: Training, data: TrainingData, initial: SavedModel | None = None
) -> dict[str, Any]:
    """All that decides a model's weights, as its manifest records it."""
    return {
        "training": storage.describe(training),
        "vocabulary": data.vocabulary.fingerprint,
        "features": saved_model.describe_features(data.bank),
        "tasks": {task.name: _digest(task, data.bank) for task in filter(len, data.train)},
        "validation": [_digest(task, data.bank) for task in filter(len, data.val)],
        "initial_checkpoint": initial.identity if initial else None,
    }


def train_model(
    training: Training,
    data: TrainingData,
    model_dir: Path,
    mesh: jax.sharding.Mesh,
    initial: SavedModel | None = None,
    gin_config: str = "",
) -> SavedModel:
    """Trains from the folder's latest checkpoint, or from the start, and returns the best one."""
    check_batch_size(training.batch_size, mesh)
    if not any(map(len, data.train)):
        raise InputError(f"{data.train[0].name}: no training examples")
    if initial:
        initial.check_vocabulary(data.vocabulary)
        initial.check_features(data.bank)
        initial.check_network(training.model)
    _claim(model_dir, describe_job(training, data, initial))
    data.vocabulary.save(model_dir / saved_model.VOCABULARY)
    storage.write_text(model_dir / "config.gin", gin_config)
    with contextlib.closing(checkpoints.open_checkpoints(model_dir)) as manager:
        if _is_over(training, manager.latest_step() or 0, manager.best_step() or 0):
            _log.info("%s is already trained", model_dir)
        else:
            _loop(training, data, manager, mesh, initial)
    return SavedModel(model_dir)


def _loop(
    training: Training,
    data: TrainingData,
    manager: Any,
    mesh: jax.sharding.Mesh,
    initial: SavedModel | None,
) -> None:
    model_dir, num_regions = Path(manager.directory), training.model.num_regions
    rows = np.concatenate([task.columns["row"] for task in data.train])
    info = DataInfo.of(data.vocabulary, data.bank.moments(rows, num_regions))
    learner = Learner(training, info, mesh)
    mixer = Mixer(data.train, training.batch_size, training.seed, training.min_picture_share)
    step, state = _starting_point(learner, manager, initial)
    recent = []
    with (
        progress_bar(model_dir.name, initial=step, total=training.steps) as progress,
        _Events(model_dir) as events,
    ):
        while True:
            batch = with_features(mixer.batch(step), data.bank, num_regions)
            state, metrics = learner.step(state, shard_batch(batch, mesh), step)
            recent.append(metrics)
            step += 1
            progress.update()
            is_due = step % training.eval_period == 0 or step == training.steps
            if not is_due and step % _LOG_PERIOD:
                continue
            means, recent = averages(recent), []
            if not math.isfinite(means["loss"]):
                raise InputError(
                    f"{model_dir}: the loss is not finite by step {step}; lower the learning rate"
                )
            events.write("train", step, means | {"learning_rate": training.schedule()(step - 1)})
            progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
            if not is_due:
                continue
            runner = Runner(learner.model(state), num_regions, data.bank, mesh, training.batch_size)
            merit = _validate(training, data.val, runner, step, events)
            checkpoints.save(manager, step, merit, model=_weights(state), optimizer=state.optimizer)
            manager.wait_until_finished()
            if _is_over(training, step, manager.best_step()):
                return


def _is_over(training: Training, step: int, best_step: int) -> bool:
    patience = training.patience or math.inf
    return step >= training.steps or step - best_step >= patience * training.eval_period


def _weights(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "constants": state.constants}


def _starting_point(
    learner: Learner, manager: Any, initial: SavedModel | None
) -> tuple[int, TrainState]:
    abstract, shardings = learner.abstract_state, learner.shardings
    if (step := manager.latest_step()) is not None:
        _log.info("Resuming %s from step %d", manager.directory, step)
        weights = checkpoints.restore(
            manager, step, "model", _weights(abstract), _weights(shardings)
        )
        optimizer = checkpoints.restore(
            manager, step, "optimizer", abstract.optimizer, shardings.optimizer
        )
        return step, TrainState(**weights, optimizer=optimizer)
    state = learner.initial_state()
    if initial:
        state = state._replace(**initial.restore(_weights(abstract), _weights(shardings)))
    return 0, state


def _validate(
    training: Training, tasks: Sequence[TaskData], runner: Runner, step: int, events: "_Events"
) -> float:
    """The monitored metric, averaged at the tasks' rates and signed so that more is better."""
    values, rates = [], []
    for task in tasks:
        if len(task) and task.rate:
            sample = np.random.default_rng(0).permutation(len(task))[: training.eval_examples]
            metrics = runner.metrics(select(task.columns, sample))
            events.write(f"training_eval/{task.name}", step, metrics)
            summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            _log.info("Step %d, val of %s: %s", step, task.name, summary)
            values.append(metrics[training.monitor])
            rates.append(task.rate)
    if not values:
        return step  # With nothing to validate on, the latest is the best.
    return float(np.average(values, weights=rates)) * (-1 if training.monitor == "loss" else 1)


def _claim(model_dir: Path, job: dict[str, Any]) -> None:
    """Writes the manifest, unless the folder holds checkpoints of another configuration."""
    if any(model_dir.glob(f"{checkpoints.PREFIX}_*[0-9]")):
        saved = storage.read_manifest(model_dir / saved_model.MANIFEST)
        adjusted = saved.get("training", {}) | {key: job["training"][key] for key in _ADJUSTABLE}
        if changes := saved_model.differences(saved | {"training": adjusted}, job):
            raise InputError(
                f"{model_dir}: holds checkpoints of another configuration ({changes}). "
                "Choose another MODEL_DIR"
            )
    storage.write_manifest(model_dir / saved_model.MANIFEST, **job)


def _digest(task: TaskData, bank: FeatureBank) -> str:
    """A fingerprint of a task's content. Pictures count by their bytes, not by their rows."""
    digest = hashlib.sha256(repr(task.rate).encode())
    for name, column in sorted(task.columns.items()):
        if name == "row":
            digest.update(np.where(column == NO_ROW, b"", bank.keys[column]).tobytes())
        elif column.dtype != object:
            digest.update(column.tobytes())
    return digest.hexdigest()[:16]


class _Events(contextlib.ExitStack):
    """TensorBoard writers, one for each subfolder, laid out as T5X does."""

    def __init__(self, model_dir: Path) -> None:
        super().__init__()
        self._model_dir = model_dir
        self._writers: dict[str, SummaryWriter] = {}

    def write(self, folder: str, step: int, metrics: Mapping[str, Any]) -> None:
        if folder not in self._writers:
            self._writers[folder] = self.enter_context(SummaryWriter(str(self._model_dir / folder)))
        for name, value in metrics.items():
            self._writers[folder].add_scalar(name, float(value), step)
