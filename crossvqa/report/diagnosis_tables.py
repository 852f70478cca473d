"""The tables of a diagnosis."""

from collections.abc import Mapping
from typing import Any

from crossvqa.diagnosis.caveats import CHECKS
from crossvqa.diagnosis.findings import PARTS, get_splits
from crossvqa.diagnosis.marking import cite_rule
from crossvqa.report.table import Table
from crossvqa.vision.flaws import FLAWS

Result = Mapping[str, Any]

_PARTS = ("total", "image", "language", "interaction")
_COUNTS = ("questions", "images", "failed", "overlong")
_ANSWERS = {
    "generated": "against generated answers",
    "prediction_powered": "corrected by the reviewed sample",
    "real": "on the sources' own questions",
}


def of(result: Result) -> list[Table]:
    makers = [_real, _parts, _evidence, _flaws, _slices, _kinds]
    if result["estimator"] != "real":
        makers += [_grid, _shift, _checks, _comparisons, _consistency, _splits]
    return [table for make in makers if (table := make(result)).rows]


def accuracy_of_models(results: Mapping[str, Result]) -> Table:
    first = next(iter(results.values()))
    rows = [
        [
            label.format(name),
            found["questions"],
            *(r[group].get(name, {}).get("accuracy") for r in results.values()),
        ]
        for group, label in (("real", "{} (real questions)"), ("splits", "{}"))
        for name, found in first[group].items()
    ]
    return Table("models", _accuracy_title(first), ["", "questions", *results], rows)


def _accuracy_title(result: Result) -> str:
    return (
        f"Accuracy {_ANSWERS[result['estimator']]}, by {cite_rule(result['rule'])}, with 95% "
        "intervals over images"
    )


def _counts(result: Result) -> list[str]:
    return [*_COUNTS, *["judged_right"] * bool(result.get("judge"))]


def _grid(result: Result) -> Table:
    cells = {(s["image_source"], s["style"]): s["accuracy"] for s in result["splits"].values()}
    sources, styles = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [[source, *(cells.get((source, style)) for style in styles)] for source in sources]
    return Table(
        "accuracy", _accuracy_title(result), ["images", *map("{} style".format, styles)], rows
    )


def _shift(result: Result) -> Table:
    shift = result["shift"]
    by_source = shift["by_source"] | {"overall": shift}
    rows = [[name, *map(parts.get, _PARTS)] for name, parts in by_source.items()]
    title = f"Points lost from {result['home']} on the generated questions"
    return Table("shift", title, ["source", *_PARTS], rows)


def _checks(result: Result) -> Table:
    views = {"As above": result} | {
        title: result["checks"][name] for name, title in CHECKS.items() if name in result["checks"]
    }
    rows = [[title, v["shift"]["image"], v["shift"]["language"]] for title, v in views.items()]
    return Table(
        "checks", "The overall generated drops, seen in other ways", ["", "image", "language"], rows
    )


def _real(result: Result) -> Table:
    generated, has_grid = result["shift"]["by_source"], result["estimator"] != "real"
    rows = [
        [name, *(real[key] for key in (*_counts(result), "accuracy", "drop"))]
        + [generated.get(name, {}).get("total")] * has_grid
        for name, real in result["real"].items()
    ]
    headers = ["source", *_counts(result), "accuracy", "real drop", *["generated drop"] * has_grid]
    title = "On each source's own held-out questions" if has_grid else _accuracy_title(result)
    return Table("real", title, headers, rows)


def _parts(result: Result) -> Table:
    found = {name: real for name, real in result["real"].items() if real["parts"]}
    names = [name for name in PARTS if any(real["parts"][name] for real in found.values())]
    rows = [
        [name, real["drop"], *map(real["parts"].get, names), real["evidence"]]
        for name, real in found.items()
    ]
    title = "The real drop, in parts that add up to it"
    return Table("parts", title, ["source", "real drop", *names, "evidence"], rows)


def _evidence(result: Result) -> Table:
    held = {"image": "the images", "language": "the questions", None: None}
    rows = [
        [name, kind, one["image"], one["language"], held[one["held"]], one["overlap"]]
        for name, real in result["real"].items()
        for kind, one in real["divisions"].items()
        if one["image"] or one["overlap"] is not None
    ]
    headers = ["source", "evidence", "image", "language", "held fixed", "overlap"]
    return Table("evidence", "What each kind of evidence finds", headers, rows, 2)


def _flaws(result: Result) -> Table:
    rows = [
        [source, name, FLAWS[name].unit, flaw["home"], flaw["foreign"], flaw["cost"]]
        for source, real in result["real"].items()
        for name, flaw in real["flaws"].items()
        if flaw["differs"] or flaw["cost"]
    ]
    headers = ["source", "flaw", "measured as", "at home", "there", "flaw's cost"]
    return Table("flaws", "How the images differ, on average", headers, rows, 2)


def _slices(result: Result) -> Table:
    keys = ("split", "by", "name", "questions", "accuracy", "rest", "cost")
    rows = [list(map(one.get, keys)) for one in result["slices"]["named"]]
    title = f"The slices that cost most, corrected for the {result['slices']['tried']:,} tried"
    return Table("slices", title, keys, rows)


def _kinds(result: Result) -> Table:
    groups = dict(get_splits(result))
    groups |= {f"{name} (real questions)": real for name, real in result["real"].items()}
    rows = [
        [name, kind, *found.values()]
        for name, group in groups.items()
        for kind, found in group["kinds"].items()
    ]
    headers = ["", "kind", "questions", "accuracy", "% of errors"]
    return Table("kinds", "Errors by kind of answer", headers, rows)


def _comparisons(result: Result) -> Table:
    rows = [
        [name, lead["rule"], lead["mean"], lead["shift"]["image"], lead["shift"]["language"]]
        for name, lead in result["comparisons"].items()
    ]
    title = f"{result['name']} minus each other model, paired by image"
    headers = ["", "rule for both", "mean accuracy", "image drop", "language drop"]
    return Table("comparisons", title, headers, rows)


def _consistency(result: Result) -> Table:
    rows = [
        [n, s["twinned"], s["consistency"]] for n, s in result["splits"].items() if s["twinned"]
    ]
    rows += [["mean", None, result["consistency"]]] * bool(rows)
    title = "Consistency: of the open questions answered right, those with both yes/no twins right"
    return Table("consistency", title, ["split", "questions", "%"], rows)


def _splits(result: Result) -> Table:
    checks = [name for name in ("unfiltered", "question_only") if name in result["checks"]]
    has_need = any("reviews_needed" in split for split in result["splits"].values())
    keys = (*_counts(result), "reviewed", "retained")
    rows = [
        [name, *map(split.get, keys), *(result["checks"][c]["accuracy"].get(name) for c in checks)]
        + [_need(split.get("reviews_needed"))] * has_need
        for name, split in result["splits"].items()
    ]
    headers = ["split", *keys[:-1], "retained %", *checks, *["more reviews needed"] * has_need]
    return Table("splits", "What each figure rests on", headers, rows)


def _need(count: int | None) -> int | str:
    return "more than the split has" if count is None else count
