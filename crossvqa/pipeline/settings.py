"""The edge where gin files become plain dataclasses."""

import importlib.util  # noqa: F401  gin uses it without importing it.
import os
import re
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin

from crossvqa import storage
from crossvqa.errors import InputError, some

PACKAGED = Path(__file__).parents[1] / "gin"

# T5X's macros may be set whether or not a job reads them, so that one file can serve several.
_T5X_MACROS = frozenset(
    """MODEL MIXTURE_OR_TASK_NAME MIXTURE_OR_TASK_MODULE TASK_FEATURE_LENGTHS TRAIN_STEPS MODEL_DIR
    BATCH_SIZE RANDOM_SEED DROPOUT_RATE EVAL_PERIOD""".split()
)


def configure(
    kinds: Sequence[type],
    files: Sequence[storage.PathLike],
    bindings: Sequence[str] = (),
    search_paths: Sequence[storage.PathLike] = (),
    defaults: Sequence[str] = (),
) -> tuple[list[Any], str]:
    """Builds each kind from gin, and returns them with the whole configuration as text.

    Later files win over earlier ones and over `defaults`, and bindings win over all. gin's own
    bindings are cleared before and after.
    """
    # gin keeps search paths for ever, and offers no public way to drop them.
    prefixes = gin.config._LOCATION_PREFIXES
    original = list(prefixes)
    prefixes += [*map(os.fspath, search_paths), str(PACKAGED)]
    gin.clear_config()
    try:
        gin.parse_config(list(defaults))
        for file in files:
            gin.parse_config_file(os.fspath(file))
        gin.parse_config(list(bindings))
        text = gin.config_str(max_line_length=10_000)
        _check_names(text)
        return [_build(kind) for kind in kinds], text
    except (ValueError, TypeError, OSError, SyntaxError, ImportError, AttributeError, NameError,
            tokenize.TokenError) as error:  # fmt: skip
        message = str(error).split("\n  In call to configurable")[0]
        raise InputError(message if isinstance(error, InputError) else f"gin: {message}") from error
    finally:
        gin.clear_config()
        prefixes[:] = original


def _build(kind: type) -> Any:
    try:
        configurable = gin.get_configurable(kind)
    except ValueError as error:
        raise InputError(
            f"no gin file sets up {kind.__name__}; pass a file from {PACKAGED} with --gin_file"
        ) from error
    return configurable()


def _check_names(text: str) -> None:
    """gin accepts any macro or scope, so a misspelt one would silently change nothing."""
    macros = dict(re.findall(r"^([\w/]+) = (.*)", text, re.M))
    used = set(re.findall(r"%([\w/]+)(?![\w.])", re.sub(r"'[^']*'", "", text)))
    if unknown := sorted(macros.keys() - used - _T5X_MACROS):
        raise InputError(
            f"unknown gin macro {some(unknown)}; this job has {some(sorted(used), 20)}"
        )
    if unset := sorted(
        name for name in used if macros.get(name, "%gin.REQUIRED") == "%gin.REQUIRED"
    ):
        hint = "a file from models/" if unset == ["MODEL"] else f"--gin.{unset[-1]}=VALUE"
        raise InputError(f"set the gin macro {some(unset, 10)}, as with {hint}")
    scopes = set(re.findall(r"@(\w+)/", text))
    if unknown := sorted(set(re.findall(r"^(\w+)/\w+\.", text, re.M)) - scopes):
        raise InputError(f"unknown gin scope {some(unknown)}; this job has {some(sorted(scopes))}")
