"""Skips a batch's padding within fixed shapes, so that one compiled program serves any lengths."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# Shorter blocks would skip more padding, but a product is slow on few rows.
_MAX_BLOCKS, _MIN_ROWS = 8, 768
_TILE_ROWS = 8  # A TPU's.


def agree_on_most(count: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the highest count among the shares of a batch, if under `jax.shard_map`.

    Loops and branches must go by it, since devices that divide a model all have to take part in
    each collective.
    """
    return jnp.asarray(jax.lax.pmax(count, jax.sharding.get_abstract_mesh().manual_axes))


class Packing:
    """Moves a batch's tokens to the front of N blocks of C rows, and computes only those blocks."""

    def __init__(self, mask: Bool[Array, "B M"]) -> None:
        count = min(_MAX_BLOCKS, max(1, mask.size // _MIN_ROWS))
        rows = _TILE_ROWS * math.ceil(mask.size / count / _TILE_ROWS)
        self._sources = jnp.flatnonzero(mask, size=count * rows).reshape(count, rows)
        self._places = (jnp.cumsum(mask) - 1).clip(0).reshape(mask.shape)
        self._is_used = rows * jnp.arange(count) < agree_on_most(mask.sum())

    def pack(self, x: Float[Array, "B M D"]) -> Float[Array, "N C D"]:
        """Moves the tokens into the blocks."""
        return x.reshape(-1, x.shape[-1]).at[self._sources].get(mode="promise_in_bounds")

    def unpack(self, x: Float[Array, "N C D"]) -> Float[Array, "B M D"]:
        """Puts the tokens back. The padding gets copies of them, which the caller must mask."""
        return x.reshape(-1, x.shape[-1]).at[self._places].get(mode="promise_in_bounds")

    def map(self, function: Callable[..., Any], *packed: Float[Array, "N C D"]) -> Any:
        """Applies a function of single positions to the blocks with tokens. Others give zeros."""

        def skip(*block: Array) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *block))

        if len(self._is_used) == 1:
            return function(*packed)
        return jax.lax.map(
            lambda one: jax.lax.cond(one[0], function, skip, *one[1:]), (self._is_used, *packed)
        )
