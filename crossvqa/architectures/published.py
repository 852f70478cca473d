"""The table of architectures, and the opening of a published model as one of them."""

import contextlib
import json
from collections.abc import Iterator

from crossvqa.architectures.gemma3 import Gemma3
from crossvqa.architectures.idefics3 import Idefics3
from crossvqa.architectures.interface import WEIGHT_FILES, Architecture, UnsupportedError
from crossvqa.errors import list_some
from crossvqa.runtime import hub

# By the `model_type` of a config.json.
ARCHITECTURES: dict[str, type[Architecture]] = {
    "gemma3": Gemma3,
    "idefics3": Idefics3,
    "smolvlm": Idefics3,
}

_TEXT_FILES = ("*config.json", "chat_template.*", "tokenizer.json")


@contextlib.contextmanager
def open_model(name: str, with_weights: bool = False) -> Iterator[Architecture]:
    """Yields a model's files. What cannot run is refused before any weights are downloaded."""
    with hub.open_model(name, "config.json") as folder, _suggest_other_back_ends(name):
        kind = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if kind not in ARCHITECTURES:
            raise UnsupportedError(f"the architecture {kind}, but only {list_some(ARCHITECTURES)}")
        ARCHITECTURES[kind](folder)
    patterns = _TEXT_FILES + WEIGHT_FILES if with_weights else _TEXT_FILES
    with hub.open_model(name, *patterns) as folder, _suggest_other_back_ends(name):
        yield ARCHITECTURES[kind](folder)


@contextlib.contextmanager
def _suggest_other_back_ends(name: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise ValueError(
            f"in Flax, crossvqa runs no model with {error}. To ask it, write vllm:{name} or "
            f"hf:{name}"
        ) from error
