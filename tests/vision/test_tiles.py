import numpy as np
import pytest
from PIL import Image

from crossvqa.runtime import smolvlm
from crossvqa.vision.smolvlm import Tiling


@pytest.mark.parametrize(
    "options",
    [
        {"do_image_splitting": False},
        {"do_image_splitting": True},
        {"do_image_splitting": True, "size": {"longest_edge": 75}},
        {"do_image_splitting": True, "size": {"longest_edge": 20}},
    ],
)
def test_tiles_are_those_of_transformers(oracle, tiny_smolvlm, options):
    theirs = oracle[1].AutoProcessor.from_pretrained(tiny_smolvlm, **options).image_processor
    with smolvlm.open_files(tiny_smolvlm) as files:
        tiling = Tiling.of(files, options)
    rng = np.random.default_rng(0)
    for height, width in [(32, 32), (96, 96), (5, 40), (70, 7), *rng.integers(20, 200, (20, 2))]:
        image = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        found = theirs([image], do_normalize=False, do_rescale=False, return_row_col_info=True)
        ours = tiling.cut(image)
        assert ([[ours.rows]], [[ours.columns]]) == (found["rows"], found["cols"])
        np.testing.assert_array_equal(ours.pixels.transpose(0, 3, 1, 2), found["pixel_values"][0])
