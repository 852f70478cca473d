import shutil

import pytest
from PIL import Image

from crossvqa.data.images import compute_image_key
from crossvqa.data.prepared import find_moved_images
from crossvqa.runtime import paths


@pytest.mark.parametrize("kind", ["own", "another image's", "imported features'"])
def test_a_file_of_the_same_name_is_the_moved_image_only_if_it_has_its_key(tmp_path, kind):
    old, new = tmp_path / "old/images/1.png", tmp_path / "new/images/1.png"
    old.parent.mkdir(parents=True)
    Image.new("RGB", (8, 8), "red").save(old)
    keys = {"own": compute_image_key(old.read_bytes()), "another image's": "0" * 32}
    shutil.move(tmp_path / "old", tmp_path / "new")
    near = paths.Path(tmp_path / "new/data")
    found = find_moved_images({str(old): keys.get(kind, "0" * 16)}, near)
    assert found == ({str(old): str(new)} if kind == "own" else {})
