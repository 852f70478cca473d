"""Gives each open question a twin answered yes and a twin answered no.

The no twin borrows the true answer of the most similar question, which borrows this one's in
return. So each answer is said as often with yes as with no, and the words alone do not tell which.
"""

import dataclasses
import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

from crossvqa.text.answers import POLAR, rank_answers
from crossvqa.text.english import labels, phrases
from crossvqa.text.english.categories import categorize, list_words
from crossvqa.text.english.frames import Frame, find_frame, split_either_or
from crossvqa.text.english.grammar import (
    DETERMINERS,
    PREPOSITIONS,
    singularize,
    split_singulars,
    to_word_set,
)
from crossvqa.text.english.question_forms import may_be_english

NOT_ENGLISH = "the question does not look like English"

_NO_RULE, _MISFIT = "no rule for the question", "the answer does not fit"
_MAX_TRIES = 60
# An answer that so many questions of one kind are left with could be guessed from the words.
_GUESSABLE = 4
_CLASS_OF = {"holding": "held", "wearing": "worn", "riding": "ridden"}
# Where a question says what sort of answer it wants, any other answer to it will do.
_SELF_EXPLAINING = phrases.QUALITIES_AND_NAMES | {"say", "place", "doing"}
# Two answers that share only these are not alike.
_EMPTY_WORDS = PREPOSITIONS | DETERMINERS | {"and", "playing", "room"}
_NO_ANSWERS = to_word_set(
    """nothing 0 unanswerable unsuitable unsuitable_image unknown nobody no_1 neither both all
    nowhere don't_know not_sure can't_tell not_possible maybe many lot lots several few"""
)
# An answer that is true of almost any image, or of a whole class.
_TOO_GENERAL = to_word_set(
    "animal food fruit vegetable meat vehicle furniture clothes bird toy plant object thing"
)
# If one of a group is true, another may well be.
_NEAR = [
    set(map(singularize, group.split()))
    for group in """gray grey silver metal steel chrome aluminum stainless iron
    brown tan beige cream blonde blond gold khaki
    yellow gold blonde blond
    white cream clear
    red maroon burgundy
    blue navy teal turquoise
    purple violet lavender
    wood wooden oak
    concrete cement asphalt pavement
    ceramic porcelain tile
    round circle circular oval
    square rectangle rectangular
    cloudy overcast rainy gray
    sunny clear
    day daytime afternoon noon morning daylight
    night nighttime evening dusk sunset
    fall autumn
    man male guy boy men person people human adult player
    woman female lady girl women person people human adult
    child kid boy girl baby children person people human
    couch sofa loveseat
    phone cellphone smartphone iphone
    tv television monitor screen
    computer laptop monitor
    plane airplane jet aircraft
    bike bicycle
    bike motorcycle motorbike scooter moped
    car vehicle suv van truck taxi
    boat ship
    racket racquet
    remote controller wiimote wii
    hat cap beanie helmet
    jacket coat
    shirt tshirt top jersey
    glasses sunglasses eyeglasses
    cup mug glass
    bag purse backpack handbag luggage suitcase
    fridge refrigerator
    oven stove
    donut doughnut pastry
    hotdog sausage
    cow cattle bull calf
    sheep lamb
    dog puppy
    cat kitten kitty
    street road highway city
    ocean sea water beach lake river
    field grass pasture meadow ground park
    forest woods tree
    table desk counter
    mountain hill slope
    inside indoors
    outside outdoors
    eating grazing
    standing walking posing
    laying lying sleeping resting relaxing
    skating skateboarding
    big large
    small little""".splitlines()
]


class OpenQuestion(NamedTuple):
    """A question, and things known to be in its image."""

    id: str
    image: str
    question: str
    answers: Sequence[str]
    labels: Collection[str] = ()

    @property
    def top(self) -> str:
        return rank_answers(self.answers)[0]


class Twins(NamedTuple):
    """A question that is answered yes, and one like it that is answered no."""

    yes: str
    no: str


class TwinFallback(Protocol):
    """A writer of what the rules cannot make. Each result is by id, and may lack some."""

    def make_false_answers(
        self, wanted: Sequence[OpenQuestion], suits: Callable[[OpenQuestion, str], bool]
    ) -> dict[str, str]: ...

    def make_twins(self, wanted: Sequence[OpenQuestion]) -> dict[str, Twins]: ...


@dataclasses.dataclass(eq=False)
class _Candidate:
    """A question that has a frame, and is looking for a false answer to borrow."""

    source: OpenQuestion
    frame: Frame
    answer: str
    maybe_true: set[str]
    borrowed: str | None = None

    @property
    def sort(self) -> str:
        if self.frame.wants in _SELF_EXPLAINING:
            return "number" if self.answer[0].isdigit() else "word"
        return _find_sort(self.answer)

    def can_borrow(self, answer: str) -> bool:
        """Tells whether the answer would be false here, and fit as the true one does."""
        if answer in _TOO_GENERAL or not self.maybe_true.isdisjoint(_find_meaning(answer)):
            return False
        if self.frame.is_equation and phrases.is_plural(answer) != phrases.is_plural(self.answer):
            return False
        return self.frame.phrase(answer) is not None


def polarize(
    questions: Iterable[OpenQuestion], write: TwinFallback | None = None
) -> tuple[dict[str, Twins], Counter[str]]:
    """Returns the twins by their question's id, and how many were skipped for each reason."""
    asked = [(q, rank_answers(q.answers)) for q in sorted(questions, key=lambda q: q.id)]
    opens = [(q, answers) for q, answers in asked if answers and answers[0] not in POLAR]
    seen: dict[str, set[str]] = defaultdict(set)
    for source, answers in opens:
        seen[source.image or source.id].update(source.labels, answers[:1])
    twins, unruled, skipped, candidates = {}, {}, Counter[str](), []
    for source, answers in opens:
        top, frame = answers[0], find_frame(source.question)
        if choice := split_either_or(source.question, top):
            if choice.other in answers:
                skipped["both choices are answers"] += 1
            else:
                twins[source.id] = Twins(choice.yes, choice.no)
        elif not frame:
            unruled[source.id] = _NO_RULE if may_be_english(source.question) else NOT_ENGLISH
        elif (top in _NO_ANSWERS and frame.wants != "count") or not frame.phrase(top):
            unruled[source.id] = _MISFIT
        else:
            in_image = seen[source.image or source.id]
            maybe_true = _find_maybe_true(frame, source.question, answers, in_image)
            candidates.append(_Candidate(source, frame, top, maybe_true))
    random.Random(0).shuffle(candidates)
    kept = _borrow(candidates)
    skipped["the answer could be guessed"] = len(candidates) - len(kept)
    if write:
        _ask_for_false_answers(write, kept)
        left = (source for source, _ in opens if source.id in unruled)
        twins |= write.make_twins([one for one in left if one.top not in _NO_ANSWERS])
    for one in kept:
        if one.borrowed:
            yes, no = one.frame.fill(one.answer), one.frame.fill(one.borrowed)
            twins[one.source.id] = Twins(str(yes), str(no))
        else:
            skipped["no plausible false answer"] += 1
    return twins, skipped + Counter(why for key, why in unruled.items() if key not in twins)


def _ask_for_false_answers(write: TwinFallback, candidates: Iterable[_Candidate]) -> None:
    lacking = {one.source.id: one for one in candidates if not one.borrowed}
    wanted = [one.source for one in lacking.values()]
    written = write.make_false_answers(wanted, lambda q, answer: lacking[q.id].can_borrow(answer))
    for key, answer in written.items():
        lacking[key].borrowed = answer


def _borrow(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Finds false answers, and returns the candidates but for those that could be guessed.

    It looks among the most alike questions first.
    """
    for group in _group(candidates, lambda c: (tuple(c.frame.words), c.frame.wants, c.frame.about)):
        _swap(group)
    for group in _group(candidates, lambda c: (c.frame.wants, c.frame.about, c.sort)):
        _swap(group)
    kept = _drop_guessable(candidates)
    for group in _group(kept, lambda c: (c.frame.wants, c.sort)):
        _swap(group)
        for candidate in group:
            if not candidate.borrowed:
                candidate.borrowed = _draw_false_answer(candidate, group)
    return kept


def _group(
    candidates: Iterable[_Candidate], key: Callable[[_Candidate], Hashable]
) -> Iterable[list[_Candidate]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[key(candidate)].append(candidate)
    return groups.values()


def _swap(group: Sequence[_Candidate]) -> None:
    """Pairs the commonest answers first, since they are the hardest to find partners for."""
    by_answer = _group((c for c in group if not c.borrowed), lambda c: c.answer)
    waiting = {own[0].answer: own for own in sorted(by_answer, key=lambda own: -len(own))}

    def take(answer: str, place: int) -> _Candidate:
        taken = waiting[answer].pop(place)
        if not waiting[answer]:
            del waiting[answer]
        return taken

    def take_partner(one: _Candidate) -> _Candidate | None:
        answers = sorted(itertools.islice(waiting, _MAX_TRIES), key=lambda a: -len(waiting[a]))
        for answer in filter(one.can_borrow, answers):
            for place in range(len(waiting[answer]))[-_MAX_TRIES:]:
                if waiting[answer][place].can_borrow(one.answer):
                    return take(answer, place)
        return None

    while waiting:
        one = take(next(iter(waiting)), -1)
        if other := take_partner(one):
            one.borrowed, other.borrowed = other.answer, one.answer


def _drop_guessable(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Of alike questions that are left with one answer, keeps a few and half of their number."""
    left = (c for c in candidates if not c.borrowed)
    dropped: set[_Candidate] = set()
    for group in _group(left, lambda c: (c.frame.wants, c.frame.about, c.sort, c.answer)):
        dropped.update(group[_GUESSABLE + len(group) // 2 :])
    return [candidate for candidate in candidates if candidate not in dropped]


def _draw_false_answer(candidate: _Candidate, group: Sequence[_Candidate]) -> str | None:
    rng = random.Random(candidate.source.id)
    lent = [other.answer for other in rng.sample(group, min(len(group), _MAX_TRIES))]
    listed = _list_similar_answers(candidate)
    options = lent + rng.sample(listed, len(listed))
    return next(filter(candidate.can_borrow, options), None)


def _list_similar_answers(candidate: _Candidate) -> list[str]:
    """Returns answers of the same sort, for a question that has no like among the others."""
    wants, answer = candidate.frame.wants, candidate.answer
    if answer.isdecimal():
        return [str(n) for n in range(max(0, int(answer) - 2), int(answer) + 3)]
    if answer in ("left", "right"):
        return ["left", "right"]
    if wants == "color":
        return list_words("color")[:12]
    own = labels.find_classes(answer, categorize) - {"held", "aloft"}
    for name in (_CLASS_OF.get(wants, wants), *sorted(own)):
        if members := labels.list_members(name):
            return members
    sort = _find_sort(answer)
    if sort in ("material", "shape", "animal", "food", "location", "stuff"):
        return list_words(sort)
    return []


def _find_maybe_true(
    frame: Frame, question: str, answers: Sequence[str], seen: set[str]
) -> set[str]:
    """Returns the words of the references, of what is in the image, and of their near synonyms."""
    known, asked = list(answers), set()
    if frame.wants != "count":
        known += [a for a in seen if categorize(a) not in ("color", "count")]
        asked = set(split_singulars(question))
    said = {word for answer in known for word in _find_meaning(answer)}
    near = {word for group in _NEAR if group & said for word in group}
    return said | near | asked


@functools.lru_cache(maxsize=2**16)
def _find_meaning(answer: str) -> frozenset[str]:
    return frozenset(split_singulars(answer)) - _EMPTY_WORDS or frozenset([answer])


@functools.lru_cache(maxsize=2**16)
def _find_sort(answer: str) -> str:
    return "person" if phrases.is_about_people(answer) else categorize(answer)
