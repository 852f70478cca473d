"""A run that a release wrote opens whole, gives that release's figures, and trains no more."""

import shutil
import sys
from pathlib import Path

import pytest

import crossvqa
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.trained import read_recipe

# Sentences may be reworded, and CHANGELOG.md says why the real drop has other parts.
CHANGED = ("findings", "warnings", "parts")
DIAGNOSIS = "diagnosis"


def assert_holds(now, then, where=""):
    """Later releases may add keys, and processors round differently.

    In a diagnosis an interval may be wider than it was: CHANGELOG.md says why.
    """
    if where.startswith(DIAGNOSIS) and isinstance(then, dict) and "low" in then:
        assert now["value"] == pytest.approx(then["value"], abs=1e-3), where
        slack = 0.2 * (then["high"] - then["low"]) + 1e-3
        assert now["low"] <= then["low"] + slack and now["high"] >= then["high"] - slack, where
    elif isinstance(then, dict):
        for key in then.keys() - CHANGED:
            assert key in now, f"{where} lacks {key}"
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for pair in zip(now, then, strict=True):
            assert_holds(*pair, where)
    else:
        assert now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then), where


def test_its_splits_verdicts_and_results_give_the_same_figures(old_run, tmp_path):
    assert_holds(list(crossvqa.records(old_run.run)), old_run.records)
    assert_holds(crossvqa.review_splits(old_run.run, serve=False), old_run.review)
    assert old_run.diagnosis["estimator"] == "prediction_powered"
    assert_holds(crossvqa.diagnose(old_run.run, model="classifier"), old_run.diagnosis, DIAGNOSIS)
    page = Path(crossvqa.write_report(old_run.run)).read_text()
    assert all(f'id="s-model_{name}"' in page for name in ("answer", "classifier"))
    written = crossvqa.export_splits(old_run.run, "vqa", tmp_path / "out", validated=True)
    assert len(written) == 6
    assert all(
        Path(folder, "predictions", "classifier.json").exists() for folder in written.values()
    )


def test_its_models_answer_as_they_did(old_run, tmp_path):
    image = old_run.run / "scenes" / "night" / "val" / "00000.png"
    assert old_run.asked
    assert_holds(crossvqa.Asker(old_run.run).ask(image, style="clean"), old_run.asked)
    model, data = tmp_path / "vilbert", old_run.run / "data"
    bindings = [f"CHECKPOINT_PATH = '{model}'", f"EVAL_OUTPUT_DIR = '{tmp_path}/eval'"]
    files = ["models/vilbert_small.gin", "runs/eval.gin"]
    measured = crossvqa.evaluate(files, [*old_run.transformer_settings, *bindings], data_dir=data)
    assert_holds(measured, old_run.transformer)


def test_its_training_goes_on(old_run, tmp_path, caplog):
    caplog.set_level("INFO", "crossvqa")
    bindings = [
        *old_run.transformer_settings,
        f"MODEL_DIR = '{tmp_path}/vilbert'",
        "TRAIN_STEPS = 6",
    ]
    files = ["models/vilbert_small.gin", "runs/pretrain.gin"]
    crossvqa.train(files, bindings, data_dir=old_run.run / "data")
    assert "from step 5" in caplog.text and (tmp_path / "vilbert" / "checkpoint_6").exists()


def answer(images, questions):
    return ["yes" if question.startswith("Is") else "red" for question in questions]


def test_repeating_it_draws_featurizes_and_trains_nothing_again(old_run, monkeypatch):
    def stamps():
        kinds = ["scenes/*/*/*", "data/*/features/*/*", "data/_vocabulary/*", "models/*/check*/*"]
        if old_run.format > 1:  # Format 1 had other filters, so its splits are written again.
            kinds.append("splits/*/*/*")
        return {file: file.stat().st_mtime_ns for kind in kinds for file in old_run.run.glob(kind)}

    before = stamps()
    summary = crossvqa.demo(old_run.run, gin_bindings=old_run.settings)
    assert stamps() == before and not (old_run.run / "models" / "_replaced").exists()
    assert (
        set(old_run.summary_keys) <= set(summary) and summary["generator"]["clean"]["right_image"]
    )
    assert_holds(list(crossvqa.records(old_run.run)), old_run.records)
    assert_holds(crossvqa.review_splits(old_run.run, serve=False), old_run.review)

    monkeypatch.setattr(sys.modules["__main__"], "answer", answer, raising=False)
    shutil.rmtree(old_run.run / "review")  # That result was made before the review.
    again = crossvqa.diagnose(old_run.run, model="py:__main__:answer", home="clean", max_images=3)
    assert_holds(again, old_run.function, DIAGNOSIS)


def test_its_settings_are_read_under_todays_names(old_run, tmp_path):
    recipe = read_recipe(FinishedRun(old_run.run))
    assert (recipe.generation.max_images, recipe.generator.min_image_share) == (6, 0.5)
    assert recipe.generator.model.image_mask_rate == 0.2
    assert crossvqa.plan("v4-8", [tmp_path / "vilbert" / "config.gin"])["parameters"]


def test_writing_its_splits_again_gives_the_same_pairs(old_run):
    """If this fails, a stage's output has changed: raise its number in `STAGE_VERSIONS`."""
    shutil.rmtree(old_run.run / "splits")
    crossvqa.demo(old_run.run, gin_bindings=old_run.settings)
    assert_holds(list(crossvqa.records(old_run.run)), old_run.records)
