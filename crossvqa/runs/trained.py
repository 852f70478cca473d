"""What a run learned from its sources, read back for a writer: settings, networks and styles."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from crossvqa.chat import accelerators
from crossvqa.config import parsing
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import Recipe
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.generation.style import Style, build_styles
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from crossvqa.generation.writers.networks import Networks

_log = logging.getLogger(__name__)


def read_recipe(
    run: FinishedRun,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
    overrides: Overrides | None = None,
) -> Recipe:
    """Returns a finished run's own settings, with some changes."""
    if "sources" in run.summary:
        raise InputError(f"{run.folder}: has no grid, styles or models; `crossvqa run` makes them")
    files = [run.folder / "config.gin", *gin_files]
    [recipe], _ = parsing.configure([Recipe], files, gin_bindings, gin_search_paths)
    return recipe.override(overrides or Overrides())


def leave_accelerators_to_server(recipe: Recipe, trains: bool = False) -> bool:
    """Does as `accelerators.leave_to_server`, for a job that writes pairs by this recipe."""
    jax_work = None
    if trains and recipe.trainings:
        jax_work = "training"
    elif not recipe.generation.writer:
        jax_work = "the trained generator"
    return accelerators.leave_to_server(recipe.generation.models.values(), jax_work)


def warn_of_lost_objects(run: FinishedRun, overrides: Overrides) -> None:
    """Warns of each object that the run was given from Python, unless it is given again."""
    for name in sorted({*run.summary.get("python_objects", ())} - overrides.given.keys()):
        _log.warning("%s was given `%s` from Python, so it does not apply here", run.folder, name)


def open_networks(run: Path, recipe: Recipe, styles_with_images: Sequence[str]) -> "Networks":
    """Opens the generator and the tagger in a run's folder."""
    # A run that trains nothing does not load these.
    from crossvqa.generation.writers.networks import Networks
    from crossvqa.training.saved_model import SavedModel

    return Networks(
        SavedModel(run / "models" / "generator"),
        SavedModel(run / "models" / "tagger"),
        recipe.generator.model,
        styles_with_images,
        recipe.preparation.num_labels,
        recipe.partitioning,
        recipe.generation.batch_size,
    )


def open_run_networks(run: FinishedRun, recipe: Recipe) -> "Networks":
    """Opens a finished run's generator and tagger, or refuses a run that trained none."""
    if not run.summary["generator_model"]:
        raise InputError(
            f"{run.folder}: trained no generator; its splits are by {run.summary['writer']}. "
            "`generate` can take that writer"
        )
    return open_networks(run.folder, recipe, run.summary["styles_with_images"])


def read_styles(data: DataDir, names: Sequence[str], vocabulary: Vocabulary | None) -> list[Style]:
    """Returns these sources' styles. A generator's go by the answers in its `vocabulary`."""
    examples = {name: data.read_training_questions(name) for name in names}
    return build_styles(examples, vocabulary.answer_counts if vocabulary else None)


def read_run_styles(run: FinishedRun, vocabulary: Vocabulary | None) -> list[Style]:
    """Returns a finished run's styles."""
    summary = run.summary
    if not vocabulary:  # A trained generator needs no examples, so it outlives the data folder.
        for name in summary["styles"]:
            run.data.open_source(name)  # It refuses one that is gone.
    tops = summary["top_question_shares"]
    return [
        dataclasses.replace(style, statistics=style.statistics._replace(top_share=tops[style.name]))
        for style in read_styles(run.data, summary["styles"], vocabulary)
    ]
