"""Generated questions beside the sources' own, on drawn scenes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import crossvqa
from crossvqa.scenes.sources import Scenes


class Copier:
    """It writes people's own questions again, and as a model under test it always says yes."""

    def __init__(self, sources):
        self._asked = {name: list(crossvqa.records(folder)) for name, folder in sources.items()}

    def write(self, images, style):
        return [
            crossvqa.Candidate(image, f"So, {record['question']}", record["answers"])
            for image in images
            for record in self._asked[image.source]
            if record["image_id"] == image.id and record["question"]
        ]

    def reply(self, images, prompts):
        return ["yes"] * len(prompts)


def says(answer):
    def model(images, questions):
        return [answer] * len(questions)

    model.__name__ = model.__qualname__ = f"says_{answer}"
    return model


def test_the_study_compares_a_panel_and_sets_the_writer_apart(tmp_path):
    drawn = Scenes(train_images=12, held_out_images=40).write(tmp_path / "scenes")
    sources, run = {name: drawn[name] for name in ("clean", "blurred")}, tmp_path / "run"
    bindings = ["Generation.max_question_share = 1.0", "Generation.balance_answers = False"]
    crossvqa.run(sources, run, writer=Copier(sources), filters=[], gin_bindings=bindings)
    panel = [*map(says, ("yes", "red", "left", "1")), Copier({})]
    result = crossvqa.study("fidelity", run, models=panel)
    assert len(result["cells"]) == 8 and len(result["own_cells"]) == 2
    errors = [abs(c["generated"]["value"] - c["real"]["value"]) for c in result["cells"]]
    assert result["mean_absolute_error"]["value"] == pytest.approx(np.mean(errors))
    assert np.mean(errors) < 2 and result["spearman"]["value"] > 0.9
    assert "says_red" in Path(result["plot"]).read_text()
    assert 'id="s-fidelity"' in Path(crossvqa.write_report(run)).read_text()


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
    assert sum(p["value"] for p in real["parts"].values() if p) == pytest.approx(
        real["drop"]["value"]
    )
    assert real["costlier"] == "language" and abs(real["excess"]["value"]) < 10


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
