"""What a run learned from its sources, put together as a writer and its styles."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.config import settings
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import Recipe
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.generation.style import Style, styles_of
from crossvqa.generation.writers.networks import Networks
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.saved_model import SavedModel

_log = logging.getLogger(__name__)


def recipe_of(
    run: FinishedRun,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
    overrides: Overrides | None = None,
) -> Recipe:
    """A finished run's own settings, with some changes."""
    if "sources" in run.summary:
        raise InputError(f"{run.folder}: has no grid, styles or models; `crossvqa run` makes them")
    files, given = [run.folder / "config.gin", *gin_files], overrides or Overrides()
    [recipe], _ = settings.configure(
        [Recipe], files, gin_bindings, gin_search_paths, overrides=given.bindings
    )
    return given.applied(recipe)


def warn_of_lost_objects(run: FinishedRun, overrides: Overrides) -> None:
    for name in sorted({*run.summary.get("python_objects", ())} - overrides.given.keys()):
        _log.warning("%s was given `%s` from Python, so it does not apply here", run.folder, name)


def networks_in(run: Path, recipe: Recipe, styles_with_images: Sequence[str]) -> Networks:
    return Networks(
        SavedModel(run / "models" / "generator"),
        SavedModel(run / "models" / "tagger"),
        recipe.generator.model,
        styles_with_images,
        recipe.preparation.num_labels,
        recipe.partitioning,
        recipe.generation.batch_size,
    )


def networks_of(run: FinishedRun, recipe: Recipe) -> Networks:
    if not run.summary["generator_model"]:
        raise InputError(
            f"{run.folder}: trained no generator; its splits are by {run.summary['writer']}. "
            "`generate` can take that writer"
        )
    return networks_in(run.folder, recipe, run.summary["styles_with_images"])


def styles_in(data: DataDir, names: Sequence[str], vocabulary: Vocabulary | None) -> list[Style]:
    """The generator draws its controls by the answers that its `vocabulary` counted."""
    examples = {name: data.training_questions(name) for name in names}
    return styles_of(examples, vocabulary.answer_counts if vocabulary else None)


def styles_of_run(run: FinishedRun, vocabulary: Vocabulary | None) -> list[Style]:
    """A trained generator needs no examples, so it outlives the run's data folder."""
    summary: Mapping[str, Any] = run.summary
    for name in () if vocabulary else summary["styles"]:
        run.data.source(name)
    tops = summary["top_question_shares"]
    return [
        dataclasses.replace(style, statistics=style.statistics._replace(top_share=tops[style.name]))
        for style in styles_in(run.data, summary["styles"], vocabulary)
    ]
