"""Decodes pictures as cameras and the web produce them: upright and in RGB."""

import hashlib
import io
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000

# The content picks the decoder, not the suffix: downloads are often misnamed.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")

pillow_heif.register_heif_opener()


class UnreadablePictureError(Exception):
    """A picture that is skipped. The message says why."""


def load_picture(path: Path, at_least: int | None = None) -> Image.Image:
    """Returns the first frame, upright, in RGB, with transparency laid on white.

    Args:
        path: The picture file.
        at_least: Lets a large JPEG decode faster at a reduced size, no side under this.
    """
    try:
        with Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels")
            if at_least:
                picture.draft("RGB", (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(picture))
    except UnidentifiedImageError as error:
        raise UnreadablePictureError("not a picture") from error
    except Exception as error:  # Decoders raise many types, and no one file may end a job.
        raise UnreadablePictureError(str(error)) from error


def picture_problem(path: Path) -> str | None:
    """Says why a picture cannot be read, if it cannot."""
    try:
        load_picture(path, at_least=1)
    except UnreadablePictureError as error:
        return str(error)
    return None


def picture_digest(path: Path) -> str:
    """Identifies a picture by its bytes, wherever it is and whatever it is called."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise UnreadablePictureError(error.strerror) from error


def portable_bytes(path: Path) -> bytes:
    """The file itself if every decoder shows it as we do, else an upright RGB copy."""
    with Image.open(path, formats=_FORMATS) as original:
        upright = original.getexif().get(ExifTags.Base.Orientation, 1) == 1
        plain = original.mode == "RGB" and not original.has_transparency_data
        if upright and plain and original.format in ("JPEG", "PNG"):
            return path.read_bytes()
        is_photo = original.format in ("JPEG", "MPO", "HEIF", "AVIF")
    copy = io.BytesIO()
    load_picture(path).save(copy, "JPEG" if is_photo else "PNG", quality=95, icc_profile=None)
    return copy.getvalue()


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")
