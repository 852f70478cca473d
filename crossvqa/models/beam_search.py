"""Beam search with T5X's length penalty, for use under `jax.jit`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from crossvqa.text.pieces import EOS_ID, PAD_ID

# From the last tokens, their position and a cache, to the next logits and the new cache.
Step = Callable[[Int[Array, "B K"], Int[Array, ""], Any], tuple[Float[Array, "B K V"], Any]]


class Beams(NamedTuple):
    """Sequences, the best first. A slot that holds none has the score -inf and no tokens."""

    tokens: Int[Array, "B K T"]
    scores: Float[Array, "B K"]


class _State(NamedTuple):
    position: Int[Array, ""]
    live: Beams  # Scored by log p alone.
    finished: Beams
    cache: Any


def beam_search(
    step: Step, cache: Any, *, batch_size: int, width: int, max_length: int, alpha: float
) -> Beams:
    """Returns the best sequences that end in EOS, by log p / ((5 + length) / 6) ** alpha.

    Args:
        step: The decoder. Its first token is the padding token.
        cache: Arrays whose first two axes are batch and beam; they follow their beams.
        batch_size: Items, each searched as if alone.
        width: Beams an item.
        max_length: The most tokens, EOS included.
        alpha: The length penalty's power, at least 0.
    """

    def penalty(length: Array | int) -> Array:
        return jnp.asarray((5 + length) / 6) ** alpha

    def can_improve(state: _State) -> Array:
        # log p only falls, so no live beam can beat its present value at the largest penalty.
        bound = state.live.scores[:, 0] / penalty(max_length)
        return (state.position < max_length) & jnp.any(bound > state.finished.scores[:, -1])

    def extend(state: _State) -> _State:
        position, live = state.position, state.live
        # At position 0 this reads the last column, which is still padding.
        logits, cache = step(live.tokens[:, :, position - 1], position, state.cache)
        totals = live.scores[..., None] + jax.nn.log_softmax(logits)
        # At most `width` candidates end here, so twice as many always refill the live beams.
        scores, best = _top(totals.reshape(batch_size, -1), 2 * width)
        parents, tokens = jnp.divmod(best, logits.shape[-1])
        sequences = _take(live.tokens, parents).at[:, :, position].set(tokens)
        ends = tokens == EOS_ID

        live_scores, kept = _top(jnp.where(ends, -jnp.inf, scores), width)
        origins = _take(parents, kept)
        ended_scores = jnp.where(ends, scores / penalty(position + 1), -jnp.inf)
        pool = jnp.concatenate([state.finished.tokens, sequences], axis=1)
        finished_scores, chosen = _top(jnp.hstack([state.finished.scores, ended_scores]), width)
        return _State(
            position + 1,
            Beams(_take(sequences, kept), live_scores),
            Beams(_take(pool, chosen), finished_scores),
            jax.tree.map(lambda x: _take(x, origins), cache),
        )

    empty = Beams(
        jnp.full((batch_size, width, max_length), PAD_ID, jnp.int32),
        jnp.full((batch_size, width), -jnp.inf, jnp.float32),
    )
    start = _State(jnp.int32(0), empty._replace(scores=empty.scores.at[:, 0].set(0)), empty, cache)
    tokens, scores = jax.lax.while_loop(can_improve, extend, start).finished
    return Beams(jnp.where(jnp.isfinite(scores)[..., None], tokens, PAD_ID), scores)


def _top(scores: Float[Array, "B N"], count: int) -> tuple[Array, Array]:
    # Without a barrier XLA can turn top-k and a later slice into a full sort. With one around
    # both results, it can crash on several devices.
    values, indices = map(jax.lax.optimization_barrier, jax.lax.top_k(scores, count))
    return values, indices


def _take(x: Array, beams: Int[Array, "B K"]) -> Array:
    return jax.vmap(lambda item, chosen: item[chosen])(x, beams)
