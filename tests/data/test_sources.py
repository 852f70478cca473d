import json

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.data.sources import read_source


def write_vqa(folder, part, ids, annotated=None):
    folder.mkdir(parents=True, exist_ok=True)
    questions = [{"question_id": i, "image_id": i // 10, "question": f"Q{i}?"} for i in ids]
    file = folder / f"v2_OpenEnded_mscoco_{part}_questions.json"
    file.write_text(json.dumps({"questions": questions}))
    if annotated:
        votes = [{"answer": "yes", "answer_id": 1}]
        annotations = [{"question_id": i, "answers": votes} for i in annotated]
        (folder / f"v2_mscoco_{part}_annotations.json").write_text(
            json.dumps({"annotations": annotations})
        )
    return file


def counts(path):
    keys = ("questions", "images", "missing_images", "unreadable_images")
    return {n: [s[key] for key in keys] for n, s in crossvqa.inspect(path)["splits"].items()}


def test_a_vqa_download(image, tmp_path):
    write_vqa(tmp_path, "train2014", [10, 11, 20, 30], [10, 11, 20, 30])
    write_vqa(tmp_path, "test2015", [40, 41])
    write_vqa(tmp_path, "test-dev2015", [40])
    image(tmp_path / "train2014" / "COCO_train2014_000000000001.jpg")
    (tmp_path / "train2014" / "COCO_train2014_000000000002.jpg").write_text("")
    image(tmp_path / "test2017" / "000000000004.jpg")
    assert counts(tmp_path) == {"train": [4, 1, 1, 1], "test": [2, 1, 0, 0]}
    assert counts(tmp_path / "v2_mscoco_train2014_annotations.json") == {"train": [4, 1, 1, 1]}


@pytest.mark.parametrize(
    ("ids", "annotated", "message"),
    [
        ([1, 2], [1], "record 2: question 2 has no annotation"),
        ([1], [1, 2], "annotates 2"),
        ([1, 1], [1], "record 2: repeats question_id 1"),
    ],
)
def test_questions_and_annotations_must_agree(ids, annotated, message, tmp_path):
    write_vqa(tmp_path, "val2014", ids, annotated)
    with pytest.raises(InputError, match=message):
        read_source([tmp_path])


def test_a_cut_download_is_named(tmp_path):
    file = write_vqa(tmp_path, "val2014", [1])
    file.write_text(file.read_text()[:-9])
    with pytest.raises(InputError, match=f"{file.name}: .*line 1"):
        read_source([tmp_path])


def test_vizwiz_joins_on_the_whole_name_and_skips_archive_litter(image, tmp_path):
    records = [
        {"image": f"VizWiz_val_0000000{n}.jpg", "question": "What?", "answers": [{"answer": ""}]}
        for n in (1, 2)
    ]
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "Annotations" / "val.json").write_text(json.dumps(records))
    (tmp_path / "Annotations" / "._val.json").write_bytes(b"\0\5\x16")
    image(tmp_path / "val" / "VizWiz_val_00000001.jpg")
    image(tmp_path / "val" / "._VizWiz_val_00000001.jpg")
    image(tmp_path / "val" / "VizWiz_val_000000000002.jpg")
    assert [bool(r["image_path"]) for r in crossvqa.records(tmp_path)] == [True, False]
    assert counts(tmp_path / "Annotations" / "val.json") == {"val": [2, 1, 1, 0]}


def test_paths_of_one_source_share_images_and_count_a_question_once(image, tmp_path):
    write_vqa(tmp_path / "a", "train2014", [10, 11], [10, 11])
    write_vqa(tmp_path / "b", "train2014", [11, 12], [11, 12])
    file = image(tmp_path / "c" / "COCO_train2014_000000000001.jpg")
    examples = read_source([tmp_path / name for name in "abc"])
    assert [(e.id, e.image_path) for e in examples] == [(i, str(file)) for i in ("10", "11", "12")]


def test_namesakes_in_two_folders_stay_apart(image, tmp_path):
    for name, color in (("a", "red"), ("b", "blue")):
        image(tmp_path / name / "1.png", color)
        (tmp_path / name / "q.csv").write_text(f"id,image,question,answer\n1,1.png,Color?,{color}")
    examples = read_source([tmp_path / "a", tmp_path / "b"])
    assert len({e.id for e in examples}) == len({e.image_id for e in examples}) == 2
    assert [(e.answers, e.image_path) for e in examples] == [
        (("red",), str(tmp_path / "a" / "1.png")),
        (("blue",), str(tmp_path / "b" / "1.png")),
    ]


def test_without_parts_whole_images_are_held_out(tmp_path):
    rows = [f"{n}.jpg,Q{k}?" for n in range(500) for k in range(2)]
    (tmp_path / "q.csv").write_text("\n".join(["image,question", *rows]))
    examples = read_source([tmp_path])
    train, val = ({e.image_id for e in examples if e.part == part} for part in ("train", "val"))
    assert not train & val
    assert len(train) + len(val) == 500
    assert 70 < len(val) < 130


def test_an_empty_source_is_refused(tmp_path):
    with pytest.raises(InputError, match="no images and no questions"):
        read_source([tmp_path])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vqa2", {"train": [4267, 2516, 0, 0], "val": [393, 179, 0, 0]}),
        ("vizwiz", {"train": [20523, 0, 20523, 0], "val": [4319, 51, 4268, 0]}),
        ("open_images", {"test": [0, 190, 0, 0]}),
        ("coco_captions", {"val": [0, 1109, 0, 0]}),
    ],
)
def test_real_downloads(real_data, name, expected):
    assert counts(real_data / name) == expected


def test_real_captions_are_one_line_each(real_data):
    captions = [record["caption"] for record in crossvqa.records(real_data / "coco_captions")]
    assert len(captions) == 5547
    assert not any("\n" in caption for caption in captions)


def test_other_files_of_a_download_are_passed_over(image, tmp_path):
    image(tmp_path / "a.jpg")
    (tmp_path / "metadata.json").write_text('{"licence": "none"}')
    (tmp_path / "features").mkdir()
    (tmp_path / "features" / "trainval.tsv").write_text("1\t2\t" + "A" * 200_000)
    assert counts(tmp_path) == {"test": [0, 1, 0, 0]}
