import numpy as np
import pytest

from crossvqa import InputError
from crossvqa.config.gin_flags import expand
from crossvqa.config.jobs import TrainJob
from crossvqa.config.parsing import PACKAGED, configure
from crossvqa.config.recipe import Recipe, load_recipe
from crossvqa.models.model import DataInfo
from crossvqa.text.chat_format import Turn
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Learner

REQUIRED = ["MIXTURE_OR_TASK_NAME='t'", "TRAIN_STEPS=5", "MODEL_DIR='m'"]


def recipe(name, *bindings, files=(), paths=()):
    return load_recipe(name, files, bindings, paths)[0][0]


@pytest.mark.parametrize("name", ["demo", "small", "base", "paper", "smolvlm", "gemma3"])
def test_a_recipes_saved_config_gives_the_same_recipe(name, tmp_path):
    [loaded], text = load_recipe(name, (), (), ())
    (tmp_path / "config.gin").write_text(text)
    assert configure([Recipe], [tmp_path / "config.gin"])[0] == [loaded]


def test_a_saved_config_has_short_lines(tmp_path):
    labels = [f"thing {number}" for number in range(2000)]
    long = [
        f"Preparation.more_labels = {labels}",
        f"Generation.writer_settings = { {'system': ' '.join(labels)} }",
    ]
    [loaded], text = load_recipe("small", (), long, ())
    assert max(map(len, text.splitlines())) <= 105
    (tmp_path / "config.gin").write_text(text)
    assert configure([Recipe], [tmp_path / "config.gin"])[0] == [loaded]


def test_the_paper_recipe_has_the_papers_numbers():
    training = recipe("paper").generator
    model = training.model
    assert (training.batch_size, training.learning_rate) == (4096, 3.2e-5)
    assert (model.num_layers, model.num_heads, model.width, model.mlp_width) == (6, 8, 512, 1024)
    assert (model.num_regions, model.beam_width, model.beam_alpha) == (16, 5, 0.6)


@pytest.mark.parametrize(
    "file", sorted((PACKAGED / "models").glob("[!_]*.gin")), ids=lambda f: f.stem
)
def test_every_model_file_builds(file):
    [job], _ = configure([TrainJob], [f"models/{file.name}", "runs/pretrain.gin"], REQUIRED)
    info = DataInfo(100, 3, 2, 5, 16, 7, np.ones((2, 2, 8), "f"), turn=Turn((4,), (5,), (6,)))
    assert Learner(job.training, info, Partitioning(2).build_mesh()).abstract_state.params


def test_later_files_win_and_bindings_win_over_files(tmp_path):
    (tmp_path / "mine.gin").write_text("TRAIN_STEPS = 7\nBATCH_SIZE = 8\n", encoding="utf-8-sig")
    bindings = ["BATCH_SIZE = 16", "tagger/Training.steps = 3", "GeneratorConfig.controls = []"]
    loaded = recipe("small", *bindings, files=["mine.gin"], paths=[tmp_path])
    assert (loaded.generator.steps, loaded.generator.batch_size, loaded.tagger.steps) == (7, 16, 3)
    assert loaded.generator.model.controls == ()


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("TRAIN_STEP = 5", "unknown gin macro TRAIN_STEP"),
        ("generatr/Training.steps = 5", "unknown gin scope generatr"),
        ("Training.stepz = 5", "stepz"),
        ("Trainer.steps = 5", "Trainer"),
        ("TRAIN_STEPS = 0", "Training.steps must be"),
        ("TRAIN_STEPS = %STEPS", "set the gin macro STEPS"),
        ("DROPOUT_RATE = 'low'", "GeneratorConfig.dropout_rate must be a number"),
        ("TRAIN_STEPS = (", "gin:"),
        ("OwlVit.image_size = 'big'", "OwlVit.image_size must be"),
    ],
)
def test_a_bad_binding_is_named(binding, message):
    with pytest.raises(InputError, match=message):
        recipe("small", binding)


def test_a_required_macro_is_named():
    with pytest.raises(InputError, match="MODEL_DIR"):
        configure([TrainJob], ["models/vqag_tiny.gin", "runs/pretrain.gin"], REQUIRED[:2])


@pytest.mark.parametrize("value", ['"a b/c"', "a b/c"])
def test_a_path_needs_no_inner_quotes(value):
    binding = expand([f"--gin.MODEL_DIR={value}"])[0].removeprefix("--gin_bindings=")
    files = ["crossvqa/gin/models/vqag_tiny.gin", "runs/pretrain.gin"]
    assert configure([TrainJob], files, [*REQUIRED, binding])[0][0].model_dir == "a b/c"
