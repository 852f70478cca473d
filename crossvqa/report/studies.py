"""Each study's result as tables and figures, and the verdict of the fidelity study."""

from collections.abc import Mapping
from typing import Any

from crossvqa.data.splits import name_split
from crossvqa.diagnosis.marking import cite_rule
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.metrics.intervals import format_interval
from crossvqa.report import charts
from crossvqa.report.section import Chart, Section, Table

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

_PLAIN = "ViLBERT"
_DROPS = ("image", "language")

# A grid is faithful from this rank correlation on, and up to this error in points.
_GOOD_SPEARMAN, _GOOD_ERROR = 0.85, 8
_CELL_KEYS = (
    "model",
    "source",
    "generated_questions",
    "generated",
    "real_questions",
    "real",
    "error",
)
_CELL_HEADERS = ("model", "source", "pairs", "generated", "questions", "real", "difference")


def build_section(name: str, result: Result) -> Section:
    """Returns the section that shows the named study's result."""
    makers = {
        "generator": _build_generator_section,
        "polarity": _build_polarity_section,
        "adaptation": _build_adaptation_section,
        "fidelity": _build_fidelity_section,
    }
    return makers[name](result)


def _build_generator_section(result: Result) -> Section:
    examples = result["examples"]
    invented = [[k, text] for k in ("question", "answer") for text in examples[f"invented_{k}s"]]
    tables = [
        _tabulate_generators(result),
        _tabulate_records(
            "divergence", "Table 6: Jensen-Shannon divergence in bits", result["divergence"]
        ),
        Table("invented", "Table 9: what the last row invented", ["", "text"], invented),
        _tabulate_records("examples", "Figure 4: IA2QA and pre-training", examples["pre_training"]),
    ]
    missing = {k: why for row in result["rows"] for k, why in row["figures"]["missing"].items()}
    notes = ["A true prefix gives away two words of the question."]
    others = (row for row in result["rows"] if row.get("steps", result["steps"]) != result["steps"])
    notes += [f"{row['name']} trained for {row['steps']:,} steps." for row in others]
    notes += [f"{metric} is missing: {why}." for metric, why in missing.items()]
    return Section("generator", "The generator study", [t for t in tables if t.rows], notes=notes)


def _tabulate_generators(result: Result) -> Table:
    home, rows = result["home"], []
    for row in result["rows"]:
        name = [row["name"], "yes" if row["pre_training"] else "no"]
        guessed = "predicted" if row["controls"] == "true" else "none"
        rows.append([*name, row["controls"], home, *_scale_figures(row["figures"])])
        rows += [
            [*name, guessed, source, *_scale_figures(figures)]
            for source, figures in row["predicted"].items()
            if (guessed, source) != (row["controls"], home)  # Or it would repeat the line above.
        ]
        if row["paper"]:
            rows.append([*name, "", "the paper", *_scale_figures(row["paper"])])
    headers = ["model", "pre-trained", "controls", "images"]
    headers += [header for header, _ in GENERATOR_COLUMNS.values()]
    title = f"Table 3: trained on {home} for {result['steps']:,} steps"
    return Table("rows", title, headers, rows, digits=2)


def _scale_figures(figures: Result) -> list[float | None]:
    return [
        None if figures.get(key) is None else figures[key] * scale
        for key, (_, scale) in GENERATOR_COLUMNS.items()
    ]


def _tabulate_records(name: str, title: str, records: list[Result]) -> Table:
    headers = [key.replace("_", " ") for record in records[:1] for key in record]
    return Table(name, title, headers, [list(record.values()) for record in records], digits=3)


def _build_polarity_section(result: Result) -> Section:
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
        Table(
            "confusion", "Table II: the joint model's answers, in % of all", said, cells, digits=2
        ),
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
    answers = Chart(
        "answers",
        "Figure 1: the commonest answers",
        "Each answer's share of the training questions. Here a question is polar if its answer is "
        "yes or no, and open if it is anything else.",
    )
    mentions = Chart(
        "coverage",
        "Figure 7: coverage",
        "How many yes/no questions mention each open question's answer, from the most mentioned.",
    )
    figures = [
        charts.draw_bars(answers, {"train": shares["answers"]}, "%"),
        charts.draw_lines(mentions, ranks, "answers", "mentions", yscale="symlog"),
    ]
    return Section(
        "polarity", "Yes/no against open", [t for t in tables if t.rows], figures, findings
    )


def _build_adaptation_section(result: Result) -> Section:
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
        _tabulate_drops(result),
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
        "adaptation",
        "The adaptation study",
        tables,
        _draw_fine_tuning(result),
        [],
        _list_adaptation_notes(result),
    )


def _tabulate_drops(result: Result) -> Table:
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


def _draw_fine_tuning(result: Result) -> list[Chart]:
    series = {
        row["name"]: {f"{name} (real questions)": found for name, found in row["real"].items()}
        | {name: row["figures"][name] for name in result["splits"]}
        for row in result["rows"]
        if row["name"] == _PLAIN or "source" in row
    }
    title = "Figure 7: before and after fine-tuning on a second source"
    chart = Chart("second", title, "Accuracy on each split. A line across a bar is a 95% interval.")
    return [charts.draw_bars(chart, series, "accuracy")] if len(series) > 1 else []


def _list_adaptation_notes(result: Result) -> list[str]:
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


def _build_fidelity_section(result: Result) -> Section:
    titles = {
        "cells": f"Accuracy on the same images, by {cite_rule(result['rule'])}, with 95% intervals",
        "own_cells": "Apart, since the model wrote, checked or filtered the pairs",
    }
    tables = [
        Table(key, title, _CELL_HEADERS, [list(map(cell.get, _CELL_KEYS)) for cell in result[key]])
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
        "fidelity",
        "Fidelity",
        shown,
        [draw_fidelity(result)],
        [describe_fidelity(result)],
        result["warnings"],
    )


def draw_fidelity(result: Result) -> Chart:
    """Draws each model's accuracy on generated questions against that on people's."""
    points: dict[str, list[Any]] = {}
    for key, mark in (("cells", ""), ("own_cells", " (apart)")):
        for cell in result[key]:
            point = (cell["real"], cell["generated"], cell["source"])
            points.setdefault(cell["model"] + mark, []).append(point)
    caption = (
        "Each point is one model on one source, with 95% intervals. On the diagonal, the generated "
        "questions give the same accuracy as people's."
    )
    return charts.draw_scatter(
        Chart("scatter", "Generated against real accuracy", caption),
        points,
        x="accuracy on the source's own questions",
        y="accuracy on generated questions",
    )


def meets_fidelity_aim(result: Result) -> bool | None:
    """Tells whether the grid is faithful, or None if too little was compared to say."""
    error, spearman = result["mean_absolute_error"], result["spearman"]
    if not (error and spearman):
        return None
    return spearman["value"] >= _GOOD_SPEARMAN and error["value"] <= _GOOD_ERROR


def describe_fidelity(result: Result) -> str:
    """Says how close accuracy on generated questions is to the real one, and if that will do."""
    if not (error := result["mean_absolute_error"]):
        return "Every model here made these pairs. Run the study with other models."
    text = f"Accuracy on generated questions is {format_interval(error)} points from the real one"
    if not (spearman := result["spearman"]):
        return f"{text}. There are too few different cells to rank."
    text += f", with a rank correlation of {format_interval(spearman, 2)}."
    aim = f"the aim of at most {_GOOD_ERROR} and at least {_GOOD_SPEARMAN}"
    if meets_fidelity_aim(result):
        return f"{text} That meets {aim}."
    return f"{text} That misses {aim}, so trust only the real drops."
