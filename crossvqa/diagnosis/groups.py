"""Searches for the groups of questions that do worst, on some of the images.

A group starts as one trait, and takes on others for as long as each is worth naming. That is
judged by description length: the evidence that a trait adds, less the log of the number of those
that could have been chosen in its place. The search only proposes; other images decide.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from crossvqa.diagnosis import traits
from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.traits import Trait
from crossvqa.runtime import storage

# tools/benchmarks/causes.py measures these. They were set on its faults for development.
_FINDING_SHARE = 0.7
_MIN_GAIN, _MIN_FURTHER_GAIN, _FURTHER_PRICE = -1.0, 0.0, 0.8
_MIN_LIKENESS = 0.4
# A group's accuracy at home is drawn towards the rest's, as if by so many more questions.
_PRIOR_QUESTIONS = 40

_MAX_GROUPS, _MAX_TRAITS, _MAX_SEARCHED = 5, 8, 20_000
_MIN_SHARED = 10
# A group that is most of the questions says little, unless the user's own column marks it.
_MAX_SHARE, _MAX_COLUMN_SHARE = 0.6, 0.9
_TEXT = (traits.WORDS, traits.OPENING)
_MEANINGS = [traits.WORDS, traits.TOPIC, traits.SUBJECT]


@dataclasses.dataclass(frozen=True)
class Group:
    """The questions that have any of some traits."""

    traits: Sequence[Trait]

    def select(self, count: int) -> Bool[np.ndarray, " N"]:
        """Marks its questions among all."""
        return _mark(np.concatenate([trait.rows for trait in self.traits]), count)

    def select_known(self, count: int) -> Bool[np.ndarray, " N"]:
        """Marks the questions of which it is known whether they are in it."""
        return next((t.known for t in self.traits if t.known is not None), np.ones(count, bool))

    def name(self, items: Sequence[Item], among: Bool[np.ndarray, " N"]) -> str:
        """Says in a few words which questions it has."""
        inside = self.select(len(items))
        sides = ([*itertools.compress(items, among & side)] for side in (inside, ~inside))
        return traits.name_traits(self.traits, *sides)


def choose_finding_images(items: Sequence[Item]) -> Bool[np.ndarray, " N"]:
    """Marks the questions on which groups are searched. An image has one role in all sources."""
    images = (item.query.image_key or item.query.image_id for item in items)
    return np.array([storage.hash_to_fraction(f"find {key}") < _FINDING_SHARE for key in images])


def propose_groups(
    known: Sequence[Trait],
    marks: Float[np.ndarray, " N"],
    is_foreign: Bool[np.ndarray, " N"],
    is_finding: Bool[np.ndarray, " N"],
) -> list[Group]:
    """Returns the groups that fall furthest below the other foreign questions, the surest first.

    What a group also loses at home is allowed for. Each is searched among the questions that the
    earlier ones left, so two names for much the same questions give one group.
    """
    rng = np.random.default_rng(0)
    sides = (np.flatnonzero(is_finding & side) for side in (is_foreign, ~is_foreign))
    rows = np.concatenate([rng.permutation(side)[:_MAX_SEARCHED] for side in sides])
    if not known:
        return []
    search, found = _Search(known, marks, is_foreign, rows), list[Group]()
    while len(found) < _MAX_GROUPS and (group := search.find_next()):
        found.append(group)
    return found


class _Search:
    def __init__(
        self, known: Sequence[Trait], marks: np.ndarray, is_foreign: np.ndarray, rows: np.ndarray
    ) -> None:
        place = np.full(len(marks), -1, np.int32)
        place[rows] = np.arange(len(rows))
        members = [own[own >= 0] for own in (place[trait.rows] for trait in known)]
        ends = np.cumsum([0, *map(len, members)])
        self._table = sparse.csr_array(
            (np.ones(ends[-1], np.float32), np.concatenate(members), ends), (len(known), len(rows))
        )
        self._traits, self._members = known, members
        self._marks, self._sides = marks[rows], (is_foreign[rows], ~is_foreign[rows])
        self._left = np.ones(len(rows), bool)
        sizes = Counter((trait.kind, trait.family) for trait in known)
        self._prices = np.log([sizes[trait.kind, trait.family] for trait in known])
        # A common word is a likelier cause than a rare one, so it costs less.
        families = np.array([trait.family if trait.kind in _TEXT else "" for trait in known])
        counts = (self._table @ self._sides[0]).clip(1)
        for own in (families == family for family in set(families) - {""}):
            self._prices[own] = np.log(counts[own].sum() / counts[own])
        self._kinds = np.array([_name_kind(trait) for trait in known])
        self._limits = np.array(
            [_MAX_COLUMN_SHARE if t.kind == traits.COLUMN else _MAX_SHARE for t in known]
        )

    def find_next(self) -> Group | None:
        """Returns the best group among the questions that are left, and takes it from them."""
        whole = self._tally(self._left)
        gains = self._rate(whole) - self._prices
        # The best of each kind is grown, since one word may be the start of a better group.
        starts = [
            int(np.where(self._kinds == k, gains, -np.inf).argmax()) for k in np.unique(self._kinds)
        ]
        sharpened = [self._sharpen(s, whole, gains) for s in starts if np.isfinite(gains[s])]
        grown = [self._grow(start, whole, gains[start]) for start in sharpened]
        if not grown:
            return None
        gain, group, inside = max(grown, key=lambda one: one[0])
        self._left &= ~inside
        return group if gain >= _MIN_GAIN else None

    def _grow(self, start: int, whole: np.ndarray, gain: float) -> tuple[float, Group, np.ndarray]:
        chosen, price, inside = [start], self._prices[start], self._mark(start)
        is_meaning = np.isin(self._kinds, _MEANINGS)
        is_meaning &= is_meaning[start]
        while len(chosen) < _MAX_TRAITS:
            more = self._tally(self._left & ~inside)
            # Words, a topic and a subject may be one thing, if they are much the same questions.
            is_alike = whole[0] - more[0] > (2 * more[0]).clip(_MIN_SHARED)
            joins = (self._kinds == self._kinds[start]) | (is_alike & is_meaning)
            gains = self._rate(more + self._weigh(inside).sum(axis=0)[:, None])
            gains = np.where(joins, gains - price - _FURTHER_PRICE * self._prices, -np.inf)
            if gains[best := int(gains.argmax())] <= gain + _MIN_FURTHER_GAIN:
                break
            chosen.append(best)
            gain, price = gains[best], price + _FURTHER_PRICE * self._prices[best]
            inside |= self._mark(best)
        own = [self._traits[place] for place in chosen]
        # A later trait may hold all of an earlier one, which then needs no naming.
        held = (any(np.isin(t.rows, o.rows).all() for o in own[n:]) for n, t in enumerate(own, 1))
        return gain, Group([t for t, is_held in zip(own, held, strict=True) if not is_held]), inside

    def _sharpen(self, trait: int, whole: np.ndarray, gains: np.ndarray) -> int:
        """Returns, of the traits that are much like one, that which best fits the foreign marks.

        The home shows whether a group costs anything, and only adds noise to where it ends.
        """
        shared = self._tally(self._mark(trait))[0]
        likeness = shared / (whole[0] + whole[0, trait] - shared)
        cost, variance = _compare_with_rest(whole[:2], self._marks[self._left & self._sides[0]])
        is_like = (likeness >= _MIN_LIKENESS) & (self._kinds == self._kinds[trait])
        fit = cost**2 / (2 * variance + 1e-12) - self._prices
        return int(np.where(is_like & np.isfinite(gains), fit, -np.inf).argmax())

    def _mark(self, trait: int) -> np.ndarray:
        return _mark(self._members[trait], len(self._left)) & self._left

    def _weigh(self, chosen: np.ndarray) -> Float[np.ndarray, "N 4"]:
        """Returns what each question adds to the count and to the marks, abroad and at home."""
        own = (chosen & side for side in self._sides)
        return np.stack([x for side in own for x in (side, side * self._marks)], axis=1)

    def _tally(self, chosen: np.ndarray) -> Float[np.ndarray, "4 T"]:
        return (self._table @ self._weigh(chosen)).T

    def _rate(self, tallies: Float[np.ndarray, "4 T"]) -> Float[np.ndarray, " T"]:
        """Returns the log likelihood that each group's cost adds, as for a normal estimate."""
        foreign, home = (self._marks[self._left & side] for side in self._sides)
        if len(foreign) < 2 or not foreign.var():
            return np.full(tallies.shape[1], -np.inf)
        cost, variance = _compare_with_rest(tallies[:2], foreign)
        if len(home):
            trust = tallies[2] / (tallies[2] + _PRIOR_QUESTIONS)
            at_home, doubt = (trust * x for x in _compare_with_rest(tallies[2:], home))
            kept = min(1, foreign.mean() / home.mean()) if home.mean() else 1
            cost, variance = cost - np.maximum(at_home, kept * at_home), variance + doubt
        is_usable = (cost > 0) & (tallies[0] > 0) & (tallies[0] <= self._limits * len(foreign))
        return np.where(is_usable, cost**2 / (2 * variance + 1e-12), -np.inf)


def _compare_with_rest(
    tallies: Float[np.ndarray, "2 T"], marks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns how much the mean would rise without each group, and the variance of that."""
    counts, sums = tallies
    others = np.maximum(len(marks) - counts, 1)
    return (counts * marks.mean() - sums) / others, marks.var() * counts / len(marks) / others


def _name_kind(trait: Trait) -> str:
    return traits.WORDS if trait.kind == traits.OPENING else f"{trait.kind} {trait.of}".strip()


def _mark(places: np.ndarray, count: int) -> Bool[np.ndarray, " N"]:
    marked = np.zeros(count, bool)
    marked[places] = True
    return marked
