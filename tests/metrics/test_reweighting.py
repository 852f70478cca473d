import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

from crossvqa.metrics import reweighting

IS_FOREIGN = np.arange(3000) >= 1000


def test_the_weights_are_the_true_chances_of_the_other_sample():
    features = np.random.default_rng(0).standard_normal((3000, 3))
    features[:, 0] += np.where(IS_FOREIGN, 1, -1)
    true = special.expit(2 * features[:, 0] * np.where(IS_FOREIGN, -1, 1))
    assert abs(reweighting.weigh_overlap(features, IS_FOREIGN) - true).mean() < 0.03


def test_many_features_of_pure_noise_tell_nothing_apart():
    features = np.random.default_rng(0).standard_normal((200, 500))
    assert reweighting.weigh_overlap(features, np.arange(200) >= 100).mean() > 0.45


def test_the_gap_that_is_explained_follows_statsmodels():
    rng = np.random.default_rng(0)
    features = 100 * (rng.standard_normal((3000, 2)) + IS_FOREIGN[:, None])
    scores = features @ [-0.1, 0.02] - 5 * IS_FOREIGN + rng.standard_normal(3000)
    weights, uses = rng.random(3000), np.vstack([np.ones(3000), rng.poisson(1, 3000)])
    found = reweighting.explain_gap(scores, IS_FOREIGN, features, weights, uses)
    for value, counts in zip(found, uses, strict=True):
        design = sm.add_constant(np.column_stack([IS_FOREIGN, features]))
        left = -sm.WLS(scores, design, weights * counts).fit().params[1]
        home, foreign = (np.average(scores, weights=counts * (x == IS_FOREIGN)) for x in (0, 1))
        assert value == pytest.approx(home - foreign - left, abs=0.01)


def test_random_halves_are_told_apart_one_time_in_twenty():
    rng, is_foreign = np.random.default_rng(0), np.arange(40) >= 15
    chances = [reweighting.permute_samples(rng.random((40, 3)), is_foreign) for _ in range(400)]
    assert 0.025 < np.mean(np.array(chances) < 0.05) < 0.08
