"""The builders on small archives in the official layouts, and their datasets as sources."""

import json
import zipfile

import numpy as np
import pytest

import crossvqa
from crossvqa import InputError, builders
from crossvqa.data.image_files import read_image
from crossvqa.data.images import load_image

tfds = builders.tfds


@pytest.fixture
def archive(tmp_path, image):
    """Writes a zip. A member is JSON data, or the colour of an image."""

    def write(name, members):
        (tmp_path / "manual").mkdir(exist_ok=True)
        with zipfile.ZipFile(tmp_path / "manual" / name, "w") as file:
            for member, content in members.items():
                if member.endswith(".jpg"):
                    file.write(image(tmp_path / f"{content}.jpg", content), member)
                else:
                    file.writestr(member, json.dumps(content))

    return write


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.download.DownloadManager, "download", None)

    def run(name):
        builder = tfds.builder(name)
        config = tfds.download.DownloadConfig(manual_dir=tmp_path / "manual")
        builder.download_and_prepare(download_config=config)
        return builder

    return run


def test_vqa2(archive, build, tmp_path):
    asked = {10: ["yes", "no"], 11: ["2"], 20: ["café"]}
    questions = [{"question_id": i, "image_id": i // 10, "question": f"Q{i}?"} for i in asked]
    annotations = [
        {"question_id": i, "answer_type": "other", "answers": [{"answer": a} for a in answers]}
        for i, answers in asked.items()
    ]
    member = "v2_OpenEnded_mscoco_val2014_questions.json"
    archive("v2_Questions_Val_mscoco.zip", {member: {"questions": questions}})
    name = "val2014/COCO_val2014_{:012}.jpg".format
    archive("val2014.zip", {name(1): "red", name(2): "blue", name(3): "green"})
    with pytest.raises(InputError, match=r"lacks v2_Annotations_Val_mscoco\.zip"):
        build("crossvqa_vqa2")
    member = "v2_mscoco_val2014_annotations.json"
    archive("v2_Annotations_Val_mscoco.zip", {member: {"annotations": annotations}})

    dataset = build("crossvqa_vqa2").as_dataset(split="validation")
    assert sorted(r["questions"]["answers"].to_list() for r in dataset) == [
        [["café".encode()]],
        [[b"yes", b"no"], [b"2"]],
    ]
    records = {record["id"]: record for record in crossvqa.records("tfds:crossvqa_vqa2")}
    assert {int(i): list(record["answers"]) for i, record in records.items()} == asked
    assert read_image(records["20"]["image_path"]) == (tmp_path / "blue.jpg").read_bytes()


def test_vizwiz(archive, build):
    def record(part, **fields):
        return [{"image": f"VizWiz_{part}_00000000.jpg", "question": "What is this?", **fields}]

    answered = {"answerable": 1, "answer_type": "other", "answers": [{"answer": "soup"}]}
    parts = {"train": record("train", **answered), "val": record("val"), "test": record("test")}
    archive("Annotations.zip", {f"{part}.json": records for part, records in parts.items()})
    for part, color in (("train", "red"), ("test", "blue")):
        archive(f"{part}.zip", {f"{part}/VizWiz_{part}_00000000.jpg": color})
    assert set(build("crossvqa_vizwiz").info.splits) == {"train", "test"}
    [found] = crossvqa.records("tfds:crossvqa_vizwiz@train")
    assert (found["id"], list(found["answers"])) == ("VizWiz_train_00000000.jpg", ["soup"])
    with pytest.raises(InputError, match="has no split 'validation'"):
        crossvqa.inspect("tfds:crossvqa_vizwiz@validation")


def test_any_image_dataset_is_a_source(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 20, 20, 3), np.uint8)
    caption = tfds.features.Sequence({"id": np.int64, "text": np.str_})
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        name="like_coco",
        version="1.0.0",
        features=tfds.features.FeaturesDict({"image": tfds.features.Image(), "captions": caption}),
        split_datasets={
            "train": [
                (i, {"image": image, "captions": [{"id": i, "text": f"Image {i}."}]})
                for i, image in enumerate(pixels)
            ]
        },
        data_dir=tmp_path,
        disable_shuffling=True,
    )
    crossvqa.prepare({"coco": builder.data_dir}, tmp_path / "data", recipe="demo")
    stored = (tmp_path / "data" / "coco" / "pictures.jsonl").read_text().splitlines()
    found = [load_image(read_image(json.loads(line)["path"])) for line in stored]
    np.testing.assert_array_equal(found, pixels)
    texts = "".join(file.read_text() for file in (tmp_path / "data" / "coco").glob("*.jsonl"))
    assert all(f"Image {i}." in texts for i in range(3))

    [shard] = builder.data_path.glob("*.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut off or damaged"):
        crossvqa.inspect(builder.data_dir)
