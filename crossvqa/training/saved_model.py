"""A model folder: what the network is, the vocabulary and features it needs, and its weights."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.errors import InputError
from crossvqa.models.model import DataInfo, ModelConfig
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training import checkpoints
from crossvqa.training.inference import Runner
from crossvqa.training.mesh import AnyMesh, state_shardings
from crossvqa.training.steps import split

MANIFEST = "model.json"
VOCABULARY = "vocabulary"


class SavedModel:
    """A model folder, standing for its best checkpoint, or one `checkpoint_<step>` inside it."""

    def __init__(self, path: Path) -> None:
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
        """Whether the trainer hid the images. Our own networks have a setting of their own."""
        return bool(self.manifest["training"].get("question_only"))

    def check_vocabulary(self, vocabulary: Vocabulary) -> None:
        if vocabulary.fingerprint != self.manifest["vocabulary"]:
            raise InputError(
                f"{self.folder}: trained with another vocabulary than the data folder's, which "
                "changes with the training text of any source in it. Use the data that the "
                "model was trained on, or train again"
            )

    def check_features(self, bank: FeatureBank) -> None:
        if changes := differences(self.manifest["features"], describe_features(bank)):
            raise InputError(f"{self.folder}: trained on other features than the data's: {changes}")

    def check_network(self, config: ModelConfig, to_train: bool = False) -> None:
        saved, given = self.manifest["training"]["model"], storage.describe(config)
        # Dropout and masking rates shape no weights, so a checkpoint serves any of them.
        # Nor do the controls, but others have to be learned.
        free = ("_rate", "controls", *getattr(config, "may_change", ())) if to_train else "_rate"
        fixed = [key for key in saved | given if not key.endswith(free)]
        if changes := differences(*({key: d.get(key) for key in fixed} for d in (saved, given))):
            raise InputError(f"{self.folder}: holds another network than MODEL: {changes}")

    def restore(self, abstract: Any, shardings: Any) -> Any:
        """Returns the parameters and the constants."""
        return self._checkpoints.restore(self.step, "model", abstract, shardings)

    def runner(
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
        """The network's structure, and what `restore` returns."""
        moments = np.zeros((2, 2, self.manifest["features"]["size"]), np.float32)
        info = DataInfo.of(self.vocabulary, moments)
        graph, params, constants = jax.eval_shape(lambda: split(config.build(info, nnx.Rngs(0))))
        abstract = {"params": params, "constants": constants}
        return graph, self.restore(abstract, state_shardings(abstract, mesh))


def describe_features(bank: FeatureBank) -> dict[str, Any]:
    return bank.featurizer | {"size": bank.size}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Says what changed between two descriptions, or nothing.

    >>> differences({"a": 1, "b": {"c": 2}}, {"a": 1, "b": {"c": 3}})
    'c was 2, now 3'
    """
    changes = []
    for key in ["type"] if old.get("type") != new.get("type") else {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            changes.append(differences(before, after))
        elif before != after:
            changes.append(f"{key} was {before!r}, now {after!r}")
    return "; ".join(filter(None, changes))
