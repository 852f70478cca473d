"""Each study's result as tables and figures."""

from collections.abc import Mapping
from typing import Any

from crossvqa.report import adaptation, charts, fidelity
from crossvqa.report.section import Section
from crossvqa.report.table import Table

Result = Mapping[str, Any]

# The columns of CrossVQA's Table 3, and what it multiplies each by.
GENERATOR_COLUMNS = {
    "bleu_1": ("B1", 100),
    "bleu_4": ("B4", 100),
    "meteor": ("M", 100),
    "rouge_l": ("R", 100),
    "spice": ("S", 100),
    "cider": ("C", 1),
    "question_strength": ("QS", 1),
    "question_inventiveness": ("QI", 1),
    "answer_strength": ("AS", 1),
    "answer_inventiveness": ("AI", 1),
    "oracle_cider": ("OC", 1),
}


def section(name: str, result: Result) -> Section:
    makers = {
        "generator": _generator,
        "polarity": _polarity,
        "adaptation": adaptation.section,
        "fidelity": fidelity.section,
    }
    return makers[name](result)


def _generator(result: Result) -> Section:
    def cells(figures: Result) -> list[float | None]:
        return [(v := figures.get(key)) and v * by for key, (_, by) in GENERATOR_COLUMNS.items()]

    home, examples, rows = result["home"], result["examples"], []
    for row in result["rows"]:
        name = [row["name"], "yes" if row["pre_training"] else "no"]
        guessed = "predicted" if row["controls"] == "true" else "none"
        rows.append([*name, row["controls"], home, *cells(row["figures"])])
        rows += [
            [*name, guessed, source, *cells(figures)]
            for source, figures in row["predicted"].items()
            if (guessed, source) != (row["controls"], home)  # Or it would repeat the line above.
        ]
        rows += [[*name, "", "the paper", *cells(row["paper"])]] * bool(row["paper"])
    headers = ["model", "pre-trained", "controls", "images"]
    headers += [header for header, _ in GENERATOR_COLUMNS.values()]
    invented = [[k, text] for k in ("question", "answer") for text in examples[f"invented_{k}s"]]
    tables = [
        Table(
            "rows", f"Table 3: trained on {home} for {result['steps']:,} steps", headers, rows, 2
        ),
        _records("divergence", "Table 6: Jensen-Shannon divergence in bits", result["divergence"]),
        Table("invented", "Table 9: what the last row invented", ["", "text"], invented),
        _records("examples", "Figure 4: IA2QA and pre-training", examples["pre_training"]),
    ]
    missing = {k: why for row in result["rows"] for k, why in row["figures"]["missing"].items()}
    notes = ["A true prefix gives away two words of the question."]
    others = (row for row in result["rows"] if row.get("steps", result["steps"]) != result["steps"])
    notes += [f"{row['name']} trained for {row['steps']:,} steps." for row in others]
    notes += [f"{metric} is missing: {why}." for metric, why in missing.items()]
    return Section("generator", "The generator study", [t for t in tables if t.rows], notes=notes)


def _polarity(result: Result) -> Section:
    rows = [
        [
            *(row[key] for key in ("name", "phi", "f", "asked")),
            *map(row["figures"].get, ("questions", "accuracy")),
            row["paper"].get("accuracy"),
        ]
        for row in result["rows"]
    ]
    title = (
        f"Tables I and III: accuracy on {result['home']}'s val questions, with 95% intervals over "
        f"images and {result['seeds']} seeds"
    )
    headers = ["row", "Φ trained on", "f trained on", "asked", "questions", "accuracy", "the paper"]
    differences = [list(pair) for pair in result["differences"].items()]
    confusion = result["confusion"] or {"figures": {}}
    cells = [[k, *ours, *confusion["paper"][k]] for k, ours in confusion["figures"].items()]
    said = ["true", "said polar", "said other", "the paper: polar", "the paper: other"]
    tables = [
        Table("rows", title, headers, rows),
        Table("differences", "Paired differences", ["", "points"], differences),
        Table("confusion", "Table II: the joint model's answers, in % of all", said, cells, 2),
    ]
    shares, coverage = result["distribution"], result["coverage"]
    matched = coverage["figures"]["matched_percent"]
    findings = [
        f"{shares['figures']['polar_percent']:.1f}% of the training questions are polar "
        f"(the paper: {shares['paper']['polar_percent']:.0f}%).",
        f"Those {coverage['polar_questions']:,} mention {matched:.1f}% "
        f"of {len(coverage['mentions']):,} other answers (the paper: "
        f"{coverage['paper']['matched_percent']}%). The {coverage['best_covered']:,} that Φ met "
        "most often count as covered.",
    ]
    ranks = {"polar questions": dict(enumerate(coverage["mentions"].values(), 1))}
    figures = [
        charts.bars(
            "answers", "Figure 1: the commonest answers", {"train": shares["answers"]}, "%"
        ),
        charts.lines(
            "coverage", "Figure 7: coverage", ranks, "answers", "mentions", yscale="symlog"
        ),
    ]
    return Section(
        "polarity", "Yes/no against open", [t for t in tables if t.rows], figures, findings
    )


def _records(name: str, title: str, records: list[Result]) -> Table:
    headers = [key.replace("_", " ") for record in records[:1] for key in record]
    return Table(name, title, headers, [list(record.values()) for record in records], digits=3)
