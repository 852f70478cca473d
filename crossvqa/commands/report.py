"""`report`: gathers what a run holds into one page."""

import logging
from collections.abc import Mapping
from typing import Any

from crossvqa.evaluation.diagnosis import QUESTION_ONLY
from crossvqa.report import (
    charts,
    composition,
    correctness,
    diagnosis_tables,
    gallery,
    page,
    review_tables,
    studies,
)
from crossvqa.report.section import Section
from crossvqa.runs import results
from crossvqa.runs.generated import open_run
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike

_log = logging.getLogger(__name__)


def write_report(run: PathLike) -> str:
    """Writes `run/report.html`, and its tables and figures under `run/report`.

    Each model's diagnosis is worked out anew from its predictions and the latest verdicts.

    Returns:
        The page's path.
    """
    _log.info("Writing the report")
    finished = open_run(run)
    stored = results.current_answers(finished)
    # A model that the user brought leads.
    names = sorted(stored, key=lambda name: (name == QUESTION_ONLY, name == "classifier"))
    diagnoses = {
        name: results.diagnosed(finished.question_set, finished.truth, stored[name], stored)
        for name in names
    }
    sections = [_diagnosis(result) for name, result in diagnoses.items() if name != QUESTION_ONLY]
    if tables := review_tables.of(finished.review_tables()):
        sections.append(Section("review", "The review", tables))
    sections += correctness.sections({split.name: split.summary() for split in finished.grid})
    studied = {
        folder.name: result
        for folder in paths.matching(finished.folder / "studies")
        if (result := storage.read_manifest(folder / "results.json"))
    }
    rows = {row["name"]: row for row in studied.get("generator", {}).get("rows", ())}
    styles = {
        style: [example.question for example in finished.training_questions(style)]
        for style in finished.summary["styles"]
    }
    described = composition.describe(finished.grid, styles, rows.get("I2QA", {}))
    sections.append(Section("splits", "The splits", *described))
    sections += [studies.section(name, result) for name, result in studied.items()]
    scores = {name: stored[name].scores(finished.question_set) for name in names}
    shown = {
        "cards": gallery.cards(finished.question_set, scores),
        "limit": gallery.IMAGES_PER_SOURCE,
        "splits": list(finished.summary["splits"]),
        "models": names,
    }
    with storage.locked(finished.folder):
        return str(page.write(finished.folder, sections, shown))


def _diagnosis(result: Mapping[str, Any]) -> Section:
    drops = {
        label: {source: parts[key] for source, parts in result["shift"]["by_source"].items()}
        for key, label in (("image", "images"), ("language", "questions"))
    }
    real = {name: one["parts"] for name, one in result["real"].items() if one["parts"]}
    for part in ("both", "answerability", "unexplained"):
        if found := {name: parts[part] for name, parts in real.items() if part in parts}:
            drops[part] = found
    title = f"Points lost from {result['home']}"
    figures = [charts.bars("shift", title, drops, "points")] if drops["images"] else []
    tables, name = diagnosis_tables.of(result), result["name"]
    return Section(f"model_{name}", name, tables, figures, result["findings"], result["warnings"])
