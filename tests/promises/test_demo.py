"""What the README promises of the demo."""

import json
import shutil

import numpy as np
import pytest

import crossvqa
import crossvqa.tasks
from crossvqa.data.image_files import read_image
from crossvqa.data.images import load_image

NAMES = [f"i_{p}_qa_{s}" for p in ("clean", "blurred", "night") for s in ("clean", "blurred")]


def test_six_splits_with_right_answers_in_the_style_asked_for(demo_run):
    run, output = demo_run
    counts = crossvqa.inspect(run)["splits"]
    truth = json.loads((run / "truth.json").read_text())["splits"]
    assert sorted(counts) == sorted(NAMES)
    for name in NAMES:
        assert name in output
        assert counts[name]["questions"] >= 100
        assert truth[name]["in_style"] >= 95
    assert min(truth[name]["right_answers"] for name in NAMES[:2]) >= 85


def test_the_grid_is_unique_unseen_and_distinct(demo_run):
    records = list(crossvqa.records(demo_run[0]))
    asked = {(r["image_source"], r["image_id"], r["style"], r["question"]) for r in records}
    assert len({r["id"] for r in records}) == len(asked) == len(records)
    assert all(record["image_id"].startswith("val/") for record in records)


def test_the_models_look_at_the_image(demo_run):
    summary = json.loads((demo_run[0] / "run.json").read_text())
    seeing, blind = (
        json.loads((demo_run[0] / "results" / name).read_text())["real"]["clean"]["accuracy"]
        for name in ("classifier.json", "question_only.json")
    )
    assert seeing["low"] > blind["high"]
    use = summary["generator"]["clean"]
    assert use["right_image"] < 0.9 * use["other_image"]


def test_tfds_and_seqio_read_a_split(demo_run):
    import seqio
    import tensorflow_datasets as tfds

    folder, name = demo_run[0] / "splits", "i_night_qa_blurred"
    records = list(crossvqa.records(folder / name))
    datasets = [
        tfds.builder_from_directory(folder / name / "1.0.0").as_dataset(split="test"),
        tfds.load(name, data_dir=str(folder), split="test"),
        seqio.TfdsDataSource(f"{name}:1.0.0", str(folder)).get_dataset("test", shuffle=False),
    ]
    for dataset in datasets:
        examples = list(dataset.as_numpy_iterator())
        assert [e["id"].decode() for e in examples] == [r["id"] for r in records]
    assert examples[0]["answers"].tolist() == [a.encode() for a in records[0]["answers"]]
    np.testing.assert_array_equal(
        examples[0]["image"], load_image(read_image(records[0]["image_path"]))
    )


def test_score_reproduces_the_runs_accuracy(demo_run, tmp_path):
    run, name = demo_run[0], "i_blurred_qa_clean"
    result = json.loads((run / "results" / "classifier.json").read_text())
    own = {r["id"]: result["predictions"][r["id"]] for r in crossvqa.records(run, split=name)}
    predictions = [{"question_id": key, "answer": answer} for key, answer in own.items()]
    (tmp_path / "p.json").write_text(json.dumps(predictions))
    scored = crossvqa.score(run / "splits" / name, tmp_path / "p.json")
    assert scored["accuracy"] == pytest.approx(result["splits"][name]["accuracy"]["value"])


def test_a_copied_run_redoes_only_what_changed_and_loses_no_model(
    start, demo, undisturbed, tmp_path
):
    run = shutil.copytree(undisturbed, tmp_path / "moved")
    assert all(record["image_path"].startswith(str(run)) for record in crossvqa.records(run))

    def written():
        files = [*run.glob("models/*/checkpoint_*/model/_METADATA"), *run.glob("splits/*/*/*")]
        return {file: file.stat().st_mtime_ns for file in files}

    before = written()
    start(*demo, "--out", run, "--gin.classifier/Training.steps=2").finish()
    changed = {file.relative_to(run).parts[1] for file, _ in before.items() ^ written().items()}
    assert changed == {"classifier", "question_only"}
    start(*demo, "--out", run).finish()
    assert written() == before
