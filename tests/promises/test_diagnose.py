"""`diagnose` on the demo, and on a source cut in two."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest

import crossvqa
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.runs import answering
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.trained import read_recipe
from crossvqa.training.saved_model import SavedModel


def write_predictions(file, run, is_spoiled=lambda _: False):
    """Right four times in five, or if spoiled two in five."""
    rows = [
        {
            "question_id": r["id"],
            "answer": r["answers"][0] if n % 5 < (2 if is_spoiled(r) else 4) else "?",
        }
        for n, r in enumerate(crossvqa.records(run))
    ]
    file.write_text(json.dumps(rows))
    return file


@pytest.mark.parametrize(
    ("field", "blamed", "spared"),
    [("image_source", "image", "language"), ("style", "language", "image")],
)
def test_what_was_spoiled_is_blamed(cli, run, tmp_path, field, blamed, spared):
    file = write_predictions(tmp_path / "mine.json", run, lambda r: r[field] != "clean")
    status, out, _ = cli("diagnose", run, "--predictions", file, "--home", "clean", "--json")
    result = json.loads(out)
    assert status == 0 and (result["rule"], result["estimator"]) == ("normalized", "generated")
    for shift in (result["shift"], result["shift"]["by_source"]["blurred"]):
        assert shift[blamed]["value"] == pytest.approx(40, abs=1) and excludes_zero(shift[blamed])
        assert not excludes_zero(shift[spared])
    assert result["shift"]["by_source"]["night"]["language"] is None
    assert set(result["comparisons"]) == {"classifier", "question_only"}
    assert (run / "results" / "mine.json").exists()


def test_a_model_of_the_run_gets_the_runs_result(cli, run):
    stored = json.loads((run / "results" / "classifier.json").read_text())
    result = crossvqa.diagnose(run, model=str(run / "models" / "classifier"), name="again")
    assert (result["home"], result["shift"]) == ("clean", stored["shift"])
    assert result["comparisons"]["classifier"]["mean"] == {"value": 0, "low": 0, "high": 0}
    assert not excludes_zero(result["real"]["blurred"]["excess"])
    assert "no model that answers" in cli("diagnose", run, "--model", "tagger")[2]


def test_a_runs_checkpoints_measured_again_give_its_results(run):
    finished = FinishedRun(run)
    stored = finished.read_results()
    for name in stored:
        (run / "results" / f"{name}.json").unlink()
    models = {name: SavedModel(run / "models" / name) for name in ("classifier", "question_only")}
    found = answering.diagnose_checkpoints(finished, read_recipe(finished), models)
    assert list(found) == list(models) and finished.read_results() == stored


def test_on_the_demo_peoples_questions_and_the_splits_agree(demo_run):
    result = json.loads((demo_run[0] / "results" / "classifier.json").read_text())
    real = result["real"]["blurred"]
    print(real["divisions"], real["agreement"])
    assert real["costlier"] == "language" and real["flaws"]["blur"]["cost"]
    assert real["agreement"]["agree"] and not excludes_zero(real["agreement"]["difference"])


def test_an_interrupted_function_resumes(cli, run, monkeypatch):
    asked = []

    def answer(images, questions):
        if len(asked) == 64 and not stop.pop():
            raise KeyboardInterrupt
        asked.extend(questions)
        return ["yes"] * len(images)

    stop = [True, False]
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(answer=answer))
    shutil.rmtree(run / "scenes" / "night")  # The splits hold their own images.
    command = ["diagnose", run, "--model=py:mine:answer", "--home=clean", "--max_images=10"]
    assert cli(*command)[0] == 130
    status, out, err = cli(*command)
    assert status == 0 and "Reusing" in err and out.count("On blurred, answer") == 1
    count = len(asked)
    assert cli(*command)[0] == 0 and len(asked) == 2 * count < 800  # It may have new weights.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model=py:a:b"], "--home must name the source"),
        (["--model=bert"], "write one of classifier, generator"),
        (["--model=py:a:b", "--home=clean", "--prompt=Why?"], "must hold {question}"),
        (["--model=py:a:classifier", "--home=clean"], "already the result of classifier"),
        (["--model=classifier", "--name=../x"], "cannot name a result"),
        (["--predictions={}/short.json", "--home=clean"], "short.json: no prediction for i_"),
        (["--predictions={}/odd.json", "--home=clean"], "odd.json: no one question is called 7"),
    ],
)
def test_bad_input_is_named(cli, demo_run, tmp_path, arguments, message):
    first = next(crossvqa.records(demo_run[0]))["id"]
    (tmp_path / "short.json").write_text(json.dumps([{"question_id": first, "answer": "a"}]))
    (tmp_path / "odd.json").write_text('[{"question_id": 7, "answer": "a"}]')
    status, _, err = cli("diagnose", demo_run[0], *(a.format(tmp_path) for a in arguments))
    assert status == 2 and message in err


def test_the_real_drop_needs_no_run_and_no_download(python, image, tmp_path):
    for name, truth in (("home", ["red", "red"]), ("new", ["red", "blue"])):
        rows = [
            f"{image(tmp_path / name / f'{n}.png', (n, 0, 0)).name},Color?,{truth[n % 2]}"
            for n in range(40)
        ]
        (tmp_path / name / "qa.csv").write_text("\n".join(["image,question,answer", *rows]))
    (tmp_path / "mine.py").write_text("def answer(images, asked): return ['Red.'] * len(asked)")
    done = python(
        *(
            "-X",
            "importtime",
            "-m",
            "crossvqa",
            "diagnose",
            "--source=home=home",
            "--source=new=new",
        ),
        *("--model=py:mine:answer", "--json"),
        cwd=tmp_path,
        XDG_CACHE_HOME=tmp_path / "cache",
        HF_HOME=tmp_path / "empty",
        HF_HUB_OFFLINE=1,
    )
    result = json.loads(done.stdout)
    assert (result["estimator"], result["splits"]["new"]["questions"]) == ("real", 40)
    assert result["shift"]["by_source"]["new"]["total"]["value"] == 50
    assert result["real"]["new"]["parts"]["both"]["value"] == 50
    assert "could not be downloaded" in result["findings"][1]
    assert done.stderr.index("The real drop on new is 50.0") < done.stderr.index("Cannot compare")
    for library in ("tensorflow", "seqio", "orbax"):
        assert f" {library}\n" not in done.stderr


def test_consistency_counts_both_twins_of_the_right_answers(run, tmp_path):
    twins = crossvqa.polarize(run)["records"]
    rows = [{"id": r["id"], "answer": r["answers"][0]} for r in crossvqa.records(run)]
    rows += [
        {"id": r["id"], "answer": r["answers"][0] if r["image_source"] == "clean" else "yes"}
        for r in twins
    ]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    splits = crossvqa.diagnose(run, predictions=tmp_path / "p.json", home="clean")["splits"]
    assert [split["consistency"]["value"] for split in splits.values()] == [100, 100, 0, 0, 0, 0]
    assert sum(split["twinned"] for split in splits.values()) == len(twins) // 2
