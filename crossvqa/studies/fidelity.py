"""Sets accuracy on generated questions beside that on the sources' own, for the same images."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from crossvqa.chat.specs import find_family, find_kind
from crossvqa.diagnosis import marking
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError, list_some
from crossvqa.metrics.accuracy import CHAT
from crossvqa.metrics.intervals import to_intervals
from crossvqa.metrics.shift import measure_agreement
from crossvqa.runs.finished import FinishedRun

_FEW_MODELS = 4


@dataclasses.dataclass(frozen=True)
class PanelModel:
    """A model whose two accuracies are compared, and its answers."""

    spec: str
    predictions: Predictions


def study_fidelity(
    run: FinishedRun, questions: QuestionSet, panel: Mapping[str, PanelModel], rule: str | None
) -> dict[str, Any]:
    """Returns the keys that `crossvqa.study` lists."""
    makers = {*questions.chat_models.values(), *filter(None, [questions.filter_model])}
    cells, own_cells, unanswered = list[dict[str, Any]](), list[dict[str, Any]](), []
    is_wordy = any(Scores(questions, one.predictions, rule).is_wordy for one in panel.values())
    shared = rule or (CHAT if is_wordy else None)
    used = marking.count_rules([item.to_question() for item in questions.items], shared)
    for name, model in panel.items():
        scores = Scores(questions, model.predictions, shared)
        is_maker = _name_weights(model.spec) in map(_name_weights, makers)
        for source in questions.real:
            if cell := _measure_cell(scores, questions, source):
                (own_cells if is_maker else cells).append({"model": name, "source": source} | cell)
            else:
                unanswered.append(f"{name} on {source}")
    warnings = list(marking.describe_rules(used, is_wordy, shared != rule))
    counted = {cell["model"] for cell in cells}
    if kin := [
        n for n in panel if n in counted and find_family(panel[n].spec) in map(find_family, makers)
    ]:
        warnings.append(
            f"Of the writer's or checker's family, and counted all the same: {list_some(kin)}."
        )
    if len(counted) < _FEW_MODELS:
        warnings.append(
            f"Under {_FEW_MODELS} models count, so the rank correlation is mostly that of the "
            "sources."
        )
    if left_out := [name for name in run.question_set.real if name not in questions.real]:
        warnings.append(f"Left out, with no split in their own style: {list_some(left_out)}.")
    if unanswered:
        warnings.append(f"Left out, with no answers: {list_some(unanswered)}.")
    if failed := sum(cell["failed"] for cell in (*cells, *own_cells)):
        warnings.append(f"Questions that could not be asked widen the intervals: {failed:,}.")
    return {
        "home": run.summary["home"],
        "rule": marking.name_rules(used),
        "writer": run.summary["writer"],
        "cells": to_intervals(cells),
        **_measure_agreement(cells),
        "by_source": {
            s: _measure_agreement([c for c in cells if c["source"] == s]) for s in questions.real
        },
        "own_cells": to_intervals(own_cells),
        "own": _measure_agreement(own_cells),
        "warnings": warnings,
    }


def select_questions(run: FinishedRun, max_images: int | None) -> QuestionSet:
    """Returns each source's split in its own style and its own questions, on their shared images.

    An image for which the writer failed counts, or the failure would not show.
    """
    if any(split.is_reworded for split in run.grid):
        raise InputError(
            f"{run.folder}: its pairs reword the very questions that they would be compared with, "
            "so the study can show nothing"
        )
    whole, kept, real = run.question_set.select(run.summary["home"], max_images), {}, {}
    for split in run.grid:
        name = split.manifest["image_source"]
        if name == split.manifest["style"] and name in whole.real:
            both = split.read_image_ids() & {item.query.image_id for item in whole.real[name]}
            if generated := [
                item for item in whole.kept[name, name] if item.query.image_id in both
            ]:
                kept[name, name] = generated
                real[name] = [item for item in whole.real[name] if item.query.image_id in both]
    if not kept:
        raise InputError(
            f"{run.folder}: no source has both generated questions in its own style and answered "
            "questions of its own on held-out images, so there is nothing to compare"
        )
    return dataclasses.replace(whole, kept=kept, unfiltered=kept, real=real)


def _measure_cell(scores: Scores, questions: QuestionSet, source: str) -> dict[str, Any] | None:
    """Returns a model's accuracy on a source's two sides, or None if either has no answer."""
    sides = {"generated": questions.kept[source, source], "real": questions.real[source]}
    cell: dict[str, Any] = {side: scores.estimate_accuracy(own) for side, own in sides.items()}
    if any(accuracy is None for accuracy in cell.values()):
        return None
    cell |= {f"{side}_questions": len(scores.select_answered(own)) for side, own in sides.items()}
    cell["failed"] = sum(len(own) - len(scores.select_answered(own)) for own in sides.values())
    cell["error"] = cell["generated"] - cell["real"]
    return cell


def _measure_agreement(cells: list[dict[str, Any]]) -> dict[str, Any]:
    return measure_agreement(
        [cell["generated"] for cell in cells], [cell["real"] for cell in cells]
    )


def _name_weights(spec: str) -> str:
    """Returns one name for the same published weights, whichever back end runs them."""
    if find_kind(spec).is_local:
        spec = f"local:{spec.partition(':')[2]}"
    return spec.rstrip("/").removeprefix("py:")
