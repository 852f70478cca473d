"""What the report's first screen says of one model: what was tested, and what each shift costs."""

from collections.abc import Mapping
from typing import Any

from crossvqa.diagnosis.findings import foreign_sources
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.real_drop import largest
from crossvqa.diagnosis.wordiness import rule_text
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.report import charts
from crossvqa.report.plots import Bar, Group, Interval, Plot

Result = Mapping[str, Any]

LABELS = {
    "real": "real drop",
    "total": "generated drop",
    "image": "the images",
    "language": "the questions",
    "both": "both together",
    "answerability": "unanswerable",
    "unexplained": "unexplained",
}


def drops(result: Result, source: str) -> dict[str, Interval]:
    """A source's drop and then its parts, by the keys of `LABELS`. The real drop goes first."""
    real, generated = result["real"].get(source, {}), result["shift"]["by_source"].get(source, {})
    if real.get("drop"):
        found = {"real": real["drop"], **(real["parts"] or {})}
    else:
        found = {key: generated.get(key) for key in ("total", "image", "language")}
    return {key: interval for key, interval in found.items() if interval}


def plot(result: Result) -> Plot:
    groups = []
    for source in foreign_sources(result):
        rows = {LABELS[key]: [Bar(found, key)] for key, found in drops(result, source).items()}
        remark = _remark(result, source) if rows else "No drop could be measured."
        groups.append(Group(source, rows, remark))
    return Plot(_title(result), groups if any(group.rows for group in groups) else [])


def figures(result: Result) -> list[charts.Chart]:
    """The plot as a figure for a paper, if it has any bar."""
    found = {source: own for source in foreign_sources(result) if (own := drops(result, source))}
    series = {
        label: {source: own.get(key) for source, own in found.items()}
        for key, label in LABELS.items()
        if any(key in own for own in found.values())
    }
    return (
        [charts.bars("shift", _title(result), series, "points of accuracy lost")] if found else []
    )


def method(result: Result, question_set: QuestionSet, writer: str | None) -> str:
    generated, real = (
        sum(group["questions"] for group in result[key].values()) for key in ("splits", "real")
    )
    images = len({item.query[:2] for item in question_set.items})
    made = "reworded from people's" if question_set.is_reworded else "written"
    return (
        f"{result['model']} was asked {generated:,} generated questions, {made} by "
        f"{writer or 'a generator that the run trained'}, and {real:,} of the sources' own, on "
        f"{images:,} images. Its answers are scored by {rule_text(result['rule'])}."
    )


def _title(result: Result) -> str:
    return f"Points of accuracy lost, compared with {result['home']}"


def _remark(result: Result, source: str) -> str:
    whole, *_ = (parts := drops(result, source)).values()
    image, language = parts.get("image"), parts.get("language")
    if not excludes_zero(dict(whole)):
        return "There is no clear drop."
    if whole["value"] < 0:
        return "The model does better here than at home."
    if not (image or language):
        return "The drop cannot be divided, since a split has no answers."
    if "real" in parts and largest(result["real"][source]["parts"]) == "unexplained":
        return "The largest part of the drop is unexplained."
    if not (image and language):
        return f"Only what the {'images' if image else 'questions'} cost could be measured."
    if "real" in parts:
        costlier = result["real"][source]["costlier"]
    else:
        is_apart = image["low"] > language["high"] or language["low"] > image["high"]
        costlier = is_apart and ("image" if image["value"] > language["value"] else "language")
    if not costlier:
        return "It is not clear which costs more."
    return f"{LABELS[costlier].capitalize()} cost more."
