import io

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from crossvqa.vision import flaws
from crossvqa.vision.flaws import FLAWS


@pytest.fixture
def photo():
    patches = np.random.default_rng(0).integers(40, 220, (12, 16, 3), np.uint8)
    return Image.fromarray(patches).resize((640, 480), Image.Resampling.NEAREST)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        (name, sign * 3)
        for name, f in FLAWS.items()
        for sign in ([f.direction] if f.direction else [-1, 1])
    ],
)
def test_an_image_is_given_the_measure_that_was_asked_for(photo, name, steps):
    flaw, column = FLAWS[name], list(FLAWS).index(name)
    target = flaws.measure_flaws(photo)[column] + steps * flaw.step
    reached = flaws.measure_flaws(flaw.alter(photo, target))[column]
    assert reached == pytest.approx(target, abs=flaw.step / 2)


@pytest.mark.parametrize("quality", [10, 30, 50, 75, 95])
def test_the_quality_is_that_which_libjpeg_was_given(photo, quality):
    photo.save(file := io.BytesIO(), "JPEG", quality=quality)
    assert flaws.open_image(file.getvalue()).info["quality"] == pytest.approx(quality, abs=2)


def test_the_noise_is_its_deviation():
    grey = 128 + 8 * np.random.default_rng(0).standard_normal((256, 256))
    image = Image.fromarray(grey.round().astype(np.uint8)).convert("RGB")
    assert FLAWS["noise"].measure(image) == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (3000, 5)])
def test_a_blank_sliver_can_be_measured_and_altered(size):
    measures = flaws.measure_flaws(image := Image.new("RGB", size))
    for flaw, now in zip(FLAWS.values(), measures, strict=True):
        altered = flaw.alter(image, now + (flaw.direction or 1) * flaw.step)
        assert np.isfinite(flaws.measure_flaws(altered)).all()


def test_samples_differ_when_scipy_says_so():
    rng, found = np.random.default_rng(0), []
    for shift in np.linspace(0, 60, 40):
        home, foreign = rng.normal(0, 100, (200, 6)), rng.normal(shift, 100, (300, 6))
        chance = stats.ks_2samp(home[:, 1], foreign[:, 1]).pvalue
        if not 0.005 < chance < 0.02:
            found.append(flaws.compare_flaws(home, foreign)["blur"].differs)
            assert found[-1] == (chance < 0.01)
    assert set(found) == {True, False}


def test_only_the_share_of_images_that_the_foreign_ones_have_is_blurred():
    rng = np.random.default_rng(0)
    home = rng.normal(-2, 0.02, 200)
    foreign = np.concatenate([rng.normal(-2, 0.02, 210), np.full(90, -0.3)])
    targets = flaws.choose_targets(FLAWS["blur"], home, foreign)
    assert np.sum(targets == -0.3) == 60 and np.isnan(targets).sum() > 135
    assert np.isnan(flaws.choose_targets(FLAWS["blur"], foreign, home)).all()
