import json
import shutil

import numpy as np
import pytest

import crossvqa
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.report import studies
from crossvqa.runtime.paths import Path
from crossvqa.studies.adaptation_rows import ROWS
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel

pytestmark = pytest.mark.slow

# One of each way to train.
FEW = ["ViLBERT", "VB+Max-H", "VB+RER", "VB+TL-VCR", "VB+second"]
OWN = """
from __gin__ import dynamic_registration
from crossvqa.models import classifier
from crossvqa.studies import adaptation_rows
from crossvqa.training import steps
adaptation_rows.Adaptation.own_rows = {'mine': @mine/steps.Training()}
mine/steps.Training.model = @classifier.ClassifierConfig()
mine/steps.Training.steps = 4
"""
TINY = [
    "Partitioning.num_devices = 1",
    "TransformerConfig.text_layers = 1",
    "TransformerConfig.width = 16",
    "TransformerConfig.image_width = 16",
    "TransformerConfig.num_regions = 4",
]


def test_rows_train_resume_and_use_a_validated_split(undisturbed, tmp_path, cli):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    reviewed = list(crossvqa.records(run / "splits" / "i_night_qa_clean"))[:20]
    lines = [
        "id,reviewer,relevant,correct,answer",
        *(f"{r['id']},a,yes,no,zebra" for r in reviewed),
    ]
    (tmp_path / "verdicts.csv").write_text("\n".join(lines))
    assert cli("review", run, "--reviewers", 1, "--verdicts", tmp_path / "verdicts.csv")[0] == 0
    (tmp_path / "own.gin").write_text(OWN)
    short = [*TINY, "adaptation/Training.steps = 4", "Adaptation.margins = [1.0]"]
    options = {"gin_files": [tmp_path / "own.gin"], "gin_bindings": short}
    result = crossvqa.study("adaptation", run, rows=[*FEW, "mine"], **options)
    rows = {row["name"]: row for row in result["rows"]}
    assert list(rows) == [*FEW, "mine"] and result["pre_training"] == ["clean"]
    assert (rows["VB+Max-H"]["margin"], rows["VB+second"]["source"]) == (1.0, "blurred")
    assert rows["VB+TL-VCR"]["auxiliary"]["chance"] == pytest.approx(25)
    assert rows["VB+RER"]["paper"]["i_oid_qa_vqa2"] == 44.0
    for row in rows.values():
        assert row["figures"]["i_night_qa_clean"]["value"] == 0  # No model says "zebra".
    lead = rows["mine"]["comparisons"]["ViLBERT"]["shift"]["image"]["value"]
    drops = [rows[name]["figures"]["image"]["value"] for name in ("mine", "ViLBERT")]
    assert lead == pytest.approx(drops[0] - drops[1], abs=0.01)
    assert (
        "the validated i_night_qa_clean, and"
        in studies.build_section("adaptation", result).to_text()
    )
    assert "Figure 7: before and after" in Path(crossvqa.write_report(run)).read_text()

    folder = run / "studies" / "adaptation"
    trained = {name: json.loads((folder / name / "model.json").read_text()) for name in FEW[2:]}
    assert list(trained["VB+RER"]["tasks"]) == ["crossvqa_vqa_clean", "crossvqa_referring_refcocog"]
    assert list(trained["VB+TL-VCR"]["tasks"]) == ["crossvqa_vqa_clean"]
    assert trained["VB+TL-VCR"]["sources"] == ["clean", "vcr"]
    before = (folder / "ViLBERT" / "checkpoint_4").stat().st_mtime_ns
    again = crossvqa.study("adaptation", run, rows=["ViLBERT"], **options)
    assert again["rows"] == [rows["ViLBERT"]]
    assert (folder / "ViLBERT" / "checkpoint_4").stat().st_mtime_ns == before


def test_every_row_beats_the_question_only_model_and_every_head_chance(request):
    if not request.config.getoption("full_size"):
        pytest.skip("it trains twenty models; pass --full_size")
    run = request.getfixturevalue("run")
    result = crossvqa.study("adaptation", run, gin_bindings=TINY[:1])
    assert [row["name"] for row in result["rows"]] == [row.name for row in ROWS]
    for row in result["rows"]:
        assert row["comparisons"]["question_only"]["accuracy"]["i_clean_qa_clean"]["low"] > 0
        if head := row.get("auxiliary"):
            assert head["accuracy"] > head["chance"] + 10


def test_fine_tuning_on_a_second_source_extends_the_vocabulary(scenes, tmp_path, image):
    def train(name, run_file, *more):
        files = ["models/vilbert_small.gin", f"runs/{run_file}.gin"]
        bindings = [f"MIXTURE_OR_TASK_NAME = 'crossvqa_vqa_{name}'", "TRAIN_STEPS = 1", *TINY]
        bindings += [f"MODEL_DIR = '{tmp_path / name}'", "BATCH_SIZE = 8", *more]
        crossvqa.train(files, bindings, data_dir=tmp_path / "data")
        saved = SavedModel(Path(tmp_path / name))
        return saved, saved.load(saved.config, Partitioning(num_devices=1).build_mesh())[1][
            "params"
        ]

    crossvqa.prepare({"home": scenes["clean"]}, tmp_path / "data", recipe="demo")
    first, before = train("home", "pretrain")
    image(tmp_path / "zoo" / "a.png")
    rows = "".join(f"a.png,Which beast {n}?,zebra,train\n" for n in range(50))
    (tmp_path / "zoo" / "q.csv").write_text(f"image,question,answer,split\n{rows}b.png,A?,b,val")
    crossvqa.prepare({"new": tmp_path / "zoo"}, tmp_path / "data", recipe="demo")
    start = f"INITIAL_CHECKPOINT_PATH = '{tmp_path / 'home'}'"
    second, after = train("new", "finetune", start, "LEARNING_RATE = 0.0")
    old, new = first.vocabulary, second.vocabulary
    assert set(new.answers) - set(old.answers) == {"zebra"} and new.answers[0] == "zebra"
    kept = [new.answers.index(answer) for answer in old.answers]
    heads = [np.array(state["answer"]["output"]["kernel"][...]) for state in (before, after)]
    np.testing.assert_array_equal(heads[0], heads[1][:, kept])
    tables = [np.array(state["words"]["pieces"]["table"][...]) for state in (before, after)]
    [[one], [other]] = (vocabulary.tokenizer.encode("color") for vocabulary in (old, new))
    assert one != other
    np.testing.assert_array_equal(tables[0][one], tables[1][other])
    with pytest.raises(InputError, match="another vocabulary"):
        first.check_vocabulary(DataDir(Path(tmp_path / "data")).vocabulary)
