"""Has a finished run's writer make pairs to train on, about images that nothing is tested on."""

import dataclasses

from crossvqa.config.overrides import Overrides
from crossvqa.data.splits import GeneratedPair
from crossvqa.errors import InputError, first_few
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.filters.chosen import model_filter_of
from crossvqa.generation.sampling import held_out_images
from crossvqa.runs import trained
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.writing import Writing
from crossvqa.runtime.paths import Path


def training_pairs(run: FinishedRun, work: Path, max_images: int | None) -> list[GeneratedPair]:
    """In every style. `work` keeps the splits and replies, so that the same call resumes.

    Only training images are used, which a larger grid would never ask about either.
    """
    if lost := run.summary.get("python_objects"):
        raise InputError(f"{run.folder}: its {first_few(lost)} came from Python, and is not stored")
    recipe = trained.recipe_of(run, overrides=Overrides(max_images=max_images))
    settings = dataclasses.replace(recipe.generation, include_images=False)
    recipe, partitions = dataclasses.replace(recipe, generation=settings), recipe.partitioning
    networks = None if settings.writer else trained.networks_of(run, recipe)
    styles = trained.styles_of_run(run, networks.vocabulary if networks else None)
    models = ChatModels.load(settings, work, partitions.num_partitions)
    model_filter = model_filter_of(settings, partitions.num_partitions)
    writing = Writing(recipe, run.data, list(run.sources), networks, models, model_filter)
    trainable = {
        name: [i for i in own.values() if i.path and run.sources[name].images[i.id].trained]
        for name, own in writing.images.items()
    }
    if not (samples := held_out_images(trainable, _tested_keys(run), settings.max_images)):
        raise InputError(
            f"{run.folder}: its sources have no training image to write about; give one a `train` "
            "part, and repeat `crossvqa run`"
        )
    return [pair for s in writing.write(work / "splits", samples, styles) for pair in s.pairs()]


def _tested_keys(run: FinishedRun) -> set[str]:
    """By their bytes, since one source may train on a copy of what another holds out."""
    asked = {item.query[:2] for item in run.question_set.items}
    return {run.sources[name].images[image].key for name, image in asked if name in run.sources}
