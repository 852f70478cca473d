"""The names of stored types, and how data of an earlier format is read.

Format 1 named a type by its import path, and its fields as that release did.
"""

import logging
import re
from typing import Any

from crossvqa.runtime import released

VERSION = 2

# A name never changes. When a class moves, only its path here does.
TYPES = {
    "blobs": "crossvqa.vision.blobs:Blobs",
    "call": "crossvqa.training.optimizers:Call",
    "classifier": "crossvqa.models.classifier:ClassifierConfig",
    "classifier_head": "crossvqa.models.classifier:HeadConfig",
    "generation": "crossvqa.generation.settings:Generation",
    "generator": "crossvqa.models.generator:GeneratorConfig",
    "owl_vit": "crossvqa.vision.owlvit:OwlVit",
    "recurrent": "crossvqa.models.recurrent:RecurrentConfig",
    "scenes": "crossvqa.scenes.sources:Scenes",
    "siglip_vectors": "crossvqa.vision.siglip:SiglipVectors",
    "smolvlm": "crossvqa.vision.smolvlm:SmolVlm",
    "tagger": "crossvqa.models.tagger:TaggerConfig",
    "training": "crossvqa.training.steps:Training",
    "transformer": "crossvqa.models.vqa_transformer:TransformerConfig",
    "vlm_answerer": "crossvqa.models.vlm:VlmAnswererConfig",
    "vlm_generator": "crossvqa.models.vlm:VlmGeneratorConfig",
    "vocabulary_sizes": "crossvqa.text.vocabulary:VocabularySizes",
}
# What format 1 called them. These are stored text, and stay as they are when a class moves.
_FORMAT_1_TYPES = {
    "blobs": "crossvqa.vision.blobs:Blobs",
    "classifier": "crossvqa.models.classifier:ClassifierConfig",
    "classifier_head": "crossvqa.models.classifier:HeadConfig",
    "generation": "crossvqa.generation.settings:Generation",
    "generator": "crossvqa.models.generator:GeneratorConfig",
    "owl_vit": "crossvqa.vision.owlvit:OwlVit",
    "recurrent": "crossvqa.models.recurrent:RecurrentConfig",
    "scenes": "crossvqa.scenes.sources:Scenes",
    "tagger": "crossvqa.models.tagger:TaggerConfig",
    "training": "crossvqa.training.steps:Training",
    "transformer": "crossvqa.models.vqa_transformer:TransformerConfig",
    "vocabulary_sizes": "crossvqa.text.vocabulary:VocabularySizes",
}
_NAMES = {path: name for name, path in TYPES.items()}
_FORMAT_1_NAMES = {path: name for name, path in _FORMAT_1_TYPES.items()}
_REWORD_BINDING = re.compile(r"^[\w.]*\bGeneration\.reword = (True|False)$", re.M)

_log = logging.getLogger(__name__)


def type_name(kind: Any) -> str:
    """A user's own class or function can only be known by its import path."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return _NAMES.get(path, path)


def field_name(kind: type, name: str) -> str:
    """A user's subclass is not in the tables, so what it inherits keeps format 1's name."""
    ours = [base for base in kind.__mro__ if type_name(base) in TYPES]
    is_inherited = type_name(kind) not in TYPES and any(hasattr(base, name) for base in ours)
    return released.OLD_NAMES.get(name, name) if is_inherited else name


def from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest as this release would have written it."""
    renamed = {released.NAMES[key]: fields[key] for key in fields if key in released.NAMES}
    return _respelled(fields | renamed, _FORMAT_1_NAMES, released.NAMES)


def upgrade_config(text: str, file: str) -> str:
    """Returns a stored `config.gin` without `Generation.reword`, which no longer exists."""
    if "True" in _REWORD_BINDING.findall(text):
        _log.warning(
            "%s: Generation.reword no longer exists, so a writer invents any new pairs", file
        )
    return _REWORD_BINDING.sub("", text)


def upgrade_split(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns a split's manifest without `check.expected`, which was not measured on its pairs."""
    if "check" not in manifest:
        return manifest
    check = {key: value for key, value in manifest["check"].items() if key != "expected"}
    return manifest | {"check": check}


def as_format_1(description: Any) -> Any:
    """Fingerprints name folders and vouch for checkpoints, so they keep the first spelling."""
    return _respelled(description, _FORMAT_1_TYPES, released.OLD_NAMES)


def format_1_variable(name: str) -> str:
    """What a checkpoint of format 1 calls one of our networks' arrays."""
    return name.replace("image", released.OLD_NAMES["image"])


def _respelled(value: Any, types: dict[str, str], names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_respelled(item, types, names) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _respelled(item, types, names) for key, item in value.items()}
    if not isinstance(kind := fields.get("type"), str) or kind not in types:
        return fields
    return {names.get(key, key): item for key, item in fields.items()} | {"type": types[kind]}
