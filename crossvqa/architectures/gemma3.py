"""Gemma 3 (Gemma Team, 2025), in the sizes that see images.

An image is squeezed into one tile, and its patches are averaged. Most of the decoder's layers
attend to only a window of positions.
"""

import dataclasses
import math
import re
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
    UnsupportedError,
    check_options,
    read_decoder_size,
    refuse_unusual,
)

if TYPE_CHECKING:
    from PIL import Image

_BILINEAR = 2
# The published config.json files leave most of these out.
_TEXT = {
    "head_dim": 256,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_attention_heads": 8,
    "num_hidden_layers": 26,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "rms_norm_eps": 1e-6,
    "rope_local_base_freq": 10_000.0,
    "rope_theta": 1_000_000.0,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "vocab_size": 262_208,
}
_VISION = {
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 768,
    "image_size": 224,
    "intermediate_size": 3072,
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "patch_size": 16,
}
# The published files and those that transformers has saved since nest the parts differently.
_PARTS = {
    r"language_model\.(model\.)?": "text_model.",
    r"vision_tower\.(vision_model\.)?": "vision_model.",
    r"multi_modal_projector\.": "connector.",
}


class Gemma3(Architecture):
    variant = DecoderVariant(
        activation="gelu",
        norms_heads=True,
        norms_outputs=True,
        scales_table=True,
        ties_output=True,
        sees_whole_tile=True,
    )
    norms: ClassVar = {
        "attention_norm": "input_layernorm",
        "query_norm": "self_attn.q_norm",
        "key_norm": "self_attn.k_norm",
        "attention_output_norm": "post_attention_layernorm",
        "mlp_norm": "pre_feedforward_layernorm",
        "mlp_output_norm": "post_feedforward_layernorm",
    }
    image_mark, vector_mark = "<start_of_image>", "<image_soft_token>"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config = self.read_settings("config")
        text = _TEXT | config["text_config"]
        refuse_unusual(config, tie_word_embeddings=True)
        refuse_unusual(
            text,
            hidden_activation="gelu_pytorch_tanh",
            attention_bias=False,
            attn_logit_softcapping=None,
            final_logit_softcapping=None,
            use_bidirectional_attention=False,
        )
        ropes = text.get("rope_parameters") or {}
        local = ropes.get("sliding_attention") or {}
        refuse_unusual(local, rope_type="default")
        is_local = [kind == "sliding_attention" for kind in text.get("layer_types") or ()]
        period = [*is_local, False].index(False) + 1 if is_local else text["sliding_window_pattern"]
        self.decoder = dataclasses.replace(
            read_decoder_size(text, ropes.get("full_attention") or text.get("rope_scaling") or {}),
            query_width=text["query_pre_attn_scalar"],
            window=text["sliding_window"],
            global_period=period,
            local_rope_theta=float(local.get("rope_theta") or text["rope_local_base_freq"]),
            variant=self.variant,
        )
        if is_local and is_local != self.decoder.list_local_layers():
            raise UnsupportedError("global layers at uneven steps")
        self.vision = _VISION | config["vision_config"]
        patches = self.vision["image_size"] // self.vision["patch_size"]
        self.factor = patches // math.isqrt(config.get("mm_tokens_per_image", 256))

    def make_tiling(self, options: Mapping[str, Any]) -> Tiling:
        # It makes one tile in one step, whatever these say.
        check_options(options, "do_image_splitting", "do_resize")
        settings, side = self.read_image_settings(), self.vision["image_size"]
        refuse_unusual(settings, do_pan_and_scan=False)
        resample = settings.get("resample", _BILINEAR)

        def cut(image: "Image.Image") -> Tiles:
            return Tiles(np.asarray(image.convert("RGB").resize((side, side), resample))[None])

        return Tiling(cut, splits=False)

    def spell_image(self, rows: int, columns: int) -> str:
        return f"\n\n{self.image_mark}{self.vector_mark * self.tile_length}<end_of_image>\n\n"

    @staticmethod
    def merge_patches(squares: Float[Any, "B R Q F"], epsilon: float) -> Float[Any, "B R N"]:
        x = squares.mean(axis=2)
        return x * ((x * x).mean(axis=-1, keepdims=True) + epsilon) ** -0.5

    def rename_weight(self, name: str) -> str:
        for stored, ours in _PARTS.items():
            name = re.sub(rf"^(model\.)?{stored}", ours, name)
        return name

    def read_connector(self) -> Float[np.ndarray, "N D"]:
        """Returns the projection, with the scale of the norm before it folded in."""
        stored = self.read_weights("connector")
        scale = self.read_scale(stored["connector.mm_soft_emb_norm.weight"])
        return scale[:, None] * stored["connector.mm_input_projection_weight"].astype(np.float32)

    def read_scale(self, stored: np.ndarray) -> np.ndarray:
        return 1 + stored.astype(np.float32)
