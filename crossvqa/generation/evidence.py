"""Checks a pair against what the featurizer sees in its picture. The rules are for English."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crossvqa.text.kinds import answer_kind
from crossvqa.text.labels import PEOPLE
from crossvqa.text.questions import singular, words
from crossvqa.vision.sight import COLORS, Sight

# Of `Sight.presence`. People are missed more often than other things, and mistaken less.
_SEEN, _SEEN_PERSON, _ABSENT = 0.45, 0.3, 0.03
# The answer to a question that names nothing must score this share of the picture's best.
_MAIN = 0.9
# Words that claim nothing which could be checked, or which needs to be.
_PLAIN = frozenset(
    map(
        singular,
        """a an the this that these those there here it its they their his her my your you i me we
        is are was be do does can could has have any some of in on at with near by inside please
        hi hello thank thanks tell see seen shown visible pictured present picture photo image
        photograph scene taken wearing holding riding using eating playing how many what which
        color colour total he she s""".split(),
    )
)
_ASKS_IF_THERE = re.compile(
    r"\b(is|are) (there|this|that|it|these|those)\b(?! \w+ (is|are)\b)|\byou see\b"
)
_STANDS_FOR = {"he": "man", "his": "man", "she": "woman", "her": "woman"}


class _Reading(NamedTuple):
    """A question's things as labels, in order; its colours; and its other words with a meaning."""

    things: list[int]
    colors: list[str]
    others: list[str]


class Evidence:
    def __init__(self, sight: Sight) -> None:
        assert sight.presence is not None
        self._sight, self._presence = sight, sight.presence
        # A label stands for its plural too, and the first of them is the one counted.
        self._forms: dict[tuple[str, ...], list[int]] = {}
        for number, label in sorted(enumerate(sight.labels), key=lambda pair: len(pair[1])):
            self._forms.setdefault(_key(label), []).append(number)

    def faults(
        self, index: int, question: str, answer: str, category: Callable[[str], str]
    ) -> list[str]:
        """`ungrounded` if it asks about what is not seen, `unsupported` if the answer is not."""
        kind, reading = answer_kind(answer, category), self._read(question)
        if kind == "unanswerable":
            return []
        subjects, claims = reading.things, []
        if kind in ("yes", "no"):
            start = 0 if _ASKS_IF_THERE.search(" ".join(words(question))) else 1
            claims = subjects[start : start + 1]
            subjects = subjects[:start] + subjects[start + 1 :]
        elif answer == "0":
            subjects, claims = subjects[1:], subjects[:1]
        is_grounded = all(self._is_seen(index, thing) for thing in subjects)
        is_supported = self._supports(index, reading, claims, answer, kind)
        return ["ungrounded"] * (not is_grounded) + ["unsupported"] * (not is_supported)

    def _supports(
        self, index: int, reading: _Reading, claims: list[int], answer: str, kind: str
    ) -> bool:
        things, colors, others = reading
        if answer in ("no", "0"):
            return any(self._score(index, thing) <= _ABSENT for thing in claims)
        if kind == "open":
            return self._supports_open(index, things, answer)
        if others or len(set(things)) < len(things):
            return False
        if kind == "yes":
            is_colored = all(things and self._sight.color(index, things[0]) == c for c in colors)
            return bool(claims or colors) and is_colored and self._all_seen(index, claims)
        if kind == "count":
            return (
                bool(things) and not colors and str(self._sight.count(index, things[0])) == answer
            )
        # In "the man's shirt" the shirt is meant, and in "the cat on the bed" the cat.
        meant = [t for t in things if self._sight.labels[t] not in PEOPLE] or things
        subject = meant[0] if meant else int(self._presence[index].argmax())
        return self._is_seen(index, subject) and self._sight.color(index, subject) == answer

    def _supports_open(self, index: int, things: list[int], answer: str) -> bool:
        """An answer that is no label cannot be checked, and rests on the tagger."""
        if not (forms := self._forms.get(_key(answer))):
            return True
        is_main = self._score(index, forms[0]) >= _MAIN * self._presence[index].max()
        return self._is_seen(index, forms[0]) and (is_main or bool(things))

    def _read(self, question: str) -> _Reading:
        reading, rest = _Reading([], [], []), list(_key(question))
        while rest:
            size = next((n for n in (3, 2, 1) if tuple(rest[:n]) in self._forms), 0)
            word = rest[0]
            if word in _STANDS_FOR and (forms := self._forms.get((_STANDS_FOR[word],))):
                reading.things.extend({forms[0]} - set(reading.things))
            elif size > 1 or (size and word not in _PLAIN):
                reading.things.append(self._forms[tuple(rest[:size])][0])
            elif word not in _PLAIN:
                (reading.colors if word in COLORS else reading.others).append(word)
            del rest[: size or 1]
        return reading

    def _score(self, index: int, label: int) -> float:
        return float(np.max(self._presence[index, self._forms[_key(self._sight.labels[label])]]))

    def _is_seen(self, index: int, label: int) -> bool:
        is_person = singular(self._sight.labels[label]) in PEOPLE
        return self._score(index, label) >= (_SEEN_PERSON if is_person else _SEEN)

    def _all_seen(self, index: int, labels: list[int]) -> bool:
        return all(self._is_seen(index, label) for label in labels)


def _key(text: str) -> tuple[str, ...]:
    return tuple(map(singular, words(text)))
