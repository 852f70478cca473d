"""The fidelity study as tables, a scatter plot and a verdict."""

from collections.abc import Mapping
from typing import Any

from crossvqa.diagnosis.marking import cite_rule
from crossvqa.metrics.intervals import format_interval
from crossvqa.report import charts
from crossvqa.report.section import Section
from crossvqa.report.table import Table

Result = Mapping[str, Any]

# A grid is faithful from this rank correlation on, and up to this error in points.
_GOOD_SPEARMAN, _GOOD_ERROR = 0.85, 8
_KEYS = ("model", "source", "generated_questions", "generated", "real_questions", "real", "error")
_HEADERS = ("model", "source", "pairs", "generated", "questions", "real", "difference")


def section(result: Result) -> Section:
    titles = {
        "cells": f"Accuracy on the same images, by {cite_rule(result['rule'])}, with 95% intervals",
        "own_cells": "Apart, since the model wrote, checked or filtered the pairs",
    }
    tables = [
        Table(key, title, _HEADERS, [list(map(cell.get, _KEYS)) for cell in result[key]])
        for key, title in titles.items()
    ]
    groups = {"all": result, **result["by_source"], "apart": result["own"]}
    rows = [
        [
            name,
            format_interval(one["spearman"], 2),
            one["mean_absolute_error"],
            one["noise"],
            one["bias"],
        ]
        for name, one in groups.items()
        if one["bias"]
    ]
    headers = ["", "Spearman", "mean absolute error", "from sampling alone", "generated - real"]
    tables.append(Table("agreement", "How well the two agree", headers, rows))
    shown = [table for table in tables if table.rows]
    return Section(
        "fidelity", "Fidelity", shown, [scatter(result)], [verdict(result)], result["warnings"]
    )


def scatter(result: Result) -> charts.Chart:
    points: dict[str, list[Any]] = {}
    for key, mark in (("cells", ""), ("own_cells", " (apart)")):
        for cell in result[key]:
            point = (cell["real"], cell["generated"], cell["source"])
            points.setdefault(cell["model"] + mark, []).append(point)
    axes = ("accuracy on the source's own questions", "accuracy on generated questions")
    return charts.scatter("scatter", "Generated against real accuracy", points, *axes)


def meets_aim(result: Result) -> bool | None:
    """None if too little was compared to say."""
    error, spearman = result["mean_absolute_error"], result["spearman"]
    if not (error and spearman):
        return None
    return spearman["value"] >= _GOOD_SPEARMAN and error["value"] <= _GOOD_ERROR


def verdict(result: Result) -> str:
    if not (error := result["mean_absolute_error"]):
        return "Every model here made these pairs. Name others with --model."
    text = f"Accuracy on generated questions is {format_interval(error)} points from the real one"
    if not (spearman := result["spearman"]):
        return f"{text}. There are too few different cells to rank."
    meets = meets_aim(result)
    return (
        f"{text}, with a rank correlation of {format_interval(spearman, 2)}. That "
        f"{'meets' if meets else 'misses'} the aim of at most {_GOOD_ERROR} and at least "
        f"{_GOOD_SPEARMAN}{'' if meets else ', so trust only the real drops'}."
    )
