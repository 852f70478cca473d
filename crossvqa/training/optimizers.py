"""Makes an optimiser and its schedule from what a gin file named."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import optax

from crossvqa.errors import InputError

# Their weight decay is decoupled.
_OWN_NAMES = {"adam": "adamw", "adamax": "adamaxw"}
# What optax calls the argument that picks the parameters to decay.
_MASKS = ("mask", "weight_decay_mask")


@dataclasses.dataclass(frozen=True)
class Call:
    """A function and the arguments bound to it, which a checkpoint can record as its result is not.

    Attributes:
        is_called: False for a function that is itself the value, as a mask may be.
    """

    name: str
    arguments: Mapping[str, Any]
    is_called: bool
    function: Callable[..., Any] = dataclasses.field(compare=False, repr=False)

    @classmethod
    def of(cls, function: Any, arguments: Mapping[str, Any], is_called: bool = True) -> "Call":
        """Records a function under a name that lasts."""
        package = function.__module__.partition(".")[0]
        # The modules inside optax are private, and may move.
        home = package if package == "optax" else function.__module__
        return cls(f"{home}.{function.__qualname__}", arguments, is_called, function)

    def lacks(self, argument: str) -> bool:
        """Returns whether the function takes this argument, and it is not bound."""
        takes = inspect.signature(self.function).parameters
        return argument in takes and argument not in self.arguments


# A name in optax, a function that makes an optimiser, or several to chain.
Optimizer = Call | str | list[Call] | tuple[Call, ...]


def _list_steps(optimizer: Optimizer) -> list[Call]:
    if isinstance(optimizer, str):
        function = getattr(optax, _OWN_NAMES.get(optimizer, optimizer), None)
        if not (inspect.isfunction(function) and Call.of(function, {}).lacks("learning_rate")):
            raise InputError(
                f"Training.optimizer: optax has no optimiser {optimizer!r}; write one such as "
                "adam, adamax or adafactor"
            )
        return [Call.of(function, {})]
    steps = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
    if not steps or not all(isinstance(step, Call) for step in steps):
        raise InputError(
            "Training.optimizer must be a name, a reference such as @optax.adafactor(), or a list "
            f"of references, not {optimizer!r}"
        )
    return [dataclasses.replace(step, is_called=True) for step in steps]


def check(optimizer: Optimizer, weight_decay: float) -> None:
    """Refuses what is no optimiser, and a weight decay that it would not use."""
    calls = list(_list_calls(_list_steps(optimizer)))
    if weight_decay and not any(call.lacks("weight_decay") for call in calls):
        raise InputError(
            f"Training.weight_decay is {weight_decay}, which {calls[0].name} would not use. Set it "
            "to 0, and bind the optimiser's own argument"
        )


def find_own_rate(optimizer: Optimizer) -> Any:
    """Returns a learning rate that is bound on the optimiser itself, or None."""
    rates = (call.arguments.get("learning_rate") for call in _list_calls(_list_steps(optimizer)))
    return next((rate for rate in rates if rate is not None), None)


def to_schedule(rate: float | Call) -> optax.Schedule:
    """Returns the schedule that a reference makes, or a constant one."""
    value = _evaluate(rate, {})
    return value if callable(value) else optax.constant_schedule(value)


def build(
    optimizer: Optimizer, schedule: optax.Schedule, weight_decay: float, max_norm: float | None
) -> optax.GradientTransformationExtraArgs:
    """Chains the clipping and the optimiser.

    Each function gets the schedule and the decay, if it takes them and they are not bound. Under
    `optax.MultiSteps` the schedule counts updates, not steps.
    """
    offered = {"learning_rate": schedule, "weight_decay": weight_decay}
    steps = _evaluate(_list_steps(optimizer), offered)
    # Each step keeps its place in a checkpoint, with or without the clipping.
    clipping = optax.clip_by_global_norm(max_norm) if max_norm is not None else optax.identity()
    return optax.chain(clipping, *steps)


def _evaluate(value: Any, offered: Mapping[str, Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_evaluate(item, offered) for item in value)
    if isinstance(value, Mapping):
        return {key: _evaluate(item, offered) for key, item in value.items()}
    if not isinstance(value, Call):
        return value
    bound = _evaluate(value.arguments, offered)
    if not value.is_called:
        return functools.partial(value.function, **bound) if bound else value.function
    taken = {name: item for name, item in offered.items() if value.lacks(name)}
    if "weight_decay" in taken:
        for name in filter(value.lacks, _MASKS):
            taken[name] = lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
    try:
        return value.function(**bound, **taken)
    except (TypeError, ValueError) as error:
        raise InputError(f"{value.name}: {error}") from error


def _list_calls(value: Any) -> Iterator[Call]:
    for call in (leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, Call)):
        if call.is_called:
            yield call
            yield from _list_calls(dict(call.arguments))
