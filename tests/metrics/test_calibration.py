import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from crossvqa.metrics.calibration import Calibration


def chance(scores, offset=1.0):
    return expit(offset + 6 * (scores - 0.5))


def drawn(seed, count=200, offset=1.0, wanted=90):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.01, 1, count)
    right = rng.random(count) < chance(scores, offset)
    return Calibration(scores, right, (np.arange(count) // 2).astype(str), wanted)


def test_the_threshold_is_where_statsmodels_logistic_regression_reaches_the_aim():
    found = drawn(0, 3000)
    theirs = sm.Logit(found.right, sm.add_constant(found.scores)).fit(disp=False)
    kept = theirs.predict()[found.scores >= found.threshold]
    assert 100 * kept.mean() == pytest.approx(90, abs=0.3)


def test_new_questions_of_the_same_kind_reach_the_aim():
    new = np.linspace(0.01, 1, 200)
    truths = [100 * chance(new[new >= drawn(seed).threshold]).mean() for seed in range(40)]
    assert np.mean(truths) == pytest.approx(90, abs=1.5)


def test_a_higher_aim_keeps_fewer():
    assert drawn(0, wanted=80).threshold < drawn(0).threshold < drawn(0, wanted=95).threshold


def test_an_aim_out_of_reach_keeps_the_best_tenth_and_says_so():
    found = drawn(0, 1000, offset=-2.5)
    assert not found.is_reached and drawn(0).is_reached
    assert np.mean(found.scores >= found.threshold) == 0.1
    held_out = found.cross_validate()
    assert (
        held_out["correctness"]["low"] < held_out["stated"] < held_out["correctness"]["high"] < 75
    )


def test_held_out_questions_expose_a_curve_of_the_wrong_shape():
    scores = np.linspace(0.01, 1, 500)
    right = (scores > 0.3) & (scores < 0.9)
    held_out = Calibration(scores, right, np.arange(500).astype(str), 99).cross_validate()
    assert held_out["stated"] > 70 > 10 > held_out["correctness"]["value"]


@pytest.mark.parametrize(("score", "is_right"), [(1.0, True), (1.0, False), (0.0, False)])
def test_a_checker_that_tells_nothing_apart_keeps_all_or_nothing(score, is_right):
    found = Calibration(np.full(40, score), np.full(40, is_right), np.arange(40).astype(str), 90)
    assert found.threshold == 1 and found.is_reached == is_right
    assert set(found.compute_curve().values()) == {100.0 * is_right}
    assert found.cross_validate()["questions"] == 40 * score


def test_the_curve_of_correctness_takes_the_best_scores_first():
    found = Calibration(np.arange(10) / 10, np.arange(10) >= 6, np.arange(10).astype(str), 90)
    assert [found.compute_curve()[share] for share in ("10", "40", "50", "100")] == [
        100,
        100,
        80,
        40,
    ]
