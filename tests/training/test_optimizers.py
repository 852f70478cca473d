"""Optimisers that a gin file names, against optax called directly."""

import dataclasses
import inspect
import shutil

import jax
import numpy as np
import optax
import pytest

from crossvqa import InputError
from crossvqa.config.jobs import TrainJob
from crossvqa.config.parsing import configure
from crossvqa.config.recipe import load_recipe
from crossvqa.models.model import DataInfo
from crossvqa.models.tagger import TaggerConfig
from crossvqa.runtime.paths import Path
from crossvqa.training import loop, optimizers
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Learner

HEAD = ["from __gin__ import dynamic_registration", "import optax"]
HEAD += ["from crossvqa.training import steps"]
ADAFACTOR = ["steps.Training.optimizer = @optax.adafactor()", "optax.adafactor.decay_rate = 0.5"]
ADAFACTOR += ["optax.adafactor.min_dim_size_to_factor = 8"]
COSINE = ["LEARNING_RATE = @optax.cosine_decay_schedule()"]
COSINE += [f"optax.cosine_decay_schedule.{x}" for x in ("init_value = 0.1", "decay_steps = 4")]
CHAIN = ["steps.Training.optimizer = [@optax.scale_by_rms(), @optax.scale_by_learning_rate()]"]
ACCUMULATING = ["steps.Training.optimizer = @optax.MultiSteps()", "optax.sgd.learning_rate = 0.5"]
ACCUMULATING += ["optax.MultiSteps.opt = @optax.sgd()", "optax.MultiSteps.every_k_schedule = 2"]
NO_DECAY = [f"{scope}/steps.Training.weight_decay = 0.0" for scope in ("generator", "tagger")]
SCHEDULE = optax.cosine_decay_schedule(0.1, 4)
MODEL = TaggerConfig(width=16, num_regions=3)


def training_of(*bindings):
    macros = ["MIXTURE_OR_TASK_NAME='t'", "TRAIN_STEPS=4", "MODEL_DIR='m'", "EVAL_PERIOD=2"]
    files = ["models/tagger_tiny.gin", "runs/pretrain.gin"]
    [job], _ = configure([TrainJob], files, [*HEAD, *macros, "BATCH_SIZE=8", *bindings])
    return dataclasses.replace(job.training, model=MODEL)


def after_four_steps(optimizer):
    rng = np.random.default_rng(0)
    params = {"kernel": rng.normal(size=(8, 9)).astype("f"), "bias": np.ones(9, "f")}
    state = optimizer.init(params)
    for _ in range(4):
        gradients = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), params)
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
    return np.vstack(jax.tree.leaves(params))


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        ([*ADAFACTOR, *COSINE], optax.adafactor(SCHEDULE, 8, decay_rate=0.5)),
        ([*CHAIN, *COSINE], optax.rmsprop(SCHEDULE)),
        (ACCUMULATING, optax.MultiSteps(optax.sgd(0.5), 2)),
        (
            ["steps.Training.optimizer = 'lion'", "steps.Training.weight_decay = 0.3", *COSINE],
            optax.lion(SCHEDULE, weight_decay=0.3, mask={"kernel": True, "bias": False}),
        ),
    ],
)
def test_a_gin_file_gives_what_optax_does(bindings, expected):
    training = training_of(*bindings)
    ours = optimizers.build(training.optimizer, training.schedule(), training.weight_decay, None)
    np.testing.assert_allclose(after_four_steps(ours), after_four_steps(expected), rtol=1e-5)
    assert training.schedule()(2) == pytest.approx(0.5 if bindings is ACCUMULATING else 0.05)


def test_a_recipes_scopes_reach_the_optimisers_arguments():
    bindings = [*HEAD, *ADAFACTOR, "tagger/optax.adafactor.decay_rate = 0.9"]
    [recipe], _ = load_recipe("demo", (), [*bindings, *NO_DECAY], ())
    rates = [one.optimizer.arguments["decay_rate"] for one in (recipe.generator, recipe.tagger)]
    assert rates == [0.5, 0.9] and recipe.classifier.optimizer == "adamax"


@pytest.mark.parametrize(
    "bindings",
    [
        [*ADAFACTOR, "steps.Training.num_microbatches = 2"],
        ACCUMULATING,
        ["steps.Training.optimizer = @optax.sgd", "optax.sgd.learning_rate = 0.5"],
        ["steps.Training.optimizer = @optax.noisy_sgd()", "optax.noisy_sgd.key = 0"],
    ],
    ids=["factored", "accumulating", "stateless", "random"],
)
def test_its_state_is_sharded_saved_and_resumed(bindings, read, tmp_path):
    def train(training, partitioning):
        saved = loop.train_model(training, read("tagger"), Path(tmp_path), partitioning)
        last = type(saved)(Path(tmp_path / "checkpoint_4"))
        model = last.build_runner(read("tagger").bank, partitioning.build_mesh(), 8).model
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(model)])

    layout = Partitioning(num_partitions=2, fully_sharded=True)
    whole = train(training_of(*bindings), layout)
    shutil.rmtree(tmp_path / "checkpoint_4")
    np.testing.assert_array_equal(train(training_of(*bindings), layout), whole)
    if ADAFACTOR[0] in bindings:
        with pytest.raises(InputError, match=r"decay_rate was 0\.5, now 0\.6"):
            train(training_of(*bindings, "optax.adafactor.decay_rate = 0.6"), layout)


@pytest.mark.filterwarnings("ignore")
def test_every_optimiser_of_optax_takes_a_step_but_for_the_line_search():
    members = inspect.getmembers(optax, inspect.isfunction)
    functions = {name: one for name, one in members if one.__module__ == optax.adam.__module__}
    params = {"kernel": np.ones((4, 4), "f")}
    for name in functions.keys() & set(optax.__all__) - {"lbfgs"}:
        call = optimizers.Call.of(functions[name], {})
        optimizer = optimizers.build(call, 0.1, 0.0, 1.0)
        updates, _ = optimizer.update(params, optimizer.init(params), params, value=1.0)
        assert np.isfinite(updates["kernel"]).all(), name
    assert len(functions) > 25


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["steps.Training.optimizer = 'adafactr'"], "optax has no optimiser 'adafactr'"),
        (["steps.Training.optimizer = 3"], "must be a name, a reference"),
        ([*ADAFACTOR, "steps.Training.weight_decay = 0.1"], "optax.adafactor would not use"),
        (COSINE[:2], "cosine_decay_schedule.*decay_steps"),
        (["steps.Training.optimizer = @optax.trace()"], "optax.trace.*decay"),
    ],
)
def test_what_cannot_work_is_named(bindings, message):
    info = DataInfo(100, 3, 2, 5, 16, 7, np.ones((2, 2, 8), "f"))
    with pytest.raises(InputError, match=message):
        Learner(training_of(*bindings), info, Partitioning().build_mesh())
