"""`run`, `generate` and `Asker` through OWL-ViT and SigLIP, with tiny random weights."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import crossvqa
from crossvqa.data.prepared import DataDir
from crossvqa.runtime.paths import Path
from crossvqa.vision.owlvit import OwlVit

pytestmark = pytest.mark.slow

THINGS = {"red": "dog", "blue": "cat", "green": "horse"}


def test_labels_and_the_featurizers_filters_reach_the_splits(
    tiny_owlvit, tiny_siglip, image, tmp_path
):
    # Random weights find nothing. These find a little of everything, in every image.
    tiny_owlvit = str(shutil.copytree(tiny_owlvit, tmp_path / "owlvit"))
    weights = safetensors.numpy.load_file(file := f"{tiny_owlvit}/model.safetensors")
    weights["class_head.logit_shift.bias"] += 6
    safetensors.numpy.save_file(weights, file)
    rows = ["image,question,answer,split"]
    for n in range(30):
        color, part = list(THINGS)[n % 3], "val" if n >= 24 else "train"
        file = image(tmp_path / "home" / f"{n}.png", color)
        file.write_bytes(file.read_bytes() + bytes([n]))  # Copies would count as trained on.
        rows += [f"{n}.png,What animal is this?,{THINGS[color]},{part}"]
        rows += [f"{n}.png,Is the {THINGS[color]} happy?,{['yes', 'no'][n % 2]},{part}"]
    (tmp_path / "home" / "questions.csv").write_text("\n".join(rows))
    settings = [f"OwlVit.model = '{tiny_owlvit}'", f"OwlVit.global_model = '{tiny_siglip}'"]
    settings += """OwlVit.image_size = 64
        OwlVit.num_regions = 4
        Preparation.featurizer = @OwlVit()
        Recipe.train_classifiers = False
        TRAIN_STEPS = 150
        TASK_FEATURE_LENGTHS = {'inputs': 10, 'labels': 4, 'targets': 10}
        GeneratorConfig.num_layers = 1
        tagger/Training.steps = 20
        Partitioning.num_devices = 1""".replace("  ", "").splitlines()
    run = tmp_path / "run"
    summary = crossvqa.run({"home": tmp_path / "home"}, run, recipe="demo", gin_bindings=settings)
    assert sorted(folder.name for folder in (run / "models").iterdir()) == ["generator", "tagger"]

    source = DataDir(Path(run / "data")).open_source("home")
    record = source.images["24.png"]
    shown = crossvqa.SourceImage("home", "", record.path, "").load().resize((64, 64))
    featurizer = OwlVit(tiny_owlvit, None, 64, 4, global_model=tiny_siglip)
    [expected] = featurizer.featurize(np.asarray(shown)[None])
    stored = source.store.layout.unpack(source.store.read(np.array([record.row]), 4))
    np.testing.assert_allclose(stored["global_vector"][0], expected.global_vector, atol=5e-3)
    assert source.labels[record.row].keys() == set(THINGS.values())

    # No featurizer confirms happiness, and this one takes some animal to be in every image.
    [(name, split)] = summary["splits"].items()
    rejected = (run / "splits" / name / "1.0.0" / "rejected.jsonl").read_text().splitlines()
    happy = [r for r in map(json.loads, rejected) if "happy" in r["question"]]
    assert {r["reason"] for r in happy} <= {"ungrounded", "unsupported"} and happy
    pairs = [(r["question"], r["answers"]) for r in crossvqa.records(run)]
    assert pairs and split["statistics"]["questions"] == len(pairs)
    for record in crossvqa.records(run):
        labels = source.labels[source.row(record["image_id"])]
        assert record["question"] == "What animal is this?" and labels[record["answers"][0]] >= 0.45

    crossvqa.generate(run, {"home": tmp_path / "home"}, tmp_path / "more")
    assert [(r["question"], r["answers"]) for r in crossvqa.records(tmp_path / "more")] == pairs
    asked = crossvqa.Asker(run).ask(record["image_path"])
    assert (record["question"], record["answers"]) in [(p["question"], p["answers"]) for p in asked]
