"""The drop on the sources' own questions, as parts that add up to it."""

from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.scores import Scores, answer_type
from crossvqa.metrics.intervals import Estimate, excludes_zero, intervals

Parts = dict[str, Estimate | None]


def real_drops(scores: Scores, home: str, by_source: Mapping[str, Parts]) -> dict[str, Any]:
    """For each source with questions of its own, the keys of a diagnosis's `real`.

    Args:
        by_source: The drops on the generated questions.
    """
    real = {name: own for name, own in scores.question_set.real.items() if scores.asked(own)}
    accuracy = {name: scores.accuracy(own) for name, own in real.items()}
    found = {}
    for name, items in real.items():
        drop = None if name == home else _minus(accuracy.get(home), accuracy[name])
        generated = by_source.get(name, {})
        parts = None
        if drop is not None and generated.get("total") is not None:
            parts = _parts(drop, generated, *(_answerability(scores, s) for s in (home, name)))
        found[name] = {
            **scores.counts(items),
            "accuracy": accuracy[name],
            "drop": drop,
            "excess": _minus(drop, generated.get("total")),
            "parts": parts,
            "costlier": _costlier(parts) if parts else None,
        }
    return found


def largest(parts: Mapping[str, Any]) -> str:
    """The name of the part that is furthest from 0. They are estimates, or their intervals."""
    known = {name: part for name, part in intervals(dict(parts)).items() if part}
    return max(known, key=lambda name: abs(known[name]["value"]))


def _parts(
    drop: Estimate, generated: Parts, at_home: Estimate | None, abroad: Estimate | None
) -> Parts:
    parts = {name: generated[name] for name in ("image", "language")}
    if all(part is None for part in parts.values()):
        parts["both"] = generated["total"]
    if at_home is not None or abroad is not None:
        first, second = (0 * drop if part is None else part for part in (at_home, abroad))
        parts["answerability"] = first - second
    return parts | {"unexplained": drop - sum(p for p in parts.values() if p is not None)}


def _answerability(scores: Scores, source: str) -> Estimate | None:
    """The points that a source's real accuracy owes to its share of unanswerable questions.

    That is, over what it would be with the share that its generated questions have.
    """
    real = scores.answered(scores.question_set.real[source])
    generated = scores.answered(scores.question_set.kept.get((source, source), ()))
    unanswerable, others = (
        scores.accuracy([item for item in real if _is_unanswerable(item) == flag])
        for flag in (True, False)
    )
    if not generated or unanswerable is None or others is None:
        return None
    return (_share(scores, real) - _share(scores, generated)) / 100 * (unanswerable - others)


def _share(scores: Scores, items: Sequence[Item]) -> Estimate:
    return scores.mean([100 * _is_unanswerable(item) for item in items], items, "unanswerable")


def _is_unanswerable(item: Item) -> bool:
    return answer_type(item) == "unanswerable"


def _costlier(parts: Parts) -> str | None:
    lead = intervals(_minus(parts["image"], parts["language"]))
    if largest(parts) == "unexplained" or not excludes_zero(lead):
        return None
    return "image" if lead["value"] > 0 else "language"


def _minus(first: Estimate | None, second: Estimate | None) -> Estimate | None:
    return None if first is None or second is None else first - second
