"""Known answers, on drawn scenes whose own questions a chat model rewords."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import crossvqa
from crossvqa.metrics.intervals import excludes_zero


class Reworder:
    """It adds a word, says that this changes nothing, and may fail when asked about a side."""

    def __init__(self, fails=False):
        self._fails = fails

    def reply(self, images, prompts):
        return [self._reply(prompt) for prompt in prompts]

    def _reply(self, prompt):
        if prompt.startswith("First question"):
            return "No." if "Which shape" in prompt else "Yes."
        question = json.loads(prompt.splitlines()[-1])
        return None if self._fails and "side" in question else f"So, {question}"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """`copy` is `clean` with its images blurred."""
    from crossvqa.scenes.sources import Scenes

    home = tmp_path_factory.mktemp("drawn")
    clean = Scenes(train_images=12, held_out_images=40).write(home / "scenes")["clean"]
    copy = shutil.copytree(clean, home / "copy")
    for file in copy.glob("*/*.png"):
        Image.open(file).filter(ImageFilter.GaussianBlur(4)).save(file)
    return {"clean": clean, "copy": copy}


@pytest.fixture(scope="module")
def reworded(drawn, tmp_path_factory):
    out = tmp_path_factory.mktemp("reworded") / "run"
    crossvqa.run(drawn, out, writer=Reworder(), reword=True)
    return out


def sharpness(image):
    return np.abs(np.diff(np.asarray(image, float), axis=0)).max()


def says(answer):
    def model(images, questions):
        return [answer] * len(questions)

    model.__name__ = model.__qualname__ = f"says_{answer}"
    return model


def test_a_blurred_copy_shows_an_image_drop_and_no_language_drop(drawn, reworded):
    truth = {
        (Image.open(r["image_path"]).convert("RGB").tobytes(), r["question"]): r["answers"][0]
        for folder in drawn.values()
        for r in crossvqa.records(folder)
        if r["question"]
    }

    def needs_edges(images, questions):
        return [
            truth.get((i.tobytes(), q.removeprefix("So, ")), "?") if sharpness(i) > 60 else "yes"
            for i, q in zip(images, questions, strict=True)
        ]

    result = crossvqa.diagnose(reworded, model=needs_edges, name="m", home="clean", twins=False)
    real = result["real"]["copy"]
    assert real["parts"]["image"]["low"] > 60 and real["costlier"] == "image"
    assert not any(excludes_zero(real["parts"][name]) for name in ("language", "unexplained"))
    assert any("reword people's questions" in warning for warning in result["warnings"])


def test_each_pair_keeps_a_persons_answers_and_what_changed_meaning_is_rejected(drawn, reworded):
    own = {f"clean/{r['id']}": r for r in crossvqa.records(drawn["clean"])}
    split = reworded / "splits" / "i_clean_qa_clean"
    for pair in (pairs := list(crossvqa.records(split))):
        original = own[pair["original_id"]]
        added = "" if "Which shape" in original["question"] else "So, "
        assert pair["question"] == added + original["question"] and original["split"] == "val"
        assert (pair["answers"], pair["image_id"]) == (original["answers"], original["image_id"])
    assert len(pairs) == 160 and any(p["question"].startswith("Which shape") for p in pairs)


def test_calls_that_failed_are_made_again(drawn, reworded, tmp_path, caplog):
    def count(run):
        pairs = crossvqa.records(run / "splits" / "i_clean_qa_clean")
        return sum(pair["question"].startswith("So, ") for pair in pairs)

    sources = {"clean": drawn["clean"]}
    crossvqa.run(sources, tmp_path / "run", writer=Reworder(fails=True), reword=True)
    assert count(tmp_path / "run") < count(reworded) and "calls failed" in caplog.text
    crossvqa.run(sources, tmp_path / "run", writer=Reworder(), reword=True)
    assert count(tmp_path / "run") == count(reworded)


def test_the_study_compares_a_panel_and_sets_the_writer_apart(reworded):
    class Writer(Reworder):
        def _reply(self, prompt):
            return "yes"

    Writer.__name__ = Writer.__qualname__ = "Reworder"
    panel = [*map(says, ("yes", "red", "left", "1")), Writer()]
    result = crossvqa.study("fidelity", reworded, models=panel)
    assert len(result["cells"]) == 8 and len(result["own_cells"]) == 2
    errors = [abs(c["generated"]["value"] - c["real"]["value"]) for c in result["cells"]]
    assert result["mean_absolute_error"]["value"] == pytest.approx(np.mean(errors))
    assert 0 < np.mean(errors) < 2 and result["spearman"]["value"] > 0.9
    assert "only that rewording keeps" in result["warnings"][0]
    assert "says_red" in Path(result["plot"]).read_text()
    assert 'id="s-fidelity"' in Path(crossvqa.write_report(reworded)).read_text()


def test_the_study_sees_a_grid_that_is_easier_than_the_real_questions(cli, run, tmp_path):
    rows = [{"question_id": r["id"], "answer": r["answers"][0]} for r in crossvqa.records(run)]
    stored = json.loads((run / "results" / "classifier.json").read_text())["predictions"]
    rows += [{"question_id": key, "answer": "?"} for key in stored if re.match(r"\w+/", key)]
    (tmp_path / "lucky.json").write_text(json.dumps(rows))
    crossvqa.diagnose(run, predictions=tmp_path / "lucky.json", home="clean")
    honest = json.loads(cli("study", "fidelity", run, "--model=classifier", "--json")[1])
    assert honest["mean_absolute_error"]["value"] < 8
    status, out, _ = cli("study", "fidelity", run, "--model", "lucky", "classifier")
    assert status == 0 and "misses the aim" in out and "scatter.svg" in out


def test_on_the_demo_the_parts_add_up(demo_run):
    real = json.loads((demo_run[0] / "results" / "classifier.json").read_text())["real"]["blurred"]
    assert sum(p["value"] for p in real["parts"].values()) == pytest.approx(real["drop"]["value"])
    assert real["costlier"] == "language" and abs(real["parts"]["unexplained"]["value"]) < 10


def test_training_on_the_export_wins_back_the_language_drop(run, tmp_path, monkeypatch):
    folder = Path(crossvqa.export_splits(run, "train", tmp_path / "out", max_images=300)["train"])
    lines = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    tested = {Path(record["image_path"]).read_bytes() for record in crossvqa.records(run)}
    assert tested.isdisjoint((folder / line["images"][0]).read_bytes() for line in lines)
    question, answer = (turn["content"][-1]["text"] for turn in lines[0]["messages"])
    assert question.startswith(lines[0]["question"]) and answer == lines[0]["answers"][0]

    monkeypatch.syspath_prepend(folder)
    settings = {
        "MIXTURE_OR_TASK_MODULE": "generated_task",
        "MIXTURE_OR_TASK_NAME": "crossvqa_vqa_generated",
        "INITIAL_CHECKPOINT_PATH": str(run / "models" / "classifier"),
        "MODEL_DIR": str(tmp_path / "tuned"),
        "TASK_FEATURE_LENGTHS": {"inputs": 14},
        "LEARNING_RATE": 3e-3,
        "TRAIN_STEPS": 400,
    }
    files = ["models/classifier_tiny.gin", "runs/finetune.gin"]
    crossvqa.train(files, [f"{k} = {v!r}" for k, v in settings.items()], data_dir=run / "data")
    before, after = (
        crossvqa.diagnose(run, model=str(model), home="clean", name="m" + model.name)["real"]
        for model in (run / "models" / "classifier", tmp_path / "tuned")
    )
    gain = after["blurred"]["accuracy"]["value"] - before["blurred"]["accuracy"]["value"]
    print("gain", gain, before["blurred"]["parts"], after)
    assert gain > before["blurred"]["parts"]["language"]["value"] / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("study fidelity {run} --rows I2QA", "takes no --rows"),
        ("study polarity {run} --model classifier", "only `fidelity` takes --model"),
        ("study fidelity {run} --model bert", "'bert' names no model"),
        ("export {run} --format vqa --out {tmp}/x --max_images 3", "only `train` takes"),
        ("export {run} --format train --out {tmp}", "holds mine.txt, which crossvqa did not"),
        ("run --source a={run}/scenes/clean --reword --out {tmp}/x", "--reword needs a chat model"),
    ],
)
def test_bad_input_is_named(cli, demo_run, tmp_path, arguments, message):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "mine.txt").touch()
    status, _, err = cli(*arguments.format(run=demo_run[0], tmp=tmp_path).split())
    assert status == 2 and message in err


def test_questions_in_another_language_are_said_to_be_and_a_writer_twins_them(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rows = [f"¿De qué color es el coche {n}?,{color}" for n, color in enumerate(["rojo", "azul"])]
    (table := tmp_path / "val.csv").write_text("\n".join(["question,answer", *rows]))
    assert not crossvqa.polarize(table)["records"] and "not in English" in caplog.text

    def writer(images, prompts):
        said = [prompt.split('"')[-2] for prompt in prompts]
        if prompts[0].startswith("Someone asked"):
            return [{"rojo": "Azul.", "azul": "Rojo."}[color] for color in said]
        return [f"¿Es {color} el coche?" for color in said]

    twins = crossvqa.polarize(table, writer=writer)["records"]
    assert sorted((twin["question"], *twin["answers"]) for twin in twins) == [
        (f"¿Es {color} el coche?", answer) for color in ("azul", "rojo") for answer in ("no", "yes")
    ]
