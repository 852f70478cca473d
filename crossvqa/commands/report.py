"""`report`: gathers what a run holds into one page."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.report import (
    composition,
    correctness,
    diagnosis_tables,
    first_screen,
    gallery,
    page,
    plots,
    review_tables,
    studies,
    trust,
)
from crossvqa.report.section import Section
from crossvqa.review.verdicts import Consensus, group_peoples_verdicts
from crossvqa.runs import inputs, results
from crossvqa.runs.finished import FinishedRun, open_run
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike

Result = Mapping[str, Any]

_log = logging.getLogger(__name__)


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
    whole = {name: diagnose(stored[name], stored, sampler) for name in names}
    diagnoses, review = paths.hide_folders(whole), finished.tabulate_reviews()
    scores = {name: stored[name].compute_scores(finished.question_set) for name in names}
    studied = paths.hide_folders(inputs.read_studies(finished))
    of_models = {name: _build_model_section(result) for name, result in diagnoses.items()}
    details = [section for name, section in of_models.items() if name != QUESTION_ONLY]
    of_run = list(_build_run_sections(finished, studied, review))
    compared = [plots.build_comparison_section(diagnoses)] if len(names) > 1 else []
    text = page.render_page(
        finished.folder.name,
        # The first screen has each model's figure.
        [*(dataclasses.replace(section, charts=()) for section in details), *of_run],
        models={
            name: _describe_model(result, scores[name].question_set, finished, studied, review)
            for name, result in diagnoses.items()
        },
        comparison={
            "plots": plots.plot_comparison(diagnoses),
            "tables": [table for section in compared for table in section.tables],
            "differences": plots.describe_differences(diagnoses),
        },
        gallery=gallery.build_gallery(
            finished.question_set, scores, whole, _read_reviews(finished)
        ),
    )
    with storage.lock(finished.folder, wait=True):
        sections = [*of_models.values(), *compared, *of_run]
        return str(page.write_files(finished.folder, text, sections))


def _describe_model(
    result: Result, asked: QuestionSet, run: FinishedRun, studied: Result, review: Result
) -> dict[str, Any]:
    """Returns what the page's first screen says of one model."""
    asked = dataclasses.replace(asked, chat_models=paths.hide_folders(asked.chat_models))
    checks = trust.run_checks(result, asked, studied.get("fidelity"), review["splits"])
    return {
        "home": result["home"],
        "plot": plots.plot_drops(result),
        **first_screen.describe_finding(result),
        "method": trust.describe_method(
            result, asked, paths.hide_folders(run.summary.get("writer"))
        ),
        "checks": checks,
        "verdict": trust.reach_verdict(checks),
    }


def _build_model_section(result: Result) -> Section:
    return Section(
        name=f"model_{result['name']}",
        title=f"Results of {result['name']}",
        tables=diagnosis_tables.build_tables(result),
        charts=plots.draw_drops(result),
        findings=result["findings"],
        notes=result["warnings"],
    )


def _build_run_sections(run: FinishedRun, studied: Result, review: Result) -> Iterator[Section]:
    if tables := review_tables.build_tables(review):
        yield Section("review", "The review", tables)
    yield from correctness.build_sections(
        {s.name: paths.hide_folders(s.summarize()) for s in run.grid}
    )
    if run.grid:
        rows = {row["name"]: row for row in studied.get("generator", {}).get("rows", ())}
        styles = {
            style: [example.question for example in run.read_training_questions(style)]
            for style in run.summary["styles"]
        }
        yield composition.build_section(run.grid, styles, rows.get("I2QA", {}))
    yield from (studies.build_section(name, result) for name, result in studied.items())


def _read_reviews(run: FinishedRun) -> gallery.Reviews:
    people = group_peoples_verdicts(run.store.read_verdicts())
    reviewed = (item for item in run.question_set.items if item.id in people)
    return {
        i.id: dataclasses.astuple(Consensus.from_verdicts(i.answers, people[i.id]))
        for i in reviewed
    }
