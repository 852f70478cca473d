"""Configures and runs one of the papers' experiments."""

import functools
from collections.abc import Sequence
from typing import Any

from crossvqa.config import settings
from crossvqa.config.recipe import Recipe, load_recipe
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.errors import InputError
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.trained import open_run_networks
from crossvqa.runtime.paths import PathLike
from crossvqa.studies.adaptation import study_adaptation
from crossvqa.studies.adaptation_rows import Adaptation
from crossvqa.studies.generator import study_generator
from crossvqa.studies.polarity import Polarity, study_polarity


def study_of_paper(
    name: str,
    finished: FinishedRun,
    rows: Sequence[str],
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str],
    gin_search_paths: Sequence[PathLike],
) -> dict[str, Any]:
    changes = (gin_bindings, gin_search_paths)

    def configure(kind: type, *more: str) -> Any:
        files = [finished.folder / "config.gin", f"runs/_{name}.gin", *more, *gin_files]
        return settings.configure([Recipe, kind], files, *changes)[0]

    def vlm_recipe() -> Recipe:
        [recipe], _ = load_recipe("smolvlm", gin_files, *changes)
        return recipe

    if name == "generator":
        # The first file makes the SmolVLM row's names known, so that bindings may have them.
        files = ["models/vqag_smolvlm_256m.gin", finished.folder / "config.gin", *gin_files]
        [recipe], _ = settings.configure([Recipe], files, *changes)
        networks = open_run_networks(finished, recipe)
        result = study_generator(finished, recipe, networks, rows, vlm_recipe)
    elif not (finished.folder / "models" / QUESTION_ONLY).exists():
        raise InputError(
            f"{finished.folder}: trained no classifiers; repeat the run with "
            "--gin.Recipe.train_classifiers=True"
        )
    elif name == "adaptation":
        result = study_adaptation(finished, rows, functools.partial(configure, Adaptation))
    else:
        recipe, own = configure(Polarity)
        result = study_polarity(finished, recipe, rows, own)
    return result
