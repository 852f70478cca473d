"""A run that a release wrote opens whole, gives that release's figures, and trains no more."""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import crossvqa

ARCHIVES = sorted(Path(__file__).parent.glob("*/run.tar.xz"))
SENTENCES = ("findings", "warnings")


@pytest.fixture(params=ARCHIVES, ids=lambda file: file.parent.name)
def old(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    return SimpleNamespace(run=tmp_path / "run", **expected)


def assert_holds(now, then, where=""):
    """Later releases may add keys and reword sentences, and processors round differently."""
    if isinstance(then, dict):
        for key in then.keys() - SENTENCES:
            assert key in now, f"{where} lacks {key}"
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for pair in zip(now, then, strict=True):
            assert_holds(*pair, where)
    else:
        assert now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then), where


def test_its_splits_verdicts_and_results_give_the_same_figures(old, tmp_path):
    assert_holds(list(crossvqa.records(old.run)), old.records)
    assert_holds(crossvqa.review_splits(old.run, serve=False), old.review)
    assert old.diagnosis["estimator"] == "prediction_powered"
    assert_holds(crossvqa.diagnose(old.run, model="classifier"), old.diagnosis)
    page = Path(crossvqa.write_report(old.run)).read_text()
    assert all(f'id="s-model_{name}"' in page for name in ("answer", "classifier"))
    written = crossvqa.export_splits(old.run, "vqa", tmp_path / "out", validated=True)
    assert len(written) == 6
    assert all(
        Path(folder, "predictions", "classifier.json").exists() for folder in written.values()
    )


def test_its_models_answer_as_they_did(old, tmp_path):
    image = old.run / "scenes" / "night" / "val" / "00000.png"
    assert old.asked
    assert_holds(crossvqa.Asker(old.run).ask(picture=image, style="clean"), old.asked)
    model, data = tmp_path / "vilbert", old.run / "data"
    bindings = [f"CHECKPOINT_PATH = '{model}'", f"EVAL_OUTPUT_DIR = '{tmp_path}/eval'"]
    files = ["models/vilbert_small.gin", "runs/eval.gin"]
    measured = crossvqa.evaluate(files, [*old.transformer_settings, *bindings], data_dir=data)
    assert_holds(measured, old.transformer)


def test_its_training_goes_on(old, tmp_path, caplog):
    caplog.set_level("INFO", "crossvqa")
    bindings = [*old.transformer_settings, f"MODEL_DIR = '{tmp_path}/vilbert'", "TRAIN_STEPS = 6"]
    files = ["models/vilbert_small.gin", "runs/pretrain.gin"]
    crossvqa.train(files, bindings, data_dir=old.run / "data")
    assert "from step 5" in caplog.text and (tmp_path / "vilbert" / "checkpoint_6").exists()


def test_repeating_it_draws_featurizes_trains_and_asks_nothing_again(old, monkeypatch):
    def stamps():
        kinds = ("scenes/*/*/*", "data/*/features/*/*", "data/_vocabulary/*", "models/*/check*/*")
        return {file: file.stat().st_mtime_ns for kind in kinds for file in old.run.glob(kind)}

    before = stamps()
    summary = crossvqa.demo(old.run, gin_bindings=old.settings)
    assert stamps() == before and not (old.run / "models" / "_replaced").exists()
    assert set(old.summary_keys) <= set(summary) and summary["generator"]["clean"]["right_picture"]
    assert_holds(list(crossvqa.records(old.run)), old.records)
    assert_holds(crossvqa.review_splits(old.run, serve=False), old.review)

    monkeypatch.setattr(sys.modules["__main__"], "answer", pytest.fail, raising=False)
    shutil.rmtree(old.run / "review")  # That result was made before the review.
    again = crossvqa.diagnose(old.run, model="py:__main__:answer", home="clean", max_pictures=3)
    assert_holds(again, old.function)
