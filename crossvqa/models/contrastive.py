"""Sum of hinges and max of hinges, over negatives from the batch.

Written for the whole batch, so they are the same however it is sharded. N is the negatives.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from crossvqa.models.model import Batch

LOSSES: dict[str, Callable[..., Array]] = {"sum": jnp.sum, "max": jnp.max}


def hinges(
    logits: Float[Array, "B A"], batch: Batch, margin: float, num_negatives: int
) -> Float[Array, "B N"]:
    """How far another example's score for each one's top answer is from `margin` below its own.

    The negatives are the examples that follow in the shuffled batch. One gives 0 if it shares the
    image or the question, or has that answer too.
    """
    size, top = len(logits), batch["answer_ids"][:, 0]  # Id 0 is padding.
    others = (jnp.arange(size)[:, None] + jnp.arange(1, min(num_negatives, size - 1) + 1)) % size
    column = (top - 1).clip(0)
    own, theirs = logits[jnp.arange(size), column], logits[others, column[:, None]]
    is_left_out = (
        (batch["row"][others] == batch["row"][:, None])
        | (batch["inputs"][others] == batch["inputs"][:, None]).all(axis=-1)
        | (batch["answer_ids"][others] == top[:, None, None]).any(axis=-1)
        | (batch["weight"][others] == 0)
        | (top == 0)[:, None]
    )
    return jnp.where(is_left_out, 0, jax.nn.relu(margin + theirs - own[:, None]))
