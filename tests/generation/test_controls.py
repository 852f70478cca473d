import math

import numpy as np
import pytest

from crossvqa.generation.controls import ControlChooser
from crossvqa.generation.filters import rejection
from crossvqa.text.vocabulary import TrainingText, VocabularySizes, train_vocabulary

PAIRS = [
    ("terse", "What color?", ["red"]),
    ("terse", "What color?", ["blue"]),
    *[("terse", "What is it?", ["dog"])] * 4,
    ("terse", "What is the number?", ["2"]),
    ("terse", "How many?", ["2"]),
    ("terse", "Is it?", ["yes"]),
    ("log", "Is this ripe?", []),
    ("log", "Tell me more.", []),
]
VOCABULARY = train_vocabulary([TrainingText(*pair) for pair in PAIRS], VocabularySizes(), {})


def choose(style, seed=0, labels=(), **top_k):
    seen = {"red": 0.9, "blue": 0.001, "2": 0.5, "yes": 0.4, "dog": 0.0}
    tags = {
        "prefixes": np.ones(len(VOCABULARY.prefixes)),
        "categories": np.array([0.1 + (name == "color") for name in VOCABULARY.categories]),
        "answers": np.array([seen[answer] for answer in VOCABULARY.answers]),
    }
    limits = {"prefixes": 9, "categories": 16, "answers": 9} | top_k
    chosen = ControlChooser(VOCABULARY, style, limits, 0.5).choose(
        tags, dict(labels), 9, np.random.default_rng(seed)
    )
    return [(c.prefix, c.category, c.answer) for c in chosen]


@pytest.mark.parametrize("seed", range(5))
def test_controls_fit_each_other_and_the_picture(seed):
    *first, last = choose("terse", seed)
    assert sorted(first) == [
        ("how many", "count", "2"),
        ("is it", "binary", "yes"),
        ("what color", "color", "red"),
    ]
    assert last == ("what color", "color", "blue")


def test_only_the_top_tags_are_in_play():
    assert choose("terse", categories=1, answers=3) == [("what color", "color", "red")]


def test_a_style_without_answers_borrows_what_fits():
    chosen = choose("log", labels={"dog": 0.7, "leash": 0.5})
    assert sorted(chosen) == [("is this", "binary", "yes"), ("tell me", "animal", "dog")]


@pytest.mark.parametrize(
    ("text", "score", "reason"),
    [
        ("who is it?<sep> man", -1, None),
        ("", -math.inf, "unfinished"),
        ("who is it?", -1, "malformed"),
        ("?<sep> man", -1, "malformed"),
        ("who?<sep> man<dsep>", -1, "malformed"),
        ("who?<sep> man<sep> boy", -1, "malformed"),
        ("what is it<sep> cat", -1, "repeated"),
    ],
)
def test_rejections(text, score, reason):
    assert rejection(text, score, ["What is it?"]) == reason
