"""The tables of a diagnosis."""

from collections.abc import Mapping
from typing import Any

from crossvqa.diagnosis.cause_findings import name_cause
from crossvqa.diagnosis.caveats import CHECKS
from crossvqa.diagnosis.findings import PARTS, describe_ways, get_splits
from crossvqa.diagnosis.marking import cite_rule
from crossvqa.report.section import Table
from crossvqa.vision.flaws import FLAWS

Result = Mapping[str, Any]

# Where these cannot divide the whole drop, they measure only what the images' flaws cost.
_EVIDENCE_OF_FLAWS = {"altered"}

# Elsewhere, an open question is any that is not answered by yes or no.
_KINDS = {"open": "any other"}
_SIDES = {"image": "the images", "language": "the questions"}
_PARTS = ("total", "image", "language", "interaction")
_COUNTS = ("questions", "images", "failed", "overlong")
_ANSWERS = {
    "generated": "against generated answers",
    "prediction_powered": "corrected by the reviewed sample",
    "real": "on the sources' own questions",
}


def build_tables(result: Result) -> list[Table]:
    """Returns those of a diagnosis's tables that have rows."""
    tables = [
        _tabulate_real(result),
        _tabulate_gate(result),
        _tabulate_parts(result),
        _tabulate_causes(result),
        _tabulate_evidence(result),
        _tabulate_flaws(result),
        _tabulate_kinds(result),
    ]
    if result["estimator"] != "real":
        tables += [
            _tabulate_grid(result),
            _tabulate_shift(result),
            _tabulate_checks(result),
            _tabulate_comparisons(result),
            _tabulate_consistency(result),
            _tabulate_splits(result),
        ]
    return [table for table in tables if table.rows]


def tabulate_models(results: Mapping[str, Result]) -> Table:
    """Returns a table with a column of accuracies for each model."""
    first, rows = next(iter(results.values())), []
    for group, suffix in (("real", " (real questions)"), ("splits", "")):
        for name, found in first[group].items():
            accuracies = [one[group].get(name, {}).get("accuracy") for one in results.values()]
            rows.append([name + suffix, found["questions"], *accuracies])
    return Table("models", _make_accuracy_title(first), ["", "questions", *results], rows)


def is_flaws_only(real: Result) -> bool:
    """Tells whether a source's `image` part is only what its images' flaws cost."""
    return real["evidence"] in _EVIDENCE_OF_FLAWS and not real["parts"]["language"]


def _make_accuracy_title(result: Result) -> str:
    return (
        f"Accuracy {_ANSWERS[result['estimator']]}, by {cite_rule(result['rule'])}, with 95% "
        "intervals over images"
    )


def _list_count_keys(result: Result) -> list[str]:
    return [*_COUNTS, "judged_right"] if result.get("judge") else list(_COUNTS)


def _tabulate_grid(result: Result) -> Table:
    cells = {(s["image_source"], s["style"]): s["accuracy"] for s in result["splits"].values()}
    sources, styles = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [[source, *(cells.get((source, style)) for style in styles)] for source in sources]
    return Table(
        "accuracy", _make_accuracy_title(result), ["images", *map("{} style".format, styles)], rows
    )


def _tabulate_shift(result: Result) -> Table:
    shift = result["shift"]
    by_source = shift["by_source"] | {"overall": shift}
    rows = [[name, *map(parts.get, _PARTS)] for name, parts in by_source.items()]
    title = f"Points lost from {result['home']} on the generated questions"
    return Table("shift", title, ["source", *_PARTS], rows)


def _tabulate_checks(result: Result) -> Table:
    views = {"As above": result} | {
        title: result["checks"][name] for name, title in CHECKS.items() if name in result["checks"]
    }
    rows = [[title, v["shift"]["image"], v["shift"]["language"]] for title, v in views.items()]
    return Table(
        "checks", "The overall generated drops, seen in other ways", ["", "image", "language"], rows
    )


def _tabulate_real(result: Result) -> Table:
    counts = _list_count_keys(result)
    headers = ["source", *counts, "accuracy", "real drop"]
    rows = {
        name: [name, *(real[key] for key in counts), real["accuracy"], real["drop"]]
        for name, real in result["real"].items()
    }
    if result["estimator"] == "real":
        title = _make_accuracy_title(result)
    else:
        title = "On each source's own held-out questions"
        headers.append("generated drop")
        for name, row in rows.items():
            row.append(result["shift"]["by_source"].get(name, {}).get("total"))
    return Table("real", title, headers, list(rows.values()))


def _tabulate_parts(result: Result) -> Table:
    found = {name: real for name, real in result["real"].items() if real["parts"]}
    names = [name for name in PARTS if any(real["parts"][name] for real in found.values())]
    rows = [
        [name, real["drop"], *map(real["parts"].get, names), real["evidence"]]
        for name, real in found.items()
    ]
    title = "The real drop, in parts that add up to it"
    terms = {"evidence": describe_ways()}
    return Table("parts", title, ["source", "real drop", *names, "evidence"], rows, terms=terms)


def _tabulate_evidence(result: Result) -> Table:
    rows = [
        [name, kind, one["image"], one["language"], _SIDES.get(one["held"]), one["overlap"]]
        for name, real in result["real"].items()
        for kind, one in real["divisions"].items()
        if one["image"] or one["overlap"] is not None
    ]
    headers = ["source", "evidence", "image", "language", "held fixed", "overlap"]
    terms = {"evidence": describe_ways()}
    return Table(
        "evidence", "What each kind of evidence finds", headers, rows, digits=2, terms=terms
    )


def _tabulate_flaws(result: Result) -> Table:
    rows = [
        [source, name, FLAWS[name].unit, flaw["home"], flaw["foreign"], flaw["cost"]]
        for source, real in result["real"].items()
        for name, flaw in real["flaws"].items()
        if flaw["differs"] or flaw["cost"]
    ]
    headers = ["source", "flaw", "measured as", "at home", "there", "flaw's cost"]
    return Table("flaws", "How the images differ, on average", headers, rows, digits=2)


def _tabulate_causes(result: Result) -> Table:
    keys = ("change", "percent", "home_percent", "accuracy", "home_accuracy", "cost")
    rows = [[c["source"], name_cause(c), *map(c.get, keys)] for c in result["causes"]]
    headers = ["source", "cause", "there they are", "% there", "% at home"]
    headers += ["accuracy there", "accuracy at home", "cost"]
    title = "The causes, measured on other images than those on which they were found"
    return Table("causes", title, headers, rows)


def _tabulate_gate(result: Result) -> Table:
    gate, keys = result["baseline"] or {"name": "", "sources": {}}, ["before", "now", "change"]
    rows = [
        [name, one["questions"], *map(one.get, keys), "yes" if one["regressed"] else "no"]
        for name, one in gate["sources"].items()
    ]
    title = f"Accuracy against the baseline {gate['name']}, on the same questions"
    return Table("baseline", title, ["source", "questions", *keys, "clearly worse"], rows)


def _tabulate_kinds(result: Result) -> Table:
    groups = dict(get_splits(result))
    groups |= {f"{name} (real questions)": real for name, real in result["real"].items()}
    rows = [
        [name, _KINDS.get(kind, kind), *found.values()]
        for name, group in groups.items()
        for kind, found in group["kinds"].items()
    ]
    headers = ["", "kind", "questions", "accuracy", "% of errors"]
    return Table("kinds", "Errors by kind of answer", headers, rows)


def _tabulate_comparisons(result: Result) -> Table:
    rows = [
        [name, lead["rule"], lead["mean"], lead["shift"]["image"], lead["shift"]["language"]]
        for name, lead in result["comparisons"].items()
    ]
    title = f"{result['name']} minus each other model, paired by image"
    headers = ["", "rule for both", "mean accuracy", "image drop", "language drop"]
    return Table("comparisons", title, headers, rows)


def _tabulate_consistency(result: Result) -> Table:
    rows = [
        [n, s["twinned"], s["consistency"]] for n, s in result["splits"].items() if s["twinned"]
    ]
    if rows:
        rows.append(["mean", None, result["consistency"]])
    title = (
        "Consistency: of the right answers other than yes or no, those whose yes/no twins are too"
    )
    return Table("consistency", title, ["split", "questions", "%"], rows)


def _tabulate_splits(result: Result) -> Table:
    checks = [name for name in ("unfiltered", "question_only") if name in result["checks"]]
    counts = [*_list_count_keys(result), "reviewed"]
    headers = ["split", *counts, "retained %", *checks]
    has_need = any("reviews_needed" in split for split in result["splits"].values())
    if has_need:
        headers.append("more reviews needed")
    rows = []
    for name, split in result["splits"].items():
        row = [name, *map(split.get, counts), split.get("retained")]
        row += [result["checks"][check]["accuracy"].get(name) for check in checks]
        if has_need:
            needed = split.get("reviews_needed")
            row.append("more than the split has" if needed is None else needed)
        rows.append(row)
    return Table("splits", "What each figure rests on", headers, rows)
