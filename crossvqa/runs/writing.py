"""Has a run's writer write about the images of its own sources: the grid, or pairs to train on."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import Recipe
from crossvqa.data.example import Example
from crossvqa.data.prepared import DataDir
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.errors import InputError, list_some
from crossvqa.generation.assembly import Assembly, ChatModels
from crossvqa.generation.filters.checker import sample_human_questions
from crossvqa.generation.images import SourceImage, index_images, sample_held_out
from crossvqa.generation.style import Style
from crossvqa.generation.writers.policy import choose_policy
from crossvqa.review.verdicts import VerdictStore
from crossvqa.runs import trained
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path

if TYPE_CHECKING:
    from crossvqa.generation.writers.networks import Networks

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
    return any(not verdict.is_models for verdict in VerdictStore(folder).read_verdicts())


@dataclasses.dataclass(frozen=True)
class RunWriter:
    """A run's writer and filters, set to the sources in its data folder."""

    recipe: Recipe
    data: DataDir
    sources: Sequence[str]
    networks: "Networks | None"
    models: ChatModels

    @functools.cached_property
    def images(self) -> dict[str, dict[str, SourceImage]]:
        """By source and id."""
        return {
            name: index_images(name, self.data.open_source(name).images.values(), examples)
            for name, examples in self._examples.items()
        }

    def write(
        self, folder: Path, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[Split]:
        """Writes a split into `folder` for each source's sample in each style."""
        settings, features, human = self.recipe.generation, None, {}
        policy = choose_policy(settings)
        if policy.needs_features:
            from crossvqa.generation.features import StoredFeatures

            features = StoredFeatures(self.data, self.recipe.preparation, settings)
        if policy.checker_spec:
            limit = settings.calibration_questions
            for name, examples in self._examples.items():
                human[name] = sample_human_questions(examples, self.images[name], limit)
        assembly = Assembly(settings, self.models, self.networks, features, styles, human)
        return assembly.build_grid(folder).write(samples, styles)

    @functools.cached_property
    def _examples(self) -> dict[str, list[Example]]:
        """The trained generator alone needs none."""
        is_needed = self.recipe.generation.writer or self.recipe.generation.checker
        return {
            n: self.data.open_source(n).read_all_examples() if is_needed else []
            for n in self.sources
        }


def write_training_pairs(run: FinishedRun, work: Path, overrides: Overrides) -> list[GeneratedPair]:
    """Has a finished run's writer make pairs to train on, in every style.

    Only training images are used, which a larger grid would never ask about either. `work` keeps
    the splits and replies, so that the same call resumes.
    """
    if lost := run.summary.get("python_objects"):
        raise InputError(f"{run.folder}: its {list_some(lost)} came from Python, and is not stored")
    recipe = trained.read_recipe(run, overrides=overrides)
    trained.leave_accelerators_to_server(recipe)
    settings = dataclasses.replace(recipe.generation, include_images=False)
    recipe = dataclasses.replace(recipe, generation=settings)
    networks = None if settings.writer else trained.open_run_networks(run, recipe)
    styles = trained.read_run_styles(run, networks.vocabulary if networks else None)
    job = WritingJob(recipe, work)
    writer = RunWriter(recipe, run.data, list(run.sources), networks, job.models)
    trainable = {
        name: [i for i in own.values() if i.path and run.sources[name].images[i.id].trained]
        for name, own in writer.images.items()
    }
    if not (samples := sample_held_out(trainable, _collect_tested_keys(run), settings.max_images)):
        raise InputError(
            f"{run.folder}: its sources have no training image to write about; give one a `train` "
            "part, and repeat `crossvqa run`"
        )
    grid = writer.write(work / "splits", samples, styles)
    job.finish(split.summarize() for split in grid)
    return [pair for split in grid for pair in split.read_pairs()]


def _collect_tested_keys(run: FinishedRun) -> set[str]:
    """Knows images by their bytes, since one source may train on a copy of another's."""
    asked = {item.query[:2] for item in run.question_set.items}
    return {run.sources[name].images[image].key for name, image in asked if name in run.sources}
