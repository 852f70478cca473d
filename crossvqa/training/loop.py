"""The one training loop, which SIGTERM on any host stops at the same step on all."""

import collections
import contextlib
import logging
import math
import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.errors import InputError
from crossvqa.models.model import DataInfo
from crossvqa.runtime import hosts, hub, storage
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import show_progress
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training import saved_model
from crossvqa.training.batches import TaskData, TrainingData, digest_examples, select
from crossvqa.training.checkpoints import PREFIX, Checkpoints, list_steps
from crossvqa.training.feed import Feed
from crossvqa.training.inference import Runner, average_metrics
from crossvqa.training.mesh import Partitioning, check_batch_size, make_votes
from crossvqa.training.monitor import Monitor, Speedometer, count_flops
from crossvqa.training.saved_model import SavedModel, carry_over
from crossvqa.training.steps import Learner, Training, TrainState, overwrite

_LOG_PERIOD = 50
_EXIT_STATUS = 128 + signal.SIGTERM
# Changing these continues a model. Changing anything else makes another one.
_ADJUSTABLE = ("steps", "eval_period", "patience")

_log = logging.getLogger(__name__)


def train_model(
    training: Training,
    data: TrainingData,
    model_dir: Path,
    partitioning: Partitioning,
    initial: SavedModel | None = None,
    gin_config: str = "",
) -> SavedModel:
    """Trains from the folder's latest checkpoint, or from the start, and returns the best one.

    Raises:
        SystemExit: After SIGTERM, once the step in hand is saved.
    """
    check_batch_size(training.batch_size, partitioning.build_mesh(), training.num_microbatches)
    if not any(map(len, data.train)):
        raise InputError(f"{data.train[0].name}: no training examples")
    if check_featurizer := getattr(training.model, "check_featurizer", None):
        check_featurizer(data.bank.featurizer)
    if initial:
        if not hasattr(training.model, "by_vocabulary"):
            initial.check_vocabulary(data.vocabulary)
        initial.check_features(data.bank)
        initial.check_network(training.model, to_train=True)
    _claim(model_dir, describe_job(training, data, initial))
    data.vocabulary.save(model_dir / saved_model.VOCABULARY)
    storage.write_text(model_dir / "config.gin", gin_config)
    with StopRequest(partitioning.build_mesh()) as stop, Checkpoints(model_dir) as saved:
        if _is_over(training, saved):
            _log.info("%s is already trained", model_dir)
        else:
            _loop(training, data, saved, partitioning, initial, stop)
    if stop.was_made():
        _log.warning("Stopped by SIGTERM. The same command goes on from step %d", saved.latest_step)
        raise SystemExit(_EXIT_STATUS)
    return SavedModel(model_dir)


def describe_job(
    training: Training, data: TrainingData, initial: SavedModel | None = None
) -> dict[str, Any]:
    """Returns all that decides a model's weights, as its manifest records it."""
    return {
        "training": storage.describe(training),
        "vocabulary": data.vocabulary.fingerprint,
        "features": saved_model.describe_features(data.bank),
        "tasks": {task.name: _digest(task, data.bank) for task in filter(len, data.train)},
        "validation": [_digest(task, data.bank) for task in filter(len, data.val)],
        "initial_checkpoint": initial.identity if initial else None,
        "sources": sorted(
            {name.decode() for task in data.train for name in set(task.columns["image_source"])}
            | set(initial.manifest["sources"] if initial else ())
        ),
    }


class StopRequest(contextlib.ExitStack):
    """A request to stop, which SIGTERM makes.

    Each device takes its host's vote into the step, which returns whether any said stop.
    """

    def __init__(self, mesh: jax.sharding.Mesh) -> None:
        super().__init__()
        self._votes = [make_votes(vote, mesh) for vote in (False, True)]
        self._outcomes: collections.deque[jax.Array] = collections.deque()
        self._is_asked = False
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, self._ask)
            self.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)

    def get_votes(self) -> jax.Array:
        return self._votes[self._is_asked]

    def is_carried(self, outcome: jax.Array) -> bool:
        """Reads the step before this one, so that the devices always have a step in hand."""
        self._outcomes.append(outcome)
        return len(self._outcomes) > 1 and bool(self._outcomes.popleft())

    def was_made(self) -> bool:
        """Returns whether any host was asked, even too late for a vote."""
        return any(hosts.run_on_each(lambda: self._is_asked))

    def _ask(self, *_: object) -> None:
        self._is_asked = True


def _loop(
    training: Training,
    data: TrainingData,
    saved: Checkpoints,
    partitioning: Partitioning,
    initial: SavedModel | None,
    stop: StopRequest,
) -> None:
    mesh, num_regions = partitioning.build_mesh(), training.model.num_regions
    rows = np.concatenate([task.columns["row"] for task in data.train])
    info = DataInfo.of(data.vocabulary, data.bank.compute_moments(rows, num_regions))
    learner = Learner(training, info, mesh, partitioning.fully_sharded)
    first, state = _load_first_state(learner, saved, initial, data.vocabulary)
    feed, recent = Feed(training, data.train, data.bank, partitioning), []
    with (
        show_progress(saved.folder.name, initial=first, total=training.steps) as progress,
        Monitor(saved.folder, training.profile) as monitor,
        contextlib.closing(feed.stream(first)) as batches,
    ):
        for step, batch in enumerate(batches, first + 1):
            monitor.profile(step - 1 - first)
            votes = stop.get_votes()
            if step == first + 1:
                traced = learner.step.trace(state, batch, feed.table, step - 1, votes)
                flops = count_flops(traced.jaxpr.jaxpr)
                speedometer = Speedometer(training.batch_size, flops, mesh)
            state, metrics, outcome = learner.step(state, batch, feed.table, step - 1, votes)
            recent.append(metrics)
            progress.update()
            is_stopping = stop.is_carried(outcome)
            is_due = step % training.eval_period == 0 or step == training.steps
            if step == first + 1:  # Compiling is no part of the speed.
                jax.block_until_ready(outcome)
                speedometer.restart(step, feed.waited)
            if not (is_due or is_stopping) and step % _LOG_PERIOD:
                continue
            means, recent = average_metrics(recent), []
            if not (math.isfinite(means["loss"]) and _is_finite(state)):
                raise _make_divergence_error(saved, step)
            speed = speedometer.read(step, feed.waited)
            rate = {"learning_rate": training.schedule()(step - 1)}
            monitor.write("train", step, means | rate | speed)
            progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
            merit = None
            if is_due:
                _log.info(
                    "Step %d, training: %s", step, _format_metrics({"loss": means["loss"]} | speed)
                )
                model, size = learner.model(state), training.batch_size
                runner = Runner(model, num_regions, data.bank, mesh, size, training.question_only)
                merit = _validate(training, data.val, runner, step, monitor)
                if not math.isfinite(merit):
                    raise _make_divergence_error(saved, step)
            if is_due or is_stopping:
                saved.save(step, merit, model=_get_weights(state), optimizer=state.optimizer)
                if is_stopping or _is_over(training, saved):
                    return
            speedometer.restart(step, feed.waited)


@jax.jit
def _is_finite(state: TrainState) -> jax.Array:
    """An optimiser's single numbers do not count, since its best loss starts as infinity."""
    arrays = jax.tree.leaves(state[:2]) + [x for x in jax.tree.leaves(state.optimizer) if x.ndim]
    numbers = (x for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact))
    return jnp.stack([jnp.isfinite(x).all() for x in numbers]).all()


def _make_divergence_error(saved: Checkpoints, step: int) -> InputError:
    kept = (
        f"{PREFIX}_{saved.latest_step} is the last good checkpoint. " if saved.latest_step else ""
    )
    return InputError(
        f"{saved.folder}: the loss is not finite by step {step}. {kept}Lower the learning rate"
    )


def _format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:,.3f}" for name, value in metrics.items())


def _is_over(training: Training, saved: Checkpoints) -> bool:
    step, patience = saved.latest_step or 0, training.patience or math.inf
    return (
        step >= training.steps or step - (saved.best_step or 0) >= patience * training.eval_period
    )


def _get_weights(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "constants": state.constants}


def _load_first_state(
    learner: Learner, saved: Checkpoints, initial: SavedModel | None, vocabulary: Vocabulary
) -> tuple[int, TrainState]:
    abstract, shardings = learner.abstract_state, learner.shardings
    if (step := saved.latest_step) is not None:
        _log.info("Resuming %s from step %d", saved.folder, step)
        weights = saved.restore(step, "model", _get_weights(abstract), _get_weights(shardings))
        optimizer = saved.restore(step, "optimizer", abstract.optimizer, shardings.optimizer)
        return step, TrainState(**weights, optimizer=optimizer)
    state = learner.initial_state()
    if initial and initial.vocabulary.fingerprint != vocabulary.fingerprint:
        state = state._replace(**carry_over(initial, _get_weights(state), vocabulary, learner.mesh))
    elif initial:
        state = state._replace(**initial.restore(_get_weights(abstract), _get_weights(shardings)))
    elif first_weights := getattr(learner.training.model, "first_weights", None):
        state = state._replace(**overwrite(_get_weights(state), first_weights(vocabulary)))
        if downloads := hub.list_downloads(storage.describe(learner.training.model)):
            storage.write_manifest(saved.folder / hub.RECORD, downloads=downloads)
    return 0, state


def _validate(
    training: Training, tasks: Sequence[TaskData], runner: Runner, step: int, monitor: Monitor
) -> float:
    """Returns the monitored metric, averaged at the tasks' rates. More is better."""
    values, rates = [], []
    for task in tasks:
        if len(task) and task.rate:
            sample = np.random.default_rng(0).permutation(len(task))[: training.eval_examples]
            metrics = runner.compute_metrics(select(task.columns, sample))
            monitor.write(f"training_eval/{task.name}", step, metrics)
            _log.info("Step %d, val of %s: %s", step, task.name, _format_metrics(metrics))
            if not task.is_auxiliary:
                if training.monitor not in metrics:
                    raise InputError(
                        f"the model's `loss` gives no {training.monitor}; add it, or set "
                        "Training.monitor = 'loss'"
                    )
                values.append(metrics[training.monitor])
                rates.append(task.rate)
    if not values:
        return step  # With nothing to validate on, the latest is the best.
    mean = float(np.average(values, weights=rates))
    return -mean if training.monitor == "loss" else mean


def _claim(model_dir: Path, job: dict[str, Any]) -> None:
    """Writes the manifest, unless the folder holds checkpoints of another configuration."""
    if list_steps(model_dir):
        saved = storage.read_manifest(model_dir / saved_model.MANIFEST)
        adjusted = saved.get("training", {}) | {key: job["training"][key] for key in _ADJUSTABLE}
        if changes := saved_model.describe_changes(saved | {"training": adjusted}, job):
            raise InputError(
                f"{model_dir}: holds checkpoints of another configuration ({changes}). "
                "Choose another MODEL_DIR"
            )
    storage.write_manifest(model_dir / saved_model.MANIFEST, **job)


def _digest(task: TaskData, bank: FeatureBank) -> str:
    return storage.fingerprint(task.rate, digest_examples(task.columns, bank))
