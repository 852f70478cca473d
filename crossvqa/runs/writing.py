"""Puts a run's writer and filters together, to write about images of its own sources."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from crossvqa.config.recipe import Recipe
from crossvqa.data.example import Example
from crossvqa.data.prepared import DataDir
from crossvqa.data.splits import Split
from crossvqa.generation.candidates import SourceImage
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.checking.human import human_questions
from crossvqa.generation.features import StoredFeatures
from crossvqa.generation.filters.chosen import choose_filters
from crossvqa.generation.grid import GridWriter
from crossvqa.generation.sampling import source_images
from crossvqa.generation.style import Style
from crossvqa.generation.writers.chosen import choose_writer
from crossvqa.generation.writers.networks import Networks
from crossvqa.review.store import Store
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path

REPLIES = "replies"

_log = logging.getLogger(__name__)


class WritingJob:
    """The chat models that write a folder's splits, from the first attempt until all are written.

    A folder counts its finished jobs, so a model without a version is another one in the next.
    """

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self._file = folder / "splits" / ".jobs.json"
        self._number = storage.read_manifest(self._file).get("finished", 0)
        if self._number and not paths.is_remote(folder) and hosts.on_lead(_is_reviewed)(folder):
            _log.info("People have reviewed the splits, so their models count as unchanged")
            self._number -= 1
        self.models = ChatModels.load(
            recipe.generation, folder / REPLIES, self._number, recipe.partitioning.num_partitions
        )

    def finish(self, summaries: Iterable[Mapping[str, Any]]) -> None:
        """Ends the job, unless the splits lack pairs for which a call failed."""
        checks = (summary["check"] or {} for summary in summaries)
        if (models := self.models.list_models()) and not any(c.get("failed_calls") for c in checks):
            storage.write_manifest(self._file, finished=self._number + 1)
            for model in models:
                model.finish()


def _is_reviewed(folder: Path) -> bool:
    return any(not verdict.is_models for verdict in Store(folder).verdicts())


@dataclasses.dataclass(frozen=True)
class Writing:
    recipe: Recipe
    data: DataDir
    sources: Sequence[str]
    networks: Networks | None
    models: ChatModels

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
        filters = choose_filters(settings, features, self.models.filter_model, checks)
        return GridWriter(folder, settings, writer, filters).write(samples, styles)

    @functools.cached_property
    def _examples(self) -> dict[str, list[Example]]:
        """The trained generator alone needs none."""
        is_needed = self.recipe.generation.writer or self.recipe.generation.checker
        return {
            n: self.data.source(n).read_all_examples() if is_needed else [] for n in self.sources
        }
