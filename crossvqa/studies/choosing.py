"""What a study runs, and what it picks checkpoints by."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from crossvqa import storage
from crossvqa.errors import InputError, some
from crossvqa.training.batches import Columns, select

_Row = TypeVar("_Row", bound=Any)

_HELD_BACK_SHARE = 0.1


def rows_named(rows: Sequence[_Row], names: Sequence[str]) -> list[_Row]:
    """The rows of these names, in any case and with `As` for Ã; or all."""
    wanted = set(map(_key, names))
    if unknown := wanted - {_key(row.name) for row in rows}:
        raise InputError(
            f"no row is named {some(sorted(unknown))}; there are {some((r.name for r in rows), 20)}"
        )
    return [row for row in rows if not wanted or _key(row.name) in wanted]


def held_back(columns: Columns) -> tuple[Columns, Columns]:
    """Training examples cut in two by picture, so that the figures' own questions pick nothing."""
    shares = [storage.stable_fraction(f"back {name.decode()}") for name in columns["image_id"]]
    is_back = np.array(shares) < _HELD_BACK_SHARE
    return select(columns, ~is_back), select(columns, is_back)


def _key(name: str) -> str:
    return name.replace("Ã", "As").lower()
