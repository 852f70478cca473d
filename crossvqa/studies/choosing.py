"""What a study runs, what it pre-trains on, and what it picks checkpoints by."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from crossvqa import tasks
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError, list_some
from crossvqa.runs.model_folders import read_task
from crossvqa.runtime import storage
from crossvqa.tasks.registry import name_task
from crossvqa.training.batches import Columns, TrainingData, select
from crossvqa.training.steps import Training

_Row = TypeVar("_Row", bound=Any)

_HELD_BACK_SHARE = 0.1
_CAPTIONS = "_captions"  # No source can have this name.


def rows_named(rows: Sequence[_Row], names: Sequence[str]) -> list[_Row]:
    """The rows of these names, in any case and with `As` for Ã; or all."""
    wanted = set(map(_key, names))
    if unknown := wanted - {_key(row.name) for row in rows}:
        raise InputError(
            f"no row is named {list_some(sorted(unknown))}; "
            f"there are {list_some((r.name for r in rows), 20)}"
        )
    return [row for row in rows if not wanted or _key(row.name) in wanted]


def held_back(columns: Columns) -> tuple[Columns, Columns]:
    """Training examples cut in two by image, so that the figures' own questions pick nothing."""
    shares = [storage.hash_to_fraction(f"back {name.decode()}") for name in columns["image_id"]]
    is_back = np.array(shares) < _HELD_BACK_SHARE
    return select(columns, ~is_back), select(columns, is_back)


def picking_apart(data: TrainingData) -> TrainingData:
    """The same, with held-back training examples in place of `val`."""
    parts = [(task, held_back(task.columns)) for task in data.train if len(task)]
    if not parts:
        raise InputError("no training question has an image and an answer")
    train, val = ([dataclasses.replace(t, columns=both[n]) for t, both in parts] for n in range(2))
    return dataclasses.replace(data, train=train, val=val)


def captioned(data: DataDir) -> list[str]:
    return [n for n, s in data.sources.items() if any(e.caption for e in s.examples("train"))]


def read_captions(data: DataDir, training: Training) -> TrainingData:
    tasks.register_mixture(_CAPTIONS, captioned(data))
    return read_task(data, name_task("caption", _CAPTIONS), training)


def _key(name: str) -> str:
    return name.replace("Ã", "As").lower()
