"""A run's generator and tagger, loaded when they first have pairs to write."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import storage
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import Picture
from crossvqa.data.store import FeatureStore
from crossvqa.errors import InputError
from crossvqa.evaluation.outside import OutsideAnswerer
from crossvqa.generation.balance import zero_share
from crossvqa.generation.evidence import Evidence
from crossvqa.generation.grid import Habits
from crossvqa.generation.pairs import PairGenerator
from crossvqa.generation.subjects import Subjects
from crossvqa.paths import Path, PathLike
from crossvqa.pipeline import settings
from crossvqa.pipeline.featurizing import look_at
from crossvqa.pipeline.recipe import Recipe
from crossvqa.tasks.registry import DEFAULT_LENGTHS
from crossvqa.training.saved_model import SavedModel

# A misspelt name is found before training, and the model is not loaded twice.
load_judge = functools.lru_cache(maxsize=1)(OutsideAnswerer.named)


@dataclasses.dataclass
class TrainedModels:
    generator: SavedModel
    tagger: SavedModel
    pictured_styles: Sequence[str]
    recipe: Recipe
    _loaded: PairGenerator | None = None

    @classmethod
    def of_run(
        cls,
        run: Path,
        gin_files: Sequence[PathLike],
        gin_bindings: Sequence[str],
        gin_search_paths: Sequence[PathLike],
    ) -> tuple["TrainedModels", dict[str, Any]]:
        """A finished run's models under its own settings with some changes, and its summary."""
        if not (summary := storage.read_manifest(run / "run.json")):
            raise InputError(f"{run}: not a finished run")
        files = [run / "config.gin", *gin_files]
        [recipe], _ = settings.configure([Recipe], files, gin_bindings, gin_search_paths)
        generator, tagger = (SavedModel(run / "models" / name) for name in ("generator", "tagger"))
        return cls(generator, tagger, summary["pictured_styles"], recipe), summary

    @property
    def fingerprint(self) -> str:
        # `vars` takes in the decoding settings, which are no part of a model's identity.
        decoding = vars(self.recipe.generator.model) | {"rematerialize": None}
        num_labels = self.recipe.preparation.num_labels
        return storage.fingerprint(
            self.generator.identity, self.tagger.identity, decoding, num_labels
        )

    def habits(self, top_shares: Mapping[str, float]) -> dict[str, Habits]:
        """For each style, given the share of its commonest question."""
        vocabulary = self.generator.vocabulary
        return {name: Habits(top, zero_share(vocabulary, name)) for name, top in top_shares.items()}

    def subjects(
        self,
        source: str,
        pictures: Sequence[Picture],
        store: FeatureStore,
        featurizer: dict[str, Any],
    ) -> Subjects:
        vocabulary = self.generator.vocabulary
        sight = look_at(store, [picture.row for picture in pictures], featurizer, vocabulary.labels)
        only_best = not self.recipe.generation.filter_model
        evidence = Evidence(sight, vocabulary.category, only_best) if sight else None
        return Subjects(source, pictures, FeatureBank({source: store}, featurizer), sight, evidence)

    def writer(self, bank: FeatureBank) -> PairGenerator:
        """The loaded models, which serve any bank of the same kind."""
        chosen, mesh = self.recipe.generation, self.recipe.partitioning.mesh()
        self._loaded = self._loaded or PairGenerator(
            self.generator.runner(bank, mesh, chosen.batch_size, self.recipe.generator.model),
            self.tagger.runner(bank, mesh, chosen.batch_size),
            self.generator.vocabulary,
            feature_lengths(self.generator),
            self.recipe.preparation.num_labels,
            self.pictured_styles,
            chosen,
            load_judge(chosen.filter_model) if chosen.filter_model else None,
        )
        return self._loaded

    def generate(self, subjects: Subjects, style: str) -> list[dict[str, Any]]:
        return self.writer(subjects.bank).generate(subjects, style)


def feature_lengths(model: SavedModel) -> dict[str, int]:
    """The token lengths that a model was trained with."""
    return DEFAULT_LENGTHS | (model.manifest["training"]["feature_lengths"] or {})
