"""Splits a drop in accuracy between the images and the language."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from crossvqa.metrics.intervals import Estimate

Cell = tuple[str, str]  # A source of images, and a style.


def attribute(accuracy: Mapping[Cell, Estimate], home: str) -> dict[str, Any]:
    """Returns the drops `image` and `language`, overall and `by_source`. None where none exists."""

    def drop(start: Cell, end: Cell) -> Estimate | None:
        return accuracy[start] - accuracy[end] if {start, end} <= accuracy.keys() else None

    def by_source(name: str) -> dict[str, Estimate | None]:
        image, language = drop((home, home), (name, home)), drop((home, home), (home, name))
        total = drop((home, home), (name, name))
        if total is not None and image is not None and language is not None:
            both = total - image - language
            return _parts(total, image + both / 2, language + both / 2, both)
        if all(style != name for _, style in accuracy):
            return _parts(image, image, None, None)
        if all(source != name for source, _ in accuracy):
            return _parts(language, None, language, None)
        return _parts(total, None, None, None)

    foreign = dict.fromkeys(name for cell in accuracy for name in cell if name != home)
    return {
        "image": mean_of(drop((home, s), (p, s)) for p, s in accuracy if p != home),
        "language": mean_of(drop((p, home), (p, s)) for p, s in accuracy if s != home),
        "by_source": {name: by_source(name) for name in foreign},
    }


def mean_of(estimates: Iterable[Estimate | None]) -> Estimate | None:
    known = [estimate for estimate in estimates if estimate is not None]
    return np.mean(known, axis=0) if known else None


def _parts(*estimates: Estimate | None) -> dict[str, Estimate | None]:
    return dict(zip(("total", "image", "language", "interaction"), estimates, strict=True))
