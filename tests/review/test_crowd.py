import csv
import json

import numpy as np
import pytest

import crossvqa
from crossvqa.review.rates import measure_agreement
from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path

HEADER = "id,reviewer,relevant,correct,answer\n"


@pytest.fixture
def sample(cli, run, tmp_path):
    assert cli("review", run, "--export", tmp_path / "sample.csv", "--sample=40")[0] == 0
    with open(tmp_path / "sample.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def send(cli, run, lines, *flags):
    (file := run.parent / "verdicts.csv").write_text(HEADER + "\n".join(lines))
    status, out, err = cli("review", run, "--verdicts", file, "--json", *flags)
    return json.loads(out) if status == 0 else err


def diagnose(run):
    """A model that always gives the generated answer."""
    rows = [{"id": r["id"], "answer": r["answers"][0]} for r in crossvqa.records(run)]
    (file := run.parent / "echo.json").write_text(json.dumps(rows))
    return crossvqa.diagnose(run, predictions=file, home="clean", interval=5)


def test_a_round_trip_corrects_the_accuracy_and_repeats_harmlessly(cli, run, sample, tmp_path):
    assert len(sample) == 240 and (tmp_path / sample[0]["image"]).is_file()
    # In turns of six, each split gets the same verdicts: of 40, 10 irrelevant and 10 wrong.
    kinds = ["No,,", "yes,NO,hexagon", "yes,yes,", "yes, Yes,"]
    lines = [f"{row['id']},A,{kinds[n // 6 % 4]}" for n, row in enumerate(sample)]
    result = send(cli, run, lines)
    split = result["splits"]["i_night_qa_clean"]
    assert split["question_relevance"]["value"] == 75
    assert split["answer_correctness"]["value"] == pytest.approx(200 / 3)
    assert split["seen"]["reviewed"] + split["unseen"]["reviewed"] == 40
    files = [*run.glob("splits/*/*/*"), run / "review" / "verdicts.sqlite"]
    before = [file.read_bytes() for file in files]
    assert send(cli, run, lines) == result and [file.read_bytes() for file in files] == before
    found = diagnose(run)
    assert found["estimator"] == "prediction_powered"
    assert found["splits"]["i_night_qa_clean"]["accuracy"]["value"] == pytest.approx(200 / 3)
    assert found["checks"]["uncorrected"]["accuracy"]["i_night_qa_clean"]["value"] == 100
    assert "Table 10" in Path(crossvqa.write_report(run)).read_text()

    import tensorflow_datasets as tfds

    validated = tfds.load("i_night_qa_clean:1.1.0", data_dir=str(run / "splits"), split="test")
    answers = [example["answers"][0] for example in validated.as_numpy_iterator()]
    assert (len(answers), answers.count(b"hexagon")) == (30, 10)
    folders = crossvqa.export_splits(run, "vizwiz", tmp_path / "out", validated=True)
    assert "validated version" in Path(folders["i_night_qa_clean"], "README.md").read_text()


def test_only_peoples_verdicts_on_the_random_sample_correct(cli, run, sample):
    drawn = [row["id"] for row in sample]
    others = [r["id"] for r in crossvqa.records(run) if r["id"] not in drawn][::10]
    result = send(cli, run, [f"{key},judge,no,," for key in drawn], "--by_model")
    assert result["reviewers"] == 0 and not list(run.glob("splits/*/1.1.0"))
    assert result["model_labelled"]["splits"]["i_night_qa_clean"]["reviewed"] == 40
    picked_over = [key for n, key in enumerate(drawn) if n // 6 % 2]
    result = send(cli, run, [f"{key},a,yes,no,hexagon" for key in others + picked_over])
    assert result["splits"]["i_night_qa_clean"]["reviewed"] > 40
    assert diagnose(run)["estimator"] == "generated"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("i_x-1,b,yes,yes,", "line 3: the run has no question with the id 'i_x-1'"),
        ("{},b,yep,yes,", "line 3: `relevant` is 'yep'"),
        ("{},,yes,yes,", "line 3: a reviewer needs a name"),
        ("{},A,no,,", "line 3: a has given"),
        ("{},b,yes,no,The {}.", "line 3: `correct` is no, but `answer` repeats the generated one"),
    ],
)
def test_one_bad_row_refuses_the_file(cli, run, sample, line, message):
    key, answer = sample[0]["id"], sample[0]["generated_answer"]
    assert message in send(cli, run, [f"{key},a,yes,yes,", line.format(key, answer)])
    assert VerdictStore(Path(run)).read_verdicts() == []


def test_a_filled_in_export_is_not_overwritten(cli, run, sample, tmp_path):
    file = tmp_path / "sample.csv"
    file.write_bytes(file.read_bytes().replace(b",,,,", b",a,no,,", 1))
    assert "may hold verdicts" in cli("review", run, "--export", file)[2]
    assert "Judged by people (1)" in cli("review", run, "--verdicts", file)[1]


def test_kappa_is_statsmodels():
    from statsmodels.stats import inter_rater

    rng = np.random.default_rng(0)
    votes = np.where(
        rng.random((50, 3)) < 0.6, rng.integers(3, size=(50, 1)), rng.integers(3, size=(50, 3))
    )
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(votes)[0])
    assert measure_agreement(votes.astype(str).tolist())["kappa"] == pytest.approx(expected)
