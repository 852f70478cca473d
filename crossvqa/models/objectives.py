"""What a transformer can be trained on. Each objective has a head of its own over shared layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float

from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.models.layers import mask_logits
from crossvqa.models.model import Batch
from crossvqa.text.pieces import PAD_ID

_HIDDEN_SHARE = 0.15
_MIN_OVERLAP = 0.5

HINGE_LOSSES: dict[str, Callable[..., Array]] = {"sum": jnp.sum, "max": jnp.max}


class ObjectiveResult(NamedTuple):
    """How a model did on each example.

    `earned` is from 0 to 1, and `chance` is what a random pick would earn.
    """

    loss: Array
    earned: Array
    chance: Array
    prediction: dict[str, Array]


class Objective(NamedTuple):
    """One kind of task. No two tasks have all of one's `features`, so a batch says which it is."""

    features: tuple[str, ...]
    score: Callable[[Any, Batch, nnx.Rngs | None], ObjectiveResult]


def _score_picks(
    name: str, logits: Array, scores: Array, allowed: Bool[Array, "B N"] | bool = True
) -> ObjectiveResult:
    """Takes binary cross-entropy against the score that each pick would earn."""
    logits, mask = logits.astype(jnp.float32), jnp.broadcast_to(allowed, logits.shape)
    best = mask_logits(logits, mask).argmax(axis=1)
    return ObjectiveResult(
        optax.sigmoid_binary_cross_entropy(logits, scores).sum(axis=1, where=mask),
        jnp.take_along_axis(scores, best[:, None], axis=1)[:, 0],
        scores.mean(axis=1, where=mask),
        {name: best},
    )


def _score_answers(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> ObjectiveResult:
    config = model.config
    logits = model.answer(model.encode(batch, batch["inputs"], rngs).pooled).astype(jnp.float32)
    chosen = jax.nn.one_hot(batch["answer_ids"] - 1, logits.shape[1])  # Id 0 is padding.
    result = _score_picks(
        "answer", logits, jnp.einsum("bl,bla->ba", batch["answer_scores"], chosen)
    )
    if not config.contrastive:
        return result
    hinges = compute_hinges(logits, batch, config.margin, config.num_negatives)
    added = HINGE_LOSSES[config.contrastive](hinges, axis=1, initial=0)
    return result._replace(loss=result.loss + added)


def _score_exact_answers(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> ObjectiveResult:
    logits = model.exact(model.encode(batch, batch["inputs"], rngs).pooled)
    return _score_picks("answer", logits, jax.nn.one_hot(batch["answer_id"] - 1, logits.shape[1]))


def _score_regions(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> ObjectiveResult:
    logits = model.region(model.encode(batch, batch["inputs"], rngs).regions[:, 1:])[..., 0]
    boxes = batch["boxes"][..., :4].astype(jnp.float32)
    hits = (compute_overlap(boxes, batch["box"][:, None, :4]) >= _MIN_OVERLAP).astype(jnp.float32)
    # An image with no region still has to have something to pick.
    result = _score_picks("box", logits, hits, batch["region_mask"].at[:, 0].set(True))
    return result._replace(
        prediction={"box": boxes[jnp.arange(len(boxes)), result.prediction["box"]]}
    )


def _score_choices(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> ObjectiveResult:
    """Each choice is read after the question, as an example of its own."""
    count = len(CHOICE_FEATURES)
    repeated = {name: jnp.repeat(x, count, axis=0) for name, x in batch.items()}
    choices = jnp.stack([batch[name] for name in CHOICE_FEATURES], axis=1)
    tokens = jnp.concatenate([repeated["inputs"], choices.reshape(-1, choices.shape[2])], axis=1)
    logits = model.choice(model.encode(repeated, tokens, rngs).pooled).reshape(-1, count)
    return _score_picks("choice", logits, jax.nn.one_hot(batch["right_choice"], count))


def _score_captions(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> ObjectiveResult:
    """Half the images get a neighbour's caption. The others' hidden words are predicted."""
    swap_key, hide_key = jax.random.split(rngs.dropout() if rngs else jax.random.key(0))
    rows, captions = batch["row"], batch["targets"]
    swapped = jax.random.bernoulli(swap_key, 0.5, rows.shape)
    tokens = jnp.where(swapped[:, None], jnp.roll(captions, 1, axis=0), captions)
    matches = ~swapped | (jnp.roll(rows, 1) == rows) | (tokens == captions).all(axis=1)
    hidden = jax.random.bernoulli(hide_key, _HIDDEN_SHARE, tokens.shape) & (tokens != PAD_ID)
    joined = model.encode(batch, tokens, rngs, hidden)
    logits = model.words.pieces.attend(model.word(joined.words[:, 1:]))
    counted = hidden & matches[:, None]
    by_word = optax.softmax_cross_entropy_with_integer_labels(logits, tokens) * counted
    match = model.match(joined.pooled)[:, 0].astype(jnp.float32)
    losses = optax.sigmoid_binary_cross_entropy(match, matches)
    losses += by_word.sum(axis=1) / counted.sum(axis=1).clip(1)
    return ObjectiveResult(
        losses, (match > 0) == matches, jnp.full(len(rows), 0.5), {"match": match > 0}
    )


def compute_overlap(
    first: Float[Array, "... 4"], second: Float[Array, "... 4"]
) -> Float[Array, " ..."]:
    """Returns the intersection over union, of boxes given by their corners.

    >>> float(compute_overlap(jnp.array([0, 0, 0.5, 1]), jnp.array([0.25, 0, 1, 1])))
    0.25
    """

    def area(low: Array, high: Array) -> Array:
        return (high - low).clip(0).prod(axis=-1)

    (a, b), (c, d) = (jnp.split(box, 2, axis=-1) for box in (first, second))
    shared = area(jnp.maximum(a, c), jnp.minimum(b, d))
    return shared / (area(a, b) + area(c, d) - shared).clip(1e-9)


def compute_hinges(
    logits: Float[Array, "B A"], batch: Batch, margin: float, num_negatives: int
) -> Float[Array, "B N"]:
    """Returns how far others' scores for each top answer are from `margin` below its own score.

    The N negatives are the examples that follow in the shuffled batch. One gives 0 if it shares the
    image or the question, or has that answer too. This is written for the whole batch, so it is the
    same however that is sharded.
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


OBJECTIVES = {
    "vqa": Objective(("inputs", "answer_ids", "answer_scores"), _score_answers),
    "caption": Objective(("labels", "targets"), _score_captions),
    "exact": Objective(("inputs", "answer_id"), _score_exact_answers),
    "referring": Objective(("inputs", "box"), _score_regions),
    "choice": Objective(("inputs", *CHOICE_FEATURES, "right_choice"), _score_choices),
}
