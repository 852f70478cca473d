"""One of the papers' experiments as the user asked for it, and how its training data is read."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from crossvqa import tasks
from crossvqa.config import parsing
from crossvqa.config.recipe import Recipe
from crossvqa.data.prepared import DataDir
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.model_folders import read_task
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.tasks.registry import name_task
from crossvqa.training.batches import Columns, TrainingData, select
from crossvqa.training.steps import Training

_Row = TypeVar("_Row", bound=Any)
_Settings = TypeVar("_Settings")

_HELD_BACK_SHARE = 0.1
_CAPTIONS = "_captions"  # No source can have this name.


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A study of a paper's table on a run, with the user's rows and changes to the settings."""

    name: str
    run: FinishedRun
    rows: Sequence[str]
    gin_files: Sequence[PathLike]
    gin_bindings: Sequence[str]
    gin_search_paths: Sequence[PathLike]

    @property
    def folder(self) -> Path:
        return self.run.folder / "studies" / self.name

    def configure(self, kinds: Sequence[type], files: Sequence[PathLike]) -> list[Any]:
        """Builds each kind from some gin files, and then the user's changes."""
        files = [*files, *self.gin_files]
        return parsing.configure(kinds, files, self.gin_bindings, self.gin_search_paths)[0]

    def load_settings(self, kind: type[_Settings], *more: str) -> tuple[Recipe, _Settings]:
        """Returns the run's recipe and the study's own settings, with any `more` gin files."""
        files: list[PathLike] = [self.run.folder / "config.gin", f"runs/_{self.name}.gin", *more]
        recipe, own = self.configure([Recipe, kind], files)
        return recipe, own

    def choose_rows(self, rows: Sequence[_Row]) -> list[_Row]:
        """Returns the rows that the user named, in any case and with `As` for Ã; or all."""
        wanted = set(map(_normalize_name, self.rows))
        if unknown := wanted - {_normalize_name(row.name) for row in rows}:
            raise InputError(
                f"no row is named {list_some(sorted(unknown))}; "
                f"there are {list_some((r.name for r in rows), 20)}"
            )
        return [row for row in rows if not wanted or _normalize_name(row.name) in wanted]

    def check_classifiers(self) -> None:
        """Refuses a run that trained no classifiers."""
        if not (self.run.folder / "models" / QUESTION_ONLY).exists():
            how = spell_argument("gin_bindings", ["Recipe.train_classifiers=True"])
            raise InputError(
                f"{self.run.folder}: trained no classifiers; repeat the run with {how}"
            )


def hold_back(columns: Columns) -> tuple[Columns, Columns]:
    """Cuts training examples in two by image, so that the figures' own questions pick nothing."""
    shares = [storage.hash_to_fraction(f"back {name.decode()}") for name in columns["image_id"]]
    is_back = np.array(shares) < _HELD_BACK_SHARE
    return select(columns, ~is_back), select(columns, is_back)


def hold_back_val(data: TrainingData) -> TrainingData:
    """Returns the data with held-back training examples in place of `val`."""
    train, val = [], []
    for task in data.train:
        if len(task):
            kept, held = hold_back(task.columns)
            train.append(dataclasses.replace(task, columns=kept))
            val.append(dataclasses.replace(task, columns=held))
    if not train:
        raise InputError("no training question has an image and an answer")
    return dataclasses.replace(data, train=train, val=val)


def list_captioned(data: DataDir) -> list[str]:
    """Returns the sources that have captions to pre-train on."""
    return [n for n, s in data.sources.items() if any(e.caption for e in s.read_examples("train"))]


def read_captions(data: DataDir, training: Training) -> TrainingData:
    """Reads every source's captions, as one mixture."""
    tasks.register_mixture(_CAPTIONS, list_captioned(data))
    return read_task(data, name_task("caption", _CAPTIONS), training)


def _normalize_name(name: str) -> str:
    return name.replace("Ã", "As").lower()
