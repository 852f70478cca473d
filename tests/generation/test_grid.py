import dataclasses
import json
import math
import shutil

import pytest

import crossvqa
from crossvqa import Candidate, InputError, SourceImage
from crossvqa.data.prepared import DataDir
from crossvqa.generation.filters.balance import limit_wordings
from crossvqa.generation.grid import STAGE_VERSIONS
from crossvqa.generation.images import collect_trained_keys, index_images, sample_held_out
from crossvqa.generation.settings import Generation
from crossvqa.runtime import storage

LETTERS = [SourceImage("far", letter, None, letter) for letter in "abcde"]


def test_a_copy_of_a_training_image_is_not_held_out(scenes, tmp_path):
    (tmp_path / "web").mkdir()
    shutil.copy(scenes["clean"] / "train" / "00000.png", tmp_path / "web" / "copy.png")
    shutil.copy(scenes["night"] / "val" / "00000.png", tmp_path / "web" / "new.png")
    sources = {"home": scenes["clean"], "web": tmp_path / "web"}
    crossvqa.prepare(sources, tmp_path / "data", recipe="demo")
    prepared = DataDir(tmp_path / "data").sources
    images = {n: index_images(n, source.images.values()).values() for n, source in prepared.items()}
    held_out = sample_held_out(images, collect_trained_keys(prepared.values()), 4)
    assert [image.id for image in held_out["web"]] == ["new.png"]
    assert [image.id[:4] for image in held_out["home"]] == ["val/"] * 4


@pytest.mark.parametrize(("own", "kept"), [(0.0, 10), (0.2, 38), (0.6, 110)])
def test_one_wording_is_held_to_its_share_of_what_is_left(own, kept):
    texts = ["What is it?"] * 110 + [f"Is it {n}?" for n in range(90)]
    records = limit_wordings([{"question": text, "answers": ["a"]} for text in texts], 0.1, own)
    reasons = [record.get("reason") for record in records]
    assert reasons == [None] * kept + ["overused"] * (110 - kept) + [None] * 90


class Noting:
    """A writer that notes what it was asked."""

    fingerprint = 1

    def __init__(self, limit=None):
        self.asked, self.limit = [], limit

    def write(self, images, style):
        if len(self.asked) == self.limit:
            raise KeyboardInterrupt
        self.asked.append("".join(image.id for image in images))
        return [Candidate(image, "Why?", ["so"]) for image in images]


@pytest.fixture
def letters(write_grid, tmp_path):
    def write(writer, *shard, **settings):
        grid = write_grid(tmp_path, writer, LETTERS, shard=shard, chunk_size=2, **settings)
        return ["".join(pair.image_id for pair in split.read_pairs()) for split in grid]

    return write


def test_generation_resumes_by_chunk(letters, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        letters(Noting(limit=2))
    assert letters(writer := Noting()) == ["abcde"]
    assert writer.asked == ["e"]
    assert not (tmp_path / "_chunks").exists()


def test_the_last_shard_joins_the_split_and_an_idle_one_does_no_harm(letters):
    writers = [Noting() for _ in range(4)]
    grids = [letters(writers[index], index, 4) for index in (3, 2, 0, 1)]
    assert grids == [[], [], [], ["abcde"]]
    assert [writer.asked for writer in writers] == [["ab"], ["cd"], ["e"], []]


@dataclasses.dataclass
class Banned:
    ids: str
    name: str = "banned"

    def reject(self, candidates, style):
        return [f"{c.image.id} is banned" if c.image.id in self.ids else None for c in candidates]


def test_a_filters_settings_and_the_packages_rules_are_in_the_fingerprint(letters, monkeypatch):
    def again(*filters):
        return letters(writer := Noting(), filters=filters), bool(writer.asked)

    assert again(Banned("a")) == (["bcde"], True)
    assert again(Banned("a")) == (["bcde"], False)
    assert again(Banned("bc")) == (["ade"], True)
    monkeypatch.setitem(STAGE_VERSIONS, "joining", 2)
    assert again(Banned("bc")) == (["ade"], True)


class Fixed:
    def __init__(self, make):
        self.make = make

    def write(self, images, style):
        return self.make(images[0])


def test_each_rejected_pair_is_kept_with_its_filter_and_reason(write_grid, tmp_path):
    def pairs(first):
        yield Candidate(LETTERS[1], "Why?", "so")
        yield Candidate(first, "How many?", "red")
        yield Candidate(first, "How many?", "Two")
        yield Candidate(first, "how many", "3")
        yield Candidate(first, "Which cat?", "The cat")
        yield Candidate(first, "What?", " ")
        yield Candidate(first, "What?", "x" * 2001)
        yield Candidate(first, "Who?", "me", math.nan)

    filters = [Banned("b"), "leaked", "misfit"]
    [split] = write_grid(tmp_path, Fixed(pairs), LETTERS, filters=filters)
    [kept] = split.read_pairs()
    assert (kept.answers, kept.prefix, kept.category) == (["Two"], "how many", "count")
    rejected = list(storage.read_lines(split.folder / "rejected.jsonl"))
    reasons = "misfit repeated leaked malformed malformed unfinished banned".split()
    assert [record["reason"] for record in rejected] == reasons
    assert rejected[-1]["why"] == "b is banned"
    assert split.manifest["removed_percent"]["banned"] == 50
    settings = json.loads((split.folder / "split.json").read_text())["settings"]
    assert settings["filters"] == ["misfit", "leaked", "banned"]


class Boolean(Banned):
    def reject(self, candidates, style):
        return [True] * len(candidates)


@pytest.mark.parametrize(
    ("make", "filters", "message"),
    [
        (lambda image: None, [], "Fixed must give Candidates, not None"),
        (lambda image: [("Why?", "so")], [], "must give Candidates"),
        (lambda image: [Candidate(image, "How many?", [3])], [], "image a has 3, not text"),
        (lambda image: [Candidate(image.id, "Why?", "so")], [], "one of those that the writer"),
        (lambda image: [Candidate(LETTERS[4], "Why?", "so")], [], "about e, an image that it was"),
        (lambda image: [Candidate(image, "Why?", "so")], [Boolean("")], "banned must return one"),
        (lambda image: [], ["ungrounded"], "no features"),
    ],
)
def test_a_faulty_writer_or_filter_is_named(letters, make, filters, message):
    with pytest.raises(InputError, match=message):
        letters(Fixed(make), filters=filters)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"writer": Noting}, "is no writer"),
        ({"writer": "a/b"}, "is no writer"),
        ({"checker": "openai:"}, "is no checker"),
        ({"correctness": 0.9}, "is a percentage"),
        ({"writer": "hf:a/b", "filters": [Banned("", "doubted")]}, "already named doubted"),
        ({"filters": "misfit"}, "must be a list"),
        ({"filters": ["misfits"]}, "unknown filters misfits"),
        ({"filters": [Banned]}, "unknown filters"),
        ({"filters": [Banned("", "leaked")]}, "already named leaked"),
        ({"filters": [Banned(""), Banned("")]}, "already named banned"),
        ({"filters": [Banned("", "a|b")]}, "cannot name a filter"),
    ],
)
def test_what_is_no_writer_or_filter_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Generation(**settings)
