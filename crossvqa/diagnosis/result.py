"""Which shift costs a model how much, with the checks that could show the finding false."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from crossvqa.data.splits import split_name
from crossvqa.diagnosis import caveats, findings, left_out, slices, wordiness
from crossvqa.diagnosis.bounds import bounds
from crossvqa.diagnosis.question_set import Predictions
from crossvqa.diagnosis.real_drop import real_drops
from crossvqa.diagnosis.scores import Grid, Scores
from crossvqa.metrics.intervals import intervals
from crossvqa.metrics.shift import attribute, mean_of

QUESTION_ONLY = "question_only"


def diagnosis(
    scores: Scores,
    name: str,
    model: str,
    home: str,
    others: Mapping[str, Predictions],
    half_width: float | None = None,
    homes: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Returns the keys that docs/diagnosis.md lists.

    Args:
        name, model: What the result is called, and the SPEC that gave its predictions.
        others: Other models' predictions on the same question_set, by name.
        half_width: The interval, in points either way, for which to count the reviews needed.
        homes: Those of the other models, by name. By default they share this one's.
    """
    homes = {**dict.fromkeys(others, home), **(homes or {})}
    question_set, short = scores.question_set, scores.short_of_reviews()
    has_unfiltered = all(map(scores.asked, question_set.unfiltered.values()))
    # Correcting only some splits would itself look like a shift.
    is_corrected = bool(scores.truth) and not short and has_unfiltered
    measure = Scores.corrected if is_corrected else Scores.plain
    shift = attribute(grid := measure(scores), home)
    real = real_drops(scores, home, shift["by_source"])
    rivals = {n: dataclasses.replace(scores, predictions=p, verdicts={}) for n, p in others.items()}
    if is_corrected:
        rivals = {
            n: r for n, r in rivals.items() if all(map(r.asked, question_set.unfiltered.values()))
        }
    compared = {n: _side_by_side(scores, grid, rival, measure) for n, rival in rivals.items()}
    checks = {"one_mix": scores.one_mix(), "answerable": scores.answerable()}
    if QUESTION_ONLY in rivals and homes[QUESTION_ONLY] == home:
        checks[QUESTION_ONLY] = compared[QUESTION_ONLY].theirs
    if scores.verdicts:
        checks["without_judge"] = measure(dataclasses.replace(scores, verdicts={}))
    if question_set.filter_model and has_unfiltered:
        checks["unfiltered"] = scores.unfiltered()
    if is_corrected:
        checks |= {"uncorrected": scores.plain(), "reviewed_only": scores.reviewed_only()}
    splits = {}
    for cell, items in (question_set.unfiltered if is_corrected else question_set.kept).items():
        splits[split_name(*cell)] = split = {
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
    groups = {split_name(*cell): items for cell, items in question_set.kept.items()}
    for source, found in real.items():
        groups[f"the real questions of {source}"] = question_set.real[source]
        found["kinds"] = slices.by_kind(scores, question_set.real[source])
        if not question_set.kept and source != home:
            parts = dict.fromkeys(("image", "language", "interaction"))
            shift["by_source"][source] = {"total": found["drop"], **parts}
    estimator = (
        "prediction_powered" if is_corrected else "generated" if question_set.kept else "real"
    )
    result = intervals(
        {
            "name": name,
            "model": model,
            "rule": wordiness.rule_name(scores.rules_used),
            "rules": scores.rules_used,
            "estimator": estimator,
            "home": home,
            "filter_model": question_set.filter_model,
            "splits": splits if question_set.kept else real,
            "shift": shift,
            "consistency": mean_of(split["consistency"] for split in splits.values()),
            "real": real,
            "bounds": bounds(scores, home),
            "slices": slices.costliest(scores, groups),
            "mix": scores.mix,
            "checks": {check: _view(found, home) for check, found in checks.items() if found},
            "comparisons": {n: _compare(both, home, homes[n]) for n, both in compared.items()},
        }
    )
    lacking = [split_name(*cell) for cell in short] if scores.truth else []
    return result | {
        "left_out": {source: dict(counts) for source, counts in question_set.left_out.items()},
        "findings": findings.findings(result),
        "warnings": [
            *wordiness.notes(scores.rules_used, scores.is_wordy, scores.rule != scores.given_rule),
            *left_out.notes(question_set.left_out),
            *caveats.of_grid(result, question_set),
            *caveats.warnings(result, lacking, has_unfiltered, question_set.is_reworded),
        ],
    }


def _view(grid: Grid, home: str) -> dict[str, Any]:
    accuracy = {split_name(*cell): estimate for cell, estimate in grid.items()}
    return {"accuracy": accuracy, "shift": attribute(grid, home)}


class _Compared(NamedTuple):
    ours: Grid
    theirs: Grid
    rule: str


def _side_by_side(
    scores: Scores, grid: Grid, rival: Scores, measure: Callable[[Scores], Grid]
) -> _Compared:
    """`grid` is that of `scores`, and serves unless the comparison marks them otherwise."""
    ours, theirs = scores.beside(rival)
    rule = wordiness.rule_name(ours.rules_used)
    return _Compared(grid if ours is scores else measure(ours), measure(theirs), rule)


def _compare(both: _Compared, home: str, their_home: str) -> dict[str, Any]:
    """Each model's drops are from its own home, so those of two homes cannot be subtracted."""
    ours, theirs, rule = both
    lead = {cell: ours[cell] - theirs[cell] for cell in ours if cell in theirs}
    found = {"home": their_home, "rule": rule, "mean": mean_of(lead.values()), **_view(lead, home)}
    return found if their_home == home else found | {"shift": attribute({}, home)}
