import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from crossvqa.data import images
from crossvqa.data.image_files import locate_in_archive, map_images, read_image
from crossvqa.data.images import compute_image_key, decode_image, load_image, make_portable
from crossvqa.runtime import storage
from crossvqa.runtime.threads import Budget


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *(("RGB", suffix) for suffix in ("jpg", "webp", "avif", "heic", "bmp", "tiff")),
        ("CMYK", "jpg"),
        ("P", "gif"),
        ("RGBA", "png"),
    ],
)
def test_every_format_comes_out_as_rgb_whatever_its_name(mode, suffix, tmp_path):
    Image.new("RGB", (40, 20), (255, 0, 0)).convert(mode).save(tmp_path / f"a.{suffix}")
    path = (tmp_path / f"a.{suffix}").rename(tmp_path / "misnamed.jpg")
    for image in (
        load_image(path.read_bytes()),
        Image.open(io.BytesIO(make_portable(path.read_bytes()))),
    ):
        assert (image.mode, image.size) == ("RGB", (40, 20))
        np.testing.assert_allclose(image.getpixel((5, 5)), (255, 0, 0), atol=8)


def test_a_phone_image_is_turned_upright(tmp_path):
    sideways = Image.new("RGB", (40, 20), "blue")
    sideways.paste("red", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored left side is the top.
    sideways.save(path := tmp_path / "a.jpg", exif=exif)
    for image in (
        load_image(path.read_bytes()),
        Image.open(io.BytesIO(make_portable(path.read_bytes()))),
    ):
        assert image.size == (20, 40)
        assert image.getpixel((10, 5))[0] > 200 > image.getpixel((10, 35))[0]
        assert image.getexif().get(0x0112, 1) == 1


def test_transparency_is_white_and_sixteen_bits_are_scaled(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert load_image((tmp_path / "clear.png").read_bytes()).getpixel((0, 0)) == (255, 255, 255)
    assert load_image((tmp_path / "deep.png").read_bytes()).getpixel((0, 0)) == (128, 128, 128)


def saved(values, kind):
    Image.fromarray(values).save(content := io.BytesIO(), kind)
    return content.getvalue()


def in_colour(values):
    """A 16-bit RGB PNG, which Pillow cannot write."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    )


RAMP = np.arange(256)[None].repeat(2, 0)


@pytest.mark.parametrize(
    "content",
    [
        *(saved((RAMP * step).astype(np.uint16), "PNG") for step in (1, 16, 257)),
        saved((RAMP * 8 + 32768).astype(np.uint16), "TIFF"),
        saved((RAMP * 8 - 1024).astype(np.int32), "TIFF"),
        saved((RAMP / 255).astype(np.float32), "TIFF"),
        saved(np.where(np.add(RAMP, [[1], [0]]), RAMP / 255, np.nan).astype(np.float32), "TIFF"),
        in_colour(RAMP * 16),
    ],
    ids=lambda content: len(content),
)
def test_a_deep_image_keeps_its_grey_levels(content):
    for image in (load_image(content), Image.open(io.BytesIO(make_portable(content)))):
        np.testing.assert_array_equal(image, np.stack([RAMP] * 3, -1))
    assert compute_image_key(content) != storage.digest(content)


def test_a_huge_image_is_reduced_and_decoded_alone(monkeypatch):
    monkeypatch.setattr(images, "DECODED_PIXELS", Budget(1000))
    content, held, most = saved(np.zeros((30, 60), np.uint8), "PNG"), [], []

    def work(_):
        with decode_image(content, most_pixels=500) as image:
            held.append(image)
            threading.Event().wait(0.01)  # Any other thread could come in now.
            most.append(len(held))
            return held.pop().size

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(8))) == {(30, 15)}
    assert max(most) == 1


def test_a_plain_jpeg_keeps_its_bytes(image, tmp_path):
    path = image(tmp_path / "a.jpg")
    assert make_portable(path.read_bytes()) == path.read_bytes()


def test_unreadable_files_say_why(image, tmp_path, monkeypatch):
    whole = image(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:-60])
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    assert image_problem(whole) is None
    assert "truncated" in image_problem(tmp_path / "cut.jpg")
    assert image_problem(tmp_path / "page.jpg") == "not an image"
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    assert "limit of 100 pixels" in image_problem(whole)


def image_problem(path):
    return map_images(load_image, [str(path)])[1].get(str(path))


def test_images_inside_an_archive_are_read_in_any_order(tmp_path):
    (archive := tmp_path / "a#b.tar").write_bytes(content := bytes(range(250)))
    spans = [(start, 7) for start in range(0, 200, 10)] + [(3, 20), (240, 10)]
    expected = {
        locate_in_archive(archive, start, size): content[start : start + size]
        for start, size in spans
    }
    assert map_images(bytes, [*expected, "absent"]) == (
        expected,
        {"absent": "No such file or directory"},
    )
    assert list(map(read_image, expected)) == list(expected.values())
