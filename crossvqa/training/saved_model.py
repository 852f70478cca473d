"""A model folder: what the network is, the vocabulary and features it needs, and its weights."""

import functools
import logging
import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from crossvqa.data.example import DEFAULT_LENGTHS
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.errors import InputError
from crossvqa.models.model import DataInfo, ModelConfig
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.inference import Runner
from crossvqa.training.mesh import AnyMesh, choose_shardings
from crossvqa.training.steps import split

MANIFEST = "model.json"
VOCABULARY = "vocabulary"

_log = logging.getLogger(__name__)


class SavedModel:
    """A model folder, standing for its best checkpoint, or one `checkpoint_<step>` inside it."""

    def __init__(self, path: Path) -> None:
        from crossvqa.training import checkpoints  # It loads Orbax.

        numbered = re.fullmatch(rf"{checkpoints.PREFIX}_(\d+)", path.name)
        self.folder = path.parent if numbered else path
        self.manifest = storage.read_manifest(self.folder / MANIFEST)
        if not self.manifest or not path.is_dir():
            raise InputError(f"{path}: not a model folder, nor a checkpoint in one")
        self._checkpoints = checkpoints.Checkpoints(self.folder, read_only=True)
        step = int(numbered[1]) if numbered else self._checkpoints.best_step
        if step is None:
            raise InputError(f"{path}: holds no checkpoint yet")
        self.step: int = step

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder / VOCABULARY)

    @functools.cached_property
    def config(self) -> ModelConfig:
        config: ModelConfig = storage.rebuild(self.manifest["training"]["model"])
        return config

    @property
    def identity(self) -> str:
        """Changes whenever the weights would."""
        return storage.fingerprint(self.manifest, self.step)

    @property
    def is_question_only(self) -> bool:
        """Tells whether the trainer hid the images. Our networks have their own setting."""
        return bool(self.manifest["training"].get("question_only"))

    def check_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Refuses another vocabulary than the one it was trained with."""
        if vocabulary.fingerprint != self.manifest["vocabulary"]:
            raise InputError(
                f"{self.folder}: trained with another vocabulary than the data folder's, which "
                "changes with the training text of any source in it. Use the data that the "
                "model was trained on, or train again"
            )

    def check_features(self, bank: FeatureBank) -> None:
        """Refuses another kind of features than it was trained on."""
        if changes := describe_changes(self.manifest["features"], describe_features(bank)):
            raise InputError(f"{self.folder}: trained on other features than the data's: {changes}")

    def check_network(self, config: ModelConfig, to_train: bool = False) -> None:
        """Refuses settings that its weights do not fit."""
        saved, given = self.manifest["training"]["model"], storage.describe(config)
        # Dropout and masking rates shape no weights, so a checkpoint serves any of them.
        # Nor do the controls, but others have to be learned.
        free = ("_rate", "controls", *getattr(config, "may_change", ())) if to_train else "_rate"
        fixed = [key for key in saved | given if not key.endswith(free)]
        before, after = ({key: one.get(key) for key in fixed} for one in (saved, given))
        if changes := describe_changes(before, after):
            raise InputError(f"{self.folder}: holds another network than MODEL: {changes}")

    def restore(self, abstract: Any, shardings: Any) -> Any:
        """Returns the parameters and the constants."""
        return self._checkpoints.restore(self.step, "model", abstract, shardings)

    def build_runner(
        self,
        bank: FeatureBank,
        mesh: jax.sharding.Mesh,
        batch_size: int,
        config: ModelConfig | None = None,
    ) -> Runner:
        """Loads the weights. `config` may differ from the saved one in its decoding settings."""
        chosen = config or self.config
        self.check_network(chosen)
        self.check_features(bank)
        graph, state = self.load(chosen, mesh)
        model = nnx.merge(graph, state["params"], state["constants"])
        return Runner(model, chosen.num_regions, bank, mesh, batch_size, self.is_question_only)

    def load(self, config: ModelConfig, mesh: AnyMesh) -> tuple[Any, Any]:
        """Returns the network's structure, and what `restore` returns."""
        moments = np.zeros((2, 2, self.manifest["features"]["size"]), np.float32)
        info = DataInfo.of(self.vocabulary, moments)
        graph, params, constants = jax.eval_shape(lambda: split(config.build(info, nnx.Rngs(0))))
        abstract = {"params": params, "constants": constants}
        return graph, self.restore(abstract, choose_shardings(abstract, mesh))


def get_trained_lengths(manifest: Mapping[str, Any]) -> dict[str, int]:
    """Returns the token lengths that a saved model was trained with."""
    return DEFAULT_LENGTHS | (manifest["training"]["feature_lengths"] or {})


def describe_features(bank: FeatureBank) -> dict[str, Any]:
    """Returns what a manifest records of the features."""
    return bank.featurizer | {"size": bank.size}


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Says what changed between two descriptions, or nothing.

    >>> describe_changes({"a": 1, "b": {"c": 2}}, {"a": 1, "b": {"c": 3}})
    'c was 2, now 3'
    """
    changes = []
    keys = ["type"] if old.get("type") != new.get("type") else list({**old, **new})
    for key in keys:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            changes.append(describe_changes(before, after))
        elif before != after:
            changes.append(f"{key} was {before!r}, now {after!r}")
    return "; ".join(filter(None, changes))


def carry_over(initial: SavedModel, fresh: Any, vocabulary: Vocabulary, mesh: AnyMesh) -> Any:
    """Carries a checkpoint's weights over to another vocabulary, such as one with a new source's.

    A word piece or an answer that both have keeps its weights. A new one keeps `fresh`'s.
    """
    old, new = _list_entries(initial.vocabulary), _list_entries(vocabulary)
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
    merge = jax.jit(functools.partial(jax.tree.map_with_path, carry), out_shardings=shardings)
    _, weights = initial.load(initial.config, mesh)
    return merge(weights, fresh)


def _list_entries(vocabulary: Vocabulary) -> dict[str, list[str]]:
    pieces = vocabulary.tokenizer.id_to_piece(list(range(vocabulary.num_pieces)))
    return {"pieces": pieces, "answers": vocabulary.answers}
