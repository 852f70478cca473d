"""Predictions as people and other tools write them."""

import json

import pandas as pd
import pytest

import crossvqa
from crossvqa import InputError

ROWS = [("101", "a.png", "Color?", "blue", "blue"), ("102", "a.png", "Count?", "3", "4")]
ROWS += [("103", "b.png", "Price?", "1.50", "1.50")]
SCORES = {"101": 100, "102": 0, "103": 100}
TABLE = pd.DataFrame(ROWS, columns=["index", "image", "question", "answer", "prediction"])


def lines(make):
    def write(file):
        file.write_text("\n".join(json.dumps(make(n, *row)) for n, row in enumerate(ROWS)))

    return write


def columns(**names):
    return TABLE[list(names.values())].set_axis(list(names), axis=1)


def lmms_eval(number, key, image, question, answer, reply):
    prompt = f"{question.upper()}\nAnswer in one word."
    return {"doc_id": number, "target": answer, "filtered_resps": reply, "input": prompt}


WRITERS = {
    "p.csv": columns(question_id="index", answer="prediction").to_csv,
    "by_question.csv": columns(Image="image", question="question", answer="prediction").to_csv,
    "p.parquet": columns(id="index", response="prediction").to_parquet,
    "map.json": lambda f: f.write_text(json.dumps({row[0]: row[-1] for row in ROWS})),
    "under_a_key.json": lambda f: f.write_text(
        json.dumps({"model": "m", "results": [{"questionId": r[0], "answer": r[-1]} for r in ROWS]})
    ),
    "answer_id.jsonl": lines(lambda n, *r: {"question_id": r[0], "answer": r[-1], "answer_id": n}),
    "llava.jsonl": lines(
        lambda n, *r: {"question_id": int(r[0]), "prompt": r[2], "text": r[-1], "answer_id": "x"}
    ),
    "vlmevalkit.xlsx": lambda f: TABLE.drop(columns="image").to_excel(f, index=False),
    "lmms_eval.jsonl": lines(lmms_eval),
    "lmms_eval_with_ids.jsonl": lines(
        lambda n, *r: {
            "doc_id": 9 - n,
            "filtered_resps": [r[-1]],
            "submission": {"question_id": r[0]},
        }
    ),
}


@pytest.fixture
def source(image, tmp_path):
    for name in ("a.png", "b.png"):
        image(tmp_path / "source" / "photos" / name)
    file = tmp_path / "source" / "val.csv"
    columns(id="index", image="image", question="question", answer="answer").to_csv(
        file, index=False
    )
    return file


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_scores_the_same(source, name, tmp_path):
    WRITERS[name](file := tmp_path / name)
    assert crossvqa.score(source, file)["per_question"] == SCORES
    result = crossvqa.diagnose(sources={"shop": source}, predictions=file)
    assert result["real"]["shop"]["accuracy"]["value"] == pytest.approx(200 / 3)


def test_lmms_evals_order_is_checked_and_its_summary_passed_over(source, tmp_path, caplog):
    (out := tmp_path / "out").mkdir()
    (out / "1_results.json").write_text('{"results": {"task": {"acc": 1}}, "date": "1"}')
    lines(lmms_eval)(out / "1_samples_task.jsonl")
    assert crossvqa.score(source, out)["per_question"] == SCORES and "1_results.json" in caplog.text
    lines(lambda n, *row: lmms_eval(2 - n, *row))(out / "1_samples_task.jsonl")
    with pytest.raises(InputError, match="by `doc_id` the prompts are those of no part"):
        crossvqa.score(source, out)


def test_a_reference_never_passes_for_the_prediction(source, tmp_path):
    columns(id="index", answer="answer", output="prediction").to_csv(file := tmp_path / "p.csv")
    with pytest.raises(InputError, match=r"p\.csv.*give `columns={'prediction': 'output'}` or"):
        crossvqa.score(source, file)
    assert crossvqa.score(source, file, columns={"prediction": "output"})["per_question"] == SCORES


@pytest.mark.parametrize(
    ("reference", "reply"),
    [("2.0", "2"), ("2", 2.0), ("True", "yes"), ("no", False), ("TRUE", "true")],
)
@pytest.mark.parametrize("other", ["", "red"])
def test_what_a_data_frame_respelt_still_matches(reference, reply, other, tmp_path):
    (file := tmp_path / "val.csv").write_text(
        f"id,question,answer\n1.0,Q?,{reference}\n2.0,R?,{other}"
    )
    (tmp_path / "p.json").write_text(json.dumps({1: reply, 2: "red"}))
    result = crossvqa.score(file, tmp_path / "p.json")
    assert result["accuracy"] == 100 and "1" in result["per_question"]
    assert ("no answer: 1 questions of val" in str(result["warnings"])) == (not other)


def test_score_finds_the_answers_in_sentences_unless_a_rule_is_named(source):
    replies = {"101": "The color is blue.", "102": "There are four.", "103": "1.50"}
    result = crossvqa.score(source, replies)
    assert (result["rule"], result["per_question"]) == ("chat", SCORES)
    assert crossvqa.score(source, replies, rule="normalized")["per_question"]["101"] == 0


def test_each_source_may_have_a_file_of_its_own(cli, image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, color, second in (("home", "red", "red"), ("shop", "blue", "green")):
        image(tmp_path / name / "a.png", color)
        rows = f"id,image,question,answer\n1,a.png,Color?,{color}\n2,a.png,Hue?,{color}"
        (tmp_path / name / "q.csv").write_text(rows)
        (tmp_path / f"blip_{name}.json").write_text(json.dumps({1: color, 2: second}))
        full = {f"{name}/1": color, f"{name}/2": second}
        (tmp_path / f"lr=1_{name}.json").write_text(json.dumps(full))

    def diagnose(*files):
        sources = ["--source=home=home", "--source=shop=shop", "--json"]
        status, output, errors = cli("diagnose", *sources, *(f"--predictions={f}" for f in files))
        return errors if status else json.loads(output)

    named = diagnose("shop=blip_shop.json", "home=blip_home.json")
    assert (named["name"], named["real"]["shop"]["drop"]["value"]) == ("blip", 50)
    assert diagnose("lr=1_home.json", "lr=1_shop.json")["real"] == named["real"]
    files = {name: f"blip_{name}.json" for name in ("home", "shop")}
    assert crossvqa.diagnose(sources={n: n for n in files}, predictions=files) == named
    assert "give --predictions SOURCE=FILE" in diagnose(*files.values())
    assert "repeats the prediction for home/1" in diagnose("lr=1_home.json", "lr=1_home.json")
    assert "shops is none of the sources" in diagnose("shops=blip_shop.json")
    assert "no prediction for shop/1" in diagnose("home=blip_home.json")
    assert "or for none" in diagnose("home=blip_home.json", "lr=1_shop.json")


def test_what_infer_writes_is_diagnosed_on_the_part_that_prepare_held_out(image, tmp_path):
    (answers := tmp_path / "answers").mkdir()
    sources, sizes = {name: tmp_path / name for name in ("home", "shop")}, {}
    for blue, (name, folder) in enumerate(sources.items()):
        for number in range(30):
            image(folder / f"{name}{number}.png", (8 * number, 0, 255 * blue))
        rows = (f"{number},{name}{number}.png,Color?,{name}\n" for number in range(30))
        (folder / "q.csv").write_text("id,image,question,answer\n" + "".join(rows))
    crossvqa.prepare(sources, data := tmp_path / "data", recipe="demo")
    for name in sources:
        held_out = map(json.loads, (data / name / "val.jsonl").read_text().splitlines())
        rows = [{"inputs": {"id": one["id"], "image_source": name}} for one in held_out]
        text = "\n".join(json.dumps(row | {"prediction": "home"}) for row in rows)
        (answers / f"{name}-predict.jsonl-00000-of-00001").write_text(text)
        sizes[name] = len(rows)

    with pytest.raises(InputError, match=r"no prediction for .* with `split='val'`"):
        crossvqa.diagnose(sources=sources, predictions=answers)
    real = crossvqa.diagnose(sources=sources, predictions=answers, split="val")["real"]
    assert {name: one["questions"] for name, one in real.items()} == sizes
    assert real["shop"]["drop"]["value"] == 100


def test_ids_that_start_again_in_each_part(tmp_path):
    for part in ("test", "val"):
        (tmp_path / f"{part}.csv").write_text(f"id,image,question,answer\n1,{part}.png,Q?,{part}")
    (file := tmp_path / "p.json").write_text('{"1": "val"}')
    assert "val has these ids too" in crossvqa.score(tmp_path, file)["warnings"][0]
    assert crossvqa.score(tmp_path, file, split="val")["accuracy"] == 100


def test_every_question_is_asked_or_counted_with_its_reason(source, tmp_path):
    rows = "104,c.png,Q?,x,\n105,a.png,R?,,\n106,,S?,x,val\n107,t.png,T?,x,train\n"
    source.write_text(source.read_text().replace("answer", "answer,split") + rows)
    WRITERS["p.csv"](file := tmp_path / "p.csv")
    result = crossvqa.diagnose(sources={"shop": source}, predictions=file)
    reasons = ("missing_image", "no_answer", "no_image", "train_part")
    assert result["left_out"] == {"shop": dict.fromkeys(reasons, 1)}
    assert "1 whose image is missing" in str(result["warnings"])
