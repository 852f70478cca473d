"""The edge where gin files become plain dataclasses.

Each call parses in a gin of its own, so that the caller's is left as it was. An optimiser's
functions are recorded with their arguments and not called, so that a checkpoint can describe them.
"""

import contextlib
import copy
import dataclasses
import io
import os
import re
import sys
import tokenize
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Any

import gin

from crossvqa.chat import addresses
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.runtime import formats, paths, storage, user_code
from crossvqa.runtime.paths import PathLike
from crossvqa.training.optimizers import Call
from crossvqa.training.steps import Training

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
# The fields of `Training` whose references become `Call`s.
_DEFERRED_FIELDS = ("optimizer", "learning_rate")
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""")
_GIN_ERRORS = (
    ValueError,
    TypeError,
    NameError,
    AttributeError,
    OSError,
    ImportError,
    SyntaxError,
    tokenize.TokenError,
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
    with _parse(files, bindings, search_paths, defaults, overrides) as text:
        _check_names(text)
        to_save = addresses.remove_secrets_from(gin.config_str(max_line_length=_LINE_LENGTH))
        _defer_optimizers()
        return [_build(kind) for kind in kinds], to_save


def render_config(
    files: Sequence[PathLike], bindings: Sequence[str], search_paths: Sequence[PathLike]
) -> str:
    """Returns the configuration as one file with a binding a line. It builds and checks nothing."""
    with _parse(files, bindings, search_paths) as text:
        return text


def is_portable(file: str, search_paths: Sequence[PathLike]) -> bool:
    """Returns whether another machine with this package would find the same gin file."""
    nearby = (os.path.join(folder, file) for folder in ("", *search_paths))
    return paths.is_remote(file) or ((PACKAGED / file).is_file() and not any(map(_is_file, nearby)))


def find_unset_macros(text: str) -> list[str]:
    """Returns the macros that gin text uses and gives no value."""
    macros, used = _find_macros(text)
    return sorted(name for name in used if macros.get(name, "%gin.REQUIRED") == "%gin.REQUIRED")


@contextlib.contextmanager
def _parse(
    files: Sequence[PathLike],
    bindings: Sequence[str],
    search_paths: Sequence[PathLike],
    defaults: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Iterator[str]:
    try:
        with _use_own_gin([*search_paths, PACKAGED, PACKAGED.parents[1]]):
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
            f"no gin file sets up {kind.__name__}; pass a file from {PACKAGED} with "
            f"{spell_argument('gin_files')}"
        )
    return _check_types(gin.get_configurable(kind)())


def _check_types(settings: Any) -> Any:
    """Refuses a value of the wrong type, which gin would bind and a job fail on much later."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        kinds = typing.get_args(field.type) if isinstance(field.type, UnionType) else (field.type,)
        if dataclasses.is_dataclass(value):
            _check_types(value)
        elif kinds[0] in _PLAIN and not isinstance(value, (*kinds, *_PLAIN[kinds[0]][1:])):
            name = f"{type(settings).__name__}.{field.name}"
            raise InputError(f"{name} must be {_PLAIN[kinds[0]][0]}, not {value!r}")
    return settings


def _find_macros(text: str) -> tuple[dict[str, str], set[str]]:
    """Returns the macros that are set, with their values, and those that are used."""
    used = re.findall(r"%([\w/]+)(?![\w.])", _QUOTED.sub("", text))
    return dict(re.findall(r"^([\w/]+) = (.*)", text, re.M)), set(used)


def _check_names(text: str) -> None:
    """Refuses a misspelt macro or scope, which gin would accept and which would change nothing."""
    macros, used = _find_macros(text)
    if unknown := sorted(macros.keys() - used - _T5X_MACROS):
        raise InputError(
            f"unknown gin macro {list_some(unknown)}; this job has {list_some(sorted(used), 20)}"
        )
    if unset := find_unset_macros(text):
        binding = spell_argument("gin_bindings", [f"{unset[-1]}=VALUE"])
        hint = "a file from models/" if unset == ["MODEL"] else binding
        raise InputError(f"set the gin macro {list_some(unset, 10)}, as with {hint}")
    scopes = set(re.findall(r"@(\w+)/", text))
    if unknown := sorted(set(re.findall(r"^(\w+)/\w+\.", text, re.M)) - scopes):
        raise InputError(
            f"unknown gin scope {list_some(unknown)}; this job has {list_some(sorted(scopes))}"
        )


@contextlib.contextmanager
def _use_own_gin(search_paths: Sequence[PathLike]) -> Iterator[None]:
    """Starts with no bindings, and looks for files here, in the paths, then in packages."""
    state = vars(gin.config)
    ours = {
        # These private globals must be swapped. `gin.clear_config` would empty them for good, and
        # `gin.config_str` cannot bring back bound objects, singletons or the operative config.
        "_CONFIG": {},
        "_OPERATIVE_CONFIG": {},
        "_SINGLETONS": {},
        "_IMPORTS": set(),
        # So must these. gin can add a search path or a reader but never remove one, and it tries
        # its own readers first. They would not migrate a stored config.gin that a file includes,
        # and the one for packages fails on any plain folder called `runs` or `models`.
        "_LOCATION_PREFIXES": [*state["_LOCATION_PREFIXES"], *map(str, search_paths), *sys.path],
        "_FILE_READERS": [(_open, _is_file)],
    }
    theirs = {name: state[name] for name in ours}
    state.update(ours)
    unlocked = contextlib.ExitStack()
    try:
        unlocked.enter_context(gin.unlock_config())
        with user_code.import_from_working_directory(), gin.config_scope(None):
            yield
    finally:
        unlocked.close()  # `gin.unlock_config` would not lock again if it saw an error.
        state.update(theirs)


def _is_file(file: str) -> bool:
    return paths.as_path(file).is_file() if paths.is_remote(file) else os.path.isfile(file)


def _open(file: str) -> io.StringIO:
    """Opens a gin file. A stored `config.gin` is migrated as it is read."""
    text = paths.read_text(file)
    if os.path.basename(file) == "config.gin":
        text = formats.upgrade_config(text, file)
        if (paths.as_path(file).parent / storage.OUTPUT_TAG).exists():
            text = addresses.withhold(text)
    stream = io.StringIO(text)
    stream.name = file  # For gin's messages.
    return stream


def _defer_optimizers() -> None:
    """Keeps gin from calling the optimiser and schedule of any `Training`, in any scope."""
    # This private table must be read. gin lists all its bindings only as text, under the names that
    # the files imported, or to a hook of `gin.finalize`, which could never be removed again.
    for (scope, selector), bindings in gin.config._CONFIG.items():
        kind = gin.get_configurable(selector)
        if isinstance(kind, type) and issubclass(kind, Training):
            for name in _DEFERRED_FIELDS:
                if name in bindings:
                    gin.bind_parameter((scope, selector, name), _Deferred(bindings[name]))


class _Deferred:
    """A binding that evaluates to its record.

    gin evaluates a binding by copying it, in the scope of the call that needs it.
    """

    def __init__(self, value: Any) -> None:
        self._value = value

    def __deepcopy__(self, _: object) -> Any:
        return _record(self._value)


def _record(value: Any) -> Any:
    """Returns a bound value with a `Call` for each reference, and macros and constants resolved."""
    if isinstance(value, list | tuple):
        return type(value)(map(_record, value))
    if isinstance(value, dict):
        return {key: _record(item) for key, item in value.items()}
    if not isinstance(value, gin.config.ConfigurableReference):
        return value
    function, selector = value.configurable.wrapped, value.configurable.selector
    if selector == "gin.constant":
        return copy.deepcopy(value)
    with gin.config_scope(value.scopes) if value.scopes else contextlib.nullcontext():
        arguments = _record(gin.get_bindings(function, resolve_references=False))
    if selector == "gin.macro":
        return arguments["value"]
    return Call.of(function, arguments, value.evaluate)
