"""Decodes images as cameras and the web produce them: upright and in RGB.

A deep image, such as a radiograph, has more than 8 bits a channel. Its file does not say how much
of the range is used: 12 bits are often stored in 16. So its darkest value becomes black, and its
brightest white.
"""

import contextlib
import io
import math
from collections.abc import Iterator

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from crossvqa.data.image_files import UnreadableImageError
from crossvqa.runtime import storage
from crossvqa.runtime.threads import Budget

MAX_PIXELS = 80_000_000
# No model reads more, and a batch of larger images would take gigabytes.
MAX_PIXELS_SHOWN = 4096 * 4096
# What all threads together may hold decoded.
DECODED_PIXELS = Budget(MAX_PIXELS)

# The content picks the decoder, not the suffix: downloads are often misnamed.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_KEY_LENGTH = len(storage.digest(b""))
_PHOTO_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF", "WEBP")
# Services take from 5 to 20 MB an image, which a camera's photograph would pass as a PNG.
_MAX_PHOTO_PNG = 3_500_000
# A JPEG's segments that say nothing of its pixels: APP1 to APP13, APP15, and comments.
_METADATA_MARKERS = frozenset([*range(0xE1, 0xEE), 0xEF, 0xFE])
_START_OF_SCAN = 0xDA
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}

pillow_heif.register_heif_opener()
# glibc returns freed blocks of over 32 MiB to the system, and keeps smaller ones for each thread.
Image.core.set_block_size(2**26)  # type: ignore[attr-defined]


def load_image(content: bytes, at_least: int | None = None) -> Image.Image:
    """Returns the first frame, upright, in RGB, with transparency laid on white.

    Args:
        content: The image's file.
        at_least: Lets a large JPEG decode faster at a reduced size, no side under this.
    """
    with decode_image(content, at_least) as image:
        return image


@contextlib.contextmanager
def decode_image(
    content: bytes, at_least: int | None = None, most_pixels: int = MAX_PIXELS_SHOWN
) -> Iterator[Image.Image]:
    """Gives what `load_image` does. Until the block ends, it counts against `DECODED_PIXELS`."""
    with contextlib.ExitStack() as held:
        try:
            with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels")
                if at_least:
                    image.draft("RGB", (at_least, at_least))
                held.enter_context(DECODED_PIXELS.hold(image.width * image.height))
                shown = _to_rgb(
                    _scale_to_eight_bits(image, content) if _is_deep(image) else image, most_pixels
                )
                image.close()
        except UnidentifiedImageError as error:
            raise UnreadableImageError("not an image") from error
        except Exception as error:  # Decoders raise many types, and no one file may end a job.
            raise UnreadableImageError(str(error)) from error
        yield shown


def compute_image_key(content: bytes) -> str:
    """Returns the digest under which an image's features and answers are stored.

    Format 1 scaled deep images otherwise, so they have other keys than it gave them.
    """
    if content.startswith((b"\x89PNG", b"II", b"MM")):
        # What is wrong with a file shows when it is decoded.
        with (
            contextlib.suppress(Exception),
            Image.open(io.BytesIO(content), formats=_FORMATS) as image,
        ):
            if _is_deep(image):
                return storage.digest(storage.digest(content).encode())
    return storage.digest(content)


def has_key(content: bytes, key: str) -> bool:
    """Tells whether a file is the one that got a key."""
    return key == storage.digest(content) or key == compute_image_key(content)


def has_changed(content: bytes, key: str) -> bool:
    """Tells whether a file is known not to be that one. Imported features' keys cannot show it."""
    return len(key) == _KEY_LENGTH and not has_key(content, key)


def make_portable(content: bytes) -> bytes:
    """Returns the file itself if every decoder shows it as we do, else an upright RGB copy."""
    with Image.open(io.BytesIO(content), formats=_FORMATS) as original:
        if _is_plain(original):
            return content
        is_photo = original.format in ("JPEG", "MPO", "HEIF", "AVIF")
    with decode_image(content, most_pixels=MAX_PIXELS) as image:
        return _encode(image, "JPEG" if is_photo else "PNG", quality=95)


def make_sendable(content: bytes) -> bytes:
    """Returns a JPEG or PNG of an image's own pixels, without metadata such as where it was taken.

    Only a large photograph that must be turned or converted is compressed again, at its own size.
    """
    image = load_image(content)
    with Image.open(io.BytesIO(content), formats=_FORMATS) as original:
        if original.format == "JPEG" and _is_plain(original):
            return _remove_metadata(content)
        is_photo = original.format in _PHOTO_FORMATS
    image.info.clear()
    if len(exact := _encode(image, "PNG")) <= _MAX_PHOTO_PNG or not is_photo:
        return exact
    return _encode(image, "JPEG", quality=95, subsampling=0)


def make_blank_image() -> Image.Image:
    """Returns a grey square, to show a model in place of an image."""
    return Image.new("RGB", (512, 512), "gray")


def guess_suffix(portable: bytes) -> str:
    """Returns the suffix for what `make_portable` or `make_sendable` gave."""
    return ".png" if portable.startswith(b"\x89PNG") else ".jpg"


def encode_preview(image: Image.Image, max_side: int, quality: int = 95) -> bytes:
    """Returns a JPEG to show, without the original's metadata."""
    copy, content = image.copy(), io.BytesIO()
    copy.thumbnail((max_side, max_side))
    copy.info.clear()
    copy.save(content, "JPEG", quality=quality)
    return content.getvalue()


def _is_plain(image: ImageFile.ImageFile) -> bool:
    return (
        image.format in ("JPEG", "PNG")
        and image.mode == "RGB"
        and not (image.has_transparency_data or _is_deep(image))
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    )


def _encode(image: Image.Image, kind: str, **options: int) -> bytes:
    image.save(content := io.BytesIO(), kind, icc_profile=None, **options)
    return content.getvalue()


def _remove_metadata(jpeg: bytes) -> bytes:
    """Pillow cannot do this without compressing again. A phone may also append a video."""
    kept, at = [jpeg[:2]], 2
    while jpeg[at] == 0xFF and jpeg[at + 1] not in (_START_OF_SCAN, 0xFF):
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        if jpeg[at + 1] not in _METADATA_MARKERS:
            kept.append(jpeg[at:end])
        at = end
    scans, end_of_image, _ = jpeg[at:].partition(b"\xff\xd9")
    return b"".join([*kept, scans, end_of_image])


def _to_rgb(image: Image.Image, most_pixels: int) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
        image = image.convert(mode)
    if (factor := math.ceil(math.sqrt(image.width * image.height / most_pixels))) > 1:
        image = image.reduce(factor)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Tells this only of an image that is open and not yet decoded."""
    return image.mode.startswith(("I", "F")) or _get_raw_mode(image) in _OTHER_BYTE


def _scale_to_eight_bits(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    if image.mode == "RGB":
        values = np.asarray(image).astype(np.uint16)
        values <<= 8
        values |= _read_low_bytes(content)
    else:
        values = np.asarray(image)
    finite = values[np.isfinite(values)] if image.mode == "F" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low == high:  # One colour has only its type's range to go by.
        low, high = 0.0, max(high, 1.0 if image.mode == "F" else 65535.0)
    scaled = np.empty(values.shape, np.uint8)
    for row, target in zip(values, scaled, strict=True):  # A copy in floats could take gigabytes.
        target[:] = (
            np.nan_to_num((row - np.float64(low)) * (255 / (high - low))).clip(0, 255).round()
        )
    result = Image.fromarray(scaled)
    result.info["exif"] = image.getexif().tobytes()
    return result


def _get_raw_mode(image: ImageFile.ImageFile) -> object:
    arguments = image.tile[0].args if image.tile else None
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _read_low_bytes(content: bytes) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour, and so the low one if told the other order."""
    with Image.open(io.BytesIO(content), formats=("PNG", "TIFF")) as image:
        other = _OTHER_BYTE[str(_get_raw_mode(image))]
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        return np.asarray(image)
