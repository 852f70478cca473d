import json

import pytest

import crossvqa


@pytest.fixture
def read(tmp_path):
    def read(text, name="q.csv"):
        (tmp_path / name).write_text(text)
        return list(crossvqa.records(tmp_path / name))

    return read


@pytest.mark.parametrize(
    "table",
    [
        "question,options,answer\nQ?,cat|dog,dog",
        "question,Choices,answer\nQ?,\"['A. cat', 'B. dog']\",b",
        "question,B,A,C,answer\nQ?,dog,cat,,(B)",
        "question,Option A,Option B,answer\nQ?,cat,dog,B. dog",
        "question,choice_1,choice_2,answer\nQ?,cat,dog,Dog",
    ],
)
def test_every_layout_of_options(read, table):
    [record] = read(table)
    assert (record["choices"], record["answers"]) == (("cat", "dog"), ["dog"])


def test_a_list_in_json_and_a_rule(read):
    row = {"question": "Q?", "options": [1, 2.5], "answer": 2.5, "Rule": "Choice"}
    [record] = read(json.dumps(row), "q.jsonl")
    assert (record["choices"], record["answers"], record["rule"]) == (
        ("1", "2.5"),
        ["2.5"],
        "choice",
    )


def test_columns_that_do_not_fit_are_reported_and_lose_no_question(read, caplog):
    records = read("question,options,answer,rule\nQ?,cat|dog,ox,\nR?,,ox,house rule 4")
    assert [(r["answers"], r.get("choices"), r.get("rule")) for r in records] == [
        (["ox"], None, None)
    ] * 2
    assert "line 2: the answer 'ox' is neither" in caplog.text and "of 2 rows" in caplog.text
    with pytest.raises(crossvqa.InputError, match="line 2: the answer 'ox'"):
        read("question,options,answer,rule\nQ?,cat|dog,ox,choice")


def test_score_follows_the_tables_rules(read, tmp_path):
    read("id,question,answer,options,rule\n1,Q?,100,,relaxed\n2,R?,B,x|y,\n3,S?,two,,")
    rows = [{"id": n + 1, "answer": answer} for n, answer in enumerate(["104", "B", "2"])]
    (file := tmp_path / "p.json").write_text(json.dumps(rows))
    result = crossvqa.score(tmp_path / "q.csv", file)
    assert (result["rule"], result["accuracy"]) == ("mixed", 100)
    assert result["rules"] == {"relaxed": 1, "choice": 1, "normalized": 1} and result["warnings"]
    marks = crossvqa.score(tmp_path / "q.csv", file, rule="exact")["per_question"]
    assert marks == {"1": 0, "2": 100, "3": 0}
