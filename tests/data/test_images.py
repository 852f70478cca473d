import io

import numpy as np
import pytest
from PIL import Image

from crossvqa.data import images
from crossvqa.data.image_files import inside, map_images, read_image
from crossvqa.data.images import load_image, portable_bytes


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
        Image.open(io.BytesIO(portable_bytes(path.read_bytes()))),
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
        Image.open(io.BytesIO(portable_bytes(path.read_bytes()))),
    ):
        assert image.size == (20, 40)
        assert image.getpixel((10, 5))[0] > 200 > image.getpixel((10, 35))[0]
        assert image.getexif().get(0x0112, 1) == 1


def test_transparency_is_white_and_sixteen_bits_are_scaled(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert load_image((tmp_path / "clear.png").read_bytes()).getpixel((0, 0)) == (255, 255, 255)
    assert load_image((tmp_path / "deep.png").read_bytes()).getpixel((0, 0)) == (128, 128, 128)


def test_a_plain_jpeg_keeps_its_bytes(image, tmp_path):
    path = image(tmp_path / "a.jpg")
    assert portable_bytes(path.read_bytes()) == path.read_bytes()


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
        inside(archive, start, size): content[start : start + size] for start, size in spans
    }
    assert map_images(bytes, [*expected, "absent"]) == (
        expected,
        {"absent": "No such file or directory"},
    )
    assert list(map(read_image, expected)) == list(expected.values())
