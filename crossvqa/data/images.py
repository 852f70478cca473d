"""Decodes images as cameras and the web produce them: upright and in RGB."""

import io

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from crossvqa.data.image_files import UnreadableImageError

MAX_PIXELS = 80_000_000

# The content picks the decoder, not the suffix: downloads are often misnamed.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")

pillow_heif.register_heif_opener()


def load_image(content: bytes, at_least: int | None = None) -> Image.Image:
    """Returns the first frame, upright, in RGB, with transparency laid on white.

    Args:
        content: The image's file.
        at_least: Lets a large JPEG decode faster at a reduced size, no side under this.
    """
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels")
            if at_least:
                image.draft("RGB", (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image") from error
    except Exception as error:  # Decoders raise many types, and no one file may end a job.
        raise UnreadableImageError(str(error)) from error


def portable_bytes(content: bytes) -> bytes:
    """The file itself if every decoder shows it as we do, else an upright RGB copy."""
    with Image.open(io.BytesIO(content), formats=_FORMATS) as original:
        upright = original.getexif().get(ExifTags.Base.Orientation, 1) == 1
        plain = original.mode == "RGB" and not original.has_transparency_data
        if upright and plain and original.format in ("JPEG", "PNG"):
            return content
        is_photo = original.format in ("JPEG", "MPO", "HEIF", "AVIF")
    copy = io.BytesIO()
    load_image(content).save(copy, "JPEG" if is_photo else "PNG", quality=95, icc_profile=None)
    return copy.getvalue()


def suffix_of(portable: bytes) -> str:
    return ".png" if portable.startswith(b"\x89PNG") else ".jpg"


def jpeg_bytes(image: Image.Image, max_side: int, quality: int = 95) -> bytes:
    """A copy to show, without the original's metadata."""
    copy, content = image.copy(), io.BytesIO()
    copy.thumbnail((max_side, max_side))
    copy.info.clear()
    copy.save(content, "JPEG", quality=quality)
    return content.getvalue()


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to white.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
