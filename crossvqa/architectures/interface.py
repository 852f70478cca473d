"""What an architecture must say of a published model, for the shared tower and decoder to run it.

Every such model is a SigLIP tower, a merging of its patches, and a decoder of Llama's kind. An
architecture describes them and builds nothing, so reading one loads no JAX.
"""

import abc
import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from crossvqa.errors import InputError, list_some

if TYPE_CHECKING:
    from PIL import Image

WEIGHT_FILES = ("model.safetensors", "model-*.safetensors")

_KERNELS = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
}
_ROPE_SCALINGS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class UnsupportedError(ValueError):
    """Names a feature of a model that the shared networks lack."""


@dataclasses.dataclass(frozen=True)
class DecoderVariant:
    """How a family's decoder departs from Llama's.

    Attributes:
        activation: Its name in `jax.nn`.
        norms_heads: Queries and keys are normalised in each head.
        norms_outputs: What the attention and the MLP add to the state is normalised.
        scales_table: Token embeddings are multiplied by √D.
        ties_output: The embedding table is the output layer too.
        sees_whole_tile: A tile's vectors also attend to its later ones.
    """

    activation: str = "silu"
    norms_heads: bool = False
    norms_outputs: bool = False
    scales_table: bool = False
    ties_output: bool = False
    sees_whole_tile: bool = False


@dataclasses.dataclass(frozen=True)
class DecoderSize:
    """One model's decoder.

    Attributes:
        rope_scaling: The factor by which positions are slowed. In Llama 3.1's form there follow
            its low and high frequency factors and its first context length.
        query_width: Attention's logits are divided by its root. By default `head_width`.
        window: A local layer attends to only so many positions, with `local_rope_theta` unscaled.
        global_period: With a window, every so many-th layer is global and the others are local.
    """

    num_pieces: int
    width: int
    mlp_width: int
    num_heads: int
    num_key_heads: int
    head_width: int
    num_layers: int
    rope_theta: float
    norm_epsilon: float
    rope_scaling: tuple[float, ...] = ()
    query_width: int | None = None
    window: int | None = None
    global_period: int | None = None
    local_rope_theta: float | None = None
    variant: DecoderVariant = DecoderVariant()

    def list_local_layers(self) -> list[bool]:
        """Returns whether each layer is a local one."""
        period = self.global_period or 1
        return [bool(self.window and (n + 1) % period) for n in range(self.num_layers)]


class Tiles(NamedTuple):
    """An image's tiles, row after row, then all of it. Without splitting there are no rows."""

    pixels: UInt8[np.ndarray, "N S S 3"]
    rows: int = 0
    columns: int = 0


class Tiling(NamedTuple):
    """The way in which an image is cut, and whether it can give more than one tile."""

    cut: "Callable[[Image.Image], Tiles]"
    splits: bool


class Architecture(abc.ABC):
    """A published model's folder. A subclass reads one family's, or raises `UnsupportedError`.

    Attributes:
        norms: The published name of each of a decoder layer's norms.
        image_mark: What the chat template writes for an image.
        vector_mark: The token that stands where each of the image's vectors goes.
        vision: The tower's part of `config.json`, with its defaults.
        factor: Each square of so many patches a side gives one vector.
    """

    variant: ClassVar[DecoderVariant]
    norms: ClassVar[Mapping[str, str]]
    image_mark: ClassVar[str]
    vector_mark: ClassVar[str]

    decoder: DecoderSize
    vision: dict[str, Any]
    factor: int

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def tile_length(self) -> int:
        """The vectors that a tile gives."""
        return (self.vision["image_size"] // self.vision["patch_size"] // self.factor) ** 2

    @abc.abstractmethod
    def make_tiling(self, options: Mapping[str, Any]) -> Tiling:
        """Returns the published tiling, with `options` as transformers' processor spells them."""

    @abc.abstractmethod
    def spell_image(self, rows: int, columns: int) -> str:
        """Returns the text that takes the place of `image_mark`."""

    @staticmethod
    @abc.abstractmethod
    def merge_patches(squares: Float[Any, "B R Q F"], epsilon: float) -> Float[Any, "B R N"]:
        """Makes one vector of each square's patches, by the array's own methods."""

    @abc.abstractmethod
    def rename_weight(self, name: str) -> str:
        """Returns a stored name under `text_model`, `lm_head`, `vision_model` or `connector`."""

    @abc.abstractmethod
    def read_connector(self) -> Float[np.ndarray, "N D"]:
        """Returns the kernel that maps the merged patches into the decoder's space."""

    def read_scale(self, stored: np.ndarray) -> np.ndarray:
        """Returns what a decoder's norm multiplies by."""
        return stored

    def read_settings(self, name: str) -> dict[str, Any]:
        """Returns what `NAME.json` holds, if it is there. Not every transformers writes it."""
        file = self.folder / f"{name}.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def read_image_settings(self) -> dict[str, Any]:
        nested = self.read_settings("processor_config").get("image_processor")
        return nested or self.read_settings("preprocessor_config")

    def read_weights(self, *parts: str) -> dict[str, np.ndarray]:
        """Returns the weights under these names, such as `text_model`, in their stored types."""
        import jax.numpy  # noqa: F401 (It teaches NumPy bfloat16.)
        import safetensors

        found: dict[str, np.ndarray] = {}
        for file in (file for pattern in WEIGHT_FILES for file in self.folder.glob(pattern)):
            with safetensors.safe_open(file, "numpy") as stored:
                names = {self.rename_weight(name): name for name in stored.offset_keys()}
                found |= {n: stored.get_tensor(names[n]) for n in names if n.startswith(parts)}
        if not found:
            raise ValueError("it has no model.safetensors with this model's weights")
        return found

    def read_decoder_weights(self) -> dict[str, np.ndarray]:
        """Returns the decoder's arrays by their paths in it, such as `layers/0/query/kernel`."""
        stored = self.read_weights("text_model", "lm_head")
        table = stored["text_model.embed_tokens.weight"]
        arrays = {
            "ends/table": table,
            "ends/norm/scale": self.read_scale(stored["text_model.norm.weight"]),
        }
        if not self.variant.ties_output:
            arrays["ends/kernel"] = stored.get("lm_head.weight", table).T
        for n in range(self.decoder.num_layers):
            layer = f"text_model.layers.{n}"
            for ours, theirs in _KERNELS.items():
                arrays[f"layers/{n}/{ours}/kernel"] = stored[f"{layer}.{theirs}.weight"].T
            for ours, theirs in self.norms.items():
                scale = self.read_scale(stored[f"{layer}.{theirs}.weight"])
                arrays[f"layers/{n}/{ours}/scale"] = scale
        return arrays


def read_decoder_size(text: Mapping[str, Any], rope: Mapping[str, Any]) -> DecoderSize:
    """Returns what every decoder's part of `config.json` says alike, with its global RoPE."""
    kind, heads = rope.get("rope_type", rope.get("type", "default")), text["num_attention_heads"]
    if kind not in _ROPE_SCALINGS:
        raise UnsupportedError(f"positions scaled by {kind}")
    return DecoderSize(
        num_pieces=text["vocab_size"],
        width=text["hidden_size"],
        mlp_width=text["intermediate_size"],
        num_heads=heads,
        num_key_heads=text.get("num_key_value_heads") or heads,
        head_width=text.get("head_dim") or text["hidden_size"] // heads,
        num_layers=text["num_hidden_layers"],
        rope_theta=float(rope.get("rope_theta") or text["rope_theta"]),
        norm_epsilon=text["rms_norm_eps"],
        rope_scaling=tuple(float(rope[name]) for name in _ROPE_SCALINGS[kind]),
    )


def refuse_unusual(config: Mapping[str, Any], **usual: Any) -> None:
    """Refuses a setting that has another value than the only one that the networks know."""
    for name, value in usual.items():
        if (config.get(name, value) or None) != (value or None):
            raise UnsupportedError(f"{name} {config[name]}")


def check_options(options: Mapping[str, Any], *known: str) -> None:
    """Refuses options of transformers' processor that a tiling cannot obey."""
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"its processor takes only {list_some(known)}, not {list_some(unknown)}")
    for name, value in options.items():
        if name.startswith("do_") and not isinstance(value, bool):
            raise InputError(f"the processor's {name} must be true or false")
