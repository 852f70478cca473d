import dataclasses

import numpy as np
import pytest

from crossvqa import InputError
from crossvqa.data.store import FeatureStore
from crossvqa.vision.blobs import Blobs
from crossvqa.vision.featurizer import fill_store, top_labels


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

    def score_labels(self, regions, labels):
        return regions[..., :3]


@pytest.fixture
def files(picture, tmp_path):
    colors = ["red", "lime", "blue", "yellow", "purple"]
    return {color: picture(tmp_path / f"{color}.png", color) for color in colors}


def test_featurizing_resumes_and_ends_with_the_same_store(files, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fill_store(FeatureStore(tmp_path / "a"), Counting(limit=3), files, shard_size=2)
    fill_store(resumed := FeatureStore(tmp_path / "a"), second := Counting(), files, shard_size=2)
    fill_store(whole := FeatureStore(tmp_path / "b"), Counting(), files, shard_size=5)
    assert len(second.calls) == 3
    rows = np.array([4, 0, 2, 1, 3])
    assert resumed.gather(rows).tobytes() == whole.gather(rows).tobytes()


def test_an_unreadable_picture_is_skipped_and_shifts_no_other(files, tmp_path):
    files["red"].write_text("not a picture")
    store = FeatureStore(tmp_path / "store")
    assert fill_store(store, Blobs(), files, 8) == {"red": "not a picture"}
    labels = list(top_labels(store, Counting(), ("r", "g", "b"), 5))
    assert [list(labels[store.rows()[key]]) for key in ("lime", "blue")] == [["g"], ["b"]]
    box = store.gather(np.array([0]))["boxes"][0, 0]
    np.testing.assert_allclose(box, [4 / 32, 4 / 24, 20 / 32, 20 / 24, 1 / 3], atol=0.03)


def test_a_damaged_shard_is_named(files, tmp_path):
    fill_store(FeatureStore(tmp_path / "store"), Blobs(), files, 8)
    shard = tmp_path / "store" / "shard-000000.npy"
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(InputError, match=r"shard-000000\.npy: missing or damaged"):
        FeatureStore(tmp_path / "store")
