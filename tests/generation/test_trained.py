"""How the trained generator tries again, with scripted outputs in place of its networks."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from crossvqa import SourceImage, Style
from crossvqa.data.prepared import DataDir
from crossvqa.generation.assembly import Assembly, ChatModels
from crossvqa.generation.features import ImageChunk
from crossvqa.generation.grid import GridWriter
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import StyleStatistics
from crossvqa.generation.writers.trained import Slot, TrainedPolicy, TrainedWriter
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.questions import Controls

STYLE = Style("s", [], StyleStatistics(0, 0))


@pytest.fixture
def scripted(data_dir, image, tmp_path):
    """Gives a writer with these slots and outputs, its filters, and its one image."""
    vocabulary = DataDir(data_dir).vocabulary
    images = [SourceImage("far", "a", str(image(tmp_path / "a.png")), "a")]

    def make(slots, decode, settings, evidence=None):
        @dataclasses.dataclass(frozen=True)
        class Planned(TrainedWriter):
            def draw_slots(self, chunk, style):
                return slots

        def chunk(_):
            return ImageChunk(images, evidence=evidence)

        known = dict(vocabulary=vocabulary, fingerprint="")
        networks = SimpleNamespace(decode=lambda _, __, asked: map(decode, asked), **known)
        features = SimpleNamespace(chunk=chunk, find_chunk=chunk, **known)
        filters = Assembly(settings, ChatModels.load(settings), features=features).build_filters()
        return Planned(networks, features, settings), filters, images

    return make


def echo(request):
    return [(f"{request[1].prefix}?<sep> {request[1].answer}", -1.0)]


def test_rejected_outputs_are_counted_kept_and_replaced(scripted, tmp_path):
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

    def answer(images, questions):
        known = {"What is this?": "A circle.", "Which?": "cross", "How many?": "two"}
        return [known[question] for question in questions]

    settings = Generation(1, 2, include_images=False, filter_model=answer)
    slots = [Slot(0, iter([Controls("what is", "shape", ("circle",))] * 6)) for _ in range(2)]
    writer, filters, images = scripted(slots, lambda _: next(outputs), settings)
    grid = GridWriter(Path(tmp_path / "splits"), TrainedPolicy(settings), writer, filters)
    [split] = grid.write({"far": images}, [STYLE])
    assert [(p.question, p.answers) for p in split.read_pairs()] == [
        ("What is this?", ["circle"]),
        ("How many?", ["2"]),
    ]
    rejected = list(storage.read_lines(split.folder / "rejected.jsonl"))
    reasons = "repeated unfinished malformed leaked disagreed misfit".split()
    assert [record["reason"] for record in rejected] == reasons
    assert rejected[4]["model_answer"] == "cross" and rejected[2]["output"] == "what is"
    assert split.manifest["rejected"] == dict.fromkeys(reasons, 1) | dict(
        ungrounded=0, unsupported=0, unbalanced=0, overused=0
    )
    assert split.manifest["removed_percent"]["disagreed"] == pytest.approx(100 / 3)
    assert split.manifest["filter_model"] == f"py:{__name__}:{answer.__qualname__}"

    import tensorflow_datasets as tfds

    assert "image" not in tfds.builder_from_directory(split.folder).info.features


@pytest.mark.parametrize(("opens", "polar"), [("", 4), ("++", 4), ("+-", 2), ("--", 0)])
def test_yes_no_questions_keep_their_share_of_an_image(scripted, opens, polar):
    answers = [{"+": "circle", "-": ""}[sign] for sign in opens] + ["yes"] * 4
    slots = [
        Slot(0, iter([Controls(f"q{n}", "", (answer,))]), "yes" if answer == "yes" else "open")
        for n, answer in enumerate(answers)
    ]
    writer, filters, images = scripted(slots, echo, Generation())
    records = writer.write_records(images, STYLE, filters)
    assert sum(record["answers"] == ["yes"] for record in records) == polar


@pytest.mark.parametrize(("seen", "kept"), [("square", [["square"]]), ("cross", [])])
def test_the_filter_models_answer_is_tried_only_if_the_featurizer_confirms_it(scripted, seen, kept):
    def faults(index, question, answer):
        return [] if answer in ("circle", seen) else ["unsupported"]

    settings = Generation(filter_model=lambda images, asked: ["Square."] * len(asked))
    slot = Slot(0, iter([Controls("what is it", "", ("circle",))] * 2), "open")
    writer, filters, images = scripted([slot], echo, settings, SimpleNamespace(find_faults=faults))
    records = writer.write_records(images, STYLE, filters)
    assert len(records) == 2
    assert [record["answers"] for record in records if "reason" not in record] == kept


def test_each_question_has_one_set_of_controls_to_try_first(scripted):
    slots = [Slot(0, iter([Controls(f"q{n}", "", ("red",))] * 3)) for n in range(2)]
    writer, _, images = scripted(slots, echo, Generation())
    first = writer.list_first_controls(ImageChunk(images), STYLE.name)
    assert [(place, controls.prefix) for place, controls in first] == [(0, "q0"), (0, "q1")]
