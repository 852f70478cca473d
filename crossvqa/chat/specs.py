"""What a SPEC names: its back end, and what shows that it is still the same model."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from crossvqa.chat import addresses
from crossvqa.chat.model import Backend, ChatModel, ChatSettings, Spec
from crossvqa.errors import InputError
from crossvqa.runtime import hub, storage, user_code

KINDS = ("flax", "hf", "openai", "py")
SPECS = "flax:NAME, hf:NAME, openai:NAME or py:MODULE:FUNCTION"


def spec_text(spec: Any) -> str:
    """Returns what results call a model. An object goes by the SPEC that would name it."""
    return spec if isinstance(spec, str) else f"py:{user_code.label(spec)}"


def is_spec(value: Any) -> bool:
    if isinstance(value, str):
        return _split(value)[0] in KINDS
    return not isinstance(value, type) and (isinstance(value, ChatModel) or callable(value))


def can_continue(spec: Spec) -> bool:
    """Whether a model can be made to start its reply with given words, and can score them."""
    return _split(spec)[0] in ("flax", "hf")


def flax_name(spec: Any) -> str | None:
    """Returns the model that a `flax:` SPEC names."""
    kind, name = _split(spec)
    return name if kind == "flax" else None


def family(spec: str) -> str:
    """Returns a published model's name, up to its version or size. Any other is its own family.

    >>> family("hf:HuggingFaceTB/SmolVLM2-500M-Video-Instruct"), family("openai:gpt-4o")
    ('smolvlm', 'gpt')
    """
    kind, name = _split(spec)
    letters = re.match("[a-z]+", name.rstrip("/").rpartition("/")[2].lower())
    return letters[0] if letters and kind != "py" else spec


def load_backend(spec: Spec, settings: ChatSettings) -> Backend:
    """Loads a model. Each back end's libraries load only with it."""
    kind, name = _split(spec)
    if kind == "flax":
        from crossvqa.chat.flax_model import FlaxModel

        return FlaxModel(name, settings)
    if kind == "hf":
        try:
            from crossvqa.chat import huggingface
        except ImportError as error:
            raise InputError(f"{spec} needs crossvqa's `hf` extra ({error})") from error
        return huggingface.load(name, settings)
    if kind == "openai":
        from crossvqa.chat.endpoint import Endpoint

        return Endpoint(name, settings)
    from crossvqa.chat.function import Function

    return Function(spec_text(spec), _import_model(spec))


def check_settings(spec: Spec, settings: ChatSettings) -> None:
    """Refuses a setting that the model would ignore."""
    kind, _ = _split(name := spec_text(spec))
    if settings.extra_body and kind != "openai":
        raise InputError(f"extra_body is for an openai: model, and not for {name}")
    if (settings.system or settings.max_tokens) and kind == "py":
        raise InputError(f"system and max_tokens are not passed to {name}; set them in its code")


def identify(spec: Spec, settings: ChatSettings) -> tuple[list[Any], bool]:
    """Returns all that is known of what decides a model's replies, and whether that is all.

    A name, an address or a function's code says nothing of the weights behind it.
    """
    kind, name = _split(spec)
    known = [spec_text(spec), settings.version, settings.max_tokens, settings.system]
    if can_continue(spec):
        ways_on = f"name a copy on disk, as {kind}:FOLDER"
        return [*known, settings.processor or None, hub.identify(name, ways_on)], True
    if kind == "openai":
        address = addresses.remove_secrets(addresses.resolve(settings.base_url))
        return [*known, address, settings.extra_body], bool(settings.version)
    model = _import_model(spec)
    if getattr(model, "fingerprint", None) is not None:
        return [*known, user_code.describe_behaviour(model)], True
    if settings.version:
        return known, True
    if not isinstance(spec, str):
        return [*known, user_code.describe_behaviour(model)], False
    file = Path(str(find_project(spec)))
    return [*known, file.is_file() and storage.digest(file.read_bytes())], False


def find_project(spec: Spec) -> str | None:
    """Returns the file of a Python model, since two projects may use the same names for theirs."""
    kind, name = _split(spec_text(spec))
    file = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    return os.path.realpath(file or ".") if kind == "py" else None


def own_object(spec: Any) -> Any:
    """Returns what a `py:` SPEC names. Any other is returned as it is."""
    kind, name = _split(spec)
    if kind != "py" or ":" not in name:
        return spec
    try:
        with user_code.print_to_stderr():
            return user_code.resolve(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{spec}: {error}; is it on PYTHONPATH, or in the working directory?"
        ) from error
    except Exception as error:
        raise InputError(f"{spec}: importing it raised {type(error).__name__}: {error}") from error


def _import_model(spec: Spec) -> Any:
    if isinstance(model := own_object(spec), str) or not is_spec(model):
        raise InputError(
            f"{spec!r} names no model; write {SPECS}, or give a function or an object with a "
            "`reply` method"
        )
    return model


def _split(spec: Any) -> tuple[str, str]:
    kind, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    return (kind, name) if name else ("", "")
