import shutil
from types import SimpleNamespace

import numpy as np

import crossvqa
from crossvqa import storage
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.generation.grid import held_out_pictures, write_grid
from crossvqa.generation.pairs import Generation, PairGenerator


def test_a_copy_of_a_training_picture_is_not_held_out(scenes, tmp_path):
    (tmp_path / "web").mkdir()
    shutil.copy(scenes["clean"] / "train" / "00000.png", tmp_path / "web" / "copy.png")
    shutil.copy(scenes["night"] / "val" / "00000.png", tmp_path / "web" / "new.png")
    sources = {"home": scenes["clean"], "web": tmp_path / "web"}
    crossvqa.prepare(sources, tmp_path / "data", recipe="demo")
    held_out = held_out_pictures(list(DataDir(tmp_path / "data").sources.values()), 4)
    assert [picture.image_id for picture in held_out["web"]] == ["new.png"]
    assert [picture.image_id[:4] for picture in held_out["home"]] == ["val/"] * 4


def test_rejected_outputs_are_counted_kept_and_replaced(data_dir, tmp_path):
    data = DataDir(data_dir)
    vocabulary, source = data.vocabulary, data.source("oid")
    outputs = iter(
        [
            ("what is this?<sep> red", -1.0),
            ("what is this?<sep> blue", -1.0),
            ("", -np.inf),
            ("what is", -1.0),
            ("how many?<sep> 2", -2.0),
        ]
    )

    def decode(columns):
        for _, (text, score) in zip(columns["row"], outputs, strict=False):
            yield {"tokens": vocabulary.encode([text], 32), "scores": [score]}

    def tag(columns):
        names = ("prefixes", "categories", "answers")
        return [{n: np.ones(len(getattr(vocabulary, n))) for n in names}] * len(columns["row"])

    settings = Generation(max_pictures=1, questions_per_picture=2, include_pictures=False)
    generator = PairGenerator(
        SimpleNamespace(predict=decode, bank=FeatureBank([source])),
        SimpleNamespace(predict=tag),
        vocabulary,
        {"inputs": 16, "labels": 4, "targets": 32},
        ["vqa2"],
        settings,
    )
    [split] = write_grid(tmp_path, [source], ["vizwiz"], settings, "models", lambda: generator)
    assert [(p.question, p.answers) for p in split.pairs()] == [
        ("What is this?", ["red"]),
        ("How many?", ["2"]),
    ]
    assert split.manifest["rejected"] == {"unfinished": 1, "malformed": 1, "repeated": 1}
    reasons = [record["reason"] for record in storage.read_lines(split.folder / "rejected.jsonl")]
    assert reasons == ["repeated", "unfinished", "malformed"]

    import tensorflow_datasets as tfds

    assert "image" not in tfds.builder_from_directory(split.folder).info.features
