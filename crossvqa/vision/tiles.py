"""Cuts an image into the square tiles that a SmolVLM's own processor would."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from crossvqa.errors import InputError, list_some
from crossvqa.runtime.smolvlm import Files

_OPTIONS = ("do_image_splitting", "size")
_MAX_EDGE = 4096


class Tiles(NamedTuple):
    """Row after row, and then the whole image. Without splitting there are no rows."""

    pixels: UInt8[np.ndarray, "N S S 3"]
    rows: int = 0
    columns: int = 0


@dataclasses.dataclass(frozen=True)
class Tiling:
    """
    Attributes:
        edge: Every image is first scaled to this longest edge, even if it ends as one tile.
    """

    side: int
    edge: int
    resample: Image.Resampling
    splits: bool

    @classmethod
    def of(cls, files: Files, options: Mapping[str, Any]) -> "Tiling":
        """Returns the published tiling, with `options` as transformers spells them."""
        settings = {**image_settings(files), **options}
        resample = Image.Resampling(settings.get("resample", Image.Resampling.LANCZOS))
        side, edge = (settings[name]["longest_edge"] for name in ("max_image_size", "size"))
        return cls(side, edge, resample, settings.get("do_image_splitting", True))

    def __call__(self, image: Image.Image) -> Tiles:
        image, side = self._resized(image.convert("RGB"), self.edge, 2), self.side
        if self.splits:
            image = self._resized(image, math.ceil(max(image.size) / side) * side, side)
        whole = np.asarray(image.resize((side, side), self.resample))[None]
        if not self.splits or image.size == (side, side):
            return Tiles(whole)
        rows, columns = image.height // side, image.width // side
        grid = np.asarray(image).reshape(rows, side, columns, side, 3).swapaxes(1, 2)
        return Tiles(np.concatenate([grid.reshape(-1, side, side, 3), whole]), rows, columns)

    def _resized(self, image: Image.Image, longer: int, unit: int) -> Image.Image:
        """Keeps the proportions, but rounds the shorter edge up to a multiple of `unit`."""
        ratio, is_wide = image.width / image.height, image.width >= image.height
        shorter = int(longer / ratio if is_wide else longer * ratio)
        shorter = max(1, shorter + -shorter % unit)
        return image.resize((longer, shorter) if is_wide else (shorter, longer), self.resample)


def image_settings(files: Files) -> dict[str, Any]:
    nested = files.settings("processor_config").get("image_processor")
    return nested or files.settings("preprocessor_config")


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(
            f"a flax: model's processor takes only {list_some(_OPTIONS)}, not {list_some(unknown)}"
        )
    size = options.get("size", {"longest_edge": 1})
    edge = size.get("longest_edge") if isinstance(size, Mapping) else None
    if not (isinstance(edge, int) and 0 < edge <= _MAX_EDGE):
        raise InputError(f'the processor\'s size must be {{"longest_edge": N}}, to {_MAX_EDGE}')
    if not isinstance(options.get("do_image_splitting", False), bool):
        raise InputError("the processor's do_image_splitting must be true or false")
