"""A run that trains nothing uses every answered question, and shows none for its own image."""

import pytest
from PIL import Image

import crossvqa
from crossvqa.data.example import Example
from crossvqa.data.prepared import choose_style_questions
from crossvqa.runs.finished import FinishedRun, open_run

BINDINGS = ["Generation.include_images = False", "Generation.max_question_share = 1.0"]


class Spy:
    """A writer that notes, by their widths, the images that it writes for and is told about."""

    def __init__(self):
        # Private, or they would count as its settings and change its fingerprint.
        self._written, self._shown = set(), set()

    @property
    def written(self):
        return self._written

    @property
    def shown(self):
        return self._shown

    def write(self, images, style):
        self._written |= {image.load().width for image in images}
        self._shown |= {int(example.question.split()[-2]) for example in style.examples}
        return [crossvqa.Candidate(image, f"What would {style.name} ask?", "x") for image in images]


def write_source(folder, widths, table="questions.csv", parts=("", "")):
    """Each image has a question for each of `parts`. Images of one width have the same bytes."""
    folder.mkdir()
    rows = ["image,question,answer,split"]
    for width in widths:
        Image.new("RGB", (width, 16), "red").save(folder / f"{folder.name}{width}.png")
        rows += [
            f"{folder.name}{width}.png,Is side {n} of it {width} wide?,yes,{part}"
            for n, part in enumerate(parts)
        ]
    (folder / table).write_text("\n".join(rows))
    return folder


def real_counts(folder):
    return {name: len(own) for name, own in open_run(folder).question_set.real.items()}


@pytest.mark.parametrize(("table", "max_images"), [("questions.csv", 100), ("test.csv", 3)])
def test_every_question_is_real_and_no_example_is_about_a_grid_image(tmp_path, table, max_images):
    widths = {"a": range(20, 50), "b": range(30, 60)}
    sources = {name: write_source(tmp_path / name, own, table) for name, own in widths.items()}
    run, spy = tmp_path / "run", Spy()
    options = {"writer": spy, "filters": [], "gin_bindings": BINDINGS}
    summary = crossvqa.run(sources, run, max_images=max_images, **options)
    assert summary["styles"] == ["a", "b"] and len(summary["splits"]) == 4
    assert real_counts(run) == {"a": 60, "b": 60} and not FinishedRun(run).question_set.left_out
    assert len(FinishedRun(run).read_training_questions("a")) == 12
    assert spy.written and spy.shown & set(range(30, 50)) and not spy.written & spy.shown
    assert max(s["statistics"]["questions"] for s in summary["splits"].values()) <= max_images

    new = {"c": write_source(tmp_path / "c", range(20, 60))}
    crossvqa.generate(run, new, tmp_path / "more", max_images=100, **options)
    assert spy.written == set(range(20, 60)) - spy.shown
    assert real_counts(tmp_path / "more") == {"c": 80}


def test_only_the_questions_marked_train_are_left_out_with_their_images(tmp_path):
    sources = {
        "a": write_source(tmp_path / "a", range(20, 30), parts=("train", "test")),
        "b": write_source(tmp_path / "b", range(20, 50)),
    }
    crossvqa.run(sources, run := tmp_path / "run", writer=(spy := Spy()), gin_bindings=BINDINGS)
    assert real_counts(run) == {"b": 60}
    assert FinishedRun(run).question_set.left_out == {"a": {"train_part": 10, "trained_image": 10}}
    assert spy.written and spy.written.isdisjoint({*range(20, 30), *spy.shown})


def test_preparing_a_shared_folder_to_train_takes_no_question_from_such_a_run(tmp_path):
    sources, data = {"a": write_source(tmp_path / "a", range(20, 50))}, tmp_path / "data"
    crossvqa.run(sources, tmp_path / "run", writer=Spy(), data_dir=data, gin_bindings=BINDINGS)
    crossvqa.prepare(sources, data, recipe="demo")
    assert real_counts(tmp_path / "run") == {"a": 60}
    assert 30 < len((data / "a" / "train.jsonl").read_text().splitlines()) < 60


def test_one_image_cannot_be_both_the_example_and_the_grid(tmp_path):
    with pytest.raises(crossvqa.InputError, match="none is left to ask about"):
        crossvqa.run({"a": write_source(tmp_path / "a", [20])}, tmp_path / "run", writer=Spy())


@pytest.mark.parametrize(("logged_answers", "images"), [((), 2), (("yes",), 0)])
def test_a_log_spares_the_images_only_if_it_has_answers(logged_answers, images):
    log = [Example(f"log{n}", "", None, "Why?", logged_answers, "val") for n in range(50)]
    shown = [Example(str(n), str(n), "file", "Why?", ("so",), "val") for n in range(10)]
    chosen = choose_style_questions([*log, *shown], lambda example: bool(example.image_path))
    assert chosen[:50] == log and len(chosen) == 50 + images
