"""`report`: gathers what a run holds into one page."""

import logging
from collections.abc import Mapping
from typing import Any

from crossvqa import paths, storage
from crossvqa.evaluation.diagnosis import TWIN
from crossvqa.evaluation.marking import Marking
from crossvqa.paths import PathLike
from crossvqa.pipeline import results
from crossvqa.pipeline.finished import FinishedRun
from crossvqa.report import charts, diagnosis_tables, gallery, make_up, page, review_tables, studies
from crossvqa.report.section import Section

_log = logging.getLogger(__name__)


def write_report(run: PathLike) -> str:
    """Writes `run/report.html`, and its tables and figures under `run/report`.

    Each model's diagnosis is worked out anew from its predictions and the latest verdicts.

    Returns:
        The page's path.
    """
    _log.info("Writing the report")
    finished = FinishedRun(run)
    stored = results.stored_sittings(finished)
    # A model that the user brought leads.
    names = sorted(stored, key=lambda name: (name == TWIN, name == "classifier"))
    diagnoses = {name: results.diagnosed(finished, stored[name], stored) for name in names}
    sections = [_diagnosis(result) for name, result in diagnoses.items() if name != TWIN]
    if tables := review_tables.of(finished.review_tables()):
        sections.append(Section("review", "The review", tables))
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
    described = make_up.describe(finished.grid, styles, rows.get("I2QA", {}))
    sections.append(Section("splits", "The splits", *described))
    sections += [studies.section(name, result) for name, result in studied.items()]
    markings = {n: Marking(finished.exam, stored[n].predictions, stored[n].rule) for n in names}
    shown = {
        "cards": gallery.cards(finished.exam, markings),
        "limit": gallery.PICTURES_PER_SOURCE,
        "splits": list(finished.summary["splits"]),
        "models": names,
    }
    return str(page.write(finished.folder, sections, shown))


def _diagnosis(result: Mapping[str, Any]) -> Section:
    drops = {
        label: {source: parts[key] for source, parts in result["shift"]["by_source"].items()}
        for key, label in (("image", "pictures"), ("language", "questions"))
    }
    title = f"Points lost from {result['home']}"
    figures = [charts.bars("shift", title, drops, "points")] if drops["pictures"] else []
    tables, name = diagnosis_tables.of(result), result["name"]
    return Section(f"model_{name}", name, tables, figures, result["findings"], result["warnings"])
