"""A run's generator and tagger, loaded when they first have pairs to write."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from crossvqa import storage
from crossvqa.generation.pairs import PairGenerator, Subjects
from crossvqa.pipeline.recipe import Recipe
from crossvqa.tasks.registry import DEFAULT_LENGTHS
from crossvqa.training.saved_model import SavedModel


@dataclasses.dataclass
class TrainedModels:
    generator: SavedModel
    tagger: SavedModel
    pictured_styles: Sequence[str]
    recipe: Recipe
    _loaded: PairGenerator | None = None

    @property
    def fingerprint(self) -> str:
        # `vars` takes in the decoding settings, which are no part of a model's identity.
        decoding = vars(self.recipe.generator.model) | {"rematerialize": None}
        num_labels = self.recipe.preparation.num_labels
        return storage.fingerprint(
            self.generator.identity, self.tagger.identity, decoding, num_labels
        )

    def generate(self, subjects: Subjects, style: str) -> list[dict[str, Any]]:
        settings, mesh = self.recipe.generation, self.recipe.partitioning.mesh()
        self._loaded = self._loaded or PairGenerator(
            self.generator.runner(
                subjects.bank, mesh, settings.batch_size, self.recipe.generator.model
            ),
            self.tagger.runner(subjects.bank, mesh, settings.batch_size),
            self.generator.vocabulary,
            feature_lengths(self.generator),
            self.pictured_styles,
            settings,
        )
        return self._loaded.generate(subjects, style)


def feature_lengths(model: SavedModel) -> dict[str, int]:
    """The token lengths that a model was trained with."""
    return DEFAULT_LENGTHS | (model.manifest["training"]["feature_lengths"] or {})
