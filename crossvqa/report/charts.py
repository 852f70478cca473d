"""The kinds of figure in a report, each as SVG."""

import contextlib
import dataclasses
import io
import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "crossvqa",  # The same figure then has the same bytes.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MIN_WEDGE, _MIN_LABELLED = 0.01, 0.02
_ABOVE: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2}
_RING = 0.29
_MARKS = "os^Dv*PX"


@dataclasses.dataclass
class Chart:
    """`name` is that of its file."""

    name: str
    title: str
    svg: str = ""


def bars(name: str, title: str, series: Mapping[str, Mapping[str, Any]], unit: str) -> Chart:
    """A bar for each series in each group. An interval gets whiskers, and None no bar."""
    groups = list(dict.fromkeys(group for values in series.values() for group in values))
    height, rows = 0.8 / len(series), len(groups) * (len(series) + 0.7)
    with _drawing(chart := Chart(name, title), 1.2 + 0.15 * rows) as axes:
        for place, (label, values) in enumerate(series.items()):
            known = {n: _ends(values[g]) for n, g in enumerate(groups) if values.get(g) is not None}
            value, low, high = np.array(list(known.values())).reshape(-1, 3).T
            at = np.array(list(known)) - 0.4 + height * (place + 0.5)
            whiskers = [value - low, high - value] if (high > low).any() else None
            axes.barh(at, value, height, xerr=whiskers, label=label)
        axes.set_yticks(range(len(groups)), groups)
        axes.set(xlabel=unit, ylim=(len(groups) - 0.5, -0.5))
        axes.axvline(0, color="black", linewidth=0.8)
        axes.legend(**_ABOVE)
    return chart


def lines(
    name: str, title: str, series: Mapping[str, Mapping[int, float]], x: str, y: str, **options: Any
) -> Chart:
    with _drawing(chart := Chart(name, title), 3.6) as axes:
        for label, points in series.items():
            axes.plot(*np.array(sorted(points.items())).reshape(-1, 2).T, label=label)
        axes.set(xlabel=x, ylabel=y, **options)
        axes.legend(**_ABOVE)
    return chart


def scatter(name: str, title: str, series: Mapping[str, Sequence[Any]], x: str, y: str) -> Chart:
    """Two percentages that should be equal. A point is two intervals, and its marker's group."""
    groups = list(dict.fromkeys(group for points in series.values() for *_, group in points))
    marks = dict(zip(groups, itertools.cycle(_MARKS)))
    with _drawing(chart := Chart(name, title), 5 + 0.2 * max(len(series), len(groups))) as axes:
        axes.axline((0, 0), (100, 100), color="black", linewidth=0.8)
        for place, (label, points) in enumerate(series.items()):
            axes.plot([], [], color=f"C{place}", label=label)
            for across, up, group in points:
                (a, left, right), (b, low, high) = _ends(across), _ends(up)
                whiskers = [[b - low], [high - b]], [[a - left], [right - a]]
                axes.errorbar(a, b, *whiskers, marks[group], color=f"C{place}", elinewidth=0.5)
        for group, mark in marks.items():
            axes.plot([], [], mark, color="gray", label=group)
        axes.set(xlabel=x, ylabel=y, xlim=(-2, 102), ylim=(-2, 102))
        axes.legend(**_ABOVE)
    return chart


def sunburst(name: str, title: str, openings: Mapping[str, int]) -> Chart:
    """A ring for each of the first three words. A rare word leaves a gap."""
    total, counts = sum(openings.values()), Counter[tuple[str, ...]]()
    for opening, count in openings.items():
        said = tuple(opening.split())
        counts.update({said[:length]: count for length in range(1, len(said) + 1)})

    def ring(axes: Axes, stem: tuple[str, ...], start: float, color: str | None) -> None:
        branches = [(words, n) for words, n in counts.most_common() if words[:-1] == stem]
        inner = 1 - _RING * (3 - len(stem))
        for place, (words, count) in enumerate(b for b in branches if b[1] >= _MIN_WEDGE * total):
            own, angle = color or f"C{place}", 2 * math.pi * count / total
            style: Any = {"color": own, "alpha": 0.6 - 0.17 * len(stem), "edgecolor": "white"}
            axes.bar(start, _RING, angle, inner, align="edge", **style)
            if count >= _MIN_LABELLED * total:
                turn = (math.degrees(middle := start + angle / 2) + 90) % 180 - 90
                centred: Any = {"ha": "center", "va": "center", "rotation_mode": "anchor"}
                axes.text(middle, inner + _RING / 2, words[-1][:12], rotation=turn, **centred)
            ring(axes, words, start, own)
            start += angle

    with _drawing(chart := Chart(name, title), 5, "polar") as axes:
        ring(axes, (), 0, None)
        axes.set_ylim(0, 1)
        axes.set_axis_off()
    return chart


@contextlib.contextmanager
def _drawing(chart: Chart, height: float, projection: str | None = None) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser sets the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        figure, text = Figure((5.4, height), layout="constrained"), io.StringIO()
        yield figure.add_subplot(projection=projection)
        figure.savefig(text, format="svg", metadata={"Date": None})
    chart.svg = text.getvalue()


def _ends(value: Any) -> Sequence[float]:
    return [value[k] for k in ("value", "low", "high")] if isinstance(value, dict) else [value] * 3
