"""A repeated command neither reads nor decodes an image that it has finished."""

import os
import shutil

import pytest
from PIL import Image

import crossvqa
from crossvqa.data.prepared import DataDir
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Stamps
from crossvqa.vision.blobs import Blobs


@pytest.fixture
def touched(monkeypatch):
    """The image files that are read, and `decoded` for each that is decoded."""
    found, read, decode = [], paths.read_bytes, Image.open

    def note(file, *span):
        found.extend([os.path.basename(file)] * str(file).endswith((".png", ".bmp")))
        return read(file, *span)

    monkeypatch.setattr(paths, "read_bytes", note)
    monkeypatch.setattr(Image, "open", lambda *a, **k: found.append("decoded") or decode(*a, **k))
    return found


def test_prepare_goes_on_with_the_images_that_it_lacks(scenes, tmp_path, touched, monkeypatch):
    def prepare():
        touched.clear()
        small = ["Preparation.shard_size = 10"]
        crossvqa.prepare({"a": scenes["clean"]}, tmp_path, recipe="demo", gin_bindings=small)
        return touched.count("decoded"), len(touched) - touched.count("decoded")

    def stop_at_the_third(self, pixels, real=Blobs.featurize):
        if len(list(tmp_path.glob("a/features/*/*.json"))) == 2:
            raise KeyboardInterrupt
        return real(self, pixels)

    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt):
        broken.setattr(Blobs, "featurize", stop_at_the_third)
        prepare()
    assert [prepare(), prepare()] == [(10, 10), (0, 0)]


def test_a_file_replaced_under_its_old_size_and_time_is_read_again(image, tmp_path, touched):
    files = [image(tmp_path / "in" / f"{color}.bmp", color) for color in ("red", "blue", "lime")]
    (tmp_path / "in" / "train.csv").write_text("image,question,answer\nlime.bmp,What is it?,a\n")

    def keys():
        touched.clear()
        crossvqa.prepare({"a": tmp_path / "in"}, tmp_path / "data", recipe="demo")
        return {
            image.key
            for image in DataDir(paths.as_path(tmp_path / "data")).open_source("a").images.values()
        }

    assert len(keys()) == 3
    before = files[0].stat()
    shutil.copyfile(files[1], files[0])
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(keys()) == 2 and touched == ["red.bmp"]


def test_generate_looks_at_each_file_once_for_its_key(old_run, tmp_path, monkeypatch):
    stamped, stamp = [], Stamps.__call__
    monkeypatch.setattr(
        Stamps, "__call__", lambda *given: stamped.append(given[1]) or stamp(*given)
    )
    new, small = {"new": old_run.run / "scenes/night"}, ["Generation.chunk_size = 2"]
    crossvqa.generate(old_run.run, new, tmp_path / "more", gin_bindings=small)
    assert len(stamped) == len(set(stamped)) > 2
