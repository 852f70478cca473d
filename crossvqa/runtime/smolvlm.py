"""The files of a published Idefics3 or SmolVLM model."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crossvqa.runtime import hub

MODEL_TYPES = ("idefics3", "smolvlm")
DEFAULT = "HuggingFaceTB/SmolVLM-256M-Instruct"

_TEXT_FILES = ("*config.json", "chat_template.*", "tokenizer.json")
_WEIGHT_FILES = ("model.safetensors", "model-*.safetensors")
# A config.json may leave these out.
_LLAMA = {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "num_attention_heads": 32}
_TOWER = {
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 1152,
    "image_size": 224,
    "intermediate_size": 3072,
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 16,
    "num_hidden_layers": 12,
    "patch_size": 32,
}


@contextlib.contextmanager
def open_files(name: str, with_weights: bool = False) -> Iterator["Files"]:
    """Yields a model's files. It refuses another architecture before any weights are downloaded."""
    with hub.open_model(name, "config.json") as folder:
        if feature := _find_unsupported(json.loads((folder / "config.json").read_bytes())):
            raise ValueError(
                f"crossvqa runs only the Idefics3 and SmolVLM models in Flax, and this has "
                f"{feature}. To ask it through torch, write hf:{name}"
            )
    patterns = _TEXT_FILES + _WEIGHT_FILES if with_weights else _TEXT_FILES
    with hub.open_model(name, *patterns) as folder:
        yield Files(folder)


class Files:
    """A downloaded model's configuration and weights.

    Attributes:
        text, vision: The decoder's and the tower's parts of `config`, with their defaults.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, json.loads((folder / "config.json").read_bytes())
        text = self.config["text_config"]
        self.text: dict[str, Any] = _LLAMA | text | (text.get("rope_parameters") or {})
        self.vision: dict[str, Any] = _TOWER | self.config["vision_config"]

    def read_settings(self, name: str) -> dict[str, Any]:
        """Returns what `NAME.json` holds, if it is there. Not every transformers writes it."""
        file = self.folder / f"{name}.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def read_weights(self, *parts: str) -> dict[str, np.ndarray]:
        """Returns the weights under these names, such as `text_model`, in their stored types."""
        import jax.numpy  # noqa: F401 (It teaches NumPy bfloat16.)
        import safetensors

        found: dict[str, np.ndarray] = {}
        for file in (file for pattern in _WEIGHT_FILES for file in self.folder.glob(pattern)):
            with safetensors.safe_open(file, "numpy") as stored:
                names = {name.removeprefix("model."): name for name in stored.offset_keys()}
                found |= {n: stored.get_tensor(names[n]) for n in names if n.startswith(parts)}
        if not found:
            raise ValueError("it has no model.safetensors with this model's weights")
        return found


def _find_unsupported(config: dict[str, Any]) -> str | None:
    if config.get("model_type") not in MODEL_TYPES:
        return f"the architecture {config.get('model_type')}"
    text = config["text_config"]
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    usual = {
        "model_type": "llama",
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
    }
    others = [f"{key} {text[key]}" for key, value in usual.items() if text.get(key, value) != value]
    if rope.get("rope_type", rope.get("type")) not in (None, "default"):
        others.append("scaled positions")
    return f"a decoder with {others[0]}" if others else None
