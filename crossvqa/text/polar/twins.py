"""Gives each open question a twin answered yes and a twin answered no.

The no twin borrows the true answer of the most similar question, which borrows this one's in
return. So each answer is said as often with yes as with no, and the words alone do not tell which.
"""

import dataclasses
import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from crossvqa.text import categories, classes
from crossvqa.text.answers import POLAR, ranked
from crossvqa.text.categories import categorize
from crossvqa.text.polar import lexicon, phrases
from crossvqa.text.polar.frames import Frame, either_or, frame
from crossvqa.text.questions import singular, stems
from crossvqa.text.subjects import may_be_english

NOT_ENGLISH = "the question does not look like English"

_NO_RULE, _MISFIT = "no rule for the question", "the answer does not fit"
_MAX_TRIES = 60
# An answer that so many questions of one kind are left with could be guessed from the words.
_GUESSABLE = 4
_NEAR = [{singular(word) for word in group} for group in lexicon.NEAR]
_CLASS_OF = {"holding": "held", "wearing": "worn", "riding": "ridden"}


class Open(NamedTuple):
    """A question, and things known to be in its image."""

    id: str
    image: str
    question: str
    answers: Sequence[str]
    labels: Collection[str] = ()

    @property
    def top(self) -> str:
        return ranked(self.answers)[0]


class Twins(NamedTuple):
    yes: str
    no: str


class Write(Protocol):
    """Makes what the rules cannot. Each result is by id, and may lack some."""

    def false_answers(
        self, wanted: Sequence[Open], suits: Callable[[Open, str], bool]
    ) -> dict[str, str]: ...

    def twins(self, wanted: Sequence[Open]) -> dict[str, Twins]: ...


@dataclasses.dataclass
class _Candidate:
    source: Open
    frame: Frame
    answer: str
    maybe_true: set[str]
    borrowed: str | None = None

    @property
    def sort(self) -> str:
        """Where the question says what sort of answer it wants, any other will do."""
        is_said = self.frame.wants in (*lexicon.NAMES, *lexicon.QUALITIES, "say", "place", "doing")
        return str(self.answer[0].isdigit()) if is_said else _sort(self.answer)

    def takes(self, answer: str) -> bool:
        """Whether the answer would be false here, and fit the sentence as the true one does."""
        if answer in lexicon.TOO_GENERAL or not self.maybe_true.isdisjoint(_meaning(answer)):
            return False
        is_like = phrases.is_plural(answer) == phrases.is_plural(self.answer)
        is_like = is_like or not self.frame.is_equation
        return is_like and self.frame.phrase(answer) is not None


# From the most alike to the least.
_KINSHIPS: Sequence[Callable[[_Candidate], Hashable]] = (
    lambda c: (tuple(c.frame.words), c.frame.wants, c.frame.about),
    lambda c: (c.frame.wants, c.frame.about, c.sort),
    lambda c: (c.frame.wants, c.sort),
)


def polarize(
    questions: Iterable[Open], write: Write | None = None
) -> tuple[dict[str, Twins], Counter[str]]:
    """Returns the twins by their question's id, and how many were skipped for each reason."""
    asked = [(q, ranked(q.answers)) for q in sorted(questions, key=lambda q: q.id)]
    opens = [(q, answers) for q, answers in asked if answers and answers[0] not in POLAR]
    seen: dict[str, set[str]] = defaultdict(set)
    for source, answers in opens:
        seen[source.image or source.id].update(source.labels, answers[:1])
    twins, skipped, candidates = {}, Counter[str](), []
    unruled = {}
    for source, answers in opens:
        top, found = answers[0], frame(source.question)
        if choice := either_or(source.question, top):
            if choice[2] in answers:
                skipped["both choices are answers"] += 1
            else:
                twins[source.id] = Twins(*choice[:2])
        elif not found:
            unruled[source.id] = _NO_RULE if may_be_english(source.question) else NOT_ENGLISH
        elif (top in lexicon.NO_ANSWERS and found.wants != "count") or not found.phrase(top):
            unruled[source.id] = _MISFIT
        else:
            near = _maybe_true(found, source.question, answers, seen[source.image or source.id])
            candidates.append(_Candidate(source, found, top, near))
    random.Random(0).shuffle(candidates)
    kept = _borrow(candidates)
    skipped["the answer could be guessed"] = len(candidates) - len(kept)
    if write:
        lacking = {one.source.id: one for one in kept if not one.borrowed}
        wanted = [one.source for one in lacking.values()]
        for key, false in write.false_answers(wanted, lambda q, a: lacking[q.id].takes(a)).items():
            lacking[key].borrowed = false
        left = (source for source, _ in opens if source.id in unruled)
        twins |= write.twins([one for one in left if one.top not in lexicon.NO_ANSWERS])
    for candidate in kept:
        if candidate.borrowed:
            texts = (str(candidate.frame.filled(a)) for a in (candidate.answer, candidate.borrowed))
            twins[candidate.source.id] = Twins(*texts)
        else:
            skipped["no plausible false answer"] += 1
    return twins, skipped + Counter(why for key, why in unruled.items() if key not in twins)


def _borrow(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Finds false answers, and returns the candidates but for those that could be guessed."""
    *close, loose = _KINSHIPS
    for kinship in close:
        for group in _groups(candidates, kinship):
            _swap(group)
    left = Counter((close[-1](c), c.answer) for c in candidates if not c.borrowed)
    quota = {key: _GUESSABLE + count // 2 for key, count in left.items()}
    kept = []
    for candidate in candidates:
        if not candidate.borrowed:
            quota[key := (close[-1](candidate), candidate.answer)] -= 1
        if candidate.borrowed or quota[key] >= 0:
            kept.append(candidate)
    for group in _groups(kept, loose):
        _swap(group)
        for candidate in (c for c in group if not c.borrowed):
            rng = random.Random(candidate.source.id)
            lent = [other.answer for other in rng.sample(group, min(len(group), _MAX_TRIES))]
            listed = _listed(candidate)
            options = [*lent, *rng.sample(listed, len(listed))]
            candidate.borrowed = next(filter(candidate.takes, options), None)
    return kept


def _groups(
    candidates: Iterable[_Candidate], kinship: Callable[[_Candidate], Hashable]
) -> Iterable[list[_Candidate]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[kinship(candidate)].append(candidate)
    return groups.values()


def _swap(group: Sequence[_Candidate]) -> None:
    """Pairs the commonest answers first, since they are the hardest to find partners for."""
    by_answer = _groups((c for c in group if not c.borrowed), lambda c: c.answer)
    waiting = {own[0].answer: own for own in sorted(by_answer, key=lambda own: -len(own))}

    def partners(one: _Candidate) -> Iterator[tuple[str, int]]:
        answers = sorted(itertools.islice(waiting, _MAX_TRIES), key=lambda a: -len(waiting[a]))
        for answer in filter(one.takes, answers):
            places = range(len(waiting[answer]))[-_MAX_TRIES:]
            yield from ((answer, n) for n in places if waiting[answer][n].takes(one.answer))

    def take(answer: str, place: int) -> _Candidate:
        taken = waiting[answer].pop(place)
        if not waiting[answer]:
            del waiting[answer]
        return taken

    while waiting:
        if found := next(partners(one := take(next(iter(waiting)), -1)), None):
            other = take(*found)
            one.borrowed, other.borrowed = other.answer, one.answer


def _maybe_true(found: Frame, question: str, answers: Sequence[str], seen: set[str]) -> set[str]:
    """The words of the references, of what is in the image, and of their near synonyms."""
    known = [*answers]
    if found.wants != "count":
        known += [a for a in seen if categorize(a) not in ("color", "count")]
    said = {word for answer in known for word in _meaning(answer)}
    near = {word for group in _NEAR if group & said for word in group}
    return said | near | (set() if found.wants == "count" else set(stems(question)))


@functools.lru_cache(maxsize=2**16)
def _meaning(answer: str) -> frozenset[str]:
    plain = lexicon.PREPOSITIONS | lexicon.DETERMINERS | {"and", "playing", "room"}
    return frozenset(stems(answer)) - plain or frozenset([answer])


@functools.lru_cache(maxsize=2**16)
def _sort(answer: str) -> str:
    return "person" if phrases.head(answer) in lexicon.PEOPLE else categorize(answer)


def _listed(candidate: _Candidate) -> list[str]:
    """Answers of the same sort, for a question that has no like among the others."""
    wants, answer = candidate.frame.wants, candidate.answer
    if answer.isdecimal():
        return [str(n) for n in range(max(0, int(answer) - 2), int(answer) + 3)]
    if answer in ("left", "right"):
        return ["left", "right"]
    if wants == "color":
        return categories.words_of("color")[:12]
    own = classes.classes_of(answer, categorize) - {"held", "aloft"}
    for name in (_CLASS_OF.get(wants, wants), *sorted(own)):
        if members := classes.members(name):
            return members
    known = ("material", "shape", "animal", "food", "location", "stuff")
    return categories.words_of(sort) if (sort := _sort(answer)) in known else []
