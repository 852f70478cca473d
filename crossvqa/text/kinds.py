"""The kinds of answer, and which of them an English question calls for."""

import functools
import re
from collections.abc import Callable, Sequence

from crossvqa.text.answers import ranked
from crossvqa.text.categories import categorize
from crossvqa.text.questions import words

KINDS = ("yes", "no", "count", "color", "open", "unanswerable")

_WH = frozenset("what what's which who who's whose whom where where's when why how".split())
_AUXILIARIES = frozenset(
    "is are was were am isn't aren't do does did has have had can could will would should".split()
)
_REQUEST = re.compile(r"(can|could|will|would|do) you (?!see|think)")
_ASKS_A_NUMBER = re.compile(r"\b(how|number|numbers|count|year|age|time|size|says?|temperature)\b")


def answer_kind(answer: str, category: Callable[[str], str]) -> str:
    if answer in ("yes", "no"):
        return answer
    if answer.startswith(("unanswerable", "unsuitable")):
        return "unanswerable"
    return found if (found := category(answer)) in ("count", "color") else "open"


def kind_of(answers: Sequence[str]) -> str:
    """That of the commonest among a question's references."""
    return _kind_of(next(iter(ranked(answers)), ""))


@functools.lru_cache(maxsize=2**14)
def _kind_of(answer: str) -> str:
    return answer_kind(answer, categorize)


def is_either_or(question: str) -> bool:
    said = words(question)
    return "or" in said[:-1] and said[said.index("or") + 1] != "not"


def is_yes_no(question: str) -> bool:
    said = words(question)
    return bool({*said[:1]} & _AUXILIARIES) and _WH.isdisjoint(said) and not is_either_or(question)


def fits(question: str, answer: str, kind: str) -> bool:
    """Whether the question could have this answer. One of no known form could have any.

    >>> fits("Is it raining?", "2", "count"), fits("Can you tell me what this is?", "cat", "open")
    (False, True)
    """
    said = words(question)
    text, is_polar = " ".join(said), kind in ("yes", "no")
    if kind == "unanswerable":
        return True
    if is_either_or(question) and not _WH & set(said):
        return bool({*words(answer)} & {*said, "both", "neither"})
    if "how many" in text:
        return kind == "count"
    if re.search(r"\b(what|which)( is| are|'s)?( the)?( \w+)? colou?rs?\b|the colou?r of", text):
        return kind == "color" or answer == "clear"
    if _WH & set(said):
        is_odd_color = kind == "color" and answer != "orange" and "colo" not in text
        return not (
            is_polar or is_odd_color or (kind == "count" and not _ASKS_A_NUMBER.search(text))
        )
    if said[0] in _AUXILIARIES and not _REQUEST.match(text):
        return is_polar
    return True
