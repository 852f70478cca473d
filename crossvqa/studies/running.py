"""`study`: one of the papers' experiments, on a finished run."""

import functools
from collections.abc import Sequence
from typing import Any

from crossvqa.errors import InputError
from crossvqa.paths import PathLike
from crossvqa.pipeline import settings
from crossvqa.pipeline.finished import FinishedRun
from crossvqa.pipeline.recipe import Recipe
from crossvqa.pipeline.trained import TrainedModels
from crossvqa.studies.adaptation import study_adaptation
from crossvqa.studies.adaptation_rows import Adaptation
from crossvqa.studies.generator import study_generator
from crossvqa.studies.polarity import Polarity, study_polarity


def study(
    name: str,
    run: PathLike,
    *,
    rows: Sequence[str] = (),
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> dict[str, Any]:
    """Trains and measures the rows of a paper's table, under `run/studies/name`.

    Args:
        name: `generator`, `polarity` or `adaptation`.
        run: A finished run, whose data and settings the study takes.
        rows: Only these, by name.
        gin_files, gin_bindings, gin_search_paths: Change the settings, as in `TRAIN_STEPS = 500`.

    Returns:
        `rows`, each with its `name`, our `figures` and the `paper`'s; and the other keys that
        the study's page in docs/ lists.
    """
    finished = FinishedRun(run)
    folder, changes = finished.folder, (gin_bindings, gin_search_paths)
    if name == "generator":
        return study_generator(folder, *TrainedModels.of_run(folder, gin_files, *changes), rows)
    if name not in ("polarity", "adaptation"):
        raise InputError(f"unknown study {name!r}; there are generator, polarity and adaptation")

    def configure(kind: type, *more: str) -> Any:
        files = [folder / "config.gin", f"runs/_{name}.gin", *more, *gin_files]
        return settings.configure([Recipe, kind], files, *changes)[0]

    if name == "adaptation":
        return study_adaptation(finished, rows, functools.partial(configure, Adaptation))
    recipe, own = configure(Polarity)
    return study_polarity(finished, recipe, rows, own)
