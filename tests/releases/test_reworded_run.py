"""A run that was written with `--reword` still opens.

Commit d345a67 wrote it on drawn scenes, with a writer that puts "So, " before each question, and
diagnosed `answer` on it.
"""

import json
import tarfile
from pathlib import Path

import pytest

import crossvqa
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.trained import read_recipe


@pytest.fixture
def reworded(tmp_path, cache):
    with tarfile.open(Path(__file__).parent / "d345a67" / "reworded.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def answer(images, questions):
    return ["yes" if "Is" in question else "red" for question in questions]


def test_every_command_that_reads_a_run_takes_it(reworded, tmp_path):
    assert all(split.is_reworded for split in FinishedRun(reworded).grid)
    records = list(crossvqa.records(reworded))
    assert len(records) > 500 and all(record["original_id"] for record in records)
    assert 'id="s-model_answer"' in Path(crossvqa.write_report(reworded)).read_text()

    then = json.loads((reworded / "results" / "answer.json").read_text())["real"]["blurred"]
    now = crossvqa.diagnose(reworded, model=answer, name="again", home="clean")["real"]["blurred"]
    assert now["questions"] == 160
    assert now["drop"]["value"] == pytest.approx(then["drop"]["value"])
    assert now["evidence"] == "altered" and "reworded" in now["divisions"]["generated"]["obstacle"]

    own = [r["id"] for r in records if r["id"].startswith("i_clean_qa_clean")]
    rows = [f"{key},a,yes,yes," for key in own[:3]] + [f"{own[3]},a,yes,no,blue"]
    (verdicts := tmp_path / "v.csv").write_text(
        "\n".join(["id,reviewer,relevant,correct,answer", *rows])
    )
    assert crossvqa.review_splits(reworded, verdicts=verdicts, reviewers=1)["reviewers"] == 1
    folders = crossvqa.export_splits(reworded, "vqa", tmp_path / "out")
    cards = {name: Path(folder, "README.md").read_text() for name, folder in folders.items()}
    assert len(cards) == 4 and "People reviewed 4" in cards["i_clean_qa_clean"]
    assert "75.0" in cards["i_clean_qa_clean"]
    assert "not known how right" in cards["i_blurred_qa_clean"]


def test_its_settings_load_but_rewording_cannot_be_asked_for(reworded, caplog):
    assert "Generation.reword = True" in (reworded / "config.gin").read_text()
    assert not read_recipe(FinishedRun(reworded)).generation.include_images
    assert "a writer invents any new pairs" in caplog.text
    with pytest.raises(crossvqa.InputError, match="reword"):
        read_recipe(FinishedRun(reworded), gin_bindings=["Generation.reword = True"])


def test_the_fidelity_study_does_not_compare_its_pairs_with_their_originals(reworded):
    with pytest.raises(crossvqa.InputError, match="reword the very questions"):
        crossvqa.study("fidelity", reworded, models=[answer])
