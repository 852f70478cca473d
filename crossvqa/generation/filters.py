"""Which of the generator's outputs stay out of a split."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from crossvqa.text import kinds
from crossvqa.text.answers import normalize
from crossvqa.text.questions import join_pair, singular, split_pair, stems, words

# In the order in which they are tried.
FORM = ("unfinished", "malformed", "repeated")
OPTIONAL = ("misfit", "leaked", "ungrounded", "unsupported")
DISAGREED = "disagreed"
UNBALANCED = "unbalanced"
OVERUSED = "overused"


def rejected(record: dict[str, Any], reason: str) -> dict[str, Any]:
    """A well-formed pair, as it is stored among the rejected."""
    return record | {"output": join_pair(record["question"], record["answers"]), "reason": reason}


def form_fault(text: str, score: float, earlier_questions: Iterable[str]) -> str | None:
    """Why an output is no new pair, given the questions already kept for its picture."""
    if not math.isfinite(score):
        return "unfinished"
    if (pair := split_pair(text)) is None:
        return "malformed"
    if words(pair[0]) in map(words, earlier_questions):
        return "repeated"
    return None


def text_faults(question: str, answer: str, category: Callable[[str], str]) -> list[str]:
    """What is wrong with a pair, whatever the picture."""
    kind = kinds.answer_kind(answer, category)
    asked, given = (f" {' '.join(stems(text))} " for text in (question, answer))
    is_leaked = given in asked and kind not in ("yes", "no") and not kinds.is_either_or(question)
    return ["misfit"] * (not kinds.fits(question, answer, kind)) + ["leaked"] * is_leaked


def agree(first: str, second: str) -> bool:
    """Whether two answers are the same but for a plural, or a place's preposition.

    >>> agree("On the streets", "street"), agree("on", "in"), agree("hot dog", "dog")
    (True, False, False)
    """
    one, other = (re.sub("^(in|on|at) ", "", normalize(answer)) for answer in (first, second))
    return list(map(singular, one.split())) == list(map(singular, other.split()))
