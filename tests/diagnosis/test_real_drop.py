"""The parts of the real drop, bounds for failures, and slices, on made-up answers."""

import numpy as np
import pytest

from crossvqa.chat.queries import Query
from crossvqa.diagnosis import slices
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.real_drop import divide_real_drop
from crossvqa.diagnosis.result import Model, Rival, diagnose_scores
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import to_intervals

CELLS = [(source, style) for source in ("home", "far") for style in ("home", "far")]


def group(source, label, right, wrong=0, unanswerable=0, failed=0):
    """Questions for a model that says "cat", and fails if asked "fail"."""
    answers = ["cat"] * right + ["ox"] * wrong + ["unanswerable"] * unanswerable + ["ox"] * failed
    asked = ["Why?"] * (len(answers) - failed) + ["fail"] * failed
    return [
        Item(f"{source}-{label}-{n}", Query(source, f"p{n * 7 % 100}", None, question), [answer])
        for n, (question, answer) in enumerate(zip(asked, answers, strict=True))
    ]


def scores_of(kept, real, **fields):
    question_set = QuestionSet(kept, kept, real, **fields)
    answers = {i.id: None if i.query.question == "fail" else "cat" for i in question_set.items}
    return Scores(question_set, answers, "normalized")


def diagnosed(grid, real=(), homes=(), **fields):
    kept = {cell: group(*cell, *counts) for cell, counts in zip(CELLS, grid, strict=False)}
    own = {
        name: group(name, "real", *counts)
        for name, counts in zip(("home", "far"), real, strict=False)
    }
    scores = scores_of(kept, own, **fields)
    rivals = {name: Rival(scores, homes[name]) for name in homes}
    return diagnose_scores(Model("m", "py:a:m", "home"), scores, Evidence(), rivals)


def values(parts):
    return {name: part["value"] for name, part in parts.items() if part}


def test_the_parts_worked_by_hand():
    grid = [(900, 100), (800, 200), (600, 400), (450, 450, 100)]
    result = diagnosed(grid, [(880, 120), (350, 350, 300)])
    far = result["real"]["far"]
    # Three tenths of 88 points go to "unanswerable". The rest is seven tenths of 30, 10 and -2.
    assert values(far["parts"]) == pytest.approx(
        {"answerability": 26.4, "image": 21, "language": 7, "unexplained": -1.4}
    )
    assert (far["evidence"], far["costlier"]) == ("generated", "image")
    assert result["real"]["home"]["parts"] is None
    said, unanswerable, *_ = result["findings"]
    assert "loses 53.0 (" in said and said.endswith("The images cost more.")
    assert unanswerable.startswith("30% of the questions of far are unanswerable, against 0%")
    assert "±" not in str(result)


@pytest.mark.parametrize(
    ("grid", "advice"),
    [
        ([(90, 10), (90, 10), (50, 50), (50, 50)], "needs to see such images"),
        ([(90, 10), (50, 50), (90, 10), (50, 50)], "needs to learn such questions"),
    ],
)
def test_a_costlier_side_has_advice_where_no_cause_gives_any(grid, advice, monkeypatch):
    monkeypatch.setattr("crossvqa.diagnosis.causes.find_causes", lambda *_: [])
    assert advice in str(diagnosed(grid, [(90, 10), (50, 50)])["findings"])


@pytest.mark.parametrize(
    ("home", "far", "parts"),
    [
        ((80, 20), (20, 5, 75), {"answerability": 60, "both": 0}),
        ((40, 10, 50), (80, 20), {"answerability": -40, "both": 0}),
        ((64, 16, 20), (32, 8, 60), {"answerability": 32, "both": 0}),
        ((80, 20), (0, 0, 100), {"answerability": 80, "both": 0}),
        ((0, 0, 100), (80, 20), {"both": -80}),
    ],
)
def test_a_drop_that_is_all_unanswerable_questions_is_put_down_to_them(home, far, parts):
    assert values(diagnosed([], [home, far])["real"]["far"]["parts"]) == pytest.approx(parts)


def test_a_drop_from_unanswerable_questions_is_not_said_to_be_spread_evenly():
    [said] = (s for s in diagnosed([], [(24, 4), (6, 1, 21)])["findings"] if "stands out" in s)
    assert said.startswith("No other group") and "the rest of the drop" in said


def test_no_shift_is_ranked_when_there_is_no_drop():
    result = diagnosed([(700, 300), (900, 100), (500, 500), (700, 300)], [(700, 300), (700, 300)])
    said = result["findings"][0]
    assert result["real"]["far"]["costlier"] == "image"
    assert "no clear drop" in said and said.endswith("unexplained.")


def test_no_shift_is_ranked_when_what_is_unexplained_could_reverse_them():
    result = diagnosed([(900, 100), (900, 100), (700, 300), (700, 300)], [(90, 10), (10, 90)])
    assert values(result["real"]["far"]["parts"])["unexplained"] == pytest.approx(60)
    assert result["real"]["far"]["costlier"] is None
    assert "do not reproduce the real drop" in result["findings"][1]


@pytest.mark.parametrize("small", [(0,), (1,), (20, 9), (20, 9, 50)])
def test_a_split_of_under_thirty_images_divides_nothing(small):
    result = diagnosed([(90, 10), (50, 50), small, (50, 50)], [(90, 10), (45, 55)])
    far = result["real"]["far"]
    assert (values(far["parts"]), far["evidence"], far["costlier"]) == ({"both": 45}, None, None)
    assert "under 30 images in i_far_qa_home" in result["findings"][1]


def test_reworded_splits_divide_nothing():
    grid, real = [(90, 10), (90, 10), (50, 50), (50, 50)], [(90, 10), (50, 50)]
    assert diagnosed(grid, real)["real"]["far"]["evidence"] == "generated"
    assert values(diagnosed(grid, real, is_reworded=True)["real"]["far"]["parts"]) == {"both": 40}


@pytest.mark.slow
def test_the_parts_intervals_cover_the_truth():
    """Errors cluster by image, and the real questions share their images with the generated."""
    rng, covered = np.random.default_rng(0), []
    chances = dict(zip(CELLS, (0.7, 0.65, 0.45, 0.4), strict=True))
    chances |= {("home", "real"): 0.68, ("far", "real"): 0.3}
    unanswerable = {("far", "far"): 0.1, ("far", "real"): 0.4}
    truth = {"image": 15, "language": 3, "answerability": 27.2, "unexplained": 4.8}
    first = None
    for _ in range(1000):
        ease, groups = {name: rng.choice([-0.25, 0.25], 80) for name in ("home", "far")}, {}
        for (source, style), chance in chances.items():
            images = np.repeat(np.arange(80), rng.integers(style == "real", 4, 80))
            answers = np.where(rng.random(len(images)) < chance + ease[source][images], "cat", "ox")
            is_out = rng.random(len(images)) < unanswerable.get((source, style), 0)
            groups[source, style] = [
                Item(f"{source}{style}{n}", Query(source, f"p{image}", None, "?"), [str(answer)])
                for n, (image, answer) in enumerate(
                    zip(images, np.where(is_out, "unanswerable", answers), strict=True)
                )
            ]
        real = {name: groups.pop((name, "real")) for name in ("home", "far")}
        scores = scores_of(groups, real)
        first = first or scores.question_set.resamplers
        vars(scores.question_set)["resamplers"] = first  # They take most of a trial to make.
        parts = to_intervals(vars(divide_real_drop(scores, "home", "far", Evidence()).parts))
        covered.append([parts[k]["low"] <= true <= parts[k]["high"] for k, true in truth.items()])
    print("coverage", coverage := np.mean(covered, axis=0))
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all()


@pytest.mark.parametrize("counts", [(100,), (0, 100), (97, 3)])
def test_two_splits_that_score_alike_are_not_certainly_equal(counts):
    language = diagnosed([counts] * 4)["shift"]["by_source"]["far"]["language"]
    assert language["value"] == 0 and language["low"] < -0.5 and language["high"] > 0.5


@pytest.mark.parametrize(("failed", "most"), [(40, 50), (100, 90)])
def test_failures_that_could_hide_a_drop_give_bounds(failed, most):
    right = 9 * (100 - failed) // 10
    result = diagnosed([(90, 10)] * 3 + [(right, 100 - failed - right, 0, failed)])
    bounds, worst, best = result["bounds"]["far"]["total"], 90 - right, 90 - right - failed
    assert best - 12 < bounds["low"] < best and worst < bounds["high"] < min(worst, most) + 15
    said = " ".join(result["findings"])
    assert f"not be asked {failed}% of i_far_qa_far" in said and f"to {bounds['high']:.1f}" in said


def test_without_failures_there_are_no_bounds():
    assert diagnosed([(90, 10)] * 4, [(90, 10)] * 2)["bounds"] == {}


def test_drops_from_two_homes_are_not_compared():
    result = diagnosed([(90, 10)] * 4, homes={"near": "home", "question_only": "far"})
    near, away = result["comparisons"].values()
    assert near["shift"]["image"] and away["mean"] and away["home"] == "far"
    assert away["shift"] == {"image": None, "language": None, "by_source": {}}
    assert "question_only" not in result["checks"]
    assert "another home: question_only (far)" in result["warnings"][-1]


def sliced(rng, usual, hard=None):
    images, openings = np.repeat(np.arange(80), 4), rng.integers(12, size=320)
    openings = np.where(rng.random(320) < 0.5, images % 12, openings)  # They follow the image too.
    chance = usual + min(usual, 1 - usual) * rng.choice([-0.7, 0.7], 80)[images]
    right = rng.random(320) < np.where(openings == hard, 0.05, chance)
    items = [
        Item(str(n), Query("a", f"p{image}", None, f"What w{word} is it?"), ["cat" if r else "ox"])
        for n, (image, word, r) in enumerate(zip(images, openings, right, strict=True))
    ]
    return slices.find_costliest(scores_of({("a", "a"): items}, {}), {"split": items})


@pytest.mark.parametrize("usual", [0.15, 0.5, 0.9])
def test_slices_that_are_no_harder_are_seldom_named(usual):
    rng = np.random.default_rng(0)
    found = [sliced(rng, usual) for _ in range(200)]
    assert found[0]["tried"] >= 10 and np.mean([bool(one["named"]) for one in found]) <= 0.05


def test_a_hard_slice_is_named_with_its_cost():
    [named] = to_intervals(sliced(np.random.default_rng(0), 0.85, hard=3))["named"]
    assert (named["by"], named["name"]) == ("opening", "what w3")
    gap = named["rest"]["value"] - named["accuracy"]["value"]
    assert gap > 60 and named["cost"]["value"] == pytest.approx(gap * named["questions"] / 320)


def test_errors_are_shared_out_by_kind():
    kinds = diagnosed([(50, 10, 40)] * 4)["splits"]["i_far_qa_far"]["kinds"]
    assert {name: (k["questions"], k["errors_percent"]) for name, k in kinds.items()} == {
        "open": (60, 20),
        "unanswerable": (40, 80),
    }
