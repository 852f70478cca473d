"""Checks a pair against what the featurizer sees in its image. The rules are for English."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import logit

from crossvqa.text.answers import POLAR
from crossvqa.text.english import labels, question_forms
from crossvqa.text.english.categories import classify_answer
from crossvqa.text.english.grammar import split_singulars
from crossvqa.text.english.question_forms import Mentions, Request
from crossvqa.vision.detections import COLORS, Detections

# Of `Detections.presence`. People are missed more often than other things, and mistaken less.
_SEEN, _SEEN_PERSON, _ABSENT = 0.45, 0.3, 0.03
# An open answer may trail the best of its class by this much, in log odds.
_MAX_LAG = 0.5


class Evidence:
    """What the detections in some images say about pairs. `index` is an image's place among them.

    Args:
        category: From an answer to its category.
        only_best: False lets any seen label of a class be the answer, for a filter model to choose.
    """

    def __init__(
        self, detections: Detections, category: Callable[[str], str], only_best: bool = True
    ) -> None:
        assert detections.presence is not None
        self._detections, self._presence = detections, detections.presence
        self._names, self._category = detections.labels, category
        # A label stands for its plural too, and the shortest of its forms is the one counted.
        forms: dict[tuple[str, ...], list[int]] = {}
        for label, name in sorted(enumerate(self._names), key=lambda pair: len(pair[1])):
            forms.setdefault(split_singulars(name), []).append(label)
        self._forms = [forms[split_singulars(name)] for name in self._names]
        self._labels = {singulars: own[0] for singulars, own in forms.items()}
        self._classes: dict[str, list[int]] = {}
        for label in self._labels.values():
            for name in labels.find_classes(self._names[label], category):
                self._classes.setdefault(name, []).append(label)
        self._max_lag = _MAX_LAG if only_best else math.inf
        self._get_best = functools.cache(self._find_best)

    def find_faults(self, index: int, question: str, answer: str) -> list[str]:
        """Returns `ungrounded` if a pair asks about what is not seen, and `unsupported` if its
        answer is not.
        """
        kind = classify_answer(answer, self._category)
        if kind == "unanswerable":
            return []
        if kind == "open" and (request := question_forms.read_request(question)):
            return self._find_open_faults(index, request, answer)
        mentions = self._read(question)
        if kind == "open" and question_forms.is_either_or(question):
            return [] if self._is_chosen(index, mentions, answer) else ["unsupported"]
        # A question takes its subjects for granted, and its answer settles its claims.
        subjects, claims, is_sensible = mentions.things, [], True
        if kind in POLAR:
            start = 0 if question_forms.is_about_presence(question) else 1
            # Two things must be a person or an animal, and what it has or does.
            is_sensible = len(subjects) < 2 or (start == 1 and self._is_alive(subjects[0]))
            claims = subjects[start : start + 1]
            subjects = subjects[:start] + subjects[start + 1 :]
        elif answer == "0":
            subjects, claims = subjects[1:], subjects[:1]
        faults = []
        if not self._are_seen(index, subjects):
            faults.append("ungrounded")
        if not (is_sensible and self._is_supported(index, mentions, claims, answer, kind)):
            faults.append("unsupported")
        return faults

    def find_open_answers(self, index: int) -> dict[str, float]:
        """Returns the labels that could answer some open question, and how sure each is."""
        found = (label for name in self._classes for label in self._get_best(index, name))
        return {self._names[label]: self._score(index, label) for label in found}

    def _is_supported(
        self, index: int, mentions: Mentions, claims: list[int], answer: str, kind: str
    ) -> bool:
        things, colors, others = mentions
        if kind == "open" or others or len(set(things)) < len(things):
            return False
        if answer in ("no", "0"):
            return any(self._score(index, thing) <= _ABSENT for thing in claims)
        if kind == "yes":
            is_colored = all(
                things and self._detections.find_color(index, things[0]) == color
                for color in colors
            )
            return bool(claims or colors) and is_colored and self._are_seen(index, claims)
        if kind == "count":
            if colors or not things:
                return False
            return str(self._detections.count(index, things[0])) == answer
        # In "the man's shirt" the shirt is meant, and in "the cat on the bed" the cat.
        objects = [thing for thing in things if not self._is_person(thing)]
        meant = objects or things or self._get_best(index, "thing")
        if not (meant and self._is_seen(index, meant[0])):
            return False
        return self._detections.find_color(index, meant[0]) == answer

    def _find_open_faults(self, index: int, request: Request, answer: str) -> list[str]:
        subjects = self._read(request.subject).things
        if request.subject and not (subjects and self._are_seen(index, subjects)):
            return ["ungrounded"]
        best = [n for n in self._get_best(index, request.wanted) if self._names[n] == answer]
        if not best:
            return ["unsupported"]
        for subject in subjects:
            if request.needs_person and not self._is_person(subject):
                return ["unsupported"]
            if request.touches and not self._detections.touch(index, subject, best[0]):
                return ["unsupported"]
        return []

    def _is_chosen(self, index: int, mentions: Mentions, answer: str) -> bool:
        """Tells whether the question offers two things, and only the answer is there."""
        chosen = self._labels.get(split_singulars(answer))
        if chosen is None or chosen not in mentions.things or mentions.others != ["or"]:
            return False
        rest = list(set(mentions.things) - {chosen})
        return (
            len(rest) == 1
            and self._is_seen(index, chosen)
            and self._score(index, rest[0]) <= _ABSENT
        )

    def _find_best(self, index: int, name: str) -> list[int]:
        """Returns the labels of a class that could be the answer, the surest first."""
        if name != "product":
            return self._find_leaders(index, name, self._max_lag)
        # A product must be the image's subject, whatever a filter model would allow.
        subjects = self._find_leaders(index, "thing", _MAX_LAG)
        return [n for n in subjects if labels.is_product(self._names[n], self._category)]

    def _find_leaders(self, index: int, name: str, max_lag: float) -> list[int]:
        members = self._classes.get(name, [])
        odds = {n: logit(self._score(index, n)) for n in members if self._is_seen(index, n)}
        ranked = sorted(odds, key=lambda n: -odds[n])
        return [n for n in ranked if odds[n] >= odds[ranked[0]] - max_lag]

    def _read(self, question: str) -> Mentions:
        return question_forms.read_mentions(question, self._labels, COLORS)

    def _score(self, index: int, label: int) -> float:
        return float(np.max(self._presence[index, self._forms[label]]))

    def _is_seen(self, index: int, label: int) -> bool:
        return self._score(index, label) >= (_SEEN_PERSON if self._is_person(label) else _SEEN)

    def _are_seen(self, index: int, things: list[int]) -> bool:
        return all(self._is_seen(index, label) for label in things)

    def _is_person(self, label: int) -> bool:
        return labels.is_person(self._names[label])

    def _is_alive(self, label: int) -> bool:
        return self._is_person(label) or self._category(self._names[label]) == "animal"
