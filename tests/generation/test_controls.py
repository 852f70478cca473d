import dataclasses
from collections import Counter

import numpy as np
import pytest

from crossvqa.generation.settings import Generation
from crossvqa.generation.writers.controls import ControlChooser, ImageEvidence
from crossvqa.text.questions import Controls
from crossvqa.text.vocabulary import TrainingText, VocabularySizes, train_vocabulary

PAIRS = [
    ("terse", "What color?", ["red"]),
    ("terse", "What color?", ["blue"]),
    *[("terse", "What is it?", ["dog"])] * 3,
    ("terse", "How many?", ["2"]),
    *[("terse", "Is it?", ["yes"])] * 3,
    ("terse", "Is it?", ["no"]),
    ("log", "Is this ripe?", []),
    ("log", "Tell me more.", []),
    ("blind", "What is this?", ["unanswerable"]),
    ("blind", "What is this?", ["dog"]),
]
TEXTS = [TrainingText(*pair) for pair in PAIRS]
VOCABULARY = train_vocabulary(TEXTS, VocabularySizes(), {}, more_labels=["parrot"])


def view(labels=(), obscurity=0.0, **answers):
    seen = {"red": 0.9, "blue": 0.001, "2": 0.5, "yes": 0.9, "no": 0.01, "dog": 0.5} | answers
    tags = {
        "prefixes": np.ones(len(VOCABULARY.prefixes)),
        "categories": np.ones(len(VOCABULARY.categories)),
        "answers": np.array([seen.get(answer, 0.2) for answer in VOCABULARY.answers]),
    }
    return ImageEvidence(tags, dict(labels), obscurity)


def first_tries(style, seen, images=400):
    chooser = ControlChooser(
        VOCABULARY, style, Generation(questions_per_image=3, top_categories=16)
    )
    plans = (chooser.draw_slots(seen, np.random.default_rng(seed)) for seed in range(images))
    return Counter((slot[0].prefix, slot[0].answer) for plan in plans for slot in plan if slot)


def test_kinds_come_as_often_as_in_the_style_with_yes_and_no_alike():
    drawn = first_tries("terse", view())
    expected = {
        ("what color", "red"): 0.2,
        ("what is", "dog"): 0.3,
        ("how many", "2"): 0.1,
        ("is it", "yes"): 0.2,
        ("is it", "no"): 0.2,
    }
    assert {key: n / drawn.total() for key, n in drawn.items()} == pytest.approx(expected, abs=0.03)


def test_a_label_that_training_never_had_can_be_the_answer():
    drawn = first_tries("terse", view({"parrot": 0.9}, dog=0.01), 20)
    assert {answer for prefix, answer in drawn if prefix == "what is"} == {"parrot"}


def test_the_taggers_open_answers_can_be_left_out():
    seen = dataclasses.replace(view({"parrot": 0.5}, dog=0.99), only_labels=True)
    drawn = first_tries("terse", seen, 20)
    assert {answer for prefix, answer in drawn if prefix == "what is"} == {"parrot"}


def test_a_style_without_answers_borrows_what_fits():
    assert set(first_tries("log", view(), 20)) == {
        ("is this", "yes"),
        ("is this", "no"),
        ("tell me", "dog"),
    }


@pytest.mark.parametrize(
    ("seen", "is_written"),
    [(view(), False), (view(obscurity=0.9), True), (view(unanswerable=0.8), True)],
)
def test_unanswerable_needs_evidence(seen, is_written):
    assert (("what is", "unanswerable") in first_tries("blind", seen, 20)) == is_written


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("how many", "", ()), ("how many", "count", ("2",))),
        (("", "color", ()), ("what color", "color", ("red",))),
        (("", "", ("pink", "red")), ("what color", "color", ("pink", "red"))),
        (("why so", "", ("7",)), ("why so", "count", ("7",))),
    ],
)
def test_controls_set_by_hand_are_kept_and_the_others_fit_them(given, expected):
    chooser = ControlChooser(VOCABULARY, "terse", Generation())
    [chosen] = chooser.complete(view(), Controls(*given), 1, np.random.default_rng(0))
    assert chosen == Controls(*expected)


def test_an_image_is_asked_for_yes_and_no_in_turn():
    chooser = ControlChooser(VOCABULARY, "terse", Generation(questions_per_image=10))
    for seed in range(20):
        firsts = Counter(
            s[0].answer for s in chooser.draw_slots(view(), np.random.default_rng(seed)) if s
        )
        assert firsts["yes"] == firsts["no"] > 0


def test_zero_is_tried_on_only_its_share_of_the_images():
    texts = [TrainingText("terse", "How many?", [answer]) for answer in "0112"]
    chooser = ControlChooser(
        train_vocabulary(texts, VocabularySizes(), {}), "terse", Generation(1, 1)
    )
    seen = ImageEvidence(
        {"prefixes": np.ones(1), "categories": np.ones(16), "answers": np.ones(3)}, {}
    )
    plans = (chooser.draw_slots(seen, np.random.default_rng(seed)) for seed in range(400))
    tried = Counter(controls.answer for [slot] in plans for controls in slot)
    assert (tried["1"], tried["0"]) == (400, pytest.approx(100, abs=25))
