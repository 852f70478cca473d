"""docs/seqio-project.md, followed outside the checkout with the wheel."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import crossvqa
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.runtime import paths
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "seqio-project.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S)
FILES = dict(re.fullmatch(r"# (\S+)\n(.*)", t, re.S).groups() for k, t in BLOCKS if k != "bash")


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project" / "runs").mkdir(parents=True)
    for name, text in FILES.items():
        (folder.parent / name).write_text(text)
    return folder.parent


def test_the_page_trains_a_model_and_the_evaluator_agrees_with_diagnose(project, run, python):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", project.parent / "dist", cwd=ROOT)
    [wheel] = (project.parent / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(site := project.parent / "site")
    run.rename(project / "runs" / "demo")
    script = "\n".join(text for kind, text in BLOCKS if kind == "bash")
    found = {"PYTHONPATH": str(site), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=project, env=os.environ | found, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]

    job = json.loads((project / "runs/mine/model.json").read_text())
    assert job["training"]["optimizer"]["name"] == "optax.adafactor" and len(job["tasks"]) == 2
    printed = dict(re.findall(r"(?m)^crossvqa_vqa_grid_(\w+) ([\d.]+)$", done.stdout))
    cell = r" +([\d.]+) \([^)]*\)"
    rows = re.findall(rf"(?m)^(clean|blurred|night){cell}{cell}$", done.stdout)
    styles = list(enumerate(("clean", "blurred"), 1))
    grid = {f"i_{row[0]}_qa_{style}": row[n] for row in rows for n, style in styles}
    assert len(printed) == 6 and printed == grid
    assert float(printed["i_clean_qa_clean"]) > 55  # The question alone gives about 42.


def test_the_model_serves_as_a_runs_classifier_and_gets_a_question_only_one(
    project, old_run, monkeypatch
):
    monkeypatch.syspath_prepend(project)
    (project / "mine.gin").write_text(
        "from __gin__ import dynamic_registration\nimport my_model\n"
        "from crossvqa.training import steps\nclassifier/steps.Training.model = @my_model.Config()"
    )
    options = {"gin_files": [project / "mine.gin"], "gin_bindings": old_run.settings}
    summary = crossvqa.demo(old_run.run, **options)
    assert set(summary["results"]) == {"classifier", "question_only"}

    bank = FeatureBank.of([DataDir(paths.as_path(old_run.run / "data")).open_source("clean")])
    asked = {"inputs": np.full((8, 4), 9, np.int32), "answer_ids": np.ones((8, 1), np.int32)}
    asked["answer_scores"] = np.ones((8, 1), np.float32)
    for name, sees in (("classifier", True), ("question_only", False)):
        saved = SavedModel(paths.as_path(old_run.run / "models" / name))
        runner = saved.build_runner(bank, Partitioning().build_mesh(), 8)
        one, other = (
            runner.compute_metrics(asked | {"row": np.full(8, row)})["loss"] for row in (0, 1)
        )
        assert (one != other) == sees
