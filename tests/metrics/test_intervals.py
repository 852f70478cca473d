import numpy as np
import pytest
from scipy.stats import spearmanr

from crossvqa.metrics.intervals import Resampler, add_doubt, to_intervals
from crossvqa.metrics.shift import attribute_drop, average_known, measure_agreement

TRIALS = 1000
STYLES = ("home", "far")


def names(count):
    return [f"p{number}" for number in range(count)]


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


def test_repeating_an_images_question_does_not_narrow_the_interval():
    scores, images = [0.0, 100.0] * 100, names(200)
    resampler = Resampler("a", images)
    once = to_intervals(resampler.mean(scores, images))
    assert to_intervals(resampler.mean(scores * 5, images * 5)) == pytest.approx(once)
    assert once["high"] - once["low"] == pytest.approx(2 * 1.96 * 50 / 200**0.5, rel=0.1)


def test_a_few_perfect_scores_leave_doubt():
    found = to_intervals(Resampler("a", names(5)).mean([100] * 5, names(5)))
    assert found["value"] == found["high"] == 100 and 50 < found["low"] < 70


def test_attribution_worked_by_hand():
    grid = {"hh": 80, "hf": 70, "fh": 50, "ff": 46, "ph": 60, "pf": 55, "hq": 65, "fq": 40}
    found = attribute_drop({tuple(cell): np.array([value]) for cell, value in grid.items()}, "h")
    parts = {name: [x and x[0] for x in p.values()] for name, p in found["by_source"].items()}
    assert parts == {"f": [34, 27, 7, -6], "p": [20, 20, None, None], "q": [15, None, 15, None]}
    assert found["image"][0] == np.mean([30, 24, 20, 15, 25])
    assert found["language"][0] == np.mean([10, 4, 5, 15, 10])


def test_intervals_cover_a_planted_shift_when_errors_cluster():
    rng, resamplers = np.random.default_rng(0), {s: Resampler(s, names(80)) for s in STYLES}
    chance = {("home", "home"): 0.7, ("home", "far"): 0.65, ("far", "home"): 0.45}
    chance["far", "far"] = 0.36
    truth, covered = {"total": 34, "image": 27, "language": 7, "interaction": 4}, []
    for _ in range(TRIALS):
        ease, grid = {source: rng.choice([-0.28, 0.28], 80) for source in STYLES}, {}
        for (source, style), usual in chance.items():
            asked = np.repeat(np.arange(80), rng.integers(0, 6, 80))
            right = rng.random(len(asked)) < usual + ease[source][asked]
            images = [f"p{n}" for n in asked]
            grid[source, style] = resamplers[source].mean(100 * right, images, style)
        found = to_intervals(attribute_drop(grid, "home")["by_source"]["far"])
        covered.append([covers(found[part], value) for part, value in truth.items()])
    coverage = np.mean(covered, axis=0)
    print("coverage", coverage)
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all()


@pytest.mark.slow
def test_a_small_review_removes_the_shift_that_generator_errors_make():
    rng, images = np.random.default_rng(0), names(300) * 3
    resamplers = {source: Resampler(source, images) for source in STYLES}
    errors, outcomes = {"home": (0.02, 0.1), "far": (0.3, 0.4)}, []
    for _ in range(TRIALS):
        raw, corrected, alone = {}, {}, {}
        for source, (irrelevant, wrong) in errors.items():
            right = rng.random(900) < 0.65 + np.tile(rng.choice([-0.25, 0.25], 300), 3)
            relevant, sound = rng.random(900) > irrelevant, rng.random(900) > wrong
            guesses = 100 * np.where(relevant & sound, right, rng.random(900) < 0.05)
            sample, cell, resampler = (
                rng.permutation(900)[:150],
                (source, "home"),
                resamplers[source],
            )
            known = sample[relevant[sample]]
            raw[cell] = resampler.mean(guesses, images)
            alone[cell] = resampler.mean(100 * right[known], [images[n] for n in known])
            corrected[cell] = resampler.estimate_ratio(
                guesses, images, sample, 100 * right[sample], relevant[sample]
            )
        found = [
            to_intervals(attribute_drop(grid, "home")["image"]) for grid in (raw, corrected, alone)
        ]
        widths = [interval["high"] - interval["low"] for interval in found]
        outcomes.append([covers(found[0], 0), covers(found[1], 0), widths[1] / widths[2]])
    raw_covers, corrected_covers, width = np.transpose(outcomes)
    print(
        "coverage", raw_covers.mean(), corrected_covers.mean(), "width", width.mean(), width.max()
    )
    assert raw_covers.mean() < 0.01
    assert 0.93 <= corrected_covers.mean() <= 0.97
    assert width.mean() < 0.9 and width.max() < 1.05


@pytest.mark.parametrize("share", [0.9, 0.7, 0.5])
def test_without_clusters_it_is_ppi_pythons_estimate(share):
    import ppi_py

    rng, images = np.random.default_rng(1), names(3000)
    true = 100.0 * (rng.random(3000) < 0.6)
    guesses = np.where(rng.random(3000) < share, true, 100 - true)
    estimate = Resampler("a", images).estimate_ratio(
        guesses, images, range(300), true[:300], np.ones(300)
    )
    ours, given = to_intervals(estimate), (true[:300], guesses[:300], guesses[300:])
    assert ours["value"] == pytest.approx(ppi_py.ppi_mean_pointestimate(*given)[0], abs=0.01)
    theirs = np.ravel(ppi_py.ppi_mean_ci(*given, alpha=0.05))
    assert [ours["low"], ours["high"]] == pytest.approx(theirs, abs=0.3)


def test_a_mean_of_small_splits_has_doubt_on_both_sides():
    resampler = Resampler("a", names(40))
    few = [resampler.mean([0, 0], names(2), key) for key in "abcde"]
    found = to_intervals(average_known([*few, resampler.mean([100, 0] * 20, names(40))]))
    assert 0 <= found["low"] < found["value"] - 3 and found["high"] > found["value"] + 10


def test_agreement_is_scipys_and_knows_its_noise():
    rng, resampler = np.random.default_rng(0), Resampler("a", names(200))
    generated, real = (
        [resampler.mean(100 * (rng.random(200) < p), names(200)) for p in [0.3, 0.5, 0.7] * 20]
        for _ in range(2)
    )
    found, x, y = (
        measure_agreement(generated, real),
        np.array(generated)[:, 0],
        np.array(real)[:, 0],
    )
    assert found["spearman"]["value"] == pytest.approx(spearmanr(x, y).statistic)
    error = found["mean_absolute_error"]
    assert error["low"] < error["value"] == pytest.approx(np.abs(x - y).mean())
    assert found["noise"] == pytest.approx(error["value"], rel=0.25) and covers(found["bias"], 0)
    assert measure_agreement(generated[:2], real[:2])["spearman"] is None


@pytest.mark.parametrize(("one_sided", "ends"), [(10, (5, 24.6)), (-10, (-14.6, 5))])
def test_a_one_sided_doubt_moves_one_end_and_not_the_value(one_sided, ends):
    found = to_intervals(add_doubt(np.full(2001, 5.0), 0, one_sided))
    assert found["value"] == 5 and (found["low"], found["high"]) == pytest.approx(ends, abs=1.5)
