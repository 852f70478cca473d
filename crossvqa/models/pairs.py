"""What the generators share about the pairs that they write: controls, prefixes and the loss."""

from collections.abc import Sequence

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from crossvqa.errors import InputError, list_some
from crossvqa.models.model import Batch, Mean
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.text.questions import CONTROLS

# Of the prefix control's tokens, so many are given to the decoder and not searched for.
MAX_FORCED = 3


def check_controls(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the controls in the order in which `inputs` holds them, and refuses unknown ones."""
    if unknown := [name for name in names if name not in CONTROLS]:
        raise InputError(
            f"unknown controls {list_some(unknown)}; list any of {list_some(CONTROLS)}"
        )
    return tuple(name for name in CONTROLS if name in names)


def select_controls(
    inputs: Int[Array, "B T"], names: Sequence[str], sep_id: int
) -> tuple[Int[Array, "B T"], Int[Array, "B T"]]:
    """Keeps the named controls of the four in `inputs`, and says which each token is of.

    The kept tokens close ranks, or the gaps would give away the others' lengths.
    """
    is_sep = inputs == sep_id
    kinds = jnp.minimum(jnp.cumsum(is_sep, axis=1) - is_sep, len(CONTROLS) - 1)
    keep = jnp.array([name in names for name in CONTROLS])[kinds] & (inputs != PAD_ID)
    order = jnp.argsort(~keep, axis=1, stable=True)
    return (
        jnp.take_along_axis(jnp.where(keep, inputs, PAD_ID), order, axis=1),
        jnp.take_along_axis(kinds, order, axis=1),
    )


def find_forced_prefix(batch: Batch, controls: Sequence[str], sep_id: int) -> Int[Array, "B P"]:
    """Returns the padded tokens that all of an example's beams begin with."""
    count = min(MAX_FORCED, batch["targets"].shape[1] - 1) if "prefix" in controls else 0
    first = batch["inputs"][:, :count]
    is_past = jnp.cumsum((first == sep_id) | (first == EOS_ID), axis=1) > 0
    return jnp.where(is_past, PAD_ID, first)


def shift_right(targets: Int[Array, "B T"]) -> Int[Array, "B T"]:
    """Returns the token before each target, which the decoder reads."""
    return jnp.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=PAD_ID)


def compute_pair_metrics(
    logits: Float[Array, "B T V"], batch: Batch, sep_id: int
) -> dict[str, Mean]:
    """Returns the loss on whole pairs and on their questions, and the accuracy of tokens."""
    targets = batch["targets"]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    # A question that nobody answered must not teach the model to stop at the separator.
    blank_answer = (shift_right(targets) == sep_id) & (targets == EOS_ID)
    weights = ((targets != PAD_ID) & ~blank_answer) * batch["weight"][:, None]
    in_question = jnp.cumsum(targets == sep_id, axis=1) == 0
    return {
        "loss": Mean.of(losses, weights),
        "question_loss": Mean.of(losses, weights * in_question),
        "accuracy": Mean.of(100.0 * (logits.argmax(axis=-1) == targets), weights),
    }
