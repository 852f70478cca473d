"""Images with more than 8 bits a channel, such as radiographs.

A file does not say how much of its range is used: 12 bits are often stored in 16. So the darkest
value becomes black, and the brightest white.
"""

import io

import numpy as np
from PIL import Image, ImageFile

_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Of an image that is open and not yet decoded."""
    return image.mode.startswith(("I", "F")) or _raw_mode(image) in _OTHER_BYTE


def in_eight_bits(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    if image.mode == "RGB":
        values = np.asarray(image).astype(np.uint16)
        values <<= 8
        values |= _low_bytes(content)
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


def _raw_mode(image: ImageFile.ImageFile) -> object:
    arguments = image.tile[0].args if image.tile else None
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _low_bytes(content: bytes) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour, and so the low one if told the other order."""
    with Image.open(io.BytesIO(content), formats=("PNG", "TIFF")) as image:
        other = _OTHER_BYTE[str(_raw_mode(image))]
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        return np.asarray(image)
