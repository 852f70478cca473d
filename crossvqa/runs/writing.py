"""Puts a run's writer and filters together, to write about images of its own sources."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from crossvqa.config.recipe import Recipe
from crossvqa.data.example import Example
from crossvqa.data.prepared import DataDir
from crossvqa.data.splits import Split
from crossvqa.generation.candidates import SourceImage
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.checking.human import human_questions
from crossvqa.generation.features import StoredFeatures
from crossvqa.generation.filters.chosen import choose_filters
from crossvqa.generation.filters.model import ModelFilter
from crossvqa.generation.grid import GridWriter
from crossvqa.generation.sampling import source_images
from crossvqa.generation.style import Style
from crossvqa.generation.writers.chosen import choose_writer
from crossvqa.generation.writers.networks import Networks
from crossvqa.runtime.paths import Path


@dataclasses.dataclass(frozen=True)
class Writing:
    recipe: Recipe
    data: DataDir
    sources: Sequence[str]
    networks: Networks | None
    models: ChatModels
    model_filter: ModelFilter | None

    @functools.cached_property
    def images(self) -> dict[str, dict[str, SourceImage]]:
        """By source and id."""
        return {
            name: source_images(name, self.data.source(name).images.values(), examples)
            for name, examples in self._examples.items()
        }

    def write(
        self, folder: Path, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[Split]:
        settings, features = self.recipe.generation, None
        if settings.needs_features:
            features = StoredFeatures(self.data, self.recipe.preparation, settings)
        human = {
            name: human_questions(examples, self.images[name], settings.calibration_questions)
            for name, examples in self._examples.items()
            if settings.is_checked
        }
        writer = choose_writer(settings, self.models, self.networks, features)
        checks = self.models.checks(settings, styles, human)
        filters = choose_filters(settings, features, self.model_filter, checks)
        return GridWriter(folder, settings, writer, filters).write(samples, styles)

    @functools.cached_property
    def _examples(self) -> dict[str, list[Example]]:
        """The trained generator alone needs none."""
        is_needed = self.recipe.generation.writer or self.recipe.generation.checker
        return {n: self.data.source(n).all_examples() if is_needed else [] for n in self.sources}
