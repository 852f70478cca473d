"""Which shift costs a model how much, with the checks that could show the finding false."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from crossvqa.data.splits import name_split
from crossvqa.diagnosis import caveats, findings, marking, slices
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.failures import compute_bounds
from crossvqa.diagnosis.question_set import Predictions, describe_left_out
from crossvqa.diagnosis.real_drop import NO_DROP, divide_real_drop
from crossvqa.diagnosis.scores import Grid, Scores
from crossvqa.metrics.intervals import Estimate, to_intervals
from crossvqa.metrics.shift import Cell, attribute_drop, average_known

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
    """Returns a model's diagnosis, with the keys that docs/diagnosis.md lists.

    Args:
        half_width: The interval, in points either way, for which to count the reviews needed.
    """
    asked, short, home = scores.question_set, scores.find_short_of_reviews(), model.home
    has_unfiltered = _has_unfiltered(scores)
    # Correcting only some splits would itself look like a shift.
    is_corrected = bool(scores.truth) and not short and has_unfiltered
    grid = _measure_grid(scores, is_corrected)
    real = _describe_real(scores, home, evidence, is_corrected)
    shift = attribute_drop(grid, home)
    for source, found in real.items():
        drop, total = found["drop"], shift["by_source"].get(source, {}).get("total")
        found["excess"] = None if drop is None or total is None else drop - total
        if not asked.kept and source != home:
            parts = {key: (found["parts"] or {}).get(key) for key in ("image", "language")}
            shift["by_source"][source] = {"total": drop, **parts, "interaction": None}
    compared = _compare_rivals(scores, grid, rivals, is_corrected)
    blind = compared.get(QUESTION_ONLY)
    checks = _measure_checks(
        scores, blind.theirs if blind and blind.home == home else {}, is_corrected
    )
    splits = _describe_splits(scores, grid, is_corrected, half_width)
    groups = {_name_split(cell): items for cell, items in asked.kept.items()}
    groups |= {f"the real questions of {source}": asked.real[source] for source in real}
    estimator = "generated" if splits else "real"
    result = to_intervals(
        {
            "name": model.name,
            "model": model.spec,
            "rule": marking.name_rules(scores.rules_used),
            "rules": scores.rules_used,
            "estimator": "prediction_powered" if is_corrected else estimator,
            "home": home,
            "filter_model": asked.filter_model,
            "splits": splits or real,
            "shift": shift,
            "consistency": average_known(split["consistency"] for split in splits.values()),
            "real": real,
            "bounds": compute_bounds(scores, home),
            "slices": slices.find_costliest(scores, groups),
            "mix": scores.mix,
            "checks": {name: _describe_grid(one, home) for name, one in checks.items() if one},
            "comparisons": {n: _describe_comparison(one, home) for n, one in compared.items()},
        }
    )
    lacking = list(map(_name_split, short)) if scores.truth else []
    is_chosen = scores.rule != scores.given_rule
    return result | {
        "left_out": {source: dict(counts) for source, counts in asked.left_out.items()},
        "findings": findings.list_findings(result),
        "warnings": [
            *marking.describe_rules(scores.rules_used, scores.is_wordy, is_chosen),
            *describe_left_out(asked.left_out),
            *caveats.list_caveats(result, asked, lacking, has_unfiltered),
        ],
    }


def _has_unfiltered(scores: Scores) -> bool:
    return all(map(scores.has_predictions, scores.question_set.unfiltered.values()))


def _measure_grid(scores: Scores, is_corrected: bool) -> Grid:
    return scores.measure_corrected() if is_corrected else scores.measure_plain()


def _measure_checks(scores: Scores, question_only: Grid, is_corrected: bool) -> dict[str, Grid]:
    """Returns the other views of the grid, which could show a finding false."""
    checks = {
        "one_mix": scores.measure_one_mix(),
        "answerable": scores.measure_answerable(),
        QUESTION_ONLY: question_only,
    }
    if scores.verdicts:
        unjudged = dataclasses.replace(scores, verdicts={})
        checks["without_judge"] = _measure_grid(unjudged, is_corrected)
    if scores.question_set.filter_model and _has_unfiltered(scores):
        checks["unfiltered"] = scores.measure_unfiltered()
    if is_corrected:
        checks["uncorrected"] = scores.measure_plain()
        checks["reviewed_only"] = scores.measure_reviewed()
    return checks


def _describe_real(
    scores: Scores, home: str, evidence: Evidence, is_corrected: bool
) -> dict[str, dict[str, Any]]:
    real = {}
    for source, items in scores.question_set.real.items():
        if not scores.has_predictions(items):
            continue
        found = None
        if source != home:
            found = divide_real_drop(scores, home, source, evidence, is_corrected)
        real[source] = {
            **scores.count_questions(items),
            "accuracy": scores.estimate_accuracy(items),
            **(found.describe() if found else NO_DROP),
            "kinds": slices.score_by_kind(scores, items),
        }
    return real


def _describe_splits(
    scores: Scores, grid: Grid, is_corrected: bool, half_width: float | None
) -> dict[str, dict[str, Any]]:
    question_set, splits = scores.question_set, {}
    for cell, items in (question_set.unfiltered if is_corrected else question_set.kept).items():
        splits[_name_split(cell)] = split = {
            "image_source": cell[0],
            "style": cell[1],
            **scores.count_questions(items),
            "reviewed": sum(item.id in scores.truth for item in question_set.unfiltered[cell]),
            "retained": question_set.retained.get(cell, 100.0),
            "accuracy": grid.get(cell),
            "kinds": slices.score_by_kind(scores, question_set.kept[cell]),
        }
        split["twinned"], split["consistency"] = scores.measure_consistency(question_set.kept[cell])
        if is_corrected and half_width:
            split["reviews_needed"] = scores.count_reviews_needed(cell, half_width)
    return splits


def _describe_grid(grid: Grid, home: str) -> dict[str, Any]:
    accuracy = {_name_split(cell): estimate for cell, estimate in grid.items()}
    return {"accuracy": accuracy, "shift": attribute_drop(grid, home)}


class _Comparison(NamedTuple):
    """Two models' accuracies under one rule. `home` is the rival's."""

    home: str
    ours: Grid
    theirs: Grid
    rule: str
    real_leads: dict[str, Estimate]


def _compare_rivals(
    scores: Scores, grid: Grid, rivals: Mapping[str, Rival], is_corrected: bool
) -> dict[str, _Comparison]:
    """`grid` is that of `scores`, and serves unless a comparison marks them otherwise."""
    compared = {}
    for name, rival in rivals.items():
        theirs = dataclasses.replace(scores, predictions=rival.predictions, verdicts={})
        if is_corrected and not _has_unfiltered(theirs):
            continue
        ours, theirs = scores.align_with(theirs)
        compared[name] = _Comparison(
            home=rival.home,
            ours=grid if ours is scores else _measure_grid(ours, is_corrected),
            theirs=_measure_grid(theirs, is_corrected),
            rule=marking.name_rules(ours.rules_used),
            real_leads=_measure_real_leads(ours, theirs),
        )
    return compared


def _measure_real_leads(ours: Scores, theirs: Scores) -> dict[str, Estimate]:
    leads = {}
    for source, items in ours.question_set.real.items():
        if ours.has_predictions(items) and theirs.has_predictions(items):
            first, second = ours.estimate_accuracy(items), theirs.estimate_accuracy(items)
            if first is not None and second is not None:
                leads[source] = first - second
    return leads


def _describe_comparison(both: _Comparison, home: str) -> dict[str, Any]:
    """Each model's drops are from its own home, so those of two homes cannot be subtracted."""
    lead = {cell: both.ours[cell] - both.theirs[cell] for cell in both.ours if cell in both.theirs}
    found = {
        "home": both.home,
        "rule": both.rule,
        "mean": average_known(lead.values()),
        **_describe_grid(lead, home),
        "real": both.real_leads,
    }
    return found if both.home == home else found | {"shift": attribute_drop({}, home)}


def _name_split(cell: Cell) -> str:
    source, style = cell
    return name_split(source, style)
