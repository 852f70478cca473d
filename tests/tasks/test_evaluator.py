"""seqio's own Evaluator, on sources and on generated splits."""

import functools
import json

import numpy as np
import pytest

import crossvqa.tasks
from crossvqa import InputError
from crossvqa.tasks import ImageFeatureConverter

# isort: split
import seqio

LENGTHS = {"inputs": 24, "targets": 48}


def measure(evaluator, predict_fn):
    return evaluator.evaluate(compute_metrics=True, step=1, predict_fn=predict_fn)[0].result()


def copy_targets(dataset, model_feature_shapes=None):
    return [(n, example["decoder_target_tokens"]) for n, example in dataset.as_numpy_iterator()]


@pytest.mark.parametrize(
    ("name", "converter", "lengths"),
    [
        ("crossvqa_vqa_vqa2", ImageFeatureConverter(num_regions=4), LENGTHS),
        ("crossvqa_exact", ImageFeatureConverter(num_regions=4), None),
        ("crossvqa_polar_vqa2", seqio.EncDecFeatureConverter(pack=False), LENGTHS),
        ("crossvqa_vqag_vqa2", ImageFeatureConverter(num_regions=4), LENGTHS),
    ],
)
def test_the_targets_earn_full_marks(name, converter, lengths, data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSVQA_DATA_DIR", str(data_dir))
    monkeypatch.setenv("PATH", "")  # METEOR would start Java.
    logs = {"logger_cls": [seqio.JSONLogger, seqio.TensorBoardLogger], "log_dir": str(tmp_path)}
    evaluator = seqio.Evaluator(name, converter, "validation", sequence_length=lengths, **logs)
    results = measure(evaluator, copy_targets)
    assert len(results) == (2 if name == "crossvqa_exact" else 1)
    for task, metrics in results.items():
        assert metrics["well_formed" if "vqag" in task else "vqa_accuracy"] == 100
        assert json.loads((tmp_path / f"{task}-metrics.jsonl").read_text())["step"] == 1


@pytest.fixture
def grid(old_run, monkeypatch):
    monkeypatch.setenv("CROSSVQA_DATA_DIR", str(old_run.run / "data"))
    crossvqa.tasks.register_grid("grid", old_run.run)
    return functools.partial(seqio.Evaluator, "crossvqa_vqa_grid")


def test_a_checkpoint_scores_on_the_grid_what_diagnose_says(grid, old_run):
    predict_fn = crossvqa.load_predict_fn(old_run.run / "models" / "classifier", batch_size=16)
    results = measure(grid(ImageFeatureConverter(num_regions=4)), predict_fn)
    (old_run.run / "review").rename(old_run.run / "unused")  # A review corrects the accuracies.
    splits = crossvqa.diagnose(old_run.run, model="classifier")["splits"]
    expected = {f"crossvqa_vqa_grid_{n}": split["accuracy"]["value"] for n, split in splits.items()}
    assert {name: found["vqa_accuracy"] for name, found in results.items()} == pytest.approx(
        expected
    )
    assert len(expected) == 6 and np.ptp(list(expected.values())) > 0
    with pytest.raises(InputError, match=r"needs ImageFeatureConverter\(num_regions=4\)"):
        measure(grid(ImageFeatureConverter(num_regions=3), "test"), predict_fn)


def test_a_split_whose_images_have_no_features_says_what_to_run(grid, data_dir, monkeypatch):
    monkeypatch.setenv("CROSSVQA_DATA_DIR", str(data_dir))
    with pytest.raises(InputError, match="crossvqa prepare --source blurred=PATH"):
        grid(ImageFeatureConverter())
    with pytest.raises(InputError, match="holds no generated splits"):
        crossvqa.tasks.register_grid("none", data_dir)
