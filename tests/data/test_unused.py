"""What looks like data is used, or else named with the reason."""

import json

import pytest

import crossvqa
from crossvqa import InputError

QUESTIONS = "id,image,question,answer,split\n1,a.png,Color?,red,val\n2,a.png,Size?,big,val\n"
GUESSES = QUESTIONS.replace("red", "wrong").replace("big", "wrong")


@pytest.fixture
def source(image, tmp_path):
    def source(files):
        image(tmp_path / "a.png")
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return source


def test_each_file_that_is_not_used_is_named(cli, source):
    reasons = {
        "more/prices.csv": ("sku,price\n1,2", "no `question` column among 'sku', 'price'"),
        "empty.tsv": ("image\tquestion\n", "has a header and no rows"),
        "about.json": ('{"year": 2020}', "holds no list of records"),
        "old.xls": ("", "save this spreadsheet as XLSX or CSV"),
        "rest.zip": ("", "an archive"),
        "scan.dcm": ("", "not a kind of image that is read"),
        "train.pkl": ("", "not a format that is read"),
        "questions.txt": ("", "a .txt file is read only if it is named"),
    }
    folder = source({"q.csv": QUESTIONS, "README.md": ""} | {n: t for n, (t, _) in reasons.items()})
    status, _, error = cli("inspect", folder)
    assert status == 0 and len(error.splitlines()) == len(reasons)
    for name, (_, reason) in reasons.items():
        assert f"Did not use {folder / name}: {reason}" in error


@pytest.mark.parametrize(
    ("name", "text"),
    [("labels/x.csv", "a,b\n1,2"), ("test/x.json", '{"data": [{"text": "Q?"}]}'), ("x.ods", "")],
)
def test_a_table_and_no_questions_is_an_error(source, name, text):
    with pytest.raises(InputError, match=f"{name}: .*If it holds no questions, move it away"):
        crossvqa.inspect(source({name: text}))


def test_notes_on_each_image_are_not_opened(source, image, tmp_path, caplog):
    for number in range(30):
        image(tmp_path / f"{number}.png")
    crossvqa.inspect(source({f"tables/{number}.csv": "\0" for number in range(30)}))
    assert "and 10 more: each is named after an image" in caplog.text


@pytest.mark.parametrize("name", ["gpt.csv", "predictions.csv", "out/gpt.csv"])
@pytest.mark.parametrize("text", [GUESSES, "id,question,answer\n1,Color?,wrong\n2,Size?,wrong"])
def test_predictions_in_the_source_are_not_its_references(source, name, text):
    folder = source({"questions.csv": QUESTIONS, name: text})
    assert crossvqa.score(folder, folder / name.partition("/")[0])["accuracy"] == 0
    result = crossvqa.diagnose(sources={"shop": folder}, predictions=folder / name)
    assert result["real"]["shop"]["accuracy"]["value"] == 0


def test_nor_are_another_models(source, caplog):
    unanswered = QUESTIONS.replace("big", "")
    folder = source({"questions.csv": unanswered, "model_predictions.csv": GUESSES})
    assert [record["answers"] for record in crossvqa.records(folder)] == [["red"], []]
    assert "model_predictions.csv: it repeats another file's questions" in caplog.text
    (folder / "model_predictions.csv").rename(folder / "gpt.csv")
    with pytest.raises(InputError, match=r"questions\.csv: asks the questions of .*gpt\.csv"):
        crossvqa.inspect(folder)


def test_nor_beside_a_table_without_images(source):
    log = "id,question,answer\n1,Color?,{}"
    folder = source({"questions.csv": log.format("red"), "predictions.csv": log.format("wrong")})
    assert [record["answers"] for record in crossvqa.records(folder)] == [["red"]]


def test_a_table_of_other_questions_is_read_whatever_its_name(source):
    folder = source({"questions.csv": QUESTIONS, "lab_results.csv": GUESSES.replace("?", "s?")})
    assert len(list(crossvqa.records(folder))) == 4


def test_images_or_answers_under_other_headers_are_pointed_out(source, caplog):
    folder = source({"q.csv": "scan,question,truth\na.png,Color?,red"})
    with pytest.raises(InputError, match=r"'scan' holds images; give `columns={'image': 'scan'}`"):
        crossvqa.inspect(folder)
    crossvqa.inspect(folder, columns={"image": "scan"})
    assert "If it is one of 'truth', name it with `columns={'answer': 'HEADER'}`" in caplog.text
    [record] = crossvqa.records(folder, columns={"image": "", "answer": "truth"})
    assert (record["image_id"], record["answers"]) == ("", ["red"])


def test_vizwiz_annotations_and_images_of_two_releases(source, image, tmp_path):
    image(tmp_path / "val" / "VizWiz_val_000000000001.jpg")
    records = [{"image": f"VizWiz_val_0000000{n}.jpg", "question": "What?"} for n in range(3)]
    with pytest.raises(InputError, match=r"val\.json: .* are of different releases"):
        crossvqa.inspect(source({"val.json": json.dumps(records)}))


def test_chartqa(real_data):
    counts = crossvqa.inspect(real_data / "chartqa")["splits"]["test"]
    assert (counts["answered"], counts["images"], counts["missing_images"]) == (1113, 493, 0)
