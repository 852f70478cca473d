import dataclasses
import json
import shutil

import pytest
from endpoints import prompt_of, write_pairs, write_source

import crossvqa
from crossvqa import InputError
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import load_recipe
from crossvqa.runtime.storage import lock


def test_a_dry_run_prints_the_plan_and_writes_nothing(cli, scenes, tmp_path):
    sources = [f"--source=home={scenes['clean']}", f"--source=far={scenes['night']}"]
    status, output, _ = cli("run", *sources, "--out", tmp_path / "run", "--dry_run")
    assert status == 0
    assert "Recipe: small" in output and "i_far_qa_home" in output
    assert "no language shift" in output and "no image shift" not in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [("far", "night", "The first --source is the home"), ("My Shop", "clean", "cannot name")],
)
def test_a_hopeless_run_stops_at_once(cli, scenes, tmp_path, name, source, message):
    status, _, errors = cli("run", f"--source={name}={scenes[source]}", "--out", tmp_path / "run")
    assert status == 2 and message in errors
    assert not (tmp_path / "run").exists()


def test_a_folder_takes_one_job_at_a_time(python, scenes, tmp_path):
    arguments = (
        "prepare",
        "--recipe=demo",
        f"--source=a={scenes['clean']}",
        f"--data_dir={tmp_path}",
    )
    with lock(tmp_path), pytest.raises(AssertionError, match="another crossvqa job"):
        python("-m", "crossvqa", *arguments)


def test_images_alone_can_be_prepared_before_any_questions(scenes, tmp_path):
    assert crossvqa.prepare({"far": scenes["night"]}, tmp_path, recipe="demo")["far"]["images"] == 6
    counts = crossvqa.prepare({"home": scenes["clean"]}, tmp_path, recipe="demo")
    assert counts["home"]["questions"] == 120


def test_a_source_of_only_broken_images_is_refused(tmp_path):
    (tmp_path / "a.jpg").write_text("")
    with pytest.raises(InputError, match="none of its images can be read"):
        crossvqa.prepare({"far": tmp_path}, tmp_path / "data", recipe="demo")


@pytest.mark.slow
def test_an_untidy_run_with_a_style_from_text_alone(scenes, tmp_path):
    home = shutil.copytree(scenes["clean"], tmp_path / "home")
    (home / "train" / "00000.png").write_text("<html>")
    (home / "train" / "00001.png").unlink()
    log = tmp_path / "log.txt"
    log.write_text("question\n" + "Tell me what this is.\n" * 30)
    bindings = ["TRAIN_STEPS = 200", "Partitioning.num_devices = 1", "BATCH_SIZE = 16"]
    bindings += ["GeneratorConfig.num_layers = 1", "Generation.batch_size = 16"]
    bindings += [f"{model}/Training.steps = 20" for model in ("tagger", "classifier")]
    sources = {"home": home, "log": log, "far": scenes["night"]}
    summary = crossvqa.run(sources, tmp_path / "run", recipe="demo", gin_bindings=bindings)

    assert list(summary["splits"]) == [
        f"i_{images}_qa_{style}" for images in ("home", "far") for style in ("home", "log")
    ]
    records = list(crossvqa.records(tmp_path / "run", split="i_far_qa_log"))
    assert {record["question"] for record in records} == {"Tell me what this is."}
    assert all(record["answers"] for record in records)
    listed = json.loads((tmp_path / "run" / "data" / "home" / "unreadable.jsonl").read_text())
    assert listed == {"image": str(home / "train" / "00000.png"), "reason": "not an image"}


def test_a_users_files_are_never_overwritten(scenes, tmp_path):
    theirs = shutil.copytree(scenes["clean"], tmp_path / "data" / "home")
    with pytest.raises(InputError, match=r"holds .*questions\.csv.*did not write"):
        crossvqa.prepare({"home": theirs}, tmp_path / "data", recipe="demo")
    with pytest.raises(InputError, match="is a source"):
        crossvqa.prepare({"home": theirs}, theirs, recipe="demo")
    (tmp_path / "scenes").mkdir()
    with pytest.raises(InputError, match="holds scenes"):
        crossvqa.demo(tmp_path)


def test_an_output_inside_a_source_is_not_read_back(scenes, tmp_path):
    home = shutil.copytree(scenes["clean"], tmp_path / "home")
    first, second = (crossvqa.prepare({"a": home}, home / "out", recipe="demo") for _ in range(2))
    assert first == second


def test_arguments_win_over_gin_now_and_when_the_run_is_read_again(tmp_path):
    bindings = ["Generation.max_images = 9", "Generation.seed = 3"]
    given = Overrides(max_images=2, base_url="http://ann:hunter2@localhost/v1", writer=len)
    [recipe], text = load_recipe("demo", (), bindings, (), overrides=given)
    assert recipe.generation == dataclasses.replace(recipe.generation, seed=3, **given.given)

    (tmp_path / "saved.gin").write_text(text)
    [again], _ = load_recipe("demo", [tmp_path / "saved.gin"], (), ())
    stored = dataclasses.replace(recipe.generation, base_url="http://localhost/v1", writer=None)
    assert again.generation == stored


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"max_images": 2.5}, "max_images must be a whole number"),
        ({"max_images": 0}, "max_images must be above 0"),
        ({"correctness": "90"}, "correctness must be a number"),
        ({"base_url": 8000}, "base_url must be text"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(scenes, tmp_path, argument, message):
    with pytest.raises(InputError, match=message):
        crossvqa.run({"a": scenes["clean"]}, tmp_path / "run", **argument)


UNTRAINED_RUN = """
import sys
import crossvqa

source, out, url = sys.argv[1:]
summary = crossvqa.run({"a": source}, out, writer="openai:m", base_url=url)
assert summary["splits"]["i_a_qa_a"]["statistics"]["questions"]
print(*sys.modules)
"""


def test_a_run_that_trains_nothing_loads_neither_seqio_nor_orbax(python, serve, tmp_path):
    server = serve(lambda body: write_pairs("cat")(prompt_of(body)))
    done = python(
        "-c", UNTRAINED_RUN, write_source(tmp_path / "a", 4), tmp_path / "run", server.url
    )
    ours = """tasks training.loop training.task_data runs.model_folders runs.training_stages
        generation.features generation.writers.trained generation.writers.networks""".split()
    unwanted = {"seqio", "orbax.checkpoint", *(f"crossvqa.{name}" for name in ours)}
    assert unwanted & set(done.stdout.split()) == set()
