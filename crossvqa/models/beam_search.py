"""Beam search with T5X's length penalty, for use under `jax.jit`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from crossvqa.models.packing import agree_on_most
from crossvqa.text.pieces import EOS_ID, PAD_ID

# From the newest tokens, the number of steps before this one, the beams' ancestors and a cache,
# to the next logits and the new cache. `ancestors[b, k, t]` is the beam that took step t for what
# is now beam k, so that a cache never has to follow its beams.
Step = Callable[
    [Int[Array, "B K"], Int[Array, ""], Int[Array, "B K T"], Any], tuple[Float[Array, "B K V"], Any]
]

_BLOCK = 128
# The unfinished items go on in a batch of a half, then of an eighth. Each size compiles a loop.
_DIVISORS, _MIN_BATCH = (2, 8), 4
# Attention reads all of a cache's room, and most items need under half. If too many need more,
# they go on in two halves, which is slow unless the batch has this size.
_MIN_BATCH_TO_GROW = 64


class Beams(NamedTuple):
    """Sequences, the best first. A slot that holds none has the score -inf and no tokens.

    An item of which no beam ended has its unfinished ones, scored -inf too.
    """

    tokens: Int[Array, "B K T"]
    scores: Float[Array, "B K"]


class Start(NamedTuple):
    """The tokens that all of an item's beams begin with, padded; their log p; the next logits.

    An item whose log p is -inf keeps no search going.
    """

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
    grow: Callable[[Any, int], Any] | None = None,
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
        grow: Gives a cache room for so many entries: one for each beam and each step in
            `ancestors`. With it, a large batch begins with room for half the steps.
    """
    size, max_length = start.tokens.shape
    slots = jnp.arange(width)

    def penalty(length: Array | int) -> Array:
        return jnp.asarray((5 + length) / 6) ** alpha

    def can_improve(items: _Items) -> Array:
        # log p only falls, so no live beam can beat its present value at the largest penalty.
        bound = items.live.scores[:, 0] / penalty(max_length)
        return (items.length < max_length) & (bound > items.finished.scores[:, -1])

    def count_open(items: _Items) -> Array:
        return agree_on_most(can_improve(items).sum())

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

    def finish(steps: Array, items: _Items, room: int, smaller: list[int]) -> Beams:
        """Searches until the items left fit a smaller batch, or the room for steps is used up."""
        more = room - items.ancestors.shape[-1]
        items = items._replace(
            ancestors=jnp.pad(items.ancestors, [(0, 0), (0, 0), (0, more)]),
            cache=grow(items.cache, width * room) if grow else items.cache,
        )
        left = smaller[0] if smaller else 0
        steps, items = jax.lax.while_loop(
            lambda state: (count_open(state[1]) > left) & (state[0] < room),
            advance,
            (steps, items),
        )
        beams = _collect_beams(items)
        if not smaller:
            return beams
        order = jnp.argsort(~can_improve(items), stable=True)

        def finish_group(index: Array, beams: Beams) -> Beams:
            group = jax.lax.dynamic_slice_in_dim(order, index * left, left)
            later = finish(steps, jax.tree.map(lambda x: x[group], items), max_length, smaller[1:])
            return jax.tree.map(lambda old, new: old.at[group].set(new), beams, later)

        return jax.lax.fori_loop(0, (count_open(items) + left - 1) // left, finish_group, beams)

    blank = jnp.zeros((size, width, max_length), jnp.int32)
    first = _Items(
        length=(start.tokens != PAD_ID).sum(axis=1),
        live=Beams(start.tokens[:, None], start.log_p[:, None]),
        finished=Beams(blank, jnp.full((size, width), -jnp.inf, jnp.float32)),
        newest=blank[..., 0],
        ancestors=blank[..., :0],
        cache=cache,
    )
    smaller = [size // divisor for divisor in _DIVISORS if size // divisor >= _MIN_BATCH]
    room = math.ceil(max_length / 2) if grow and size >= _MIN_BATCH_TO_GROW else max_length
    return finish(jnp.int32(0), extend(first, start.logits[:, None]), room, smaller)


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
    more = _BLOCK * math.ceil(max(columns, count) / _BLOCK) - columns
    padded = jnp.pad(logits, [(0, 0), (0, 0), (0, more)], constant_values=-jnp.inf)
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
