"""Where in a split a model fails: by kind of answer, and by a question's first words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.scores import Scores
from crossvqa.text.english.categories import classify_references
from crossvqa.text.questions import split_units

_MIN_IMAGES = 10
_MAX_NAMED = 5
_LEVEL = 0.05


class _Slice(NamedTuple):
    """Some questions of a split. `cost` is what it would gain if they did as well as the rest."""

    split: str
    by: str
    name: str
    items: list[Item]
    chance: float
    cost: float


def score_by_kind(scores: Scores, items: Sequence[Item]) -> dict[str, dict[str, Any]]:
    """Returns for each kind of answer its questions, accuracy, and share of the points lost."""
    answered = scores.select_answered(items)
    lost = sum(100 - scores.score(item) for item in answered)
    return {
        kind: {
            "questions": len(own),
            "accuracy": scores.estimate_accuracy(own),
            "errors_percent": 100 * sum(100 - scores.score(i) for i in own) / lost if lost else 0.0,
        }
        for kind, own in _group_by_kind(answered).items()
    }


def find_costliest(scores: Scores, groups: Mapping[str, Sequence[Item]]) -> dict[str, Any]:
    """Returns how many slices were `tried`, and those `named` that do worse than the rest.

    Holm's correction over all that were tried keeps the chance of naming any in error under 5%.
    """
    tried = [one for split, items in groups.items() for one in _test_slices(scores, split, items)]
    passed, corrected = [], 0.0
    for rank, one in enumerate(sorted(tried, key=lambda one: one.chance)):
        if (corrected := max(corrected, one.chance * (len(tried) - rank))) > _LEVEL:
            break
        passed.append(one._replace(chance=corrected))
    named = sorted(passed, key=lambda one: -one.cost)[:_MAX_NAMED]
    return {
        "tried": len(tried),
        "named": [_describe_slice(scores, s, groups[s.split]) for s in named],
    }


def _test_slices(scores: Scores, split: str, asked: Sequence[Item]) -> Iterator[_Slice]:
    """Yields each distinct slice that is large enough."""
    items = scores.select_answered(asked)
    marks, seen = np.array(list(map(scores.score, items))), set[bytes]()
    images = np.unique([item.query.image_id for item in items], return_inverse=True)[1]
    for by, key in (("kind", _name_kind), ("opening", _name_opening)):
        names, codes, sizes = np.unique([*map(key, items)], return_inverse=True, return_counts=True)
        for code in np.flatnonzero(sizes >= _MIN_IMAGES):
            places = np.flatnonzero(inside := codes == code)
            counts = (np.count_nonzero(np.bincount(images[side])) for side in (inside, ~inside))
            if places.tobytes() not in seen and min(counts) >= _MIN_IMAGES:
                seen.add(places.tobytes())
                own = [items[place] for place in places.tolist()]
                cost = inside.mean() * (marks[~inside].mean() - marks[inside].mean())
                yield _Slice(
                    split, by, str(names[code]), own, _compute_p_value(marks, images, inside), cost
                )


def _describe_slice(scores: Scores, one: _Slice, asked: Sequence[Item]) -> dict[str, Any]:
    ids, whole = {item.id for item in one.items}, scores.select_answered(asked)
    inside = scores.estimate_accuracy(one.items)
    rest = scores.estimate_accuracy([item for item in whole if item.id not in ids])
    assert inside is not None and rest is not None
    return {
        "split": one.split,
        "by": one.by,
        "name": one.name,
        "p_value": one.chance,
        "questions": len(ids),
        "accuracy": inside,
        "rest": rest,
        "cost": len(ids) / len(whole) * (rest - inside),
    }


def _compute_p_value(marks: np.ndarray, images: np.ndarray, inside: np.ndarray) -> float:
    """Returns the chance of a slice so far below the rest, if it were no harder.

    The variance by image allows for errors that cluster, but is too small for a slice whose
    scores happen to agree. So the larger of it and the pooled one is taken.
    """
    offsets, residuals = inside - inside.mean(), marks - marks.mean()
    by_image = np.bincount(images, offsets * residuals)
    variance = max(np.sum(by_image**2), np.sum(offsets**2) * residuals.var())
    if variance <= 0:
        return 1.0
    return float(stdtr(len(by_image) - 1, by_image.sum() / np.sqrt(variance)))


def _group_by_kind(items: Sequence[Item]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[_name_kind(item)].append(item)
    return dict(sorted(groups.items()))


def _name_kind(item: Item) -> str:
    names = {"yes": "yes/no", "no": "yes/no", "count": "number"}
    return names.get(kind := classify_references(item.answers), kind)


def _name_opening(item: Item) -> str:
    return " ".join(split_units(item.query.question)[:2])
