"""The examples of docs/extending.md, and what users can do with a grid of their own writer's."""

import doctest
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.runtime import paths
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
BLOCKS = re.findall(r"^```(python|pycon|gin)\n(.*?)^```", PAGE.read_text(), re.M | re.S)
FILES = dict(re.fullmatch(r"# (\S+)\n(.*)", t, re.S).groups() for k, t in BLOCKS if k != "pycon")
FILES |= {file.name: file.read_text() for file in PAGE.with_name("examples").glob("*.*")}
SOURCES = [f"--source={name}=runs/demo/scenes/{name}" for name in ("clean", "blurred")]


@pytest.fixture
def home(scenes, tmp_path, monkeypatch):
    """A working directory, not on the path, with the page's files and small demo scenes."""
    shutil.copytree(scenes["clean"].parent, tmp_path / "runs" / "demo" / "scenes")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    return tmp_path


def test_every_example_runs_with_public_names_only(home):
    code = "\n".join(text for kind, text in BLOCKS if kind != "gin")
    code += "".join(FILES[name] for name in ("lines.py", "halves.py", "my_model.py"))
    assert set(re.findall(r"crossvqa\.(\w+)", code)) <= set(crossvqa.__all__)
    assert "from crossvqa" not in code and FILES["colors.py"].count("\n") < 30
    sys.path.insert(0, "")  # As at Python's prompt.
    sessions = "\n".join(text for kind, text in BLOCKS if kind == "pycon")
    examples = doctest.DocTestParser().get_doctest(sessions, {"__name__": "you"}, "page", None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert outcome.failed == 0 and outcome.attempted > 6


def test_a_reader_and_a_featurizer_of_ones_own_fill_a_data_folder(home):
    folder = shutil.copytree("runs/demo/scenes/night/val", home / "mine")
    (folder / "a.qa").write_text("00000.png :: Is it dark? :: yes")
    sources = {"mine": folder, "clean": "runs/demo/scenes/clean"}
    counts = crossvqa.prepare(sources, "data", gin_files=["parts.gin"])
    assert (counts["mine"]["questions"], counts["clean"]["missing_images"]) == (1, 0)
    assert FeatureBank.of([DataDir(paths.as_path("data")).open_source("clean")]).size == 3


def test_a_network_serves_as_a_runs_classifier_and_gets_a_question_only_one(home, old_run):
    (home / "mine.gin").write_text(
        "from __gin__ import dynamic_registration\nimport my_model\n"
        "from crossvqa.training import steps\nclassifier/steps.Training.model = @my_model.Config()"
    )
    options = {"gin_files": [home / "mine.gin"], "gin_bindings": old_run.settings}
    summary = crossvqa.demo(old_run.run, **options)
    assert set(summary["results"]) == {"classifier", "question_only"}

    bank = FeatureBank.of([DataDir(paths.as_path(old_run.run / "data")).open_source("clean")])
    asked = {"inputs": np.full((8, 4), 9, np.int32), "answer_ids": np.ones((8, 1), np.int32)}
    asked["answer_scores"] = np.ones((8, 1), np.float32)
    for name, sees in (("classifier", True), ("question_only", False)):
        saved = SavedModel(paths.as_path(old_run.run / "models" / name))
        runner = saved.build_runner(bank, Partitioning().build_mesh(), 8)
        one, other = (
            runner.compute_metrics(asked | {"row": np.full(8, row)})["loss"] for row in (0, 1)
        )
        assert (one != other) == sees


def test_a_writers_grid_is_diagnosed_reviewed_exported_and_extended(cli, home):
    (home / "runs/demo/scenes/blurred/val/00000.png").write_text("no image")
    status, output, errors = cli("run", *SOURCES, "--out=run", "--gin_file=colors.gin")
    assert status == 0 and "yellow" in output and "skipped 1 unreadable" in errors
    assert not (home / "run/models").exists() and not list(home.glob("run/data/*/features"))
    records = list(crossvqa.records("run"))
    assert len({r["question"] for r in records}) == 2 and ["yellow"] not in (
        r["answers"] for r in records
    )

    (home / "mine.py").write_text("def answer(images, asked): return ['red'] * len(asked)")
    status, output, _ = cli("diagnose", "run", "--model=py:mine:answer", "--home=clean", "--json")
    own = [r for r in records if (r["image_source"], r["style"]) == ("clean", "clean")]
    accuracy = json.loads(output)["splits"]["i_clean_qa_clean"]["accuracy"]["value"]
    assert accuracy == pytest.approx(100 * sum(r["answers"] == ["red"] for r in own) / len(own))

    rows = [f"{record['id']},a,yes,yes," for record in records]
    (home / "v.csv").write_text("\n".join(["id,reviewer,relevant,correct,answer", *rows]))
    status, output, errors = cli("review", "run", "--verdicts=v.csv", "--json")
    assert status == 0, errors
    assert sum(split["validated"] for split in json.loads(output)["splits"].values()) == len(rows)
    for layout in ("vqa", "vizwiz", "parquet", "lmms-eval"):
        assert cli("export", "run", f"--format={layout}", f"--out={layout}")[0] == 0
    assert "`colors:ColorWriter`" in (home / "vqa/i_clean_qa_clean/README.md").read_text()
    assert cli("report", "run")[0] == 0

    assert cli("generate", "run", "--source=new=runs/demo/scenes/night", "--out=more")[0] == 0
    assert {r["style"] for r in crossvqa.records("more")} == {"clean", "blurred"}
    for command in (["study", "generator", "run"], ["study", "polarity", "run"]):
        assert "trained no" in cli(*command)[2]
    with pytest.raises(InputError, match="trained no generator"):
        crossvqa.Asker("run")


class Always:
    def write(self, images, style):
        return [crossvqa.Candidate(image, style.examples[0].question, "thing") for image in images]


def test_a_writer_needs_no_answers_and_leaves_shared_features_alone(home, data_dir):
    shared = shutil.copytree(data_dir, home / "shared")
    before = {file: file.read_bytes() for file in shared.rglob("*.json*")}
    (home / "log.csv").write_text("question,split\nWhat is this?,train\nWhy?,val\n")
    sources = {"vqa2": ["runs/demo/scenes/night", "log.csv"]}
    summary = crossvqa.run(sources, "run", writer=Always(), data_dir=shared)
    assert summary["splits"]["i_vqa2_qa_vqa2"]["statistics"]["questions"] == 6
    assert summary["results"] == {} and before == {file: file.read_bytes() for file in before}
    new = {"new": "runs/demo/scenes/blurred/val"}
    with pytest.raises(InputError, match=r"Always\. `generate` can take that writer"):
        crossvqa.generate("run", new, "more")
    assert list(crossvqa.generate("run", new, "more", writer=Always())["splits"]) == [
        "i_new_qa_vqa2"
    ]


def test_generate_decodes_only_its_sample_and_names_what_it_cannot_read(home, caplog):
    crossvqa.run({"clean": "runs/demo/scenes/clean"}, "run", writer=Always())
    new = home / "runs/demo/scenes/night/val"

    def sampled(out):
        options = {"writer": Always(), "gin_bindings": ["Generation.max_images = 3"]}
        crossvqa.generate("run", {"new": new}, out, **options)
        return {record["image_id"] for record in crossvqa.records(out)}

    broken, *sound = sorted(first := sampled("first"))
    for name in {file.name for file in new.iterdir()} - set(sound):
        (new / name).write_text(f"{name} is no image")
    assert len(first) == 3 and sampled("second") == set(sound)
    assert [broken in message for message in caplog.messages if "skipped" in message] == [True]
    for name in sound:
        (new / name).write_text(f"{name} is no image")
    with pytest.raises(InputError, match="new: none of its images can be read"):
        sampled("third")


def test_filters_by_name_win_over_bindings_with_dynamic_registration(home):
    options = {"filters": ["leaked"], "gin_bindings": FILES["colors.gin"].splitlines()}
    run = crossvqa.run({"clean": "runs/demo/scenes/clean"}, "run", **options)
    more = crossvqa.generate("run", {"new": "runs/demo/scenes/night"}, "more", **options)
    for split in (*run["splits"].values(), *more["splits"].values()):
        assert split["rejected"].keys() & {"misfit", "leaked", "yellow"} == {"leaked"}


class NoCounts:
    name = "counts"

    def reject(self, candidates, style):
        return ["a count" if candidate.answer.isdigit() else None for candidate in candidates]


def test_a_filter_of_ones_own_serves_the_trained_generator(old_run, caplog):
    options = {"recipe": "demo", "gin_bindings": old_run.settings}
    sources = {name: old_run.run / "scenes" / name for name in ("clean", "blurred", "night")}
    summary = crossvqa.run(sources, old_run.run, filters=["misfit", NoCounts()], **options)
    assert summary["splits"]["i_night_qa_clean"]["rejected"]["counts"] > 0
    answers = [record["answers"][0] for record in crossvqa.records(old_run.run)]
    assert len(answers) > 30 and not any(map(str.isdigit, answers))
    crossvqa.Asker(old_run.run)
    assert "was given `filters` from Python" in caplog.text


def test_a_writer_can_have_the_runs_classifiers_and_features(old_run):
    bindings = [*old_run.settings, "Recipe.train_classifiers = True"]
    sources = {name: old_run.run / "scenes" / name for name in ("clean", "blurred", "night")}
    options = {"writer": Always(), "filters": ["ungrounded"], "gin_bindings": bindings}
    summary = crossvqa.run(sources, old_run.run, recipe="demo", **options)
    assert summary["generator_model"] is None
    assert "ungrounded" in summary["splits"]["i_night_qa_clean"]["rejected"]
    assert summary["results"]["classifier"]["splits"]["i_night_qa_clean"]["accuracy"]["value"] == 0
