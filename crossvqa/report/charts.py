"""The kinds of figure in a report, each as SVG and PDF, at the width of a paper's column."""

import contextlib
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

from crossvqa.report.section import Chart, wrap_text

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "crossvqa",  # The same figure then has the same bytes.
    "pdf.fonttype": 42,  # Many conferences refuse the default, Type 3.
    "text.parse_math": False,
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MIN_WEDGE, _MIN_LABELLED = 0.01, 0.025
# In characters: a line of a tick's label, of a group's title, and of the legend.
_TICK_WIDTH, _TITLE_WIDTH, _LEGEND_WIDTH = 18, 26, 40
_INCHES, _LINE_INCHES = 3.3, 0.135
_RING = 0.29
_BACKING = {"color": "white", "pad": 0}
_MARKS = "os^Dv*PX"
# Series are told apart by these too, once the colors repeat.
_NUM_COLORS, _DASHES, _HATCHES = 10, ("-", "--", ":", "-."), ("", "////", "....", "xxxx")


def draw_bars(chart: Chart, series: Mapping[str, Mapping[str, Any]], unit: str) -> Chart:
    """Draws a bar for each series in each group. An interval gets whiskers, and None no bar."""
    groups = list(dict.fromkeys(group for values in series.values() for group in values))
    ticks, height = [wrap_text(group, _TICK_WIDTH) for group in groups], 0.8 / len(series)
    rows = max(0.8 * len(series), 1, *map(len, ticks)) + 0.4
    with _open_axes(chart, 0.8 + _LINE_INCHES * rows * len(groups)) as axes:
        for place, (label, values) in enumerate(series.items()):
            known = {
                n: _unpack_interval(values[g])
                for n, g in enumerate(groups)
                if values.get(g) is not None
            }
            value, low, high = np.array(list(known.values())).reshape(-1, 3).T
            at = np.array(list(known)) - 0.4 + height * (place + 0.5)
            whiskers = [value - low, high - value] if (high > low).any() else None
            hatch = _HATCHES[place // _NUM_COLORS % len(_HATCHES)]
            axes.barh(at, value, height, xerr=whiskers, label=label, hatch=hatch)
        axes.set_yticks(range(len(groups)), ["\n".join(tick) for tick in ticks])
        axes.set(xlabel=unit, ylim=(len(groups) - 0.5, -0.5))
        axes.axvline(0, color="black", linewidth=0.8)
    return chart


def draw_panels(
    chart: Chart,
    panels: Mapping[str, Mapping[str, Sequence[tuple[Any, str, str]]]],
    ticks: Sequence[float],
    unit: str,
) -> Chart:
    """Draws titled groups of rows on one axis. A bar is an interval, a color and any owner."""
    places, labels, titles, bars, at = [], [], [], [], 0.0
    for title, rows in panels.items():
        titles.append((at, lines := wrap_text(title, _TITLE_WIDTH)))
        at += len(lines) + 0.3
        for label, own in rows.items():
            height = max(0.8 * len(own), len(lines := wrap_text(label, _TICK_WIDTH)), 1.2)
            middle = at + height / 2
            bars += [(middle + 0.8 * (n - (len(own) - 1) / 2), *bar) for n, bar in enumerate(own)]
            places.append(middle)
            labels.append("\n".join(lines))
            at += height + 0.3
        at += 0.4
    with _open_axes(chart, 0.5 + _LINE_INCHES * at) as axes:
        owners = {owner: color for _, _, color, owner in bars if owner}
        for place, interval, color, _ in (bar for bar in bars if bar[1]):
            value, low, high = _unpack_interval(interval)
            whiskers, thin = [[value - low], [high - value]], {"elinewidth": 0.8}
            axes.barh(place, value, 0.75, color=color, xerr=whiskers, error_kw=thin)
        for owner, color in owners.items():
            axes.barh(0, 0, 0, color=color, label=owner)
        for place, lines in titles:
            style: Any = {"va": "top", "weight": "bold", "bbox": _BACKING}
            axes.text(0.03, place, "\n".join(lines), transform=axes.get_yaxis_transform(), **style)
        axes.set_yticks(places, labels)
        axes.set(xlabel=unit, xticks=ticks, xlim=(ticks[0], ticks[-1]), ylim=(at, -0.4))
        axes.axvline(0, color="black", linewidth=0.8, zorder=2)
    return chart


def draw_lines(
    chart: Chart, series: Mapping[str, Mapping[int, float]], x: str, y: str, **options: Any
) -> Chart:
    """Draws a line for each series. `options` are further properties of the axes."""
    with _open_axes(chart, 2.2) as axes:
        for place, (label, points) in enumerate(series.items()):
            dashes = _DASHES[place // _NUM_COLORS % len(_DASHES)]
            axes.plot(*np.array(sorted(points.items())).reshape(-1, 2).T, dashes, label=label)
        axes.set(xlabel=x, ylabel=y, **options)
    return chart


def draw_scatter(chart: Chart, series: Mapping[str, Sequence[Any]], x: str, y: str) -> Chart:
    """Draws two percentages that should be equal. A point is two intervals and a marker group."""
    groups = list(dict.fromkeys(group for points in series.values() for *_, group in points))
    marks = dict(zip(groups, itertools.cycle(_MARKS)))
    with _open_axes(chart, _INCHES) as axes:
        axes.axline((0, 0), (100, 100), color="black", linewidth=0.8)
        for place, (label, points) in enumerate(series.items()):
            axes.plot([], [], color=f"C{place}", label=label)
            for across, up, group in points:
                (a, left, right), (b, low, high) = _unpack_interval(across), _unpack_interval(up)
                axes.errorbar(
                    a,
                    b,
                    xerr=[[a - left], [right - a]],
                    yerr=[[b - low], [high - b]],
                    fmt=marks[group],
                    color=f"C{place}",
                    elinewidth=0.5,
                )
        for group, mark in marks.items():
            axes.plot([], [], mark, color="gray", label=group)
        axes.set(xlabel=x, ylabel=y, xlim=(-2, 102), ylim=(-2, 102))
    return chart


def draw_sunburst(chart: Chart, openings: Mapping[str, int]) -> Chart:
    """Draws a ring for each of the first three words. A rare word leaves a gap."""
    total, counts = sum(openings.values()), Counter[tuple[str, ...]]()
    for opening, count in openings.items():
        said = tuple(opening.split())
        counts.update({said[:length]: count for length in range(1, len(said) + 1)})

    def draw_ring(axes: Axes, stem: tuple[str, ...], start: float, color: str | None) -> None:
        branches = [(words, n) for words, n in counts.most_common() if words[:-1] == stem]
        inner = 1 - _RING * (3 - len(stem))
        for place, (words, count) in enumerate(b for b in branches if b[1] >= _MIN_WEDGE * total):
            own, angle = color or f"C{place}", 2 * math.pi * count / total
            style: Any = {"color": own, "alpha": 0.6 - 0.17 * len(stem), "edgecolor": "white"}
            axes.bar(start, _RING, angle, inner, align="edge", **style)
            if count >= _MIN_LABELLED * total:
                turn = (math.degrees(middle := start + angle / 2) + 90) % 180 - 90
                centred: Any = {"ha": "center", "va": "center", "rotation_mode": "anchor"}
                axes.text(middle, inner + _RING / 2, words[-1][:9], rotation=turn, **centred)
            draw_ring(axes, words, start, own)
            start += angle

    with _open_axes(chart, _INCHES, "polar") as axes:
        draw_ring(axes, (), 0, None)
        axes.set_ylim(0, 1)
        axes.set_axis_off()
    return chart


@contextlib.contextmanager
def _open_axes(chart: Chart, height: float, projection: str | None = None) -> Iterator[Axes]:
    """Yields axes to draw on, and afterwards saves the figure into `chart`."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A browser sets an SVG's text with fonts of its own, so there no letter is missing.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        figure = Figure((_INCHES, height), layout="constrained")
        yield (axes := figure.add_subplot(projection=projection))
        _add_legend(figure, axes)
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    chart.svg, chart.pdf = svg.getvalue(), pdf.getvalue()


def _add_legend(figure: Figure, axes: Axes) -> None:
    """Adds it above the axes. The figure grows by as much as the legend takes."""
    handles, labels = axes.get_legend_handles_labels()
    if not labels:
        return
    columns = 2 if max(map(len, labels)) <= _TICK_WIDTH else 1
    texts = ["\n".join(wrap_text(label, _LEGEND_WIDTH)) for label in labels]
    legend = figure.legend(handles, texts, loc="outside upper left", ncols=columns)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def _unpack_interval(value: Any) -> tuple[float, float, float]:
    """Returns an interval's value and its two ends. A plain number is all three."""
    if isinstance(value, dict):
        return value["value"], value["low"], value["high"]
    return value, value, value
