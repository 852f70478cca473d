"""Six flaws of an image: how each is measured, and how an image is given it.

Each measure is taken at one scale, so that images of different sizes can be compared.
"""

import dataclasses
import io
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage, special

from crossvqa.data.images import load_image

# Raise it when a measure changes, since measures are cached.
VERSION = 1
# The quality of an image that is no JPEG.
LOSSLESS = 100

_SIDE = 256
# Past this side, and this JPEG quality, images count as equally good.
_FULL_SIDE, _FULL_QUALITY = 768, 75
_SEARCH_SIDE, _SEARCH_STEPS = 512, 8
_CHANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Flaw:
    """One way in which an image can be poor.

    Attributes:
        unit: What its measure is.
        words: What an image is with a lower measure, and with a higher one.
        step: A difference in the measure that is too small to matter.
        direction: The sign of the change that altering can make; 0 if it can make either.
        alter: Returns an image whose measure is near a target.
    """

    unit: str
    words: tuple[str, str]
    step: float
    direction: int
    measure: Callable[[Image.Image], float]
    alter: Callable[[Image.Image, float], Image.Image]


@dataclasses.dataclass(frozen=True)
class Difference:
    """One flaw in two samples of images.

    Attributes:
        home, foreign: Its mean measure in each.
        differs: Whether they differ beyond chance, and by enough to matter.
    """

    home: float
    foreign: float
    differs: bool


def open_image(content: bytes) -> Image.Image:
    """Decodes an image, and notes the JPEG quality that it was saved at."""
    image = load_image(content)
    with Image.open(io.BytesIO(content)) as file:
        tables = getattr(file, "quantization", None)
    image.info = {"quality": _estimate_quality(tables[min(tables)][0])} if tables else {}
    return image


def get_quality(image: Image.Image) -> float:
    """Returns the JPEG quality that `open_image` noted."""
    return image.info.get("quality", LOSSLESS)


def save_image(image: Image.Image, quality: float, is_compressed: bool) -> tuple[bytes, str]:
    """Returns a file and its kind. Its quality is never a flaw, unless the image was given that."""
    level = get_quality(image) if is_compressed else max(quality, _FULL_QUALITY)
    kind = "png" if level == LOSSLESS else "jpeg"
    image.save(file := io.BytesIO(), kind, quality=round(level))
    return file.getvalue(), kind


def measure_flaws(image: Image.Image) -> Float[np.ndarray, "6"]:
    """Returns the measures in the order of `FLAWS`."""
    small = _shrink(image, _SIDE)
    return np.array(
        [flaw.measure(image if name == "resolution" else small) for name, flaw in FLAWS.items()]
    )


def compare_flaws(
    home: Float[np.ndarray, "N 6"], foreign: Float[np.ndarray, "M 6"]
) -> dict[str, Difference]:
    """Returns how two samples of images differ in each flaw, from their measures."""
    return {
        name: Difference(float(ours.mean()), float(theirs.mean()), _differ(flaw, ours, theirs))
        for (name, flaw), ours, theirs in zip(FLAWS.items(), home.T, foreign.T, strict=True)
    }


def choose_targets(
    flaw: Flaw, home: Float[np.ndarray, " N"], foreign: Float[np.ndarray, " M"]
) -> Float[np.ndarray, " N"]:
    """Returns the measures that spread the home's as the foreign ones are, with the least change.

    An image that needs no change, or that cannot be given it, gets NaN.
    """
    targets = _match_ranks(home, foreign)
    change = flaw.direction * (targets - home) if flaw.direction else abs(targets - home)
    is_changed = change >= flaw.step / 2
    # A few images are not worth a round of questions.
    mean_change = np.where(is_changed, change, 0).mean()
    is_needed = _differ(flaw, home, foreign) and mean_change >= flaw.step / 4
    return np.where(is_changed & is_needed, targets, np.nan)


def _match_ranks(home: np.ndarray, foreign: np.ndarray) -> np.ndarray:
    ranks = home.argsort(kind="stable").argsort()
    return np.quantile(foreign, (ranks + 0.5) / len(home), method="inverted_cdf")


def _differ(flaw: Flaw, home: np.ndarray, foreign: np.ndarray) -> bool:
    """Kolmogorov and Smirnov's test, and the mean distance between the two distributions."""
    points = np.concatenate([home, foreign])
    ours, theirs = (np.sort(x).searchsorted(points, "right") / len(x) for x in (home, foreign))
    size = len(home) * len(foreign) / len(points)
    is_clear = special.kolmogorov(math.sqrt(size) * abs(ours - theirs).max()) < _CHANCE
    return bool(is_clear and abs(_match_ranks(home, foreign) - home).mean() >= flaw.step / 2)


def _estimate_quality(first_step: int) -> float:
    """Inverts libjpeg's scaling of its standard table, whose first step is 16."""
    scale = 100 * first_step / 16
    return 100 - scale / 2 if scale <= 100 else 5000 / scale


def _shrink(image: Image.Image, side: int) -> Image.Image:
    return _rescale(image, side / max(image.size)) if max(image.size) > side else image


def _rescale(image: Image.Image, factor: float) -> Image.Image:
    width, height = (max(1, round(factor * side)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _to_grey(image: Image.Image) -> Float[np.ndarray, "H W"]:
    return np.asarray(_shrink(image, _SIDE).convert("F"))


def _measure_resolution(image: Image.Image) -> float:
    return math.log2(min(math.sqrt(image.width * image.height), _FULL_SIDE))


def _measure_blur(image: Image.Image) -> float:
    """Smoothing weakens a sharp image's strongest edges, and hardly touches a blurred one's."""
    grey = _to_grey(_rescale(image, _SIDE / max(image.size)))
    fine, coarse = (
        np.quantile(ndimage.gaussian_gradient_magnitude(grey, sigma), 0.99) for sigma in (1, 4)
    )
    return math.log2((coarse + 0.01) / (fine + 0.01))


def _measure_exposure(image: Image.Image) -> float:
    return math.log2((_to_grey(image).mean() + 1) / 256)


def _measure_contrast(image: Image.Image) -> float:
    grey = _to_grey(image)
    return math.log2((grey.std() + 1) / (grey.mean() + 1))


def _measure_noise(image: Image.Image) -> float:
    """Immerkær's second differences cancel edges, and their median ignores what is left."""
    grey = np.pad(_to_grey(image), 1, "edge")
    return float(np.median(abs(np.diff(np.diff(grey, 2, axis=0), 2, axis=1))) / (6 * 0.6745))


def _measure_compression(image: Image.Image) -> float:
    return min(get_quality(image), _FULL_QUALITY)


def _lower_resolution(image: Image.Image, target: float) -> Image.Image:
    return _rescale(image, 2**target / math.sqrt(image.width * image.height))


def _blur(image: Image.Image, strength: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(strength**2 * max(image.size) / 16))


def _expose(image: Image.Image, strength: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(2 ** (10 * strength - 7))


def _stretch(image: Image.Image, strength: float) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(2 ** (7 * strength - 5))


def _add_noise(image: Image.Image, strength: float) -> Image.Image:
    """Shrinking averages noise away, so a larger image needs more."""
    sigma = 128 * strength**2 * max(1, max(image.size) / _SIDE)
    pixels = np.asarray(image, np.float32)
    pixels += sigma * np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _compress(image: Image.Image, target: float) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=max(1, round(target)))
    return open_image(file.getvalue())


def _make_alter(
    measure: Callable[[Image.Image], float], apply: Callable[[Image.Image, float], Image.Image]
) -> Callable[[Image.Image, float], Image.Image]:
    """Makes an `alter` of a change whose measure rises with a strength from 0 to 1."""

    def alter(image: Image.Image, target: float) -> Image.Image:
        small, low, high = _shrink(image, _SEARCH_SIDE), 0.0, 1.0
        for _ in range(_SEARCH_STEPS):
            middle = (low + high) / 2
            if measure(apply(small, middle)) < target:
                low = middle
            else:
                high = middle
        return apply(image, (low + high) / 2)

    return alter


# In the order in which a camera would add them.
FLAWS = {
    "resolution": Flaw(
        "log2 of the side in pixels",
        ("smaller", "larger"),
        0.5,
        -1,
        _measure_resolution,
        _lower_resolution,
    ),
    "blur": Flaw(
        "log2 of edge strength kept by smoothing",
        ("sharper", "blurrier"),
        0.1,
        1,
        _measure_blur,
        _make_alter(_measure_blur, _blur),
    ),
    "exposure": Flaw(
        "stops from white",
        ("darker", "brighter"),
        0.2,
        0,
        _measure_exposure,
        _make_alter(_measure_exposure, _expose),
    ),
    "contrast": Flaw(
        "log2 of deviation over mean",
        ("lower in contrast", "higher in contrast"),
        0.2,
        0,
        _measure_contrast,
        _make_alter(_measure_contrast, _stretch),
    ),
    "noise": Flaw(
        "grey levels",
        ("smoother", "noisier"),
        1.5,
        1,
        _measure_noise,
        _make_alter(_measure_noise, _add_noise),
    ),
    "compression": Flaw(
        "JPEG quality",
        ("more compressed", "less compressed"),
        10,
        -1,
        _measure_compression,
        _compress,
    ),
}
