import numpy as np
import pytest
from PIL import Image

from crossvqa.architectures import published


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tiny_smolvlm", {"do_image_splitting": False}),
        ("tiny_smolvlm", {"do_image_splitting": False, "do_resize": False}),
        ("tiny_smolvlm", {"do_image_splitting": True}),
        ("tiny_smolvlm", {"do_resize": False}),
        ("tiny_smolvlm", {"size": {"longest_edge": 75}}),
        ("tiny_smolvlm", {"size": {"longest_edge": 20}}),
        ("tiny_large_smolvlm", {"size": {"longest_edge": 768}}),
        ("tiny_gemma3", {}),
    ],
)
def test_tiles_are_those_of_transformers(oracle, request, name, options):
    folder = request.getfixturevalue(name)
    theirs = oracle[1].AutoProcessor.from_pretrained(folder, **options).image_processor
    with published.open_model(folder) as model:
        tiling = model.make_tiling(options)
    rng = np.random.default_rng(0)
    for height, width in [(32, 32), (96, 96), (5, 40), (70, 7), *rng.integers(20, 200, (20, 2))]:
        image = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        ours = tiling.cut(image)
        if name == "tiny_gemma3":
            pixels = theirs([image], do_normalize=False, do_rescale=False)["pixel_values"]
        else:
            found = theirs([image], do_normalize=False, do_rescale=False, return_row_col_info=True)
            assert ([[ours.rows]], [[ours.columns]]) == (found["rows"], found["cols"])
            [pixels] = found["pixel_values"]
        np.testing.assert_array_equal(ours.pixels.transpose(0, 3, 1, 2), pixels)
