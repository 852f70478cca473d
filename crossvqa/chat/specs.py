"""The table of back ends, and what a SPEC such as `hf:NAME` says about its model.

A back end is one file and one entry of `BACKENDS`. The file is imported when a model is first used,
and has `load(name, settings)`, which returns a `Backend`. Unless it is local or an endpoint, it may
also have `identify(name, settings)`, which returns text that changes whenever the model does.
"""

import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from crossvqa.chat import addresses
from crossvqa.chat.interface import ONE_TILE, Backend, ChatModel, ChatSettings, Spec
from crossvqa.errors import InputError
from crossvqa.runtime import hub, user_code


@dataclasses.dataclass(frozen=True)
class BackendKind:
    """What is known of a back end without importing it.

    Attributes:
        module: Its file. A leading dot means this folder.
        argument: What follows the prefix, as help texts show it.
        is_local: The name is of published weights or a folder, which our own machines run. Their
            content shows whether it is the same model.
        is_endpoint: It is asked at `base_url`, takes `extra_body`, and counts tokens. Only the
            user's `version` shows that it is the same model.
        can_continue: It can be made to start its reply with given words, and can score them.
        on_every_host: Each host loads it and takes a share of the images. Otherwise the lead does.
        is_served: It runs in a server that takes all of a host's accelerators.
        extra, library: The extra of this package that it needs, and what that mainly installs.
    """

    module: str
    argument: str = "NAME"
    is_local: bool = False
    is_endpoint: bool = False
    can_continue: bool = False
    on_every_host: bool = False
    is_served: bool = False
    extra: str | None = None
    library: str = "a library"


# By the prefix of their SPECs.
BACKENDS = {
    "flax": BackendKind(".flax_model", is_local=True, can_continue=True, on_every_host=True),
    "hf": BackendKind(
        ".huggingface", is_local=True, can_continue=True, extra="hf", library="torch"
    ),
    # On a TPU, vLLM cannot score the given words of a prompt that has an image.
    "vllm": BackendKind(".vllm", is_local=True, on_every_host=True, is_served=True),
    "openai": BackendKind(".endpoint", is_endpoint=True),
    "py": BackendKind(".function", "MODULE:FUNCTION"),
}
_FORMS = [f"{prefix}:{kind.argument}" for prefix, kind in BACKENDS.items()]
# For help texts and errors.
SPECS = f"{', '.join(_FORMS[:-1])} or {_FORMS[-1]}"


def find_kind(spec: Any) -> BackendKind:
    """Returns a SPEC's entry. An object, or text with no known prefix, has that of `py:`."""
    return BACKENDS.get(_split(spec)[0], BACKENDS["py"])


def format_spec(spec: Any) -> str:
    """Returns what results call a model. An object goes by the SPEC that would name it."""
    return spec if isinstance(spec, str) else f"py:{user_code.label(spec)}"


def is_spec(value: Any) -> bool:
    """Returns whether this is a SPEC, or an object that can stand in for one."""
    if isinstance(value, str):
        return _split(value)[0] in BACKENDS
    return not isinstance(value, type) and (isinstance(value, ChatModel) or callable(value))


def can_continue(spec: Spec) -> bool:
    """Returns whether a model can be made to start its reply with given words, and score them."""
    return find_kind(spec).can_continue


def is_served(spec: Any) -> bool:
    """Returns whether each host starts a server for a model, which takes all its accelerators."""
    return find_kind(spec).is_served


def choose_one_tile(spec: Any) -> dict[str, bool]:
    """Returns the processor's arguments by which a model that writes splits sees an image.

    A SmolVLM's processor enlarges an image before it makes a tile of it, for ten times the work.
    Only `flax:` can be told not to, since other processors would then not resize at all.
    """
    return ONE_TILE | {"do_resize": False} if find_flax_name(spec) else ONE_TILE


def find_flax_name(spec: Any) -> str | None:
    """Returns the model that a `flax:` SPEC names."""
    prefix, name = _split(spec)
    return name if prefix == "flax" else None


def list_downloads(values: Iterable[Any]) -> list[str]:
    """Lists `NAME@COMMIT` for each of these that is a SPEC of weights from the hub."""
    return hub.list_downloads({v: _split(v)[1] for v in values if find_kind(v).is_local})


def find_family(spec: str) -> str:
    """Returns a published model's name, up to its version or size. Any other is its own family.

    >>> find_family("hf:HuggingFaceTB/SmolVLM2-500M-Video-Instruct"), find_family("openai:gpt-4o")
    ('smolvlm', 'gpt')
    """
    prefix, name = _split(spec)
    letters = re.match("[a-z]+", name.rstrip("/").rpartition("/")[2].lower())
    return letters[0] if letters and prefix != "py" else spec


def load_backend(spec: Spec, settings: ChatSettings) -> Backend:
    """Loads a model. Each back end's libraries load only with it."""
    module = _import_backend(spec)
    if _is_python(spec):  # It may be an object, which no name could find again.
        return module.FunctionModel(format_spec(spec), _import_model(spec))
    return module.load(_split(spec)[1], settings)


def check_settings(spec: Spec, settings: ChatSettings) -> None:
    """Refuses a setting that the model would ignore."""
    name = format_spec(spec)
    if settings.extra_body and not find_kind(spec).is_endpoint:
        prefixes = " or ".join(f"{prefix}:" for prefix, k in BACKENDS.items() if k.is_endpoint)
        raise InputError(f"extra_body is for an {prefixes} model, and not for {name}")
    if (settings.system or settings.max_tokens) and _split(name)[0] == "py":
        raise InputError(f"system and max_tokens are not passed to {name}; set them in its code")


def identify(spec: Spec, settings: ChatSettings) -> tuple[list[Any], bool]:
    """Returns all that is known of what decides a model's replies, and whether that is all.

    A name, an address or a function's code says nothing of the weights behind it.
    """
    kind = find_kind(spec)
    prefix, name = _split(spec)
    known = [format_spec(spec), settings.version, settings.max_tokens, settings.system]
    if kind.is_local:
        ways_on = f"name a copy on disk, as {prefix}:FOLDER"
        return [*known, settings.processor or None, hub.identify(name, ways_on)], True
    if kind.is_endpoint:
        address = addresses.remove_secrets(addresses.resolve(settings.base_url))
        return [*known, address, settings.extra_body], bool(settings.version)
    if _is_python(spec):
        code, is_all = _identify_code(spec, settings)
        return [*known, *code], is_all
    if hasattr(module := _import_backend(spec), "identify"):
        return [*known, module.identify(name, settings)], True
    return known, bool(settings.version)


def find_project(spec: Spec) -> str | None:
    """Returns the file of a Python model, since two projects may use the same names for theirs."""
    prefix, name = _split(format_spec(spec))
    file = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    return os.path.realpath(file or ".") if prefix == "py" else None


def resolve_object(spec: Any) -> Any:
    """Returns what a `py:` SPEC names. Any other is returned as it is."""
    prefix, name = _split(spec)
    if prefix != "py" or ":" not in name:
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


def _is_python(spec: Spec) -> bool:
    return find_kind(spec) is BACKENDS["py"]


def _identify_code(spec: Spec, settings: ChatSettings) -> tuple[list[Any], bool]:
    from crossvqa.runtime import storage  # `--help` reads the table, and has no time for this.

    model = _import_model(spec)
    if getattr(model, "fingerprint", None) is not None:
        return [user_code.describe_behaviour(model)], True
    if settings.version:
        return [], True
    if not isinstance(spec, str):
        return [user_code.describe_behaviour(model)], False
    file = Path(str(find_project(spec)))
    return [file.is_file() and storage.digest(file.read_bytes())], False


def _import_backend(spec: Spec) -> ModuleType:
    kind = find_kind(spec)
    try:
        return importlib.import_module(kind.module, __package__)
    except ImportError as error:
        if not kind.extra:
            raise
        raise InputError(f"{spec} needs crossvqa's `{kind.extra}` extra ({error})") from error


def _import_model(spec: Spec) -> Any:
    if isinstance(model := resolve_object(spec), str) or not is_spec(model):
        raise InputError(
            f"{spec!r} names no model; write {SPECS}, or give a function or an object with a "
            "`reply` method"
        )
    return model


def _split(spec: Any) -> tuple[str, str]:
    """Returns a SPEC's prefix and the rest, or two blanks for anything else."""
    if not isinstance(spec, str):
        return "", ""
    prefix, _, name = spec.partition(":")
    return (prefix, name) if name else ("", "")
