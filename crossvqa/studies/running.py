"""`study`: one of the papers' experiments, on a finished run."""

from collections.abc import Callable, Sequence
from typing import Any

from crossvqa.errors import InputError, some
from crossvqa.paths import PathLike
from crossvqa.pipeline import settings
from crossvqa.pipeline.finished import FinishedRun
from crossvqa.pipeline.recipe import Recipe
from crossvqa.pipeline.trained import TrainedModels
from crossvqa.studies.generator import study_generator
from crossvqa.studies.polarity import Polarity, study_polarity

# Each with the class of its own settings.
_STUDIES: dict[str, tuple[Callable[..., dict[str, Any]], type]] = {
    "polarity": (study_polarity, Polarity),
}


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
        name: `generator` or `polarity`.
        run: A finished run, whose data and settings the study takes.
        rows: Only these, by name.
        gin_files, gin_bindings, gin_search_paths: Change the settings, as in `TRAIN_STEPS = 500`.

    Returns:
        `rows`, each with its `name`, our `figures` and the `paper`'s; and the other keys that
        docs/studies.md lists.
    """
    finished = FinishedRun(run)
    folder, changes = finished.folder, (gin_bindings, gin_search_paths)
    if name == "generator":
        return study_generator(folder, *TrainedModels.of_run(folder, gin_files, *changes), rows)
    if name not in _STUDIES:
        raise InputError(f"unknown study {name!r}; there are {some(['generator', *_STUDIES])}")
    carry_out, kind = _STUDIES[name]
    files = [folder / "config.gin", f"runs/_{name}.gin", *gin_files]
    [recipe, own], _ = settings.configure([Recipe, kind], files, *changes)
    return carry_out(finished, recipe, rows, own)
