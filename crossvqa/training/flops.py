"""Counts the operations in a traced step's matrix products.

XLA's own count takes a loop's body once, and needs the device's compiler.
"""

import math
from typing import Any

from jax.extend import core


def model_flops(jaxpr: core.Jaxpr, loop_trips: int = 1) -> int:
    """Leaves out what rematerialisation does again.

    The first `while` loop runs `loop_trips` times. A beam search's others then have no work left.
    """
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "dot_general" and "rematted" not in str(equation.source_info.name_stack):
            (contracted, _), _ = equation.params["dimension_numbers"]
            left, result = _shape(equation.invars[0]), _shape(equation.outvars[0])
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        repeats = {"scan": equation.params.get("length"), "while": loop_trips}.get(name, 1) or 0
        inner = core.jaxprs_in_params(equation.params)
        total += repeats * sum(model_flops(body, loop_trips) for body in inner)
        loop_trips *= name != "while"
    return total


def _shape(variable: Any) -> tuple[int, ...]:
    return tuple(variable.aval.shape)
