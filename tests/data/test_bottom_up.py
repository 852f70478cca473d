import base64
import json

import numpy as np
import pytest

import crossvqa
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import DataDir


def row(name, value, count=3, lxmert=False):
    boxes = np.tile(np.float32([20, 10, 120, 60]), (count, 1))
    features = np.full((count, 2048), value, np.float32)
    arrays = [base64.b64encode(x).decode() for x in (boxes, features)]
    sizes = [100, 200, "", "", "", ""] if lxmert else [200, 100]
    return "\t".join(map(str, [name, *sizes, count, *arrays]))


@pytest.fixture
def prepare(tmp_path):
    table = tmp_path / "train.csv"
    names = [f"COCO_train2014_{n:012d}.jpg" for n in range(1, 5)]
    table.write_text("image,question,answer\n" + "".join(f"{n},What?,cat\n" for n in names))
    (tmp_path / "tsv").mkdir()

    def prepare(**files):
        for name, rows in files.items():
            (tmp_path / "tsv" / f"f.tsv.{name[-1]}").write_bytes("\r\n".join(rows).encode())
        options = {"recipe": "small", "features": {"coco": tmp_path / "tsv"}}
        return crossvqa.prepare({"coco": table}, tmp_path / "data", **options)["coco"]

    return prepare


def test_import_survives_cut_and_repeated_rows(prepare, tmp_path):
    counts = prepare(
        part0=[row(1, 1, count=50), row(1, 9), row(2, 9)[:-4000], row(3, 9)[:60], row(77, 9)],
        part1=[row("COCO_train2014_000000000002", 2, lxmert=True)],
    )
    assert counts == {"questions": 4, "images": 2, "missing_images": 1, "unreadable_images": 1}
    source = DataDir(tmp_path / "data").open_source("coco")
    features = FeatureBank.of([source]).gather(np.array([source.row(n) for n in "123"]), 36)
    assert features["region_mask"].sum(axis=1).tolist() == [36, 3, 0]
    assert features["global_vector"][:, 0].tolist() == [1, 2, 0]
    np.testing.assert_allclose(features["boxes"][:2, 0], [[0.1, 0.1, 0.6, 0.6, 0.25]] * 2, 1e-3)
    skipped = json.loads((source.folder / "unreadable.jsonl").read_text())
    assert "f.tsv.0, line 4" in skipped["reason"]


def test_files_for_other_images_are_refused(prepare):
    with pytest.raises(crossvqa.InputError, match="none of its images has a row"):
        prepare(part0=[row(77, 1)])
