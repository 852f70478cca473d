"""The generator study, on the demo."""

import json
import shutil

import pytest

from crossvqa.report import studies
from crossvqa.studies.generator_rows import ROWS

# One of each kind of network, target and pre-training.
FEW = ["V-IC2Q", "MI-IA2Q", "IA2QA", "IA2QA-pre", "IÃP2QÃ"]


@pytest.fixture(scope="module")
def result(start, undisturbed, full_size, tmp_path_factory):
    run = shutil.copytree(undisturbed, tmp_path_factory.mktemp("study") / "run")
    options = ["--gin.TRAIN_STEPS=300"] if full_size else ["--gin.TRAIN_STEPS=100", "--rows", *FEW]
    start("study", "generator", run, "--gin.EVAL_PERIOD=1000", *options).finish()
    return json.loads((run / "studies" / "generator" / "results.json").read_text())


def test_rows_learn_and_a_true_prefix_helps(result, full_size):
    rows = {row["name"]: row for row in result["rows"]}
    assert list(rows) == ([row.name for row in ROWS] if full_size else FEW)
    assert all(row["figures"]["bleu_1"] > 0.5 for row in rows.values())
    best = rows["IÃP2QÃ"]
    assert best["figures"]["oracle_cider"] > best["predicted"]["clean"]["oracle_cider"]
    assert (best["controls"], best["pre_training"]) == ("true", "captions of clean")
    assert best["paper"]["bleu_4"] == 0.4474 and rows["IA2QA"]["pre_training"] is None
    assert best["predicted"]["night"]["bleu_1"] is None
    assert rows["MI-IA2Q"]["figures"]["answer_strength"] is None


def test_each_split_lies_nearer_its_own_style(result):
    found = {(d["questions"], d["style"]): d["unigram_divergence"] for d in result["divergence"]}
    for style, other in (("clean", "blurred"), ("blurred", "clean")):
        assert 2 * found[f"i_night_qa_{style}", style] < found[f"i_night_qa_{style}", other]
    assert "predicted" in studies.build_section("generator", result).to_text()
