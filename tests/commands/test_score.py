import json

import pytest

import crossvqa
from crossvqa import InputError


@pytest.mark.parametrize(
    ("name", "source", "rule"),
    [
        ("textvqa", "scoring/textvqa", "vqa"),
        ("textvqa", "scoring/textvqa/textvqa_val_annotations.json", "vqa2016"),
        ("vizwiz", "vizwiz", "vqa"),
    ],
)
def test_matches_the_official_scorer_on_every_question(cli, real_data, name, source, rule):
    expected = json.loads((real_data / "scoring" / f"{name}_expected.json").read_text())[rule]
    predictions = real_data / "scoring" / f"{name}_predictions.json"
    _, output, _ = cli("score", real_data / source, predictions, "--rule", rule, "--json")
    result = json.loads(output)
    assert result["per_question"] == expected["per_question"]
    assert round(result["accuracy"], 2) == expected["accuracy"]
    for answer_type, accuracy in expected.get("per_answer_type", {}).items():
        assert round(result["per_answer_type"][answer_type], 2) == accuracy


@pytest.fixture
def score(tmp_path):
    (tmp_path / "q.csv").write_text(
        "id,image,question,answer,split\n1,a.jpg,Q?,2,val\n2,b.jpg,R?,yes,val\n3,c.jpg,S?,x,train"
    )

    def score(records, lines=False, **options):
        text = "\n".join(map(json.dumps, records)) if lines else json.dumps(records)
        (tmp_path / "p.json").write_text(text, encoding="utf-8-sig")
        return crossvqa.score(tmp_path / "q.csv", tmp_path / "p.json", **options)

    return score


@pytest.mark.parametrize("lines", [False, True])
def test_every_layout_of_predictions(score, lines):
    result = score([{"question_id": 1.0, "answer": 2}, {"image": "b.jpg", "answer": "no"}], lines)
    assert result["per_question"] == {"1": 100, "2": 0}
    assert result["per_answer_type"] == {"number": 100, "yes/no": 0}


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1], "no prediction for 2"),
        ([1, 2, "1"], "record 3: repeats the prediction for 1"),
        ([1, 2, 9], "has no question 9"),
        ([], "holds no predictions"),
    ],
)
def test_a_missing_repeated_or_unknown_id_is_named(score, ids, message):
    with pytest.raises(InputError, match=message):
        score([{"question_id": i, "answer": "x"} for i in ids])


def test_one_part_can_be_picked(score):
    predictions = [{"question_id": i, "answer": "x"} for i in (1, 2, 3)]
    assert score(predictions, split="train")["per_question"] == {"3": 100}


def test_a_table_without_ids_is_scored_by_those_that_inspect_shows(image, tmp_path):
    image(tmp_path / "source" / "photos" / "a.jpg")
    (tmp_path / "source" / "q.csv").write_text("image,question,answer\na.jpg,Color?,red")
    [record] = crossvqa.records(tmp_path / "source")
    (tmp_path / "p.jsonl").write_text(json.dumps({"question_id": record["id"], "answer": "Red"}))
    assert crossvqa.score(tmp_path / "source", tmp_path / "p.jsonl")["accuracy"] == 100
