import collections
import json
import os
import pickle

import pytest

import crossvqa
from crossvqa.errors import InputError

# As Python 2 writes a list of dicts: `S` is a byte string, and `V` a unicode one.
PYTHON_2 = (
    b"(lp0\n(dp1\nS'ann_id'\nI7\nsS'image_id'\nI42\nsS'split'\nS'val'\n"
    b"sS'file_name'\nS'COCO_train2014_000000000042_7.jpg'\n"
    b"sS'sentences'\n(lp2\n(dp3\nS'sent_id'\nI5\nsS'sent'\nVthe caf\xe9 sign\nsasa."
)
QUESTION = {
    "img_fn": "film/a@0.jpg",
    "objects": ["person", "car", "person"],
    "question": ["Why", "are", [0, 2], "here", "?"],
    "answer_choices": [["To", "see", [1], "."], ["b"], ["c"], ["d"]],
    "answer_label": 0,
    "rationale_choices": [["e"], ["f"], ["g"], ["h"]],
    "rationale_label": 3,
}


def test_the_real_gqa_sample_reads_as_plain_json_does(real_data):
    file = real_data / "formats" / "gqa_questions.json"
    expected = json.loads(file.read_bytes())
    found = {r["id"]: (r["image_id"], r["question"], *r["answers"]) for r in crossvqa.records(file)}
    assert found == {k: (q["imageId"], q["question"], q["answer"]) for k, q in expected.items()}


def test_gqa_keeps_leading_zeros_and_prefers_the_balanced_files(tmp_path, image):
    asked = {"imageId": "007", "question": "Who?", "answer": "man"}
    (tmp_path / "val_balanced_questions.json").write_text(json.dumps({"0012": asked}))
    (tmp_path / "val_all_questions.json").write_text(json.dumps({"0012": asked, "13": asked}))
    file = image(tmp_path / "images" / "007.jpg")
    [found] = crossvqa.records(tmp_path)
    assert (found["id"], found["image_path"], found["split"]) == ("0012", str(file), "val")
    (tmp_path / "val_balanced_questions.json").write_text(json.dumps({"0012": {"imageId": "007"}}))
    with pytest.raises(InputError, match="question 0012: has no 'question'"):
        crossvqa.inspect(tmp_path)


@pytest.fixture
def refs(tmp_path, image):
    image(tmp_path / "train2014" / "COCO_train2014_000000000042.jpg")
    instances = {
        "images": [{"id": 42, "width": 200, "height": 100}],
        "annotations": [{"id": 7, "image_id": 42, "bbox": [20, 50, 100.0, 25]}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    return tmp_path / "refs(umd).p"


def test_refcocog_from_python_2(refs):
    refs.write_bytes(PYTHON_2)
    refs.with_name("refs(google).p").write_bytes(PYTHON_2.replace(b"I5", b"I6"))
    [found] = crossvqa.records(refs.parent)
    assert (found["query"], found["box"]) == ("the café sign", (0.1, 0.5, 0.6, 0.75))
    assert (found["image_id"], found["split"], found["question"]) == ("42", "val", "")
    assert found["image_path"].endswith("42.jpg")


def test_a_pickle_of_anything_but_plain_data_is_refused(refs, cli):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(refs.with_name("made")),)

    contents = [pickle.dumps([x], n) for x in (Call(), collections.OrderedDict()) for n in (0, 5)]
    for content in [*contents, PYTHON_2[:40], b"", b"\x80\x02P1\n."]:
        refs.write_bytes(content)
        status, _, error = cli("inspect", refs.parent)
        assert status == 2 and "refs(umd).p" in error and "plain data" in error
    assert not refs.with_name("made").exists()


def test_vcr_gives_a_choice_of_answer_and_one_of_rationale(tmp_path, image):
    image(tmp_path / "vcr1images" / "film" / "a@0.jpg")
    unlabelled = {k: v for k, v in QUESTION.items() if not k.endswith("label")}
    (tmp_path / "train.jsonl").write_text(json.dumps(QUESTION) + "\n\n")
    (tmp_path / "test.jsonl").write_text(json.dumps(unlabelled))
    answer, rationale, test = crossvqa.records(tmp_path)
    assert answer["query"] == "Why are person 1 and person 3 here ?" and answer["image_path"]
    assert (answer["choices"][0], answer["right_choice"]) == ("To see car 2 .", 0)
    assert rationale["query"].endswith("? To see car 2 .") and rationale["right_choice"] == 3
    assert test["split"] == "test" and "right_choice" not in test


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer_label": 4}, "one of them"),
        ({"answer_label": float("inf")}, "infinity"),
        ({"question": [[3]]}, "points at object 3"),
    ],
)
def test_a_bad_vcr_record_is_named(tmp_path, change, message):
    (tmp_path / "val.jsonl").write_text(f"{json.dumps(QUESTION)}\n{json.dumps(QUESTION | change)}")
    with pytest.raises(InputError, match=rf"val\.jsonl, line 2: .*{message}"):
        crossvqa.inspect(tmp_path)
