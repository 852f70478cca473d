"""Where in a split a model fails: by kind of answer, and by a question's first words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr

from crossvqa.evaluation.question_set import Item
from crossvqa.evaluation.scores import Scores
from crossvqa.text.kinds import kind_of
from crossvqa.text.openings import units

MIN_IMAGES = 10
_MAX_NAMED = 5
_LEVEL = 0.05


def by_kind(scores: Scores, items: Sequence[Item]) -> dict[str, dict[str, Any]]:
    """For each kind of answer its questions, accuracy, and share of the points lost."""
    answered = scores.answered(items)
    lost = sum(100 - scores.score(item) for item in answered)
    return {
        kind: {
            "questions": len(own),
            "accuracy": scores.accuracy(own),
            "errors_percent": 100 * sum(100 - scores.score(i) for i in own) / lost if lost else 0.0,
        }
        for kind, own in _by_kind(answered).items()
    }


def costliest(scores: Scores, groups: Mapping[str, Sequence[Item]]) -> dict[str, Any]:
    """How many slices were `tried`, and those `named` that do worse than the rest of their split.

    Holm's correction over all that were tried keeps the chance of naming any in error under 5%.
    """
    tried = [
        (chance, split, by, name, own)
        for split, items in groups.items()
        for chance, by, name, own in _tested(scores, scores.answered(items))
    ]
    named, corrected = list[dict[str, Any]](), 0.0
    for rank, (chance, split, by, name, own) in enumerate(sorted(tried, key=lambda one: one[0])):
        if (corrected := max(corrected, chance * (len(tried) - rank))) > _LEVEL:
            break
        about = {"split": split, "by": by, "name": name, "p_value": corrected}
        named.append(about | _cost(scores, own, scores.answered(groups[split])))
    named.sort(key=lambda one: -one["cost"][0])
    return {"tried": len(tried), "named": named[:_MAX_NAMED]}


def _tested(scores: Scores, items: Sequence[Item]) -> Iterator[tuple[float, str, str, list[Item]]]:
    """Each distinct slice that is large enough: its p-value, what it is by, its name and items."""
    marks, seen = np.array(list(map(scores.score, items))), set[bytes]()
    images = np.unique([item.query.image_id for item in items], return_inverse=True)[1]
    for by, key in (("kind", _kind), ("opening", _opening)):
        names, codes, sizes = np.unique([*map(key, items)], return_inverse=True, return_counts=True)
        for code in np.flatnonzero(sizes >= MIN_IMAGES):
            places = np.flatnonzero(inside := codes == code)
            counts = (np.count_nonzero(np.bincount(images[side])) for side in (inside, ~inside))
            if places.tobytes() not in seen and min(counts) >= MIN_IMAGES:
                seen.add(places.tobytes())
                own = [items[place] for place in places.tolist()]
                yield _chance(marks, images, inside), by, str(names[code]), own


def _cost(scores: Scores, own: Sequence[Item], whole: Sequence[Item]) -> dict[str, Any]:
    """The cost is what the split would gain if the slice did as well as the rest."""
    ids = {item.id for item in own}
    inside, rest = scores.accuracy(own), scores.accuracy([i for i in whole if i.id not in ids])
    assert inside is not None and rest is not None
    cost = len(own) / len(whole) * (rest - inside)
    return {"questions": len(own), "accuracy": inside, "rest": rest, "cost": cost}


def _chance(marks: np.ndarray, images: np.ndarray, inside: np.ndarray) -> float:
    """Of a slice so far below the rest, if it were no harder.

    The variance by image allows for errors that cluster, but is too small for a slice whose
    scores happen to agree. So the larger of it and the pooled one is taken.
    """
    offsets, residuals = inside - inside.mean(), marks - marks.mean()
    by_image = np.bincount(images, offsets * residuals)
    variance = max(np.sum(by_image**2), np.sum(offsets**2) * residuals.var())
    if variance <= 0:
        return 1.0
    return float(stdtr(len(by_image) - 1, by_image.sum() / np.sqrt(variance)))


def _by_kind(items: Sequence[Item]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[_kind(item)].append(item)
    return dict(sorted(groups.items()))


def _kind(item: Item) -> str:
    names = {"yes": "yes/no", "no": "yes/no", "count": "number"}
    return names.get(kind := kind_of(item.answers), kind)


def _opening(item: Item) -> str:
    return " ".join(units(item.query.question)[:2])
