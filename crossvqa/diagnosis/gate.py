"""Whether a model is clearly worse than a baseline, on the questions that both were asked."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scipy.special import ndtri

from crossvqa.diagnosis import causes, marking
from crossvqa.diagnosis.advice import list_examples
from crossvqa.diagnosis.causes import Answered, find_causes
from crossvqa.diagnosis.division import Result
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import PASS_MARK, Scores
from crossvqa.errors import InputError, join_words
from crossvqa.metrics.intervals import format_interval, to_intervals

# The chance that an equal model fails, which the sources share.
_LEVEL = 0.045


def compare_with_baseline(
    scores: Scores, name: str, baseline: Predictions, tolerance: float, sampler: Sampler | None
) -> dict[str, Any]:
    """Returns a result's `baseline`.

    A question that the baseline answered and the model could not be asked is wrong here, or a
    model that crashed would pass.
    """
    groups = _list_groups(scores.question_set)
    shared = {
        label: own
        for label, items in groups.items()
        if (
            own := [
                i for i in items if i.id in scores.predictions and baseline.get(i.id) is not None
            ]
        )
    }
    if not shared:
        raise InputError(f"the baseline {name} answered none of these questions")
    filled = {key: reply or "" for key, reply in scores.predictions.items()}
    ours, theirs = dataclasses.replace(scores, predictions=filled).align_with(
        dataclasses.replace(scores, predictions=baseline)
    )
    margin, sources, worse = -ndtri(min(causes.TAIL, _LEVEL / len(shared))), {}, list[Any]()
    for label, items in shared.items():
        now, before = (s.average(list(map(s.score, items)), items) for s in (ours, theirs))
        change = now - before
        sources[label] = {
            "questions": len(items),
            "failed": len(items) - len(scores.select_answered(items)),
            "before": before,
            "now": now,
            "change": change,
            "regressed": bool(change[0] + margin * change[1:].std() < -tolerance - 1e-6),
        }
        worse += _find_worse(label, ours, theirs, items, sampler, causes.LEVEL / len(shared))
    return to_intervals(
        {
            "name": name,
            "regressed": any(one["regressed"] for one in sources.values()),
            "tolerance": tolerance,
            "rule": marking.name_rules(ours.rules_used),
            "sources": sources,
            "groups": sorted(worse, key=lambda group: -group["cost"][0]),
            "not_compared": [label for label in groups if label not in shared],
        }
    )


def describe_gate(result: Result) -> Iterator[str]:
    """Yields the verdict, and then the groups that got worse."""
    if not (gate := result["baseline"]):
        return
    by = f" by over {gate['tolerance']:g} points" if gate["tolerance"] else ""
    changes = {
        n: format_interval(s["change"]) for n, s in gate["sources"].items() if s["regressed"]
    }
    if changes:
        each = join_words([f"{change} on {label}" for label, change in changes.items()])
        yield f"{result['name']} is clearly worse than {gate['name']}{by}: {each}."
    else:
        yield f"{result['name']} is not clearly worse than {gate['name']}{by} on any source."
    for group in gate["groups"]:
        yield (
            f"On {group['source']}, it got worse on {group['name']}: from "
            f"{group['before']['value']:.1f} to {group['now']['value']:.1f}, which costs "
            f"{format_interval(group['cost'])} points."
        )
    if failed := sum(one["failed"] for one in gate["sources"].values()):
        yield f"The {failed:,} questions that it could not be asked count as wrong in this."
    if gate["not_compared"]:
        yield f"Not compared, since one of the two lacks them: {join_words(gate['not_compared'])}."


def _list_groups(asked: QuestionSet) -> Mapping[str, Sequence[Item]]:
    """People's questions stand apart, so that many generated ones cannot hide a loss on them."""
    groups = {source: list(asked.real.get(source, ())) for source in (*asked.real, *asked.traffic)}
    for (source, _), items in asked.kept.items():
        groups.setdefault(f"{source} (generated)", []).extend(items)
    return groups


def _find_worse(
    label: str,
    ours: Scores,
    theirs: Scores,
    items: Sequence[Item],
    sampler: Sampler | None,
    level: float,
) -> Iterator[dict[str, Any]]:
    for cause in find_causes(Answered(theirs, items), Answered(ours, items), sampler, level):
        lost = [item for item in cause.items if theirs.score(item) >= PASS_MARK]
        yield {
            "source": label,
            "name": cause.name,
            "cost": cause.cost,
            "before": cause.home.accuracy,
            "now": cause.foreign.accuracy,
            "ids": [item.id for item in cause.items],
            "examples": list_examples(ours, lost),
        }
