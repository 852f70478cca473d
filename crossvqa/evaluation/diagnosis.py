"""Which shift costs a model how much, with the checks that could show the finding false."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.data.splits import split_name
from crossvqa.evaluation import findings
from crossvqa.evaluation.exam import Item, Predictions
from crossvqa.evaluation.marking import Grid, Marking
from crossvqa.metrics.intervals import Estimate, intervals
from crossvqa.metrics.shift import attribute, mean_of

TWIN = "question_only"


def diagnosis(
    marking: Marking,
    name: str,
    model: str,
    home: str,
    others: Mapping[str, Predictions],
    half_width: float | None = None,
) -> dict[str, Any]:
    """Returns the keys that docs/diagnosis.md lists.

    Args:
        name, model: What the result is called, and the SPEC that gave its predictions.
        others: Other models' predictions on the same exam, by name.
        half_width: The interval, in points either way, for which to count the reviews needed.
    """
    exam, short = marking.exam, marking.short_of_reviews()
    sat_unfiltered = all(map(marking.asked, exam.unfiltered.values()))
    # Correcting only some splits would itself look like a shift.
    is_corrected = bool(marking.truth) and not short and sat_unfiltered
    measure = Marking.corrected if is_corrected else Marking.plain
    grid, real = measure(marking), _real_drops(marking, home)
    shift = attribute(grid, home)
    rivals = {other: dataclasses.replace(marking, predictions=p) for other, p in others.items()}
    if is_corrected:
        rivals = {n: r for n, r in rivals.items() if all(map(r.asked, exam.unfiltered.values()))}
    checks = {"one_mix": marking.one_mix(), "answerable": marking.answerable()}
    if TWIN in rivals:
        checks[TWIN] = measure(rivals[TWIN])
    if exam.filter_model and sat_unfiltered:
        checks["unfiltered"] = marking.unfiltered()
    if is_corrected:
        checks |= {"uncorrected": marking.plain(), "reviewed_only": marking.reviewed_only()}
    splits = {}
    for cell, items in (exam.unfiltered if is_corrected else exam.kept).items():
        splits[split_name(*cell)] = split = {
            "image_source": cell[0],
            "style": cell[1],
            **_counts(marking, items),
            "reviewed": sum(item.id in marking.truth for item in exam.unfiltered[cell]),
            "retained": exam.retained.get(cell, 100.0),
            "accuracy": grid.get(cell),
        }
        split["twinned"], split["consistency"] = marking.consistency(exam.kept[cell])
        if is_corrected and half_width:
            split["reviews_needed"] = marking.reviews_needed(cell, half_width)
    for source, found in real.items():
        generated = shift["by_source"].get(source, {}).get("total")
        found["excess"] = _minus(found["drop"], generated)
        if not exam.kept and source != home:
            parts = dict.fromkeys(("image", "language", "interaction"))
            shift["by_source"][source] = {"total": found["drop"], **parts}
    estimator = "prediction_powered" if is_corrected else "generated" if exam.kept else "real"
    result = intervals(
        {
            "name": name,
            "model": model,
            "rule": marking.rule,
            "estimator": estimator,
            "home": home,
            "filter_model": exam.filter_model,
            "splits": splits if exam.kept else real,
            "shift": shift,
            "consistency": mean_of(split["consistency"] for split in splits.values()),
            "real": real,
            "mix": marking.mix,
            "checks": {check: _view(found, home) for check, found in checks.items() if found},
            "comparisons": {
                other: _compare(grid, measure(rival), home) for other, rival in rivals.items()
            },
        }
    )
    lacking = [split_name(*cell) for cell in short] if marking.truth else []
    return result | {
        "findings": findings.findings(result),
        "warnings": findings.warnings(result, lacking, sat_unfiltered),
    }


def _counts(marking: Marking, items: Sequence[Item]) -> dict[str, Any]:
    return {
        "questions": len(items),
        "images": len({item.query.image_id for item in items}),
        "failed": len(items) - len(marking.answered(items)),
        "overlong": marking.overlong(items),
    }


def _real_drops(marking: Marking, home: str) -> dict[str, dict[str, Any]]:
    real = {source: items for source, items in marking.exam.real.items() if marking.asked(items)}
    accuracy = {source: marking.accuracy(items) for source, items in real.items()}
    return {
        source: {
            **_counts(marking, items),
            "accuracy": accuracy[source],
            "drop": None if source == home else _minus(accuracy.get(home), accuracy[source]),
        }
        for source, items in real.items()
    }


def _view(grid: Grid, home: str) -> dict[str, Any]:
    accuracy = {split_name(*cell): estimate for cell, estimate in grid.items()}
    return {"accuracy": accuracy, "shift": attribute(grid, home)}


def _compare(ours: Grid, theirs: Grid, home: str) -> dict[str, Any]:
    lead = {cell: ours[cell] - theirs[cell] for cell in ours if cell in theirs}
    return {"mean": mean_of(lead.values()), **_view(lead, home)}


def _minus(first: Estimate | None, second: Estimate | None) -> Estimate | None:
    return None if first is None or second is None else first - second
