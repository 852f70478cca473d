"""The words of an English question that say what it asks, and not how."""

import re

from crossvqa.text.openings import units
from crossvqa.text.questions import singular

_MANNER = frozenset(
    """a an the this that these those there here it its any some of is was be been
    do does did has have can could would will you me i my we please thank thanks hi hello ok okay
    tell know see seen show shown shows visible present image picture photo photograph""".split()
)
# At the end, one of these is what is asked: "is the light on?"
_LINKS = frozenset("in on for to at".split())
_SAME = {"which": "what", "are": "are", "were": "are"}
_ENGLISH = frozenset("what which who where when why how is are does can the this".split())


def subject_words(question: str) -> set[str]:
    """Each without its ending. "Are" is one of them, since it shows a plural.

    >>> subject_words("Is the skull fractured?") == subject_words("Any fracture in this skull?")
    True
    >>> subject_words("Is the light on?") == subject_words("Is there a light?")
    False
    """
    said = _plain_words(question)
    kept = [word for word in said[:-1] if word not in _LINKS] + said[-1:]
    return {_stem(word) for word in kept if word not in _MANNER}


def may_be_english(question: str) -> bool:
    return not _ENGLISH.isdisjoint(_plain_words(question))


def _plain_words(text: str) -> list[str]:
    return [re.sub("['\u2019]s$", "", word) for word in units(text)]


def _stem(word: str) -> str:
    return _SAME.get(word) or re.sub("(?<=...)(ing|ed|e)$", "", singular(word))
