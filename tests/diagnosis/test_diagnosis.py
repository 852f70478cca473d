"""The guards, on grids made up to need them."""

import random

import pytest

from crossvqa.chat.queries import Query
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.result import Model, diagnose_scores
from crossvqa.diagnosis.scores import Scores

HOME, FAR = ("home", "home"), ("far", "home")


def items(source, answers, kind="made"):
    return [
        Item(f"{source}-{kind}-{n}", Query(source, f"p{n // 2}", None, "?"), [answer])
        for n, answer in enumerate(answers)
    ]


def diagnosed(kept, answer, real=(), truth=(), half_width=None, **fields):
    question_set = QuestionSet(kept, fields.pop("unfiltered", kept), dict(real), **fields)
    predictions = {item.id: answer(item) for item in question_set.items}
    scores = Scores(question_set, predictions, "normalized", dict(truth))
    return diagnose_scores(Model("m", "py:a:m", "home"), scores, Evidence(), {}, half_width)


@pytest.mark.parametrize(("hard", "check"), [("3", "one_mix"), ("unanswerable", "answerable")])
def test_a_change_of_answer_types_is_shown_up(hard, check):
    kept = {HOME: items("home", ["yes"] * 180 + [hard] * 20)}
    kept[FAR] = items("far", ["yes"] * 100 + [hard] * 100)
    result = diagnosed(kept, lambda _: "yes")
    assert result["shift"]["image"]["value"] == pytest.approx(40)
    assert result["checks"][check]["shift"]["image"]["value"] == pytest.approx(0)
    assert any("the image drop is 0.0" in warning for warning in result["warnings"])


def test_a_generated_drop_is_not_divided_with_a_small_split():
    kept = {HOME: items("home", ["cat"] * 100), FAR: items("far", ["ox"] * 58)}
    [said] = diagnosed(kept, lambda _: "cat")["findings"]
    assert "under 30 images in i_far_qa_home" in said and "Only the images" not in said
    kept[FAR] = items("far", ["ox"] * 60)
    assert "Only the images differ" in diagnosed(kept, lambda _: "cat")["findings"][0]


def test_a_filter_that_hides_a_shift_is_shown_up():
    unfiltered = {HOME: items("home", ["cat"] * 100), FAR: items("far", ["cat", "ox"] * 50)}
    kept = {cell: [i for i in found if i.answers == ["cat"]] for cell, found in unfiltered.items()}
    result = diagnosed(kept, lambda _: "cat", unfiltered=unfiltered, filter_model="py:a:m")
    assert result["shift"]["image"]["value"] == 0
    assert result["checks"]["unfiltered"]["shift"]["image"]["value"] == 50
    assert any("also filtered these splits" in warning for warning in result["warnings"])


def test_failures_are_not_wrong_and_wordiness_and_smallness_are_said():
    kept = {cell: items(cell[0], ["cat"] * 20) for cell in (HOME, FAR)}
    replies = {"home-made-0": None} | {f"far-made-{n}": "I think it is a cat" for n in (0, 1)}
    result = diagnosed(kept, lambda item: replies.get(item.id, "cat"))
    home, far = result["splits"].values()
    assert (home["failed"], home["accuracy"]["value"], far["overlong"]) == (1, 100, 2)
    for phrase in ("unreviewed", "Too small", "could not be asked 1 ", "too long"):
        assert any(phrase in warning for warning in result["warnings"])


def test_the_reviews_asked_for_reach_the_interval():
    rng = random.Random(0)
    kept = {HOME: items("home", [rng.choice(["cat"] * 3 + ["ox"] * 2) for _ in range(3000)])}
    true = {i.id: i.answers if rng.random() < 0.8 else ["cat"] for i in kept[HOME]}
    order = rng.sample(sorted(true), len(true))

    def split(count, half_width):
        truth = {key: true[key] for key in order[:count]}
        return diagnosed(kept, lambda _: "cat", (), truth, half_width)["splits"]["i_home_qa_home"]

    more = split(200, 2.5)["reviews_needed"]
    reached = split(200 + more, 2.5)["accuracy"]
    assert more > 100 and (reached["high"] - reached["low"]) / 2 == pytest.approx(2.5, rel=0.15)
    assert (split(200, 10)["reviews_needed"], split(200, 0.5)["reviews_needed"]) == (0, None)


def test_one_reviewed_split_corrects_nothing():
    kept = {cell: items(cell[0], ["cat"] * 100) for cell in (HOME, FAR)}
    result = diagnosed(kept, lambda _: "cat", truth={item.id: ["ox"] for item in kept[HOME]})
    assert (result["estimator"], result["shift"]["image"]["value"]) == ("generated", 0)
    assert "i_far_qa_home need 10" in result["warnings"][0]
