import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import crossvqa
from crossvqa import storage
from crossvqa.chunks import Shard
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir, Picture
from crossvqa.generation.grid import GridWriter, Habits, held_out_pictures, trained_keys
from crossvqa.generation.pairs import PairGenerator, Slot
from crossvqa.generation.settings import Generation
from crossvqa.generation.subjects import Subjects
from crossvqa.generation.variety import thinned
from crossvqa.paths import Path
from crossvqa.text.controls import Controls


def test_a_copy_of_a_training_picture_is_not_held_out(scenes, tmp_path):
    (tmp_path / "web").mkdir()
    shutil.copy(scenes["clean"] / "train" / "00000.png", tmp_path / "web" / "copy.png")
    shutil.copy(scenes["night"] / "val" / "00000.png", tmp_path / "web" / "new.png")
    sources = {"home": scenes["clean"], "web": tmp_path / "web"}
    crossvqa.prepare(sources, tmp_path / "data", recipe="demo")
    prepared = DataDir(tmp_path / "data").sources
    pictures = {name: source.pictures.values() for name, source in prepared.items()}
    held_out = held_out_pictures(pictures, trained_keys(prepared.values()), 4)
    assert [picture.image_id for picture in held_out["web"]] == ["new.png"]
    assert [picture.image_id[:4] for picture in held_out["home"]] == ["val/"] * 4


def test_rejected_outputs_are_counted_kept_and_replaced(data_dir, tmp_path):
    data = DataDir(data_dir)
    vocabulary, source = data.vocabulary, data.source("oid")
    outputs = iter(
        [
            [("what is this?<sep> circle", -1.0), ("unread?<sep> circle", -2.0)],
            [("what is this?<sep> square", -1.0)],
            [("", -np.inf)],
            [("what is", -1.0)],
            [("what is the square?<sep> square", -1.0), ("which?<sep> square", -2.0)],
            [("what?<sep> 2", -1.0)],
            [("how many?<sep> 2", -2.0)],
        ]
    )

    def decode(columns):
        for _, beams in zip(columns["row"], outputs, strict=False):
            texts, scores = zip(*beams, strict=True)
            yield {"tokens": vocabulary.encode(texts, 32), "scores": scores}

    def judge(queries):
        known = {"What is this?": "A circle.", "Which?": "cross", "How many?": "two"}
        return [known[query.question] for query in queries]

    settings = Generation(1, 2, include_pictures=False, filter_model="py:a:b")
    generator = PairGenerator(
        SimpleNamespace(reading=lambda _: SimpleNamespace(predict=decode)),
        None,
        vocabulary,
        {"inputs": 16, "labels": 4, "targets": 32},
        0,
        ["vqa2"],
        settings,
        judge,
    )

    def generate(name, pictures, style):
        slots = [Slot(0, iter([Controls("what is", "shape", ("circle",))] * 6)) for _ in range(2)]
        return generator.fill(Subjects(name, pictures, FeatureBank.of([source])), style, slots)

    samples = held_out_pictures({"oid": source.pictures.values()}, (), 1)
    [split] = GridWriter(Path(tmp_path), settings, "models", generate).write(
        samples, {"vizwiz": Habits(0, 0)}
    )
    assert [(p.question, p.answers) for p in split.pairs()] == [
        ("What is this?", ["circle"]),
        ("How many?", ["2"]),
    ]
    rejected = list(storage.read_lines(split.folder / "rejected.jsonl"))
    reasons = "repeated unfinished malformed leaked disagreed misfit".split()
    assert [record["reason"] for record in rejected] == reasons
    assert rejected[4]["model_answer"] == "cross"
    assert split.manifest["rejected"] == dict.fromkeys(reasons, 1) | dict(
        ungrounded=0, unsupported=0, unbalanced=0, overused=0
    )
    assert split.manifest["removed_percent"]["disagreed"] == pytest.approx(100 / 3)
    assert split.manifest["filter_model"] == "py:a:b"

    import tensorflow_datasets as tfds

    assert "image" not in tfds.builder_from_directory(split.folder).info.features


@pytest.mark.parametrize(("opens", "polar"), [("", 4), ("++", 4), ("+-", 2), ("--", 0)])
def test_yes_no_questions_keep_their_share_of_a_picture(data_dir, opens, polar):
    class Echo(PairGenerator):
        def decode(self, subjects, style, requests):
            return ([(f"{c.prefix}<sep> {c.answer}", -1.0)] for _, c in requests)

    answers = [{"+": "circle", "-": ""}[sign] for sign in opens] + ["yes"] * 4
    slots = [
        Slot(0, iter([Controls(f"q{n}?", "", (answer,))]), "yes" if answer == "yes" else "open")
        for n, answer in enumerate(answers)
    ]
    generator = Echo(None, None, DataDir(data_dir).vocabulary, {}, 0, [], Generation())
    records = generator.fill(Subjects("far", [Picture("a", None, "a", 0, False)], None), "s", slots)
    assert sum(record["answers"] == ["yes"] for record in records) == polar


@pytest.mark.parametrize(("seen", "kept"), [("square", [["square"]]), ("cross", [])])
def test_the_judges_answer_is_tried_only_if_the_featurizer_confirms_it(data_dir, seen, kept):
    class Echo(PairGenerator):
        def decode(self, subjects, style, requests):
            return ([(f"{c.prefix}?<sep> {c.answer}", -1.0)] for _, c in requests)

    def faults(index, question, answer):
        return ["unsupported"] * (answer not in ("circle", seen))

    vocabulary, settings = DataDir(data_dir).vocabulary, Generation()
    generator = Echo(None, None, vocabulary, {}, 0, [], settings, lambda qs: ["Square."] * len(qs))
    picture, evidence = Picture("a", None, "a", 0, False), SimpleNamespace(faults=faults)
    slot = Slot(0, iter([Controls("what is it", "", ("circle",))] * 2), "open")
    records = generator.fill(Subjects("far", [picture], None, None, evidence), "s", [slot])
    assert len(records) == 2
    assert [record["answers"] for record in records if "reason" not in record] == kept


@pytest.mark.parametrize(("own", "kept"), [(0.0, 10), (0.2, 38), (0.6, 110)])
def test_one_wording_is_held_to_its_share_of_what_is_left(own, kept):
    texts = ["What is it?"] * 110 + [f"Is it {n}?" for n in range(90)]
    records = thinned([{"question": text, "answers": ["a"]} for text in texts], 0.1, own)
    reasons = [record.get("reason") for record in records]
    assert reasons == [None] * kept + ["overused"] * (110 - kept) + [None] * 90


class Asker:
    """Stands in for the models, and notes what it was asked."""

    def __init__(self, limit=None):
        self.asked, self.limit = [], limit

    def __call__(self, source, pictures, style):
        if len(self.asked) == self.limit:
            raise KeyboardInterrupt
        self.asked.append("".join(picture.image_id for picture in pictures))
        fields = dict(question="Why?", answers=["so"], image_source=source, style=style, score=-1)
        controls = dict(prefix="why", category="other", control_answers=["so"])
        return [dict(id=p.key, image_id=p.image_id, **fields, **controls) for p in pictures]


def write_letters(folder, asker, *shard):
    settings = Generation(include_pictures=False, chunk_size=2)
    samples = {"far": [Picture(letter, None, letter, 0, False) for letter in "abcde"]}
    grid = GridWriter(Path(folder), settings, "models", asker, Shard(*shard)).write(
        samples, {"s": Habits(1, 0)}
    )
    return ["".join(pair.id for pair in split.pairs()) for split in grid]


def test_generation_resumes_by_chunk(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_letters(tmp_path, Asker(limit=2))
    assert write_letters(tmp_path, asker := Asker()) == ["abcde"]
    assert asker.asked == ["e"]
    assert not (tmp_path / "_chunks").exists()


def test_the_last_shard_joins_the_split_and_an_idle_one_does_no_harm(tmp_path):
    askers = [Asker() for _ in range(4)]
    grids = [write_letters(tmp_path, askers[index], index, 4) for index in (3, 2, 0, 1)]
    assert grids == [[], [], [], ["abcde"]]
    assert [asker.asked for asker in askers] == [["ab"], ["cd"], ["e"], []]
