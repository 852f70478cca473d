"""Every model's figures on the same axes, of which the page shows any two."""

from collections.abc import Mapping
from typing import Any

from crossvqa.diagnosis.findings import get_splits, list_foreign_sources
from crossvqa.diagnosis.marking import cite_rule
from crossvqa.metrics.intervals import format_interval
from crossvqa.report import charts, summary
from crossvqa.report.plots import Bar, Group, Interval, Plot
from crossvqa.report.section import Section
from crossvqa.report.table import Table

# By name, each model's diagnosis.
Results = Mapping[str, Mapping[str, Any]]
# By source, then by a row's label, then by model.
Figures = dict[str, dict[str, dict[str, Interval | None]]]


def plots(results: Results) -> list[Plot]:
    drops: Figures = {}
    for name, result in results.items():
        for source in list_foreign_sources(result):
            for key, found in summary.drops(result, source).items():
                drops.setdefault(source, {}).setdefault(summary.LABELS[key], {})[name] = found
    titled = {
        "Accuracy on each source's images, in percent": _accuracies(results),
        "Points lost from home": drops,
    }
    return [
        Plot(title, [_group(source, rows, results) for source, rows in figures.items()])
        for title, figures in titled.items()
        if figures
    ]


def differences(results: Results) -> dict[tuple[str, str], str]:
    """For each ordered pair of models, how the first differs from the second."""
    return {(a, b): _difference(results, a, b) for a in results for b in results if a != b}


def section(results: Results) -> Section:
    """The accuracies as a table and a figure for a paper."""
    found = {
        (source, label): row
        for source, rows in _accuracies(results).items()
        for label, row in rows.items()
    }
    rules = " or ".join(dict.fromkeys(cite_rule(result["rule"]) for result in results.values()))
    title = f"Each model's accuracy, by {rules}, with 95% intervals over images"
    rows = [[*key, *map(row.get, results)] for key, row in found.items()]
    series = {
        name: {", ".join(key): row.get(name) for key, row in found.items()} for name in results
    }
    figure = charts.bars("accuracy", title, series, "accuracy")
    table = Table("accuracy", title, ["images", "questions", *results], rows)
    return Section("comparison", "The models compared", [table], [figure])


def _accuracies(results: Results) -> Figures:
    found: Figures = {}
    for name, result in results.items():
        own = [(source, "people's own", real) for source, real in result["real"].items()]
        splits = get_splits(result).values()
        own += [(s["image_source"], f"{s['style']} style", s) for s in splits]
        for source, label, group in own:
            found.setdefault(source, {}).setdefault(label, {})[name] = group["accuracy"]
    return found


def _group(
    source: str, rows: Mapping[str, Mapping[str, Interval | None]], results: Results
) -> Group:
    bars = {label: [Bar(row.get(n), model=n) for n in results] for label, row in rows.items()}
    return Group(source, bars)


def _difference(results: Results, first: str, second: str) -> str:
    ours, theirs = results[first], results[second]
    lead, said = ours["comparisons"].get(second), []
    if lead and lead["real"]:
        each = ", ".join(
            f"{format_interval(points)} on {name}" for name, points in lead["real"].items()
        )
        said.append(f"On people's own questions, A's accuracy minus B's is {each}.")
    if lead and lead["mean"]:
        said.append(
            f"Averaged over the splits, A's accuracy minus B's is {format_interval(lead['mean'])} points."
        )
        said += [
            f"For what {summary.LABELS[key]} cost there, it is {format_interval(lead['shift'][key])}."
            for key in ("image", "language")
            if lead["shift"][key]
        ]
    if said:
        said.append("These differences are paired by image.")
    else:
        said.append("B did not answer all that A was asked, so there is no paired difference.")
    if ours["rule"] != theirs["rule"]:
        said.append(
            f"A's bars are by {cite_rule(ours['rule'])}, and B's by {cite_rule(theirs['rule'])}."
        )
    if ours["estimator"] != theirs["estimator"]:
        said.append("Only one model's bars are corrected by the review.")
    if ours["home"] != theirs["home"]:
        said.append(f"A's drops are from {ours['home']}, and B's from {theirs['home']}.")
    return " ".join(said)
