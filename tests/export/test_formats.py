import json
import os
import runpy
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import crossvqa

SPLIT = "i_night_qa_blurred"


def official_accuracy(prediction, references):
    """As the VQA tools do it: a reference is left out by comparing whole records."""
    rests = ([r for r in references if r != left_out] for left_out in references)
    return np.mean([min(1, sum(r["answer"] == prediction for r in rest) / 3) for rest in rests])


def stored(run):
    return json.loads((run / "results" / "classifier.json").read_text())


def test_a_perfect_prediction_scores_100_on_the_vqa_export(run, tmp_path):
    shutil.rmtree(run / "scenes")
    folder = tmp_path / "out" / SPLIT
    crossvqa.export_splits(run, "vqa", folder.parent)
    annotations = json.loads((folder / "v2_mscoco_val2014_annotations.json").read_text())
    rows = annotations["annotations"]
    assert {official_accuracy(r["multiple_choice_answer"], r["answers"]) for r in rows} == {1}
    assert crossvqa.inspect(folder)["splits"]["val"]["images"] == 100
    for word in ("`night`", "`blurred`", "GeneratorConfig", "`leaked`", "No person has checked"):
        assert word in (folder / "README.md").read_text()


@pytest.mark.parametrize(("layout", "key"), [("vqa", "question_id"), ("vizwiz", "image")])
def test_exported_predictions_score_the_same_and_come_back(run, tmp_path, layout, key):
    folders = crossvqa.export_splits(run, layout, tmp_path / "out")
    (tmp_path / "back").mkdir()
    for name, folder in folders.items():
        shutil.copy(f"{folder}/predictions/classifier.json", tmp_path / "back" / f"{name}.json")
    file = tmp_path / "back" / f"{SPLIT}.json"
    assert list(json.loads(file.read_text())[0]) == [key, "answer"]
    scored = crossvqa.score(folders[SPLIT], file, rule=layout)["accuracy"]
    assert scored == pytest.approx(stored(run)["splits"][SPLIT]["accuracy"]["value"])
    result = crossvqa.diagnose(run, predictions=tmp_path / "back", home="clean")
    assert result["shift"] == stored(run)["shift"]


def test_datasets_loads_the_parquet_and_the_hooks_score_it(demo_run, tmp_path):
    import datasets

    folders = crossvqa.export_splits(demo_run[0], "lmms-eval", tmp_path / "out")
    loaded = datasets.load_dataset(folders[SPLIT], split="test", cache_dir=tmp_path / "cache")
    records = list(crossvqa.records(demo_run[0], split=SPLIT))
    assert list(loaded["id"]) == [record["id"] for record in records]
    np.testing.assert_array_equal(loaded[-1]["image"], Image.open(records[-1]["image_path"]))
    assert "import crossvqa" not in (text := (tmp_path / "out" / "utils.py").read_text())
    assert "from crossvqa" not in text
    hooks = SimpleNamespace(**runpy.run_path(tmp_path / "out" / "utils.py"))
    replies = [f"The {records[0]['answers'][0].upper()}.", "banana"]
    marks = [hooks.process_results(loaded[0], [reply])["accuracy"] for reply in replies]
    assert hooks.aggregate(marks) == 0.5


def test_lmms_eval_runs_the_tasks(run, tmp_path):
    if not (program := shutil.which("lmms-eval")):
        pytest.skip("put lmms-eval on PATH (docs/extending.md)")
    crossvqa.export_splits(run, "lmms-eval", tmp_path / "tasks")
    model = [
        "--log_samples",
        "--model=dummy",
        "--model_args=response=Yes.",
        f"--output_path={tmp_path}/out",
    ]
    tasks = ["--tasks=crossvqa_all", f"--include_path={tmp_path}/tasks"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    subprocess.run([program, *model, *tasks], env=os.environ | offline, check=True)
    [theirs] = (json.loads(f.read_text())["results"] for f in tmp_path.rglob("*_results.json"))
    ours = crossvqa.diagnose(run, predictions=tmp_path / "out" / "predictions", home="clean")
    for name, split in ours["splits"].items():
        accuracy = 100 * theirs[f"crossvqa_{name}"]["accuracy,none"]
        assert 5 < split["accuracy"]["value"] == pytest.approx(accuracy)
    accuracy = 100 * theirs["crossvqa_real_blurred"]["accuracy,none"]
    assert ours["real"]["blurred"]["accuracy"]["value"] == pytest.approx(accuracy)
    logs = next(tmp_path.rglob("*_results.json")).parent
    assert crossvqa.diagnose(run, predictions=logs, home="clean")["real"] == ours["real"]


def test_a_folder_in_another_layout_is_not_overwritten(cli, run):
    status, _, err = cli("export", run, "--format=vqa", "--out", run / "splits")
    assert status == 2 and "in another layout" in err
    assert (
        "no split is validated" in cli("export", run, "--format=vqa", "--out=x", "--validated")[2]
    )
