"""A team's week: a gate on each new model, traffic with no answers, and their own harness."""

import csv
import json
import random
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from shops import is_sideways, make_rows, predict, write, write_sources
from statsmodels.stats.weightstats import DescrStatsW
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import crossvqa
from crossvqa.runs.finished import open_run

NOT_ASKED = "Failed to obtain answer via API"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    return make_rows(folder, "home", 200, sideways=0.02), make_rows(
        folder, "shop", 400, sideways=0.25
    )


@pytest.fixture
def week(cli, capsys, rows, tmp_path):
    """A run that holds the result `prod`, and a function that tests another model on it."""
    flags = write_sources(tmp_path, home=rows[0], shop=rows[1])
    file = write(tmp_path / "model.json", predict(rows[0] + rows[1]))
    run = tmp_path / "run"
    assert cli("diagnose", *flags, "--predictions", file, "--name=prod", "--out", run)[0] == 0

    def diagnose(said, *more, on=(run,)):
        try:
            return cli("diagnose", *on, "--predictions", write(file, said), *more)
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()

    return SimpleNamespace(run=run, diagnose=diagnose, flags=flags)


def test_the_gate_fails_a_worse_model_and_names_what_got_worse(week, rows):
    said = predict(rows[0]) | predict(rows[1], is_sideways)
    status, out, _ = week.diagnose(said, "--baseline=prod", "--json")
    gate = json.loads(out)["baseline"]
    assert (status, gate["name"], gate["regressed"]) == (1, "prod", True)
    assert [one["regressed"] for one in gate["sources"].values()] == [False, True]
    [group] = gate["groups"]
    assert set(group["ids"]) == {f"shop/{row['id']}" for row in rows[1] if is_sideways(row)}
    before = predict(rows[1])
    changes = [
        100 * ((said[r["id"]] == r["answer"]) - (before[r["id"]] == r["answer"])) for r in rows[1]
    ]
    change = gate["sources"]["shop"]["change"]
    assert [change["low"], change["high"]] == pytest.approx(
        DescrStatsW(changes).tconfint_mean(), abs=0.6
    )
    assert week.diagnose(said, "--baseline=prod", "--tolerance=30")[0] == 0


def test_the_gate_passes_an_equal_model_and_fails_a_dead_or_a_crashed_one(week, rows):
    both, elsewhere = rows[0] + rows[1], ("--baseline", week.run / "results/prod.json")
    assert week.diagnose(predict(both), *elsewhere, on=week.flags)[0] == 0
    status, out, _ = week.diagnose(predict(both, lambda _: True), *elsewhere, on=week.flags)
    assert status == 1 and "clearly worse than prod" in out
    crashed = predict(both) | {row["id"]: NOT_ASKED for row in rows[1][:100]}
    status, out, _ = week.diagnose(crashed, *elsewhere, on=week.flags)
    assert status == 1 and "100 questions that it could not be asked" in out


def test_a_baseline_on_other_questions_or_without_answers_is_refused(week, rows, tmp_path):
    changed = [rows[1][0] | {"question": "Who?"}, *rows[1][1:]]
    flags, said = (
        write_sources(tmp_path / "new", home=rows[0], shop=changed),
        predict(rows[0] + changed),
    )
    printed = write(tmp_path / "printed.json", json.loads(week.diagnose(said, "--json")[1]))
    for baseline, on, error in [
        (week.run / "results/prod.json", flags, "answered other questions"),
        ("prd", [week.run], "one of model, prod"),
        (printed, [week.run], "is no stored result"),
    ]:
        status, _, err = week.diagnose(said, "--baseline", baseline, on=on)
        assert status == 2 and error in err
    assert week.diagnose(said, "--tolerance=2")[0] == 2


def test_a_repeated_name_keeps_what_it_replaces_and_tensorboard_has_both(week, rows):
    first, both = (week.run / "results/prod.json").read_bytes(), rows[0] + rows[1]
    for _ in range(2):
        assert week.diagnose(predict(both, slips=0), "--name=prod", "--baseline=prod")[0] == 0
    [kept] = (week.run / "results/earlier").iterdir()
    assert (kept.name, kept.read_bytes()) == ("prod@1.json", first)
    assert week.diagnose(predict(both), "--baseline=prod@1")[0] == 0
    events = EventAccumulator(str(week.run / "results/tensorboard/prod")).Reload()
    before = json.loads(first)["real"]["shop"]["accuracy"]["value"]
    assert [(e.step, e.value) for e in events.Scalars("accuracy/shop")] == [(1, before), (2, 100)]


def test_a_model_that_fails_the_gate_does_not_become_its_baseline(week, rows):
    said = predict(rows[0] + rows[1], is_sideways)
    assert [week.diagnose(said, "--name=prod", "--baseline=prod")[0] for _ in range(2)] == [1, 1]
    assert set(open_run(week.run).read_results()) == {"prod", "prod_worse"}


def test_swapping_two_models_only_changes_the_sign(week, rows):
    said = predict(rows[0] + rows[1], lambda row: row["camera"] == "A")
    some = json.loads(week.diagnose(said, "--name=some", "--max_images=60", "--json")[1])
    whole = json.loads(week.diagnose(predict(rows[0] + rows[1]), "--name=prod", "--json")[1])
    for source, lead in some["comparisons"]["prod"]["real"].items():
        other = whole["comparisons"]["some"]["real"][source]
        assert lead["value"] < 0
        assert list(lead.values()) == pytest.approx([-other[k] for k in ("value", "high", "low")])


def test_traffic_is_asked_then_reviewed_and_then_has_an_accuracy(cli, rows, tmp_path):
    home, shop = rows
    hidden = [{key: row[key] for key in row if key != "answer"} for row in shop]
    flags, run = write_sources(tmp_path, home=home, shop=hidden), tmp_path / "run"
    # It rambles where it is wrong, as it does at home.
    said = predict(home + shop, slips=0.3) | {
        row["id"]: "fish fish fish fish" for row in home + shop if row["camera"] in "AB"
    }
    command = ["diagnose", *flags, "--predictions", write(tmp_path / "p.json", said), "--out", run]
    result = json.loads(cli(*command, "--json")[1])
    real = result["real"]["shop"]
    assert (real["accuracy"], real["drop"], result["causes"]) == (None, None, [])
    assert any(
        word in real["traffic"]["commoner"][0]["name"] for word in ("left", "right", "behind")
    )
    assert "`crossvqa review RUN`" in result["findings"][0]

    file = tmp_path / "sample.csv"
    assert cli("review", run, "--sample=120", "--export", file)[0] == 0
    order = open_run(run).read_plan("shop").order(open_run(run).question_set.traffic["shop"])
    by_image = {row["image"]: row for row in shop}
    truth = {item.id: by_image[item.query.image_path] for item in order}
    chosen = [row["id"] for row in csv.DictReader(file.open(encoding="utf-8-sig"))]
    verdicts = [
        dict(id=key, reviewer="a", relevant="yes", correct="", answer=truth[key]["answer"])
        for key in chosen
    ]
    status, out, _ = cli("review", run, "--verdicts", write(tmp_path / "v.jsonl", verdicts))
    assert status == 0 and "120" in out and "no verdicts" not in out

    strata = open_run(run).read_plan("shop").strata
    sizes, drawn = Counter(strata.values()), Counter(map(strata.get, chosen))
    chances = {one: drawn[one] / sizes[one] for one in sizes}
    assert max(chances.values()) > 1.3 * min(chances.values())
    marks = {key: 100 * (said[row["id"]] == row["answer"]) for key, row in truth.items()}
    expected = np.average(
        [marks[k] for k in chosen], weights=[1 / chances[strata[k]] for k in chosen]
    )
    for again in (command, ["diagnose", run, *command[3:5]]):
        real = json.loads(cli(*again, "--json")[1])["real"]["shop"]
        assert real["accuracy"]["value"] == pytest.approx(expected)
        assert real["accuracy"]["low"] < np.mean(list(marks.values())) < real["accuracy"]["high"]
        assert real["drop"] and real["traffic"]["answered"] == 120
    assert "estimated from the 120 of its 400" in (run / "report.html").read_text()


def test_one_reviewer_against_ten_references_is_no_drop(rows, tmp_path):
    """On both sources the model says what four people in ten would."""
    people = ["cup"] * 4 + ["mug", "pot", "jar", "tin", "jug", "can"]
    sources = {"home": [row | {"answer": people} for row in rows[0]]}
    sources["shop"] = [row | {"answer": None} for row in rows[1]]
    said, run = {row["id"]: "cup" for row in rows[0] + rows[1]}, tmp_path / "run"
    crossvqa.diagnose(sources=sources, predictions=said, out=run)
    crossvqa.review_splits(run, export=(file := tmp_path / "sample.csv"))
    verdicts = [
        dict(id=row["id"], reviewer="a", relevant="", correct="", answer=people[place % 10])
        for place, row in enumerate(csv.DictReader(file.open(encoding="utf-8-sig")))
    ]
    crossvqa.review_splits(run, verdicts=write(tmp_path / "v.jsonl", verdicts))
    result = crossvqa.diagnose(run, predictions=said)
    assert [one["accuracy"]["value"] for one in result["real"].values()] == pytest.approx([100, 40])
    assert result["real"]["shop"]["drop"]["low"] < 0 < result["real"]["shop"]["drop"]["high"]
    assert "as many people's answers" in repr(result)


def test_a_model_is_asked_the_traffic_and_picked_answers_give_no_accuracy(rows, tmp_path):
    hidden, asked = [row | {"answer": None} for row in rows[1]], []

    def model(images, questions):
        asked.extend(questions)
        return ["cup"] * len(questions)

    crossvqa.diagnose(
        sources={"shop": hidden}, model=model, name="m", out=(run := tmp_path / "run")
    )
    assert Counter(asked) == Counter(row["question"] for row in hidden)
    crossvqa.review_splits(run, sample=400, export=(file := tmp_path / "all.csv"))
    picked = random.Random(0).sample(list(csv.DictReader(file.open(encoding="utf-8-sig"))), 100)
    verdicts = [
        dict(id=r["id"], reviewer="a", relevant="", correct="", answer="cup") for r in picked
    ]
    assert crossvqa.review_splits(run, verdicts=write(tmp_path / "v.jsonl", verdicts))[
        "answered"
    ] == {"shop": 100}
    assert crossvqa.diagnose(run, model=model, name="m")["real"]["shop"]["accuracy"] is None


def test_a_harness_may_answer_all_of_a_source_by_id_or_by_place(rows, tmp_path):
    home = [r | {"split": "train" if n % 3 else "val"} for n, r in enumerate(rows[0])]
    shop = [r | {"answer": r["answer"] if n % 5 else None} for n, r in enumerate(rows[1])]
    sources = {"home": home, "shop": shop, "more": make_rows(tmp_path, "more", 40)}
    said = predict(rows[0] + rows[1])
    by_id = {f"{n}/{r['id']}": said.get(r["id"], "cup") for n, own in sources.items() for r in own}
    first = crossvqa.diagnose(sources=sources, predictions=by_id, out=(run := tmp_path / "run"))
    assert [one["questions"] for one in first["real"].values()] == [67, 320, 40]
    for name in ("home", "shop"):
        logged = [
            {"doc_id": n, "input": f"{r['question']}\nAnswer.", "filtered_resps": [said[r["id"]]]}
            for n, r in enumerate(sources[name])
        ]
        write(tmp_path / "logs" / f"2027_samples_{name}.jsonl", logged)
    result = crossvqa.diagnose(run, predictions=tmp_path / "logs")
    assert result["real"]["shop"]["drop"] == first["real"]["shop"]["drop"]
    with pytest.raises(crossvqa.InputError, match=r"no prediction for shop/shop1\b"):
        crossvqa.diagnose(run, predictions={k: v for k, v in by_id.items() if k != "shop/shop1"})


def test_a_run_with_a_grid_takes_the_sources_own_questions_alone(old_run):
    asked = open_run(old_run.run).question_set
    said = {item.id: item.answers[0] for items in asked.real.values() for item in items}
    result = crossvqa.diagnose(old_run.run, predictions=said, home="clean", name="own")
    assert result["estimator"] == "real" and result["real"].keys() == asked.real.keys()
    assert "Results of own" in Path(crossvqa.write_report(old_run.run)).read_text()


def test_the_lmms_eval_export_has_the_real_questions_under_their_rules(rows, tmp_path):
    import datasets

    cases = [
        ({"answer": "100", "rule": "relaxed"}, "104"),
        ({"answer": "100", "rule": "relaxed"}, "106"),
        ({"answer": "invoice", "rule": "anls"}, "invoise"),
        ({"answer": "Cup", "rule": "exact"}, "cup"),
        ({"answer": ["cup"] * 2 + ["mug"] * 8}, "Cup."),
        ({"answer": "dog", "options": ["cat", "dog"]}, "B."),
        ({"answer": "dog", "options": ["cat", "dog"]}, "A"),
    ]
    source = [row | cells for row, (cells, _) in zip(rows[0], cases, strict=False)]
    said = {row["id"]: reply for row, (_, reply) in zip(source, cases, strict=True)}
    ours = crossvqa.diagnose(sources={"home": source}, predictions=said, out=tmp_path / "run")
    [folder] = crossvqa.export_splits(
        tmp_path / "run", "lmms-eval", out := tmp_path / "out"
    ).values()
    docs = datasets.load_dataset(folder, split="test", cache_dir=tmp_path / "cache")
    hooks = SimpleNamespace(**runpy.run_path(out / "utils.py"))
    marks = [hooks.process_results(d, [said[d["id"][5:]]])["accuracy"] for d in docs]
    expected = [100, 0, 600 / 7, 0, 60, 100, 0]
    assert [100 * one["score"] for one in marks] == pytest.approx(expected)
    assert [row["score"] for row in ours.rows] == pytest.approx(expected)
    assert hooks.doc_to_text(docs[5], {"choice_prompt": "{question}"}).endswith("?\nA. cat\nB. dog")
    hooks.aggregate(marks, SimpleNamespace(output_path=tmp_path))
    back = crossvqa.diagnose(tmp_path / "run", predictions=tmp_path / "predictions", name="back")
    assert back["real"] == ours["real"]
    assert "crossvqa_real_home" in (out / "crossvqa_all.yaml").read_text()
