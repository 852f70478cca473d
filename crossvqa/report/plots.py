"""Bars with intervals, which the page draws itself so that their labels wrap at any width."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from matplotlib.ticker import MaxNLocator

Interval = Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Bar:
    """`kind` chooses its color. `model` is its owner, where models are compared."""

    interval: Interval | None
    kind: str = ""
    model: str = ""


@dataclasses.dataclass(frozen=True)
class Group:
    """`rows` has the bars by their label."""

    title: str
    rows: Mapping[str, Sequence[Bar]]
    remark: str = ""


@dataclasses.dataclass(frozen=True)
class Plot:
    """Groups of bars on one axis."""

    title: str
    groups: Sequence[Group]

    @functools.cached_property
    def ticks(self) -> list[float]:
        """The first and the last are the ends of the axis."""
        bars = (bar for group in self.groups for row in group.rows.values() for bar in row)
        ends = [0, 1, *(bar.interval[k] for bar in bars if bar.interval for k in ("low", "high"))]
        locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True)
        return [float(tick) for tick in locator.tick_values(min(ends), max(ends))]

    def place(self, value: float) -> float:
        """In percent of the axis."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)
