"""Checks a pair against what the featurizer sees in its image. The rules are for English."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from crossvqa.text.classes import classes_of, is_product
from crossvqa.text.kinds import answer_kind, is_either_or
from crossvqa.text.labels import PEOPLE
from crossvqa.text.open_questions import Request, read_request
from crossvqa.text.questions import singular, stems, words
from crossvqa.vision.detections import COLORS, Detections

# Of `Detections.presence`. People are missed more often than other things, and mistaken less.
_SEEN, _SEEN_PERSON, _ABSENT = 0.45, 0.3, 0.03
# An open answer may trail the best of its class by this much, in log odds.
_MAX_LAG = 0.5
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
# At the end, one is not plain: "are these computers on?" does not ask if there are any.
_PREPOSITIONS = ("of", "in", "on", "at", "with", "near", "by", "inside")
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
    """
    Args:
        category: From an answer to its category.
        only_best: False lets any seen label of a class be the answer, for a filter model to choose.
    """

    def __init__(
        self, detections: Detections, category: Callable[[str], str], only_best: bool = True
    ) -> None:
        assert detections.presence is not None
        self._detections, self._presence, self._category = detections, detections.presence, category
        # A label stands for its plural too, and the first of them is the one counted.
        self._forms: dict[tuple[str, ...], list[int]] = {}
        for number, label in sorted(enumerate(detections.labels), key=lambda pair: len(pair[1])):
            self._forms.setdefault(stems(label), []).append(number)
        self._forms_of = [self._forms[stems(label)] for label in detections.labels]
        self._classes: dict[str, list[int]] = {}
        for first, *_ in self._forms.values():
            for name in classes_of(detections.labels[first], category):
                self._classes.setdefault(name, []).append(first)
        self._max_lag = _MAX_LAG if only_best else math.inf
        self._best = functools.cache(self._best_of_class)

    def open_answers(self, index: int) -> dict[str, float]:
        """The labels that some open question could be answered with, and how sure each is."""
        found = (label for name in self._classes for label in self._best(index, name))
        return {self._detections.labels[label]: self._score(index, label) for label in found}

    def faults(self, index: int, question: str, answer: str) -> list[str]:
        """`ungrounded` if it asks about what is not seen, `unsupported` if the answer is not."""
        kind, reading = answer_kind(answer, self._category), self._read(question)
        if kind == "unanswerable":
            return []
        if kind == "open" and (request := read_request(question)):
            return self._open_faults(index, request, answer)
        if kind == "open" and is_either_or(question):
            return ["unsupported"] * (not self._is_chosen(index, reading, answer))
        subjects, claims = reading.things, []
        is_sensible = True
        if kind in ("yes", "no"):
            start = 0 if _ASKS_IF_THERE.search(" ".join(words(question))) else 1
            # Two things must be a person or an animal, and what it has or does.
            is_sensible = len(subjects) < 2 or (start == 1 and self._is_alive(subjects[0]))
            claims = subjects[start : start + 1]
            subjects = subjects[:start] + subjects[start + 1 :]
        elif answer == "0":
            subjects, claims = subjects[1:], subjects[:1]
        is_grounded = all(self._is_seen(index, thing) for thing in subjects)
        is_supported = is_sensible and self._supports(index, reading, claims, answer, kind)
        return ["ungrounded"] * (not is_grounded) + ["unsupported"] * (not is_supported)

    def _supports(
        self, index: int, reading: _Reading, claims: list[int], answer: str, kind: str
    ) -> bool:
        things, colors, others = reading
        if kind == "open" or others or len(set(things)) < len(things):
            return False
        if answer in ("no", "0"):
            return any(self._score(index, thing) <= _ABSENT for thing in claims)
        if kind == "yes":
            is_colored = all(
                things and self._detections.color(index, things[0]) == c for c in colors
            )
            return bool(claims or colors) and is_colored and self._all_seen(index, claims)
        if kind == "count":
            return (
                bool(things)
                and not colors
                and str(self._detections.count(index, things[0])) == answer
            )
        # In "the man's shirt" the shirt is meant, and in "the cat on the bed" the cat.
        meant = [t for t in things if not self._is_person(t)] or things
        return any(
            self._is_seen(index, thing) and self._detections.color(index, thing) == answer
            for thing in (meant or self._best(index, "thing"))[:1]
        )

    def _open_faults(self, index: int, request: Request, answer: str) -> list[str]:
        subjects = self._read(request.subject.replace("they", "people")).things
        if request.subject and not (subjects and self._all_seen(index, subjects)):
            return ["ungrounded"]
        best = [
            n for n in self._best(index, request.wanted) if self._detections.labels[n] == answer
        ]
        is_supported = bool(best) and all(
            self._can_be(request, subject)
            and (not request.touches or self._detections.touch(index, subject, best[0]))
            for subject in subjects
        )
        return ["unsupported"] * (not is_supported)

    def _can_be(self, request: Request, subject: int) -> bool:
        """Whether a label could do what the question says of it."""
        return self._is_person(subject) or request.wanted in ("place", "food", "drink")

    def _is_chosen(self, index: int, reading: _Reading, answer: str) -> bool:
        """Whether the question offers two things, and only the answer is there."""
        chosen = self._forms.get(stems(answer), [None])[0]
        rest = set(reading.things) - {chosen}
        return (
            chosen in reading.things
            and reading.others == ["or"]
            and self._is_seen(index, chosen)
            and len(rest) == 1
            and self._score(index, *rest) <= _ABSENT
        )

    def _best_of_class(self, index: int, name: str) -> list[int]:
        if (
            name == "product"
        ):  # It must be the image's subject, whatever a filter model would allow.
            subjects, labels = self._leaders(index, "thing", _MAX_LAG), self._detections.labels
            return [n for n in subjects if is_product(labels[n], self._category)]
        return self._leaders(index, name, self._max_lag)

    def _leaders(self, index: int, name: str, max_lag: float) -> list[int]:
        members = self._classes.get(name, [])
        odds = {n: logit(self._score(index, n)) for n in members if self._is_seen(index, n)}
        ranked = sorted(odds, key=lambda n: -odds[n])
        return [n for n in ranked if odds[n] >= odds[ranked[0]] - max_lag]

    def _read(self, question: str) -> _Reading:
        reading, rest = _Reading([], [], []), list(stems(question))
        while rest:
            size = next((n for n in (3, 2, 1) if tuple(rest[:n]) in self._forms), 0)
            word = rest[0]
            if word in _STANDS_FOR and (forms := self._forms.get((_STANDS_FOR[word],))):
                reading.things.extend({forms[0]} - set(reading.things))
            elif size > 1 or (size and word not in _PLAIN):
                reading.things.append(self._forms[tuple(rest[:size])][0])
            elif word not in _PLAIN or (len(rest) == 1 and word in _PREPOSITIONS):
                (reading.colors if word in COLORS else reading.others).append(word)
            del rest[: size or 1]
        return reading

    def _score(self, index: int, label: int) -> float:
        return float(np.max(self._presence[index, self._forms_of[label]]))

    def _is_seen(self, index: int, label: int) -> bool:
        return self._score(index, label) >= (_SEEN_PERSON if self._is_person(label) else _SEEN)

    def _is_person(self, label: int) -> bool:
        return singular(self._detections.labels[label]) in PEOPLE

    def _is_alive(self, label: int) -> bool:
        return self._is_person(label) or self._category(self._detections.labels[label]) == "animal"

    def _all_seen(self, index: int, labels: list[int]) -> bool:
        return all(self._is_seen(index, label) for label in labels)
