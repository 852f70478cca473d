"""The edge where gin files become plain dataclasses."""

import contextlib
import dataclasses
import os
import re
import tokenize
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Any

import gin

from crossvqa.chat import addresses
from crossvqa.config.calls import defer_optimizers
from crossvqa.config.isolation import is_file, own_gin
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike

PACKAGED = Path(__file__).parents[1] / "gin"

# T5X's macros may be set whether or not a job reads them, so that one file can serve several.
_T5X_MACROS = frozenset(
    """MODEL MIXTURE_OR_TASK_NAME MIXTURE_OR_TASK_MODULE TASK_FEATURE_LENGTHS TRAIN_STEPS MODEL_DIR
    BATCH_SIZE RANDOM_SEED DROPOUT_RATE EVAL_PERIOD""".split()
)
# For a field's type, what to call it, and the other types that serve as well.
_PLAIN: dict[Any, tuple[Any, ...]] = {
    int: ("a whole number",),
    float: ("a number", int),
    str: ("text in quotes",),
    bool: ("True or False",),
}
_LINE_LENGTH = 100
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""")
_GIN_ERRORS = (
    *(ValueError, TypeError, NameError, AttributeError),
    *(OSError, ImportError, SyntaxError, tokenize.TokenError),
)


def configure(
    kinds: Sequence[type],
    files: Sequence[PathLike],
    bindings: Sequence[str] = (),
    search_paths: Sequence[PathLike] = (),
    defaults: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> tuple[list[Any], str]:
    """Builds each kind from gin, and returns them with the whole configuration as text.

    `defaults`, the files, `bindings` and `overrides` each win over those before. The caller's own
    gin bindings play no part, and still hold afterwards.
    """
    with _parsed(files, bindings, search_paths, defaults, overrides) as text:
        _check_names(text)
        to_save = addresses.remove_secrets_from(gin.config_str(max_line_length=_LINE_LENGTH))
        defer_optimizers()
        return [_build(kind) for kind in kinds], to_save


def as_text(
    files: Sequence[PathLike], bindings: Sequence[str], search_paths: Sequence[PathLike]
) -> str:
    """The configuration as one file with a binding a line, and nothing built or checked."""
    with _parsed(files, bindings, search_paths) as text:
        return text


def is_portable(file: str, search_paths: Sequence[PathLike]) -> bool:
    """Whether another machine with this package would find the same gin file."""
    nearby = (os.path.join(folder, file) for folder in ("", *search_paths))
    return paths.is_remote(file) or ((PACKAGED / file).is_file() and not any(map(is_file, nearby)))


def unset_macros(text: str) -> list[str]:
    macros, used = _macros(text)
    return sorted(name for name in used if macros.get(name, "%gin.REQUIRED") == "%gin.REQUIRED")


@contextlib.contextmanager
def _parsed(
    files: Sequence[PathLike],
    bindings: Sequence[str],
    search_paths: Sequence[PathLike],
    defaults: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Iterator[str]:
    try:
        with own_gin([*search_paths, PACKAGED, PACKAGED.parents[1]]):
            gin.parse_config(list(defaults))
            for file in files:
                gin.parse_config_file(os.fspath(file))
            gin.parse_config(list(bindings))
            # Apart, since the bindings may turn on dynamic registration, which hides short names.
            gin.parse_config(list(overrides))
            # A long line keeps each binding whole. gin would draw its comments' rules as long.
            yield re.sub(r"(?m)^# =+\n", "", gin.config_str(max_line_length=10_000))
    except _GIN_ERRORS as error:
        message = str(error).split("\n  In call to configurable")[0]
        raise InputError(message if isinstance(error, InputError) else f"gin: {message}") from error


def _build(kind: type) -> Any:
    try:
        is_bound = bool(gin.get_bindings(kind, resolve_references=False))
    except ValueError:  # No file has named it in this process.
        is_bound = False
    if not is_bound:
        raise InputError(
            f"no gin file sets up {kind.__name__}; pass a file from {PACKAGED} with --gin_file"
        )
    return _check_types(gin.get_configurable(kind)())


def _check_types(settings: Any) -> Any:
    """gin binds any value to any field, and a wrong one would fail only deep inside a job."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        kinds = typing.get_args(field.type) if isinstance(field.type, UnionType) else (field.type,)
        if dataclasses.is_dataclass(value):
            _check_types(value)
        elif kinds[0] in _PLAIN and not isinstance(value, (*kinds, *_PLAIN[kinds[0]][1:])):
            name = f"{type(settings).__name__}.{field.name}"
            raise InputError(f"{name} must be {_PLAIN[kinds[0]][0]}, not {value!r}")
    return settings


def _macros(text: str) -> tuple[dict[str, str], set[str]]:
    """The macros that are set, with their values, and those that are used."""
    used = re.findall(r"%([\w/]+)(?![\w.])", _QUOTED.sub("", text))
    return dict(re.findall(r"^([\w/]+) = (.*)", text, re.M)), set(used)


def _check_names(text: str) -> None:
    """gin accepts any macro or scope, so a misspelt one would silently change nothing."""
    macros, used = _macros(text)
    if unknown := sorted(macros.keys() - used - _T5X_MACROS):
        raise InputError(
            f"unknown gin macro {list_some(unknown)}; this job has {list_some(sorted(used), 20)}"
        )
    if unset := unset_macros(text):
        hint = "a file from models/" if unset == ["MODEL"] else f"--gin.{unset[-1]}=VALUE"
        raise InputError(f"set the gin macro {list_some(unset, 10)}, as with {hint}")
    scopes = set(re.findall(r"@(\w+)/", text))
    if unknown := sorted(set(re.findall(r"^(\w+)/\w+\.", text, re.M)) - scopes):
        raise InputError(
            f"unknown gin scope {list_some(unknown)}; this job has {list_some(sorted(scopes))}"
        )
