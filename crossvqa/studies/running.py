"""`study`: one of the papers' experiments, on a finished run."""

from collections.abc import Sequence
from typing import Any

from crossvqa import paths
from crossvqa.errors import InputError, some
from crossvqa.paths import PathLike
from crossvqa.pipeline.trained import TrainedModels
from crossvqa.studies.generator import study_generator

_STUDIES = {"generator": study_generator}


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
        name: `generator`.
        run: A finished run, whose data and settings the study takes.
        rows: Only these, by name.
        gin_files, gin_bindings, gin_search_paths: Change the settings, as in `TRAIN_STEPS = 500`.

    Returns:
        `rows`, each with its `name`, our `figures` and the `paper`'s; and the other keys that
        docs/studies.md lists.
    """
    if name not in _STUDIES:
        raise InputError(f"unknown study {name!r}; there is {some(_STUDIES)}")
    folder = paths.as_path(run)
    models, summary = TrainedModels.of_run(folder, gin_files, gin_bindings, gin_search_paths)
    return _STUDIES[name](folder, models, summary, rows)
