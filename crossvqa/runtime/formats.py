"""The names of stored types, and the migrations of data from an earlier format.

Format 1 named a type by its import path, and said `picture` for `image`. Format 2 could reword
questions, and put a hash of the filters' source code in a split's fingerprint.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

from crossvqa.runtime import user_code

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
    "vlm_tower": "crossvqa.vision.vlm_tower:VlmTower",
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
# Of fields, and of the keys of manifests, with today's name for each.
_FORMAT_1_FIELDS = {
    "held_out_pictures": "held_out_images",
    "include_pictures": "include_images",
    "max_pictures": "max_images",
    "min_picture_share": "min_image_share",
    "picture_heads": "image_heads",
    "picture_layers": "image_layers",
    "picture_mask_rate": "image_mask_rate",
    "picture_width": "image_width",
    "pictured_styles": "styles_with_images",
    "questions_per_picture": "questions_per_image",
    "train_pictures": "train_images",
}
# Format 2's hash of the filters' code. That code was version 1 of every stage.
_FORMAT_2_STAGES = "991de150eef1914d"

NAMES = {path: name for name, path in TYPES.items()}
_FORMAT_1_NAMES = {path: name for name, path in _FORMAT_1_TYPES.items()}
_OLD_FIELDS = {new: old for old, new in _FORMAT_1_FIELDS.items()}
_GIN_IMPORT = re.compile(r"^(?:from (\S+) )?import (\S+)(?: as (\w+))?$", re.M)
_GIN_BINDING = re.compile(r"^((?:\w+/)*)([\w.]+)\.(\w*picture\w*)(?= =)", re.M)
_REWORD_BINDING = re.compile(r"^[\w.]*\bGeneration\.reword = (True|False)$", re.M)

_log = logging.getLogger(__name__)


def name_type(kind: Any) -> str:
    """Returns the stored name of a class or function. A user's own is known by its import path."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return NAMES.get(path, path)


def name_field(kind: type, name: str) -> str:
    """Returns the stored name of a field.

    A user's subclass is not in the tables, so what it inherits keeps format 1's name.
    """
    ours = [base for base in kind.__mro__ if name_type(base) in TYPES]
    is_inherited = name_type(kind) not in TYPES and any(hasattr(base, name) for base in ours)
    return _OLD_FIELDS.get(name, name) if is_inherited else name


def upgrade_field(kind: Any, name: str) -> str:
    """Returns what a class calls a stored field now. A user's own may well keep an old name."""
    fields, new = getattr(kind, "__dataclass_fields__", {}), _FORMAT_1_FIELDS.get(name, name)
    return new if name not in fields and new in fields else name


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a manifest of format 1 as this release would have written it."""
    renamed = {_FORMAT_1_FIELDS.get(key, key): value for key, value in fields.items()}
    return _respell(renamed, _FORMAT_1_NAMES, _FORMAT_1_FIELDS)


def upgrade_split(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns a split's manifest without `check.expected`, which was not measured on its pairs."""
    if "check" not in manifest:
        return manifest
    check = {key: value for key, value in manifest["check"].items() if key != "expected"}
    return manifest | {"check": check}


def upgrade_result(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored result with what an earlier release left out, or named otherwise."""
    result = dict(stored)
    # Format 1 did not say whether the user had named the default rule.
    if rule := result.get("rule"):
        result.setdefault("given_rule", None if rule == "normalized" else rule)
    # Format 2 had why each question failed under `causes`, and no prediction for a blank answer.
    if isinstance(result.get("causes"), dict):
        result["why_failed"] = result.pop("causes")
        result["predictions"] = dict(stored["predictions"])
        for key, (kind, _) in result["why_failed"].items():
            is_blank = kind in ("empty", "refused", "cut_off", "reasoning_only")
            if is_blank and key in result["predictions"]:
                result["predictions"][key] = ""
    return result


def upgrade_config(text: str, file: str) -> str:
    """Returns a stored `config.gin` with today's modules and fields, and no `Generation.reword`."""
    if "True" in _REWORD_BINDING.findall(text):
        _log.warning(
            "%s: Generation.reword no longer exists, so a writer invents any new pairs", file
        )
    text = re.sub(r"\bcrossvqa\.pipeline\b", "crossvqa.config", _REWORD_BINDING.sub("", text))
    modules = {
        alias or name: f"{package}.{name}" if package else name
        for package, name, alias in _GIN_IMPORT.findall(text)
    }

    def rename(binding: re.Match[str]) -> str:
        scope, selector, field = binding.groups()
        module, _, kind = selector.rpartition(".")
        if module not in modules:
            return binding[0]
        owner = user_code.resolve(f"{modules[module]}:{kind}")
        return f"{scope}{selector}.{upgrade_field(owner, field)}"

    return _GIN_BINDING.sub(rename, text)


def spell_for_fingerprint(description: Any) -> Any:
    """Returns a description as format 1 spelled it.

    Fingerprints name folders and vouch for checkpoints and splits, so they must stay as they were.
    """
    return _respell(description, _FORMAT_1_TYPES, _OLD_FIELDS)


def spell_generation(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns what a split's fingerprint holds for the settings that wrote it."""
    return settings | {"reword": False}


def spell_stages(versions: Mapping[str, int]) -> Any:
    """Returns what a split's fingerprint holds for the versions of the stages that wrote it."""
    return _FORMAT_2_STAGES if set(versions.values()) == {1} else versions


def name_format_1_array(name: str) -> str:
    """Returns what a checkpoint of format 1 calls one of our networks' arrays."""
    return name.replace("image", "picture")


def _respell(value: Any, types: dict[str, str], names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_respell(item, types, names) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _respell(item, types, names) for key, item in value.items()}
    if not isinstance(kind := fields.get("type"), str) or kind not in types:
        return fields
    return {names.get(key, key): item for key, item in fields.items()} | {"type": types[kind]}
