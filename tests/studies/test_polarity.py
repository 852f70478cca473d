import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

import crossvqa
from crossvqa.config.recipe import load_recipe
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.models.classifier import ClassifierConfig
from crossvqa.models.model import DataInfo
from crossvqa.runtime.paths import Path
from crossvqa.studies import polarity
from crossvqa.studies.polarity import ROWS
from crossvqa.training.steps import overwrite
from crossvqa.training.task_data import TaskReader


def test_every_row_runs_with_its_own_questions_and_a_frozen_phi(run, monkeypatch):
    trained, train_in = {}, polarity.train_in

    def spy(folder, training, data, partitioning):
        saved = train_in(folder, training, data, partitioning)
        runner = saved.build_runner(data.bank, partitioning.build_mesh(), 64)
        trained.setdefault(folder.name, (data, runner, saved))
        return saved

    monkeypatch.setattr(polarity, "train_in", spy)
    short = [
        "Polarity.seeds = 1",
        "classifier/Training.steps = 150",
        "Partitioning.num_devices = 1",
    ]
    result = crossvqa.study("polarity", run, gin_bindings=short)
    rows = {row["name"]: row["figures"]["accuracy"] for row in result["rows"]}
    assert list(rows) == [row.name for row in ROWS] and all(rows.values())
    assert rows["cross-NP"]["low"] > rows["chance-NP"]["value"]
    assert np.sum(list(result["confusion"]["figures"].values())) == pytest.approx(100)

    def answers(name):
        data = trained[name][0]
        return {
            a for task in (*data.train, *data.val) for a in task.columns["targets_pretokenized"]
        }

    for name in ("polar-0", "twins-0", "polar-on-nonpolar-0"):
        assert answers(name) == {b"yes", b"no"}
    assert not answers("nonpolar-0") & {b"yes", b"no"}

    # Φ as stored once f has been trained gives the very inputs that f was trained on.
    (data, before, saved), (head_data, head, _) = trained["polar-0"], trained["nonpolar-on-polar-0"]
    after = saved.build_runner(data.bank, before.mesh, 64)
    jax.tree.map(np.testing.assert_array_equal, nnx.state(before.model), nnx.state(after.model))
    phi = dataclasses.replace(after, model=polarity.FrozenPhi(after.model))
    recomputed = [p["phi"] for p in phi.predict(trained["nonpolar-0"][0].val[0].columns)]
    np.testing.assert_allclose(head_data.val[0].columns["phi"], recomputed, atol=1e-5)
    assert list(nnx.state(head.model)) == ["f"]
    assert "Table II" in Path(crossvqa.write_report(run)).read_text()


def test_a_generated_split_has_polar_and_other_tasks(demo_run, tmp_path):
    split = demo_run[0] / "splits" / "i_night_qa_clean"
    (tmp_path / "log.csv").write_text("question,answer,split\nIs it?,yes,train\nWhat?,red,train\n")
    crossvqa.prepare({"log": tmp_path / "log.csv", "made": split}, tmp_path / "data", recipe="demo")
    found = {}
    for kind in ("polar", "nonpolar", "vqa"):
        reader = TaskReader.open(DataDir(Path(tmp_path / "data")), f"crossvqa_{kind}_made", None)
        found[kind] = reader.read("test")[1][0][0].columns["targets_pretokenized"].tolist()
    assert set(found["polar"]) == {b"yes", b"no"} and not {b"yes", b"no"} & {*found["nonpolar"]}
    assert sorted(found["polar"] + found["nonpolar"]) == sorted(found["vqa"])
    assert len(found["vqa"]) == len(list(crossvqa.records(split)))


def test_the_papers_recipe_starts_from_glove(data_dir, tmp_path):
    (file := tmp_path / "glove.txt").write_text("color . . 9 9 9\ncolor 1 2 3\nzzz 4 5 6\n")
    [recipe], _ = load_recipe("polar", [], [f"GLOVE_PATH = '{file}'"], [])
    training = recipe.classifier
    assert (training.optimizer, training.learning_rate) == ("adamax", 2e-3)
    assert (training.model.num_regions, recipe.preparation.sizes.answers) == (36, 3129)
    vocabulary = DataDir(Path(data_dir)).vocabulary
    with pytest.raises(InputError, match="known word and 300 numbers"):
        training.model.first_weights(vocabulary)
    config = ClassifierConfig(3, 4, 4, 4, glove=str(file))
    model = config.build(DataInfo.of(vocabulary, np.ones((2, 2, 4))), nnx.Rngs(0))
    nnx.update(
        model, overwrite({"params": nnx.state(model)}, config.first_weights(vocabulary))["params"]
    )
    [piece] = vocabulary.tokenizer.encode("color")
    np.testing.assert_allclose(model.phi.question.words(np.array(piece)), [1, 2, 3], rtol=1e-6)
