"""VQA accuracy, under the four scoring rules in use."""

from collections.abc import Callable, Sequence

from crossvqa.text.answers import normalize, strip_punctuation, trim
from crossvqa.text.matching import comparable

MIN_REFERENCES = 4

_Compared = tuple[str, Sequence[str]]


def _normalized(prediction: str, references: Sequence[str]) -> _Compared:
    return normalize(prediction), [normalize(reference) for reference in references]


def _vqa(prediction: str, references: Sequence[str]) -> _Compared:
    references = [trim(reference) for reference in references]
    if len(set(references)) == 1:
        return trim(prediction), references
    return _normalized(prediction, references)


def _vqa2016(prediction: str, references: Sequence[str]) -> _Compared:
    if len(set(references)) > 1:
        references = [strip_punctuation(reference) for reference in references]
    return normalize(prediction), references


def _vizwiz(prediction: str, references: Sequence[str]) -> _Compared:
    return normalize(prediction), references


RULES: dict[str, Callable[[str, Sequence[str]], _Compared]] = {
    "normalized": _normalized,
    "vqa": _vqa,
    "vqa2016": _vqa2016,
    "vizwiz": _vizwiz,
}


def vqa_accuracy(prediction: str, references: Sequence[str], rule: str = "normalized") -> float:
    """Scores one prediction from 0 to 100. Under four references, the four rules are alike.

    >>> vqa_accuracy("Two", ["2"] * 3 + ["3"] * 7), vqa_accuracy("Two", ["2"])
    (90.0, 100.0)
    """
    if len(references) < MIN_REFERENCES:
        given = comparable(prediction)
        return 100.0 * (bool(given) and given in map(comparable, references))
    prediction, references = RULES[rule](prediction, references)
    return credit(references.count(prediction), len(references))


def credit(matches: int, count: int) -> float:
    """For matching so many of `count` references.

    Each is left out in turn, and three matches among the rest earn full marks. Under four
    references that could never happen, so any match does.
    """
    if count < MIN_REFERENCES:
        return 100.0 * (matches > 0)
    earned = matches * min(3, matches - 1) + (count - matches) * min(3, matches)
    return 100 * earned / (3 * count)
