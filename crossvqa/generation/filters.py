"""Which of the generator's outputs stay out of a split."""

import math
from collections.abc import Iterable

from crossvqa.text.questions import split_pair, words

REASONS = ("unfinished", "malformed", "repeated")


def rejection(text: str, score: float, earlier_questions: Iterable[str]) -> str | None:
    """Why an output is rejected, given the questions already kept for its picture."""
    if not math.isfinite(score):
        return "unfinished"
    if (pair := split_pair(text)) is None:
        return "malformed"
    if words(pair[0]) in map(words, earlier_questions):
        return "repeated"
    return None
