"""The plots of what each shift costs one model, and of all the models on the same axes.

The page draws these bars itself, so that their labels wrap at any width. Each plot also comes as a
chart for a paper.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from crossvqa.diagnosis.findings import find_small_splits, get_splits, list_foreign_sources
from crossvqa.diagnosis.marking import cite_rule
from crossvqa.metrics.intervals import excludes_zero, format_interval
from crossvqa.report import charts
from crossvqa.report.diagnosis_tables import is_flaws_only
from crossvqa.report.section import Chart, Section, Table

Interval = Mapping[str, float]
Result = Mapping[str, Any]
# By name, each model's diagnosis.
Results = Mapping[str, Result]
# By source, then by a row's label, then by model.
Figures = dict[str, dict[str, dict[str, Interval | None]]]

_LABELS = {
    "real": "real drop",
    "total": "generated drop",
    "answerability": "unanswerable",
    "image": "the images",
    "flaws": "the images' flaws",
    "language": "the questions",
    "both": "both together",
    "unexplained": "unexplained",
}
_COLORS = {
    **dict.fromkeys(("real", "total"), "#7b8794"),
    **dict.fromkeys(("image", "flaws"), "#56a3dc"),
    "answerability": "#63bb9c",
    "language": "#eda042",
    "both": "#b391cf",
    "unexplained": "#ccd3db",
}
_MODEL_COLORS = "#4e79a7 #f28e2b #59a14f #e15759 #b07aa1 #76b7b2 #edc948 #9c755f".split()
_WHISKERS = "Each bar is an estimate, and the line across it a 95% interval."


@dataclasses.dataclass(frozen=True)
class Bar:
    """A bar. It has a `kind` of drop, or where models are compared, its `model`."""

    interval: Interval | None
    color: str
    kind: str = ""
    model: str = ""


@dataclasses.dataclass(frozen=True)
class Group:
    """The bars of one source. `rows` has them by their label."""

    title: str
    rows: Mapping[str, Sequence[Bar]]
    remark: str = ""


@dataclasses.dataclass(frozen=True)
class Plot:
    """Groups of bars on one axis. `name` is that of its files, and `caption` explains it."""

    name: str
    title: str
    caption: str
    unit: str
    groups: Sequence[Group]

    @functools.cached_property
    def ticks(self) -> list[float]:
        """The ticks, of which the first and the last are the ends of the axis."""
        bars = (bar for group in self.groups for row in group.rows.values() for bar in row)
        ends = [0, 1, *(bar.interval[k] for bar in bars if bar.interval for k in ("low", "high"))]
        locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True)
        return [float(tick) for tick in locator.tick_values(min(ends), max(ends))]

    def locate(self, value: float) -> float:
        """Returns where a value lies, in percent of the axis."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)

    def draw(self) -> Chart:
        """Draws the same bars for a paper."""
        panels = {
            group.title: {
                label: [(bar.interval, bar.color, bar.model) for bar in bars]
                for label, bars in group.rows.items()
            }
            for group in self.groups
            if group.rows
        }
        chart = Chart(self.name, self.title, self.caption)
        return charts.draw_panels(chart, panels, self.ticks, self.unit)


def plot_drops(result: Result) -> Plot:
    """Returns the plot of one model's drop on each foreign source, with its parts."""
    groups = []
    for source in list_foreign_sources(result):
        rows = {
            _LABELS[key]: [Bar(found, _COLORS[key], key)]
            for key, found in _collect_drops(result, source).items()
        }
        remark = _describe_drop(result, source) if rows else "No drop could be measured."
        groups.append(Group(source, rows, remark))
    caption = (
        f"{_WHISKERS} If that crosses 0, the drop may be chance. The parts add up to the drop."
    )
    shown = groups if any(group.rows for group in groups) else []
    return Plot("shift", _make_title(result), caption, "points of accuracy lost", shown)


def draw_drops(result: Result) -> list[Chart]:
    """Draws the plot of one model's drops for a paper, if it has any bar."""
    return [plot.draw()] if (plot := plot_drops(result)).groups else []


def plot_comparison(results: Results) -> list[Plot]:
    """Returns plots of every model's accuracies and drops, of which the page shows any two."""
    drops: Figures = {}
    for name, result in results.items():
        for source in list_foreign_sources(result):
            for key, found in _collect_drops(result, source).items():
                drops.setdefault(source, {}).setdefault(_LABELS[key], {})[name] = found
    has_grid = any(map(get_splits, results.values()))
    styles = " A style's questions were generated to read like that source's." * has_grid
    texts = [
        ("accuracy", "Accuracy on each source's images", _WHISKERS + styles, "percent"),
        ("drops", "Points lost from home", _WHISKERS, "points of accuracy lost"),
    ]
    return [
        Plot(*about, [_group_by_model(source, rows, results) for source, rows in figures.items()])
        for about, figures in zip(texts, (_collect_accuracies(results), drops), strict=True)
        if figures
    ]


def describe_differences(results: Results) -> dict[tuple[str, str], str]:
    """Says, for each ordered pair of models, how the first differs from the second."""
    return {(a, b): _describe_difference(results, a, b) for a in results for b in results if a != b}


def build_comparison_section(results: Results) -> Section:
    """Returns the models' accuracies as a table, and their plots as figures for a paper."""
    found = {
        (source, label): row
        for source, rows in _collect_accuracies(results).items()
        for label, row in rows.items()
    }
    rules = " or ".join(dict.fromkeys(cite_rule(result["rule"]) for result in results.values()))
    title = f"Each model's accuracy, by {rules}, with 95% intervals over images"
    rows = [[*key, *map(row.get, results)] for key, row in found.items()]
    figures = [plot.draw() for plot in plot_comparison(results)]
    table = Table("accuracy", title, ["images", "questions", *results], rows)
    return Section("comparison", "The models compared", [table], figures)


def _collect_drops(result: Result, source: str) -> dict[str, Interval]:
    """Returns a source's drop and then its parts, by the keys of `_LABELS`.

    The generated drop stands in only where there is no real one.
    """
    real, generated = result["real"].get(source, {}), result["shift"]["by_source"].get(source, {})
    if real.get("drop"):
        found = {"real": real["drop"], **real["parts"]}
        if is_flaws_only(real):
            found = {"flaws" if key == "image" else key: part for key, part in found.items()}
    else:
        parts = () if find_small_splits(result, source) else ("image", "language")
        found = {key: generated.get(key) for key in ("total", *parts)}
    return {key: interval for key, interval in found.items() if interval}


def _make_title(result: Result) -> str:
    return f"Points of accuracy lost, compared with {result['home']}"


def _describe_drop(result: Result, source: str) -> str:
    """Says which side costs more, as far as the intervals show it."""
    parts = _collect_drops(result, source)
    whole = next(iter(parts.values()))
    image, language = parts.get("image"), parts.get("language")
    if not excludes_zero(dict(whole)):
        return "There is no clear drop."
    if whole["value"] < 0:
        return "The model does better here than at home."
    if "real" in parts:
        costlier = result["real"][source]["costlier"]
        if not costlier and not language:
            is_partial = any(key in parts for key in ("image", "flaws", "answerability"))
            return f"{'Part of the' if is_partial else 'The'} drop cannot be divided."
    elif not (image or language):
        return "The drop cannot be divided, since a split has too few images."
    elif not (image and language):
        return f"Only what the {'images' if image else 'questions'} cost could be measured."
    elif image["low"] > language["high"] or language["low"] > image["high"]:
        costlier = "image" if image["value"] > language["value"] else "language"
    else:
        costlier = None
    if not costlier:
        return "It is not clear which costs more."
    return f"{_LABELS[costlier].capitalize()} cost more."


def _collect_accuracies(results: Results) -> Figures:
    found: Figures = {}
    for name, result in results.items():
        own = [(source, "people's own", real) for source, real in result["real"].items()]
        splits = get_splits(result).values()
        own += [(s["image_source"], f"{s['style']} style", s) for s in splits]
        for source, label, group in own:
            found.setdefault(source, {}).setdefault(label, {})[name] = group["accuracy"]
    return found


def _group_by_model(
    source: str, rows: Mapping[str, Mapping[str, Interval | None]], results: Results
) -> Group:
    colors = dict(zip(results, itertools.cycle(_MODEL_COLORS)))
    bars = {
        label: [Bar(row.get(name), color, model=name) for name, color in colors.items()]
        for label, row in rows.items()
    }
    return Group(source, bars)


def _describe_difference(results: Results, first: str, second: str) -> str:
    ours, theirs = results[first], results[second]
    lead, said = ours["comparisons"].get(second), []
    if lead and lead["real"]:
        each = ", ".join(
            f"{format_interval(points)} on {name}" for name, points in lead["real"].items()
        )
        said.append(f"On people's own questions, A's accuracy minus B's is {each}.")
    if lead and lead["mean"]:
        mean = format_interval(lead["mean"])
        said.append(f"Averaged over the splits, A's accuracy minus B's is {mean} points.")
        said += [
            f"For what {_LABELS[key]} cost there, it is {format_interval(lead['shift'][key])}."
            for key in ("image", "language")
            if lead["shift"][key]
        ]
    if said:
        said.append("These differences are on the questions that both were asked.")
    else:
        said.append("A and B share no question, so there is no paired difference.")
    if ours["rule"] != theirs["rule"]:
        said.append(
            f"A's bars are by {cite_rule(ours['rule'])}, and B's by {cite_rule(theirs['rule'])}."
        )
    if ours["estimator"] != theirs["estimator"]:
        said.append("Only one model's bars are corrected by the review.")
    if ours["home"] != theirs["home"]:
        said.append(f"A's drops are from {ours['home']}, and B's from {theirs['home']}.")
    return " ".join(said)
