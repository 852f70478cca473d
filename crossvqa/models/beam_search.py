"""Beam search with T5X's length penalty, for use under `jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from crossvqa.text.pieces import EOS_ID, PAD_ID

# From the newest tokens, the number of steps before this one, the beams' ancestors and a cache,
# to the next logits and the new cache. `ancestors[b, k, t]` is the beam that took step t for what
# is now beam k, so that a cache never has to follow its beams.
Step = Callable[
    [Int[Array, "B K"], Int[Array, ""], Int[Array, "B K T"], Any], tuple[Float[Array, "B K V"], Any]
]

_BLOCK = 128
# When half the items are done, the rest go on as a smaller batch. Each halving compiles a loop.
_MAX_HALVINGS, _MIN_BATCH = 2, 8


class Beams(NamedTuple):
    """Sequences, the best first. A slot that holds none has the score -inf and no tokens.

    An item of which no beam ended has its unfinished ones, scored -inf too.
    """

    tokens: Int[Array, "B K T"]
    scores: Float[Array, "B K"]


class Start(NamedTuple):
    """The tokens that all of an item's beams begin with, padded; their log p; the next logits."""

    tokens: Int[Array, "B T"]
    log_p: Float[Array, " B"]
    logits: Float[Array, "B V"]


class _Items(NamedTuple):
    length: Int[Array, " B"]
    live: Beams  # Scored by log p alone.
    finished: Beams
    newest: Int[Array, "B K"]
    ancestors: Int[Array, "B K T"]
    cache: Any


def beam_search(
    step: Step,
    cache: Any,
    start: Start,
    *,
    width: int,
    alpha: float,
    pieces: Int[Array, " V"] | None = None,
) -> Beams:
    """Returns the best sequences that end in EOS, by log p / ((5 + length) / 6) ** alpha.

    Each item is searched as if alone, up to the length of `start.tokens`.

    Args:
        step: The decoder.
        cache: All that `step` needs of the items, in arrays whose first axis is the batch.
        start: Where the search begins.
        width: Beams an item.
        alpha: The length penalty's power, at least 0.
        pieces: The token of each logit, if the logits are for only some tokens.
    """
    size, max_length = start.tokens.shape
    slots = jnp.arange(width)

    def penalty(length: Array | int) -> Array:
        return jnp.asarray((5 + length) / 6) ** alpha

    def can_improve(items: _Items) -> Array:
        # log p only falls, so no live beam can beat its present value at the largest penalty.
        bound = items.live.scores[:, 0] / penalty(max_length)
        return (items.length < max_length) & (bound > items.finished.scores[:, -1])

    def extend(items: _Items, logits: Array) -> _Items:
        length, live, finished = items.length[:, None], items.live, items.finished
        # At most `width` candidates end here, so twice as many always refill the live beams.
        scores, parents, columns = _find_best_tokens(live.scores, logits, 2 * width)
        tokens = columns if pieces is None else pieces.at[columns].get(mode="clip")
        is_next = jnp.arange(max_length) == length[..., None]
        sequences = jnp.where(is_next, tokens[..., None], _take(live.tokens, parents))
        ends = (tokens == EOS_ID) & (length < max_length)
        live_scores, kept = top_k(jnp.where(ends, -jnp.inf, scores), width)
        ended_scores = jnp.where(ends, scores / penalty(length + 1), -jnp.inf)
        finished_scores, chosen = top_k(jnp.hstack([finished.scores, ended_scores]), width)
        # An item at its limit keeps its beams while the others go on.
        live_tokens = jnp.where(is_next.any(-1, keepdims=True), _take(sequences, kept), live.tokens)
        return items._replace(
            length=items.length + 1,
            live=Beams(live_tokens, live_scores),
            finished=Beams(
                _take(jnp.hstack([finished.tokens, sequences]), chosen), finished_scores
            ),
            newest=_take(tokens, kept),
            ancestors=_take(items.ancestors, _take(parents, kept)),
        )

    def advance(state: tuple[Array, _Items]) -> tuple[Array, _Items]:
        steps, items = state
        ancestors = items.ancestors.at[:, :, steps].set(slots)
        logits, cache = step(items.newest, steps, ancestors, items.cache)
        return steps + 1, extend(items._replace(ancestors=ancestors, cache=cache), logits)

    def finish(steps: Array, items: _Items, halvings: int) -> Beams:
        half = len(items.length) // 2
        left = half if halvings and half >= _MIN_BATCH else 0
        steps, items = jax.lax.while_loop(
            lambda state: can_improve(state[1]).sum() > left, advance, (steps, items)
        )
        beams = _collect_beams(items)
        if not left:
            return beams
        rest = jnp.argsort(~can_improve(items), stable=True)[:left]
        later = finish(steps, jax.tree.map(lambda x: x[rest], items), halvings - 1)
        return Beams(*(old.at[rest].set(new) for old, new in zip(beams, later, strict=True)))

    each_beam = functools.partial(jnp.repeat, repeats=width, axis=1)
    blank = jnp.zeros((size, width, max_length), jnp.int32)
    first = _Items(
        length=(start.tokens != PAD_ID).sum(axis=1),
        live=Beams(
            each_beam(start.tokens[:, None]), jnp.where(slots, -jnp.inf, start.log_p[:, None])
        ),
        finished=Beams(blank, jnp.full((size, width), -jnp.inf, jnp.float32)),
        newest=blank[..., 0],
        ancestors=blank,
        cache=cache,
    )
    items = extend(first, each_beam(start.logits[:, None]))
    return finish(jnp.int32(0), items, _MAX_HALVINGS)


def _collect_beams(items: _Items) -> Beams:
    tokens, scores = items.finished
    has_ended = jnp.isfinite(scores)[..., None]
    spare = jnp.where(has_ended[:, :1], PAD_ID, items.live.tokens)
    return Beams(jnp.where(has_ended, tokens, spare), scores)


def _find_best_tokens(
    log_p: Float[Array, "B K"], logits: Float[Array, "B K V"], count: int
) -> tuple[Array, Array, Array]:
    """Returns the log p, the beam and the logit's place of each item's best continuations.

    The best `count` lie in the `count` blocks with the highest maxima, so only those are sorted.
    """
    size, width, columns = logits.shape
    padded = jnp.pad(logits, [(0, 0), (0, 0), (0, -columns % _BLOCK)], constant_values=-jnp.inf)
    blocks = padded.reshape(size, -1, _BLOCK)
    maxima = blocks.max(axis=-1).reshape(size, width, -1)
    peak = maxima.max(axis=-1, keepdims=True)
    offsets = log_p[..., None] - peak - jnp.log(jnp.exp(logits - peak).sum(axis=-1, keepdims=True))
    _, chosen = top_k((maxima + offsets).reshape(size, -1), min(count, blocks.shape[1]))
    beams, places = jnp.divmod(chosen, maxima.shape[-1])
    scores, best = top_k((_take(blocks, chosen) + _take(offsets, beams)).reshape(size, -1), count)
    block, within = jnp.divmod(best, _BLOCK)
    return scores, _take(beams, block), _take(places, block) * _BLOCK + within


def top_k(scores: Float[Array, "B N"], count: int) -> tuple[Array, Array]:
    """Returns each row's `count` highest scores, and their places."""
    # Without a barrier XLA can turn top-k and a later slice into a full sort. With one around
    # both results, it can crash on several devices.
    values, indices = map(jax.lax.optimization_barrier, jax.lax.top_k(scores, count))
    return values, indices


def _take(x: Array, beams: Int[Array, "B K"]) -> Array:
    return jax.vmap(lambda item, chosen: item[chosen])(x, beams)
