"""Which shift costs a model how much, with the checks that could show the finding false."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from crossvqa.data.splits import name_split
from crossvqa.diagnosis import advice, causes, caveats, findings, marking, slices, traffic
from crossvqa.diagnosis.causes import Answered
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.failures import compute_bounds
from crossvqa.diagnosis.question_set import describe_left_out
from crossvqa.diagnosis.real_drop import NO_DROP, RealDrop, divide_real_drop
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
    """Another model's answers, on the questions that it was asked."""

    scores: Scores
    home: str


def diagnose_scores(
    model: Model,
    scores: Scores,
    evidence: Evidence,
    rivals: Mapping[str, Rival],
    half_width: float | None = None,
) -> dict[str, Any]:
    """Returns a model's diagnosis, with the keys of `result_types.Diagnosis`.

    Args:
        half_width: The interval, in points either way, for which to count the reviews needed.
    """
    asked, short, home = scores.question_set, scores.find_short_of_reviews(), model.home
    has_unfiltered = _has_unfiltered(scores)
    # Correcting only some splits would itself look like a shift.
    is_corrected = bool(asked.kept and scores.truth) and not short and has_unfiltered
    grid = _measure_grid(scores, is_corrected)
    even = {
        source: traffic.even_references(scores, home, source)
        for source, items in asked.real.items()
        if source != home and scores.has_predictions(items)
    }
    drops = {n: divide_real_drop(one, home, n, evidence, is_corrected) for n, one in even.items()}
    real = _describe_real(scores, home, drops, evidence)
    found_causes, general = _explain_drops(scores, even, home, drops, evidence)
    shift = attribute_drop(grid, home)
    for source, found in real.items():
        drop, total = found["drop"], shift["by_source"].get(source, {}).get("total")
        found["advice"] = general.get(source, [])
        found["excess"] = None if drop is None or total is None else drop - total
        if not asked.kept and source != home:
            parts = {key: (found["parts"] or {}).get(key) for key in ("image", "language")}
            shift["by_source"][source] = {"total": drop, **parts, "interaction": None}
    compared = _compare_rivals(model.name, scores, grid, rivals, is_corrected)
    blind = compared.get(QUESTION_ONLY)
    checks = _measure_checks(
        scores, blind.theirs if blind and blind.home == home else {}, is_corrected
    )
    splits = _describe_splits(scores, grid, is_corrected, half_width)
    groups = {_name_split(cell): items for cell, items in asked.kept.items()}
    groups |= {f"the real questions of {source}": asked.real.get(source, ()) for source in real}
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
            "causes": found_causes,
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
    scores: Scores, home: str, drops: Mapping[str, RealDrop | None], evidence: Evidence
) -> dict[str, dict[str, Any]]:
    asked, real = scores.question_set, {}
    for source, own in asked.own.items():
        if not scores.has_predictions(own):
            continue
        items, found = asked.real.get(source, ()), drops.get(source)
        real[source] = {
            **scores.count_questions(items or own),
            "accuracy": scores.estimate_accuracy(items),
            **(found.describe() if found else NO_DROP),
            "kinds": slices.score_by_kind(scores, items),
            "traffic": None,
        }
        if source in asked.traffic:
            commoner = traffic.find_commoner(asked, home, source, evidence.sampler)
            counts = {"questions": len(own), "answered": len(items)}
            real[source]["traffic"] = counts | {"commoner": commoner}
    return real


def _explain_drops(
    scores: Scores,
    even: Mapping[str, Scores],
    home: str,
    drops: Mapping[str, RealDrop | None],
    evidence: Evidence,
) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """Returns the causes, and by source any other advice.

    The splits stand in for a source that has no drop on people's questions.

    Args:
        even: By source, the scores from which its real drop follows.
    """
    asked, found, general = scores.question_set, [], {}
    sides = {
        source: (scores, asked.kept.get((home, home), ()), items)
        for (source, style), items in asked.kept.items()
        if source != home and style == (source if (source, source) in asked.kept else home)
    }
    for source in filter(drops.get, drops):
        real = even[source].question_set.real
        sides[source] = even[source], real[home], real[source]
    for source, (marked, *both) in sides.items():
        ours, theirs = (Answered(marked, marked.select_answered(items)) for items in both)
        if not (ours.items and theirs.items):
            continue
        own = causes.find_causes(ours, theirs, evidence.sampler, causes.LEVEL / len(sides))
        drop = drops.get(source)
        flaws, costlier = (drop.flaw_costs, drop.costlier) if drop else ({}, None)
        each, general[source] = advice.advise(ours, theirs, own, flaws, costlier)
        found += [
            {
                "source": source,
                **cause.describe(),
                "is_generated": not drop,
                "advice": text,
                "examples": advice.list_examples(marked, cause.items),
            }
            for cause, text in zip(own, each, strict=True)
        ]
    return sorted(found, key=lambda cause: -cause["cost"][0]), general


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
    own_name: str, scores: Scores, grid: Grid, rivals: Mapping[str, Rival], is_corrected: bool
) -> dict[str, _Comparison]:
    """Compares on the questions that both were asked, so that swapping two only changes a sign.

    `grid` is that of `scores`, and serves unless a comparison takes others or marks them otherwise.
    """
    compared = {}
    for name, rival in rivals.items():
        first, second = (scores, rival.scores) if own_name < name else (rival.scores, scores)
        ids = {item.id for item in second.question_set.to_ask if item.id in second.predictions}
        shared = first.question_set.select_ids(ids & first.predictions.keys())
        if not shared.items or (is_corrected and not _has_unfiltered(rival.scores)):
            continue
        ours, theirs = (
            one if one.question_set is shared else dataclasses.replace(one, question_set=shared)
            for one in (scores, rival.scores)
        )
        ours, theirs = ours.align_with(theirs)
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
