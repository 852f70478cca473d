"""`report`: gathers what a run holds into one page."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.report import (
    comparison,
    composition,
    correctness,
    diagnosis_tables,
    files,
    gallery,
    page,
    review_tables,
    studies,
    summary,
    trust,
)
from crossvqa.report.section import Section
from crossvqa.review.verdicts import Outcome, by_question
from crossvqa.runs import inputs, results
from crossvqa.runs.finished import FinishedRun, open_run
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike

_log = logging.getLogger(__name__)

Result = Mapping[str, Any]


def write_report(run: PathLike) -> str:
    """Writes `run/report.html`, and its tables and figures under `run/report`.

    Each model's diagnosis is worked out anew from its predictions and the latest verdicts.

    Args:
        run: What `run`, `generate` or `diagnose` wrote.

    Returns:
        The page's path.
    """
    _log.info("Writing the report")
    finished = open_run(run)
    stored = results.read_current_answers(finished)
    # A model that the user brought leads.
    names = sorted(stored, key=lambda name: (name == QUESTION_ONLY, name == "classifier"))
    diagnose = functools.partial(results.compute_diagnosis, finished.question_set, finished.truth)
    sampler = results.open_sampler(finished)
    diagnoses = {n: paths.hide_folders(diagnose(stored[n], stored, sampler)) for n in names}
    scores = {name: stored[name].scores(finished.question_set) for name in names}
    studied = paths.hide_folders(inputs.read_studies(finished))
    of_models = [_diagnosis(result) for name, result in diagnoses.items() if name != QUESTION_ONLY]
    of_run = list(_sections(finished, studied))
    text = page.html(
        finished.folder.name,
        # The first screen has each model's figure.
        [*(dataclasses.replace(section, charts=()) for section in of_models), *of_run],
        models={
            name: _first_screen(result, scores[name].question_set, finished, studied)
            for name, result in diagnoses.items()
        },
        comparison={
            "plots": comparison.plots(diagnoses),
            "differences": comparison.differences(diagnoses),
        },
        gallery=gallery.of(finished.question_set, scores, _reviews(finished)),
    )
    compared = [comparison.section(diagnoses)] if len(names) > 1 else []
    with storage.lock(finished.folder, wait=True):
        return str(files.write(finished.folder, text, [*of_models, *compared, *of_run]))


def _first_screen(
    result: Result, asked: QuestionSet, run: FinishedRun, studied: Mapping[str, Result]
) -> dict[str, Any]:
    asked = dataclasses.replace(asked, chat_models=paths.hide_folders(asked.chat_models))
    checks = trust.checks(result, asked, studied.get("fidelity"))
    return {
        "home": result["home"],
        "plot": summary.plot(result),
        "findings": result["findings"],
        "method": summary.method(result, asked, paths.hide_folders(run.summary.get("writer"))),
        "checks": checks,
        "verdict": trust.verdict(checks),
    }


def _diagnosis(result: Result) -> Section:
    name, tables, figures = result["name"], diagnosis_tables.of(result), summary.figures(result)
    title = f"Results of {name}"
    return Section(f"model_{name}", title, tables, figures, result["findings"], result["warnings"])


def _sections(run: FinishedRun, studied: Mapping[str, Result]) -> Iterator[Section]:
    if tables := review_tables.of(run.tabulate_reviews()):
        yield Section("review", "The review", tables)
    yield from correctness.sections({s.name: paths.hide_folders(s.summary()) for s in run.grid})
    if run.grid:
        rows = {row["name"]: row for row in studied.get("generator", {}).get("rows", ())}
        styles = {
            style: [example.question for example in run.training_questions(style)]
            for style in run.summary["styles"]
        }
        described = composition.describe(run.grid, styles, rows.get("I2QA", {}))
        yield Section("splits", "The splits", *described)
    yield from (studies.section(name, result) for name, result in studied.items())


def _reviews(run: FinishedRun) -> gallery.Reviews:
    people = by_question(verdict for verdict in run.store.verdicts() if not verdict.is_models)
    reviewed = (item for item in run.question_set.items if item.id in people)
    return {i.id: dataclasses.astuple(Outcome.of(i.answers, people[i.id])) for i in reviewed}
