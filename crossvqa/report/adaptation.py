"""The adaptation study's result as tables and a figure."""

from collections.abc import Mapping
from typing import Any

from crossvqa.data.splits import name_split
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.report import charts
from crossvqa.report.section import Section
from crossvqa.report.table import Table

Result = Mapping[str, Any]

_PLAIN = "ViLBERT"
_DROPS = ("image", "language")


def section(result: Result) -> Section:
    rows, splits = result["rows"], list(result["splits"])
    title = (
        f"Tables 7 and 11: accuracy of {result['size']} models after {result['steps']:,} steps on "
        f"{result['home']}, with 95% intervals over images"
    )
    accuracy = [[row["name"], *map(row["figures"].get, splits)] for row in rows]
    printed = [row for row in rows if row["paper"]]
    heads = [
        [row["name"], *map(row["auxiliary"].get, ("task", "accuracy", "chance"))]
        for row in rows
        if "auxiliary" in row
    ]
    tables = [
        Table("rows", title, ["", *splits], accuracy),
        _drops(result),
        Table("heads", "The auxiliary heads, on val", ["", "task", "accuracy", "chance"], heads),
        Table(
            "paper",
            "The paper's accuracies",
            ["", *(name for row in printed[:1] for name in row["paper"])],
            [[row["name"], *row["paper"].values()] for row in printed],
        ),
    ]
    tables = [table for table in tables if table.rows]
    return Section(
        "adaptation", "The adaptation study", tables, _figure(result), [], _notes(result)
    )


def _drops(result: Result) -> Table:
    rows, home = [], name_split(result["home"], result["home"])
    for row in result["rows"]:
        lead = row["comparisons"].get(_PLAIN, {})
        rows.append(
            [
                row["name"],
                *map(row["figures"].get, _DROPS),
                lead.get("mean"),
                *map(lead.get("shift", {}).get, _DROPS),
                row["comparisons"][QUESTION_ONLY]["accuracy"].get(home),
            ]
        )
    headers = ["", "image drop", "language drop", "accuracy vs VB", "image drop vs VB"]
    headers += ["language drop vs VB", "home vs question-only"]
    return Table("drops", "Drops, and paired differences from plain ViLBERT (VB)", headers, rows)


def _figure(result: Result) -> list[charts.Chart]:
    series = {
        row["name"]: {f"{name} (real questions)": found for name, found in row["real"].items()}
        | {name: row["figures"][name] for name in result["splits"]}
        for row in result["rows"]
        if row["name"] == _PLAIN or "source" in row
    }
    title = "Figure 7: before and after fine-tuning on a second source"
    return [charts.bars("second", title, series, "accuracy")] if len(series) > 1 else []


def _notes(result: Result) -> list[str]:
    validated = [name for name, version in result["splits"].items() if version == "validated"]
    if not validated:
        notes = ["It used the raw splits, whose answers nobody has reviewed."]
    elif len(validated) == len(result["splits"]):
        notes = ["It used the validated splits."]
    else:
        notes = [
            f"It used the validated {', '.join(validated)}, and the other splits raw. That "
            "difference can pose as a shift."
        ]
    captions = ", ".join(result["pre_training"] or ())
    notes.append(f"Pre-trained on the captions of {captions}." if captions else "Not pre-trained.")
    for row in result["rows"]:
        notes += [f"{row['name']} has the {k} {row[k]}." for k in ("margin", "source") if k in row]
    return notes + [f"{name} is left out: {why}." for name, why in result["left_out"].items()]
