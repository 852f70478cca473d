import numpy as np
import pytest
from PIL import Image

from crossvqa.vision import resizing


@pytest.mark.parametrize("simd", [resizing.simd, None], ids=["simd", "without"])
@pytest.mark.parametrize("shape", [(48, 64), (300, 200), (96, 96), (1, 1), (2, 900), (96, 7)])
def test_resizing_is_within_two_levels_of_pillows(shape, simd, monkeypatch):
    monkeypatch.setattr(resizing, "simd", simd)
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    pillows = np.asarray(Image.fromarray(pixels).resize((96, 96), Image.Resampling.BICUBIC), int)
    resizing.squeeze(Image.fromarray(pixels), (batch := resizing.empty_pixels(2, 96))[1])
    errors = abs(batch[1] - pillows)
    assert errors.max() <= 2 and errors.mean() < 0.05
