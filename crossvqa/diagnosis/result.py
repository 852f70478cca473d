"""Which shift costs a model how much, with the checks that could show the finding false."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from crossvqa.data.splits import name_split
from crossvqa.diagnosis import caveats, findings, left_out, slices, wordiness
from crossvqa.diagnosis.bounds import bounds
from crossvqa.diagnosis.question_set import Predictions
from crossvqa.diagnosis.real_drop import NO_DROP, Evidence, divide_real_drop
from crossvqa.diagnosis.scores import Grid, Scores
from crossvqa.metrics.intervals import Estimate, to_intervals
from crossvqa.metrics.shift import attribute_drop, average_known

QUESTION_ONLY = "question_only"


class Model(NamedTuple):
    """What a result is called, the SPEC that gave its predictions, and that model's home."""

    name: str
    spec: str
    home: str


class Rival(NamedTuple):
    """Another model's answers to the same questions."""

    predictions: Predictions
    home: str


def diagnose_scores(
    model: Model,
    scores: Scores,
    evidence: Evidence,
    rivals: Mapping[str, Rival],
    half_width: float | None = None,
) -> dict[str, Any]:
    """Returns the keys that docs/diagnosis.md lists.

    Args:
        half_width: The interval, in points either way, for which to count the reviews needed.
    """
    question_set, short, home = scores.question_set, scores.short_of_reviews(), model.home
    has_unfiltered = all(map(scores.asked, question_set.unfiltered.values()))
    # Correcting only some splits would itself look like a shift.
    is_corrected = bool(scores.truth) and not short and has_unfiltered
    measure = Scores.corrected if is_corrected else Scores.plain
    shift = attribute_drop(grid := measure(scores), home)
    real = _describe_real(scores, home, evidence, is_corrected)
    for source, found in real.items():
        drop, total = found["drop"], shift["by_source"].get(source, {}).get("total")
        found["excess"] = None if drop is None or total is None else drop - total
        if not question_set.kept and source != home:
            parts = {key: (found["parts"] or {}).get(key) for key in ("image", "language")}
            shift["by_source"][source] = {"total": drop, **parts, "interaction": None}
    compared = {}
    for name, rival in rivals.items():
        theirs = dataclasses.replace(scores, predictions=rival.predictions, verdicts={})
        if not is_corrected or all(map(theirs.asked, question_set.unfiltered.values())):
            compared[name] = _side_by_side(scores, grid, theirs, measure)
    checks = {"one_mix": scores.one_mix(), "answerable": scores.answerable()}
    if QUESTION_ONLY in compared and rivals[QUESTION_ONLY].home == home:
        checks[QUESTION_ONLY] = compared[QUESTION_ONLY].theirs
    if scores.verdicts:
        checks["without_judge"] = measure(dataclasses.replace(scores, verdicts={}))
    if question_set.filter_model and has_unfiltered:
        checks["unfiltered"] = scores.unfiltered()
    if is_corrected:
        checks |= {"uncorrected": scores.plain(), "reviewed_only": scores.reviewed_only()}
    splits = _describe_splits(scores, grid, is_corrected, half_width)
    groups = {name_split(*cell): items for cell, items in question_set.kept.items()}
    groups |= {f"the real questions of {source}": question_set.real[source] for source in real}
    estimator = "prediction_powered" if is_corrected else "generated" if splits else "real"
    result = to_intervals(
        {
            "name": model.name,
            "model": model.spec,
            "rule": wordiness.rule_name(scores.rules_used),
            "rules": scores.rules_used,
            "estimator": estimator,
            "home": home,
            "filter_model": question_set.filter_model,
            "splits": splits or real,
            "shift": shift,
            "consistency": average_known(split["consistency"] for split in splits.values()),
            "real": real,
            "bounds": bounds(scores, home),
            "slices": slices.costliest(scores, groups),
            "mix": scores.mix,
            "checks": {check: _view(found, home) for check, found in checks.items() if found},
            "comparisons": {n: _compare(c, home, rivals[n].home) for n, c in compared.items()},
        }
    )
    lacking = [name_split(*cell) for cell in short] if scores.truth else []
    return result | {
        "left_out": {source: dict(counts) for source, counts in question_set.left_out.items()},
        "findings": findings.findings(result),
        "warnings": [
            *wordiness.notes(scores.rules_used, scores.is_wordy, scores.rule != scores.given_rule),
            *left_out.notes(question_set.left_out),
            *caveats.warnings(result, question_set, lacking, has_unfiltered),
        ],
    }


def _describe_real(
    scores: Scores, home: str, evidence: Evidence, is_corrected: bool
) -> dict[str, dict[str, Any]]:
    real = {}
    for source, items in scores.question_set.real.items():
        if scores.asked(items):
            found = source != home and divide_real_drop(
                scores, home, source, evidence, is_corrected
            )
            real[source] = {
                **scores.counts(items),
                "accuracy": scores.accuracy(items),
                **(found.describe() if found else NO_DROP),
                "kinds": slices.by_kind(scores, items),
            }
    return real


def _describe_splits(
    scores: Scores, grid: Grid, is_corrected: bool, half_width: float | None
) -> dict[str, dict[str, Any]]:
    question_set, splits = scores.question_set, {}
    for cell, items in (question_set.unfiltered if is_corrected else question_set.kept).items():
        splits[name_split(*cell)] = split = {
            "image_source": cell[0],
            "style": cell[1],
            **scores.counts(items),
            "reviewed": sum(item.id in scores.truth for item in question_set.unfiltered[cell]),
            "retained": question_set.retained.get(cell, 100.0),
            "accuracy": grid.get(cell),
            "kinds": slices.by_kind(scores, question_set.kept[cell]),
        }
        split["twinned"], split["consistency"] = scores.consistency(question_set.kept[cell])
        if is_corrected and half_width:
            split["reviews_needed"] = scores.reviews_needed(cell, half_width)
    return splits


def _view(grid: Grid, home: str) -> dict[str, Any]:
    accuracy = {name_split(*cell): estimate for cell, estimate in grid.items()}
    return {"accuracy": accuracy, "shift": attribute_drop(grid, home)}


class _Compared(NamedTuple):
    ours: Grid
    theirs: Grid
    rule: str
    real_leads: dict[str, Estimate]


def _side_by_side(
    scores: Scores, grid: Grid, rival: Scores, measure: Callable[[Scores], Grid]
) -> _Compared:
    """`grid` is that of `scores`, and serves unless the comparison marks them otherwise."""
    ours, theirs = scores.beside(rival)
    rule = wordiness.rule_name(ours.rules_used)
    leads = {}
    for source, items in scores.question_set.real.items():
        first, second = ours.accuracy(items), theirs.accuracy(items)
        if first is not None and second is not None and ours.asked(items) and theirs.asked(items):
            leads[source] = first - second
    return _Compared(grid if ours is scores else measure(ours), measure(theirs), rule, leads)


def _compare(both: _Compared, home: str, their_home: str) -> dict[str, Any]:
    """Each model's drops are from its own home, so those of two homes cannot be subtracted."""
    ours, theirs, rule, real = both
    lead = {cell: ours[cell] - theirs[cell] for cell in ours if cell in theirs}
    found = {
        "home": their_home,
        "rule": rule,
        "mean": average_known(lead.values()),
        **_view(lead, home),
    }
    found["real"] = real
    return found if their_home == home else found | {"shift": attribute_drop({}, home)}
