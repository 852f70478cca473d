"""A run's results as text."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate


def format_summary(summary: Mapping[str, Any]) -> str:
    sections = [_statistics(summary), _picture_use(summary), _truth(summary), _accuracy(summary)]
    return "\n" + "\n\n".join(filter(None, sections))


def _statistics(summary: Mapping[str, Any]) -> str:
    rows = [{"split": n} | s["statistics"] | s["rejected"] for n, s in summary["splits"].items()]
    headers = {key: key.replace("_", " ") for row in rows for key in row}
    table = tabulate(rows, headers, intfmt=",")
    return f"The splits (the paper's Table 4), and the outputs rejected:\n{table}"


def _picture_use(summary: Mapping[str, Any]) -> str:
    rows = [
        [name, *use.values(), f"{1 - use['right_picture'] / use['other_picture']:.1%}"]
        for name, use in summary["generator"].items()
    ]
    headers = ["val of", "questions", "right picture", "another picture", "lower by"]
    table = tabulate(rows, headers, floatfmt=".3f", intfmt=",")
    return f"The generator's loss on question tokens, given true controls:\n{table}" if rows else ""


def _truth(summary: Mapping[str, Any]) -> str:
    rows = [[name, *judged.values()] for name, judged in summary.get("truth", {}).items()]
    table = tabulate(rows, ["split", "right answers %", "in style %"], floatfmt=".1f")
    return f"The splits, judged by the scenes' truth:\n{table}" if rows else ""


def _accuracy(summary: Mapping[str, Any]) -> str:
    results = summary["results"]
    columns = [
        {f"{r['home']} val (real questions)": r["val"]} | r["splits"] for r in results.values()
    ]
    rows = [
        [name, measured["questions"], *(_interval(column[name]["accuracy"]) for column in columns)]
        for name, measured in columns[0].items()
    ]
    table = tabulate(rows, ["", "questions", *results], intfmt=",")
    return (
        f"Accuracy of the models trained on {summary['home']}, by the "
        f"`{results['classifier']['rule']}` rule, with 95% intervals over pictures.\n"
        f"No person has checked the generated answers.\n{table}"
    )


def _interval(accuracy: Mapping[str, float] | None) -> str:
    return "{value:5.1f} ({low:.1f} to {high:.1f})".format(**accuracy) if accuracy else "none"
