"""Keeps gin from calling an optimiser's functions, so that their arguments can be recorded."""

import contextlib
import copy
from typing import Any

import gin

from crossvqa.training.optimizers import Call
from crossvqa.training.steps import Training

_FIELDS = ("optimizer", "learning_rate")


def defer_optimizers() -> None:
    """Call once all is parsed. gin has no public way to its bindings in every scope."""
    for (_, selector), bindings in gin.config._CONFIG.items():
        kind = gin.config._REGISTRY[selector].wrapped
        if isinstance(kind, type) and issubclass(kind, Training):
            bindings |= {name: _Deferred(bindings[name]) for name in _FIELDS if name in bindings}


class _Deferred:
    """gin evaluates a binding by copying it, in the scope of the call that needs it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __deepcopy__(self, _: object) -> Any:
        return _recorded(self._value)


def _recorded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_recorded, value))
    if isinstance(value, dict):
        return {key: _recorded(item) for key, item in value.items()}
    if not isinstance(value, gin.config.ConfigurableReference):
        return value
    function = value.configurable.wrapped
    if function is gin.config._retrieve_constant:
        return copy.deepcopy(value)
    with gin.config_scope(value.scopes) if value.scopes else contextlib.nullcontext():
        arguments = _recorded(gin.get_bindings(function, resolve_references=False))
    is_macro = function is gin.config.macro
    return arguments["value"] if is_macro else Call.of(function, arguments, value.evaluate)
