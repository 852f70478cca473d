"""Idefics3 (Laurençon et al., 2024), which the SmolVLM family has too.

An image is seen in tiles and then whole, a pixel shuffle merges patches, and the decoder is Llama.
"""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Float

from crossvqa.architectures.interface import (
    Architecture,
    DecoderVariant,
    Tiles,
    Tiling,
    check_options,
    read_decoder_size,
    refuse_unusual,
)
from crossvqa.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

SMALLEST = "HuggingFaceTB/SmolVLM-256M-Instruct"

_AROUND, _WHOLE = "<fake_token_around_image>", "<global-img>"
_MAX_EDGE, _LANCZOS = 4096, 1
# A config.json may leave these out.
_TEXT = {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "num_attention_heads": 32}
_VISION = {
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 1152,
    "image_size": 224,
    "intermediate_size": 3072,
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 16,
    "num_hidden_layers": 12,
    "patch_size": 32,
}


class Idefics3(Architecture):
    variant = DecoderVariant()
    norms: ClassVar = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
    image_mark = vector_mark = "<image>"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config = self.read_settings("config")
        text = _TEXT | config["text_config"]
        refuse_unusual(
            text, model_type="llama", hidden_act="silu", attention_bias=False, mlp_bias=False
        )
        rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
        self.decoder = read_decoder_size(text, rope)
        self.vision, self.factor = _VISION | config["vision_config"], config.get("scale_factor", 2)

    def make_tiling(self, options: Mapping[str, Any]) -> Tiling:
        check_options(options, "do_image_splitting", "do_resize", "size")
        settings = {**self.read_image_settings(), **options}
        size = settings["size"]
        edge = size.get("longest_edge") if isinstance(size, Mapping) else None
        if not (isinstance(edge, int) and 0 < edge <= _MAX_EDGE):
            raise InputError(f'the processor\'s size must be {{"longest_edge": N}}, to {_MAX_EDGE}')
        cutter = _Cutter(
            side=settings["max_image_size"]["longest_edge"],
            edge=edge if settings.get("do_resize", True) else None,
            resample=settings.get("resample", _LANCZOS),
            splits=settings.get("do_image_splitting", True),
        )
        return Tiling(cutter.cut, cutter.splits)

    def spell_image(self, rows: int, columns: int) -> str:
        tile = self.vector_mark * self.tile_length
        lines = [
            "".join(f"{_AROUND}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) + "\n"
            for r in range(rows)
        ]
        tiles = "".join(lines) + "\n" if lines else ""
        return f"{tiles}{_AROUND}{_WHOLE}{tile}{_AROUND}"

    @staticmethod
    def merge_patches(squares: Float[Any, "B R Q F"], epsilon: float) -> Float[Any, "B R N"]:
        return squares.reshape(*squares.shape[:2], -1)

    def rename_weight(self, name: str) -> str:
        return name.removeprefix("model.")

    def read_connector(self) -> Float[np.ndarray, "N D"]:
        return self.read_weights("connector")["connector.modality_projection.proj.weight"].T


@dataclasses.dataclass(frozen=True)
class _Cutter:
    """Every image is first scaled to the longest `edge`, if any, even if it ends as one tile."""

    side: int
    edge: int | None
    resample: int
    splits: bool

    def cut(self, image: "Image.Image") -> Tiles:
        image, side = image.convert("RGB"), self.side
        if self.edge:
            image = self._resize(image, self.edge, 2)
        if self.splits:
            image = self._resize(image, math.ceil(max(image.size) / side) * side, side)
        whole = np.asarray(image.resize((side, side), self.resample))[None]
        if not self.splits or image.size == (side, side):
            return Tiles(whole)
        rows, columns = image.height // side, image.width // side
        grid = np.asarray(image).reshape(rows, side, columns, side, 3).swapaxes(1, 2)
        return Tiles(np.concatenate([grid.reshape(-1, side, side, 3), whole]), rows, columns)

    def _resize(self, image: "Image.Image", longer: int, unit: int) -> "Image.Image":
        """Keeps the proportions, but rounds the shorter edge up to a multiple of `unit`."""
        ratio, is_wide = image.width / image.height, image.width >= image.height
        shorter = int(longer / ratio if is_wide else longer * ratio)
        shorter = max(1, shorter + -shorter % unit)
        return image.resize((longer, shorter) if is_wide else (shorter, longer), self.resample)
