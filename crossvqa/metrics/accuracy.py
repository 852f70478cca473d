"""VQA accuracy, under the four scoring rules in use."""

from collections.abc import Callable, Sequence

from crossvqa.errors import InputError
from crossvqa.text.answers import normalize, strip_punctuation, trim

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


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"unknown rule {rule!r}; the rules are {', '.join(RULES)}")


def vqa_accuracy(prediction: str, references: Sequence[str], rule: str = "normalized") -> float:
    """Scores one prediction from 0 to 100.

    Each reference is left out in turn, and three matches among the rest earn full marks.
    Under four references that could never happen, so any match after normalisation does.

    >>> vqa_accuracy("Two", ["2"] * 3 + ["3"] * 7), vqa_accuracy("Two", ["2"])
    (90.0, 100.0)
    """
    check_rule(rule)
    count = len(references)
    compare = RULES[rule] if count >= MIN_REFERENCES else _normalized
    prediction, references = compare(prediction, references)
    matches = references.count(prediction)
    if count < MIN_REFERENCES:
        return 100.0 * (matches > 0)
    credit = matches * min(3, matches - 1) + (count - matches) * min(3, matches)
    return 100 * credit / (3 * count)
