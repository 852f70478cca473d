import dataclasses

import numpy as np
import pytest
from PIL import Image

from crossvqa import InputError
from crossvqa.data.feature_store import FeatureStore, ImageFeatures
from crossvqa.vision.blobs import Blobs
from crossvqa.vision.detections import Detections
from crossvqa.vision.featurizer import fill_store, squeeze


@dataclasses.dataclass(frozen=True)
class Counting(Blobs):
    batch_size: int = 1
    limit: int = 100
    calls: list = dataclasses.field(default_factory=list)

    def featurize(self, pixels):
        if len(self.calls) == self.limit:
            raise KeyboardInterrupt
        self.calls.append(len(pixels))
        return super().featurize(pixels)

    def score_regions(self, regions, labels):
        return regions[..., :3]


@pytest.fixture
def files(image, tmp_path):
    colors = ["red", "lime", "blue", "yellow", "purple"]
    return {color: str(image(tmp_path / f"{color}.png", color)) for color in colors}


def test_featurizing_resumes_and_ends_with_the_same_store(files, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fill_store(FeatureStore(tmp_path / "a"), Counting(limit=3), files, shard_size=2)
    fill_store(resumed := FeatureStore(tmp_path / "a"), second := Counting(), files, shard_size=2)
    fill_store(whole := FeatureStore(tmp_path / "b"), Counting(), files, shard_size=5)
    assert len(second.calls) == 3
    rows = np.array([4, 0, 2, 1, 3])
    assert resumed.read(rows, 4).tobytes() == whole.read(rows, 4).tobytes()


def test_an_unreadable_image_is_skipped_and_shifts_no_other(files, tmp_path):
    (tmp_path / "red.png").write_text("not an image")
    store = FeatureStore(tmp_path / "store")
    assert fill_store(store, Blobs(), files, 8) == {"red": "not an image"}
    detections = Detections(
        store, [store.rows()[key] for key in ("lime", "blue")], Counting(), "rgb"
    )
    assert [list(detections.rank_labels(index, 1)) for index in (0, 1)] == [["g"], ["b"]]
    assert detections.count(0, 1) == 1
    box = store.layout.unpack(store.read(np.array([0]), 4))["boxes"][0, 0]
    np.testing.assert_allclose(box, [4 / 32, 4 / 24, 20 / 32, 20 / 24, 1 / 3], atol=0.03)


@pytest.mark.parametrize(("x", "touches"), [(0.3, True), (0.6, False)])
def test_two_labels_touch_if_their_best_boxes_overlap(tmp_path, x, touches):
    corners = np.array([[0, 0, 0.5, 0.5], [x, 0.4, 1, 1], [0, 0, 1, 1]])
    store = FeatureStore(tmp_path)
    store.write_shard(0, [("key", ImageFeatures(np.ones(3), np.eye(3), corners))], 3)
    store.settle()
    assert Detections(store, [0], Counting(), "rgb").touch(0, 0, 1) == touches


def test_a_damaged_shard_is_named(files, tmp_path):
    fill_store(FeatureStore(tmp_path / "store"), Blobs(), files, 8)
    shard = tmp_path / "store" / "shard-000000.npy"
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(InputError, match=r"shard-000000\.npy: missing or damaged"):
        FeatureStore(tmp_path / "store").read(np.arange(5), 4)


def test_a_gap_that_one_of_several_hosts_left_is_filled_in_order(files, tmp_path):
    fill_store(whole := FeatureStore(tmp_path / "store"), Blobs(), files, 2)
    rows, features = whole.rows(), whole.read(np.arange(5), 4)
    (tmp_path / "store" / "shard-000001.json").unlink()
    fill_store(resumed := FeatureStore(tmp_path / "store"), Blobs(), files, 1)
    assert resumed.rows() == rows
    np.testing.assert_array_equal(resumed.read(np.arange(5), 4), features)


def test_a_shard_of_only_unreadable_images_is_passed_over(files, tmp_path):
    for color in ("red", "blue", "purple"):
        (tmp_path / f"{color}.png").write_text("")
    for _ in range(2):
        assert len(fill_store(store := FeatureStore(tmp_path / "store"), Blobs(), files, 1)) == 3
        assert (store.rows(), store.num_shards) == ({"lime": 0, "yellow": 1}, 4)
    assert store.read(np.array([1, 0, 1]), 9)[:, 0].tolist() == [2, 2, 2]


@pytest.mark.parametrize("shape", [(48, 64), (300, 200), (96, 96), (1, 1), (2, 900), (96, 7)])
def test_an_image_of_any_shape_is_squeezed_as_pillow_resizes(shape):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    batch = np.zeros((2, 96, 96, 3), np.uint8)
    squeeze(image, batch[1])
    np.testing.assert_array_equal(batch[1], image.resize((96, 96), Image.Resampling.BICUBIC))
