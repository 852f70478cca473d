"""Pillow's bicubic resizing, several times as fast."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

try:
    import cykooz_resizer as simd
except ImportError:  # It has no build for Linux on ARM.
    simd = None

_ALIGNMENT = 64


def empty_pixels(count: int, side: int) -> UInt8[np.ndarray, "B S S 3"]:
    """Room for a batch, aligned so that JAX on a CPU need not copy it."""
    room = np.empty((size := count * side * side * 3) + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].reshape(count, side, side, 3)


def squeeze(image: Image.Image, square: UInt8[np.ndarray, "S S 3"]) -> None:
    """Fills `square` with an RGB image, within two levels of Pillow's result."""
    side = len(square)
    if simd is None:
        square[:] = image.resize((side, side), Image.Resampling.BICUBIC)
        return
    cubic = simd.ResizeOptions(resize_alg=simd.ResizeAlg.convolution(simd.FilterType.catmull_rom))
    # Each pass clips, so the width goes first, as in Pillow.
    simd.Resizer().resize_pil(image, wide := Image.new("RGB", (side, image.height), None), cubic)
    # To the height's pass, channels are only more columns. As a grey image `square` is written in
    # place, where a copy would hold the lock that other threads need.
    before = Image.frombuffer("L", (3 * side, image.height), wide.tobytes())
    simd.Resizer().resize_pil(before, Image.frombuffer("L", (3 * side, side), square), cubic)
