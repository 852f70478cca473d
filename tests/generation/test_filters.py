import math
from types import SimpleNamespace

import numpy as np
import pytest

from crossvqa import Candidate, SourceImage
from crossvqa.generation.filters.evidence import Evidence
from crossvqa.generation.filters.wording import find_text_faults
from crossvqa.generation.screening import Filters, Screening
from crossvqa.generation.writers.trained import parse_output
from crossvqa.text.english.categories import categorize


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
def test_faults_of_form(text, score, reason):
    image = SourceImage("far", "a", None, "a")
    screening = Screening([image], None, Filters())
    screening.propose([Candidate(image, "What is it?", "dog")])
    [last] = screening.propose([parse_output(image, None, text, score)])
    assert last.rejected_by == reason


@pytest.mark.parametrize(
    ("question", "answer", "faults"),
    [
        ("How many dogs?", "2", ""),
        ("How many dogs?", "red", "misfit"),
        ("What color is the bus?", "yes", "misfit"),
        ("Can you tell me the color of this?", "cat", "misfit"),
        ("Is it raining?", "umbrella", "misfit"),
        ("What is this?", "3", "misfit"),
        ("What number is on the bus?", "3", ""),
        ("What is the man holding?", "no", "misfit"),
        ("Could you count these for me?", "3", ""),
        ("Is the sign a no parking sign?", "no", ""),
        ("What are the zebras near?", "zebra", "leaked"),
        ("What is in the carton?", "car", ""),
        ("Is this a cat or a dog?", "dog", ""),
        ("Is this a cat or a dog?", "yes", "misfit"),
        ("Is it on or not?", "yes", ""),
        ("What does this say?", "unanswerable", ""),
        ("¿Qué es esto?", "gato", ""),
    ],
)
def test_faults_of_text(question, answer, faults):
    assert find_text_faults(question, answer, categorize) == faults.split()


@pytest.mark.parametrize(
    ("question", "answer", "faults"),
    [
        ("What is this?", "dog", ""),
        ("What is this?", "hat", "unsupported"),
        ("What is the man wearing?", "hat", ""),
        ("Can you tell me what this is, please?", "dog", ""),
        ("What product is this?", "dog", "unsupported"),
        ("What is this item?", "hat", "unsupported"),
        ("What is this?", "player", "unsupported"),
        ("What kind of animal is this?", "dog", ""),
        ("What kind of animal is this?", "cat", "unsupported"),
        ("What kind of food is this?", "dog", "unsupported"),
        ("What is the man holding?", "hat", "unsupported"),
        ("What is the man holding?", "kite", "unsupported"),
        ("What is the dog wearing?", "hat", "unsupported"),
        ("What is the girl wearing?", "hat", "ungrounded"),
        ("Where is the dog?", "beach", ""),
        ("What does the hat say?", "dog", "unsupported"),
        ("Is this a dog or a pizza?", "dog", ""),
        ("Is this a dog or a cat?", "dog", "unsupported"),
        ("Is this a dog or a dog?", "dog", "unsupported"),
        ("What is on the pizza?", "hat", "ungrounded unsupported"),
        ("How many dogs are there?", "2", ""),
        ("How many dogs are there?", "3", "unsupported"),
        ("How many dogs are asleep?", "2", "unsupported"),
        ("How many hot dogs are there?", "0", ""),
        ("What color is the man's hat?", "red", ""),
        ("What color is the dog?", "red", "unsupported"),
        ("What color is this?", "brown", ""),
        ("Is there a dog in the picture?", "yes", ""),
        ("Is there a dog in the picture?", "no", "unsupported"),
        ("Is there a pizza?", "no", ""),
        ("Is that a pizza?", "no", ""),
        ("Is that pizza on?", "no", "unsupported"),
        ("Is there a tree?", "no", "unsupported"),
        ("Is there a tree?", "yes", "unsupported"),
        ("Is he wearing a hat?", "yes", ""),
        ("Is the dog eating pizza?", "no", ""),
        ("Is the pizza on a hat?", "yes", "ungrounded unsupported"),
        ("Is there a pizza in the hat?", "no", "unsupported"),
        ("Is the hat red?", "yes", ""),
        ("Is the dog happy?", "yes", "unsupported"),
        ("Does the dog look like a pizza?", "no", "unsupported"),
    ],
)
def test_faults_against_the_image(evidence, question, answer, faults):
    assert evidence.find_faults(0, question, answer) == faults.split()


@pytest.mark.parametrize("only_best", [True, False])
def test_a_product_can_be_the_answer_only_if_it_is_the_images_subject(only_best):
    detections = SimpleNamespace(
        labels=["shampoo", "dog"], presence=np.array([[0.9, 0.5], [0.5, 0.9]])
    )
    evidence = Evidence(detections, categorize, only_best)
    assert evidence.find_faults(0, "What product is this?", "shampoo") == []
    assert evidence.find_faults(1, "What product is this?", "shampoo") == ["unsupported"]


def test_the_open_answers_offered_are_the_best_of_each_class(evidence):
    assert evidence.find_open_answers(0).keys() == {"dog", "man", "hat", "kite", "beach"}


@pytest.fixture
def evidence():
    seen = {"dogs": 0.9, "dog": 0.4, "man": 0.35, "hat": 0.6, "tree": 0.2, "pizza": 0, "hot dog": 0}
    seen |= {"player": 0.95, "cat": 0.5, "kite": 0.7, "beach": 0.6}
    labels = list(seen)
    detections = SimpleNamespace(
        labels=labels,
        presence=np.array([list(seen.values())]),
        count=lambda _, label: {"dog": 2}.get(labels[label]),
        find_color=lambda _, label: {"hat": "red", "dog": "brown", "dogs": "brown"}.get(
            labels[label]
        ),
        touch=lambda _, first, second: labels[second] != "kite",
    )
    return Evidence(detections, categorize)
