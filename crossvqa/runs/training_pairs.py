"""Has a finished run's writer make pairs to train on, about images that nothing is tested on."""

import dataclasses

from crossvqa.config.overrides import Overrides
from crossvqa.data.splits import GeneratedPair
from crossvqa.errors import InputError, list_some
from crossvqa.generation.sampling import held_out_images
from crossvqa.runs import trained
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.writing import Writing, WritingJob
from crossvqa.runtime.paths import Path


def training_pairs(run: FinishedRun, work: Path, overrides: Overrides) -> list[GeneratedPair]:
    """In every style. `work` keeps the splits and replies, so that the same call resumes.

    Only training images are used, which a larger grid would never ask about either.
    """
    if lost := run.summary.get("python_objects"):
        raise InputError(f"{run.folder}: its {list_some(lost)} came from Python, and is not stored")
    recipe = trained.recipe_of(run, overrides=overrides)
    settings = dataclasses.replace(recipe.generation, include_images=False)
    recipe = dataclasses.replace(recipe, generation=settings)
    networks = None if settings.writer else trained.networks_of(run, recipe)
    styles = trained.styles_of_run(run, networks.vocabulary if networks else None)
    job = WritingJob(recipe, work)
    writing = Writing(recipe, run.data, list(run.sources), networks, job.models)
    trainable = {
        name: [i for i in own.values() if i.path and run.sources[name].images[i.id].trained]
        for name, own in writing.images.items()
    }
    if not (samples := held_out_images(trainable, _tested_keys(run), settings.max_images)):
        raise InputError(
            f"{run.folder}: its sources have no training image to write about; give one a `train` "
            "part, and repeat `crossvqa run`"
        )
    grid = writing.write(work / "splits", samples, styles)
    job.finish(split.summary() for split in grid)
    return [pair for split in grid for pair in split.pairs()]


def _tested_keys(run: FinishedRun) -> set[str]:
    """By their bytes, since one source may train on a copy of what another holds out."""
    asked = {item.query[:2] for item in run.question_set.items}
    return {run.sources[name].images[image].key for name, image in asked if name in run.sources}
