"""What a transformer can be trained on. Each objective has a head of its own over shared layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float

from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.models import contrastive
from crossvqa.models.layers import masked
from crossvqa.models.model import Batch
from crossvqa.text.pieces import PAD_ID

_HIDDEN_SHARE = 0.15
_MIN_OVERLAP = 0.5


class Outcome(NamedTuple):
    """For each example. `earned` is from 0 to 1, and `chance` is what a random pick would earn."""

    loss: Array
    earned: Array
    chance: Array
    prediction: dict[str, Array]


class Objective(NamedTuple):
    """No two tasks have all of one's `features`, so a batch says which it is for."""

    features: tuple[str, ...]
    outcome: Callable[[Any, Batch, nnx.Rngs | None], Outcome]


def _picking(
    name: str, logits: Array, scores: Array, allowed: Bool[Array, "B N"] | bool = True
) -> Outcome:
    """Binary cross-entropy against the score that each pick would earn."""
    logits, mask = logits.astype(jnp.float32), jnp.broadcast_to(allowed, logits.shape)
    best = masked(logits, mask).argmax(axis=1)
    return Outcome(
        optax.sigmoid_binary_cross_entropy(logits, scores).sum(axis=1, where=mask),
        jnp.take_along_axis(scores, best[:, None], axis=1)[:, 0],
        scores.mean(axis=1, where=mask),
        {name: best},
    )


def _answering(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> Outcome:
    config = model.config
    logits = model.answer(model.encode(batch, batch["inputs"], rngs).pooled).astype(jnp.float32)
    chosen = jax.nn.one_hot(batch["answer_ids"] - 1, logits.shape[1])  # Id 0 is padding.
    outcome = _picking("answer", logits, jnp.einsum("bl,bla->ba", batch["answer_scores"], chosen))
    if not config.contrastive:
        return outcome
    hinges = contrastive.hinges(logits, batch, config.margin, config.num_negatives)
    added = contrastive.LOSSES[config.contrastive](hinges, axis=1, initial=0)
    return outcome._replace(loss=outcome.loss + added)


def _exact(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> Outcome:
    logits = model.exact(model.encode(batch, batch["inputs"], rngs).pooled)
    return _picking("answer", logits, jax.nn.one_hot(batch["answer_id"] - 1, logits.shape[1]))


def _referring(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> Outcome:
    logits = model.region(model.encode(batch, batch["inputs"], rngs).regions[:, 1:])[..., 0]
    boxes = batch["boxes"][..., :4].astype(jnp.float32)
    hits = (overlap(boxes, batch["box"][:, None, :4]) >= _MIN_OVERLAP).astype(jnp.float32)
    # An image with no region still has to have something to pick.
    outcome = _picking("box", logits, hits, batch["region_mask"].at[:, 0].set(True))
    return outcome._replace(
        prediction={"box": boxes[jnp.arange(len(boxes)), outcome.prediction["box"]]}
    )


def _choosing(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> Outcome:
    """Each choice is read after the question, as an example of its own."""
    count = len(CHOICE_FEATURES)
    repeated = {name: jnp.repeat(x, count, axis=0) for name, x in batch.items()}
    choices = jnp.stack([batch[name] for name in CHOICE_FEATURES], axis=1)
    tokens = jnp.concatenate([repeated["inputs"], choices.reshape(-1, choices.shape[2])], axis=1)
    logits = model.choice(model.encode(repeated, tokens, rngs).pooled).reshape(-1, count)
    return _picking("choice", logits, jax.nn.one_hot(batch["right_choice"], count))


def _pre_training(model: Any, batch: Batch, rngs: nnx.Rngs | None) -> Outcome:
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
    return Outcome(losses, (match > 0) == matches, jnp.full(len(rows), 0.5), {"match": match > 0})


def overlap(first: Float[Array, "... 4"], second: Float[Array, "... 4"]) -> Float[Array, " ..."]:
    """Intersection over union, of boxes given by their corners.

    >>> float(overlap(jnp.array([0, 0, 0.5, 1]), jnp.array([0.25, 0, 1, 1])))
    0.25
    """

    def area(low: Array, high: Array) -> Array:
        return (high - low).clip(0).prod(axis=-1)

    (a, b), (c, d) = (jnp.split(box, 2, axis=-1) for box in (first, second))
    shared = area(jnp.maximum(a, c), jnp.minimum(b, d))
    return shared / (area(a, b) + area(c, d) - shared).clip(1e-9)


OBJECTIVES = {
    "vqa": Objective(("inputs", "answer_ids", "answer_scores"), _answering),
    "caption": Objective(("labels", "targets"), _pre_training),
    "exact": Objective(("inputs", "answer_id"), _exact),
    "referring": Objective(("inputs", "box"), _referring),
    "choice": Objective(("inputs", *CHOICE_FEATURES, "right_choice"), _choosing),
}
