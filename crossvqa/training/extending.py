"""Carries a checkpoint's weights over to another vocabulary, such as one with a second source's."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.mesh import AnyMesh
from crossvqa.training.saved_model import SavedModel

_log = logging.getLogger(__name__)


def carried_over(initial: SavedModel, fresh: Any, vocabulary: Vocabulary, mesh: AnyMesh) -> Any:
    """A word piece or an answer that both have keeps its weights. A new one keeps `fresh`'s."""
    old, new = _entries(initial.vocabulary), _entries(vocabulary)
    places = {}
    for kind in new:
        numbers = {entry: n for n, entry in enumerate(old[kind])}
        places[kind] = np.array([numbers.get(entry, -1) for entry in new[kind]])
        _log.info("%d of %d %s are new", (places[kind] < 0).sum(), len(new[kind]), kind)
    by_vocabulary = getattr(initial.config, "by_vocabulary", {})

    def carry(path: Any, saved: jax.Array, first: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path[1:-1], simple=True, separator="/")
        if name not in by_vocabulary:
            return saved
        kind, axis = by_vocabulary[name]
        is_known = np.expand_dims(places[kind] >= 0, [n for n in range(saved.ndim) if n != axis])
        return jnp.where(is_known, saved.take(places[kind].clip(0), axis), first)

    shardings = jax.tree.map(lambda x: x.sharding, fresh)
    merge = jax.jit(lambda *trees: jax.tree.map_with_path(carry, *trees), out_shardings=shardings)
    return merge(initial.load(initial.config, mesh)[1], fresh)


def _entries(vocabulary: Vocabulary) -> dict[str, list[str]]:
    pieces = vocabulary.tokenizer.id_to_piece(list(range(vocabulary.num_pieces)))
    return {"pieces": pieces, "answers": vocabulary.answers}
