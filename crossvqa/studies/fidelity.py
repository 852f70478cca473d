"""Sets accuracy on generated questions beside that on the sources' own, for the same images."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from crossvqa.chat.specs import find_family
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
    spec: str
    predictions: Predictions


def compared_questions(run: FinishedRun, max_images: int | None) -> QuestionSet:
    """Each source's split in its own style, and its own questions, on the images that both have.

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


def study_fidelity(
    run: FinishedRun, questions: QuestionSet, panel: Mapping[str, PanelModel], rule: str | None
) -> dict[str, Any]:
    """Returns the keys that docs/fidelity.md lists."""
    makers = {*questions.chat_models.values(), *filter(None, [questions.filter_model])}
    cells, own_cells, unanswered = list[dict[str, Any]](), list[dict[str, Any]](), []
    is_wordy = any(Scores(questions, one.predictions, rule).is_wordy for one in panel.values())
    shared = rule or (CHAT if is_wordy else None)
    used = marking.count_rules([item.question() for item in questions.items], shared)
    for name, model in panel.items():
        scores = Scores(questions, model.predictions, shared)
        is_maker = _weights(model.spec) in map(_weights, makers)
        for source, real in questions.real.items():
            sides = {"generated": questions.kept[source, source], "real": real}
            cell: dict[str, Any] = {side: scores.accuracy(own) for side, own in sides.items()}
            if any(accuracy is None for accuracy in cell.values()):
                unanswered.append(f"{name} on {source}")
                continue
            cell |= {
                f"{side}_questions": len(scores.select_answered(own)) for side, own in sides.items()
            }
            cell["failed"] = sum(
                len(own) - len(scores.select_answered(own)) for own in sides.values()
            )
            cell["error"] = cell["generated"] - cell["real"]
            (own_cells if is_maker else cells).append({"model": name, "source": source} | cell)
    result = {
        "home": run.summary["home"],
        "rule": marking.name_rules(used),
        "writer": run.summary["writer"],
        "cells": to_intervals(cells),
        **_agreement(cells),
        "by_source": {
            s: _agreement([c for c in cells if c["source"] == s]) for s in questions.real
        },
        "own_cells": to_intervals(own_cells),
        "own": _agreement(own_cells),
    }
    counted = {cell["model"] for cell in cells}
    kin = [
        n for n in panel if n in counted and find_family(panel[n].spec) in map(find_family, makers)
    ]
    left_out = [name for name in run.question_set.real if name not in questions.real]
    failed = sum(cell["failed"] for cell in (*cells, *own_cells))
    notes = {
        f"Of the writer's or checker's family, and counted all the same: {list_some(kin)}.": kin,
        f"Under {_FEW_MODELS} models count, so the rank correlation is mostly that of the "
        "sources.": len(counted) < _FEW_MODELS,
        f"Left out, with no split in their own style: {list_some(left_out)}.": left_out,
        f"Left out, with no answers: {list_some(unanswered)}.": unanswered,
        f"Questions that could not be asked widen the intervals: {failed:,}.": failed,
    }
    return result | {
        "warnings": [
            *marking.describe_rules(used, is_wordy, shared != rule),
            *(note for note, holds in notes.items() if holds),
        ]
    }


def _agreement(cells: list[dict[str, Any]]) -> dict[str, Any]:
    return measure_agreement(
        [cell["generated"] for cell in cells], [cell["real"] for cell in cells]
    )


def _weights(spec: str) -> str:
    """`flax:` and `hf:` run the same model."""
    return spec.replace("flax:", "hf:", 1).rstrip("/").removeprefix("py:")
