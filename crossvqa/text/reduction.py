"""Reduces an English clause to the words that neither the question nor plain framing explains."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from text_to_num import alpha2digit

from crossvqa.text.answers import POLAR
from crossvqa.text.categories import categorize
from crossvqa.text.clauses import is_sentence
from crossvqa.text.kinds import is_yes_no
from crossvqa.text.matching import comparable
from crossvqa.text.questions import singular, words

_COPULAS = frozenset("is are was were be says say reads read it's that's they're".split())
_VERBS = _COPULAS | frozenset("shows show see like depicts displays".split())
_FRAME = _VERBS | frozenset(
    """a an the of in on at to for by from with as and but it its this that these those there
    there's here he she they he's she's his her their i i'd i'll i'm my me you we what has have had
    do does did can would will should must might may could image picture photo photograph scene
    answer guess shown showing seen visible appear appears seem seems look looks think believe go
    going depicted pictured displayed written printed located called named titled labeled made
    actually fact clearly likely most probably definitely fairly pretty quite sure confident about
    approximately around only just exactly total currently being indicates tell maybe
    perhaps possibly""".split()
)
_PREPOSITIONS = frozenset(
    "out up near over under across into behind along next inside above below beside".split()
)
_NEGATIONS = frozenset(
    "not no never neither nor without cannot unlike rather instead wrong incorrect doubt".split()
)
_SHADES = frozenset("light dark bright pale".split())
_BOUNDS = frozenset("than least over under".split())
_QUOTED = re.compile(r"""(?<!\w)"([^"]+)"(?!\w)|(?<!\w)'([^']+)'(?!\w)""")
_INFLECTED = re.compile(r"([a-z]{3}ed|[a-z]{2}ing)\W*$")
_NEIGHBOURS = 4


class Clause:
    """A clause of a reply, read beside its question.

    Attributes:
        is_about_asked, is_about_other: Whether its subject is in the question, or is a new one.
    """

    def __init__(self, text: str, question: str) -> None:
        self._text, self._question, self._is_sentence = text, question, is_sentence(text)
        self._tokens = text.split()
        self._words = [comparable(t) if re.search(r"[\w&]", t) else "" for t in self._tokens]
        self._asked = frozenset(map(_stem, words(question))) - _FRAME_STEMS
        known = self._asked - _offered(question) - {"or"}
        self._is_new = [bool(w) and w not in _FRAME and _stem(w) not in known for w in self._words]
        self._is_new[-1] |= self._words[-1] == "a"  # A letter, as in "vitamin A".
        self._verb = next((n for n, word in enumerate(self._words) if word in _COPULAS), 0)
        subject = set(map(_stem, self._words[: self._verb]))
        self.is_about_asked = bool(subject & self._asked) and "or" not in subject
        self.is_about_other = not self.is_about_asked and all(
            map(any, (self._is_new[: self._verb], self._is_new[self._verb :]))
        )

    def readings(self) -> list[str]:
        """Its answer, and then the other ways to read that. A denial has none.

        >>> Clause("It is not a dog", "What is it?").readings()
        []
        >>> Clause("It is a hot dog", "What is it?").readings()[:2]
        ['hot dog', 'a hot dog']
        """
        is_denied, new = self._is_denied(), [n for n, new in enumerate(self._is_new) if new]
        if not is_denied and (quoted := self._quoted()):
            return [quoted, *Clause(quoted, self._question).readings()]
        if self._words[-1] in POLAR and (is_denied or len(new) == 1):
            return [] if is_denied else [self._words[-1]]
        if is_yes_no(self._question) and self._restates_question():
            return ["no" if is_denied else "yes"]
        if is_denied:
            if "how many" in self._question.lower() and {"no", "any"} & {*self._words}:
                return ["0"]
            return [self._text] * (self._words[0] == "no" and not self._is_sentence)
        if places := self._of_asked_kind(new):
            return list(self._with_neighbours(places[0], places[-1] + 1))
        if not new:
            verb = max((n for n, word in enumerate(self._words) if word in _VERBS), default=-1)
            rest = " ".join(self._tokens[verb + 1 :])
            return [rest] if rest and (verb >= 0 or not self._is_sentence) else []
        if not self._is_sentence:
            first = min([new[0], *(n for n, w in enumerate(self._words) if w and w not in _FRAME)])
            return list(self._with_neighbours(first, new[-1] + 1))
        start, stop = (core := self._in_predicate(new))[0], core[-1] + 1
        return [*self._with_neighbours(start, stop), *self._phrases(start, stop)]

    def _is_denied(self) -> bool:
        """A negation is part of the answer in quotes or a title, and may be the question's own."""
        tokens = _QUOTED.sub("_", self._text).split()
        is_asked = any(map(_negates, words(self._question)))
        for place, token in enumerate(tokens):
            if _negates(word := comparable(token)) and not (place and token.istitle()):
                rest = {*map(_stem, tokens[place + 1 :])} - _FRAME_STEMS
                is_answer = word == "no" and place == len(tokens) - 1
                if not is_answer and not (is_asked and rest and rest <= self._asked):
                    return True
        return False

    def _quoted(self) -> str | None:
        """The one phrase in quotes or emphasis, if it is not one of a list."""
        quoted = list(filter(str.strip, map("".join, _QUOTED.findall(self._text))))
        own = [q for q in quoted if not {*map(_stem, words(q))} <= self._asked] or quoted
        is_listed = re.search(r"\bor\b|_,? (and|/) |(,| and) _", _QUOTED.sub("_", self._text))
        return own[0] if len(own) == 1 and not is_listed else None

    def _restates_question(self) -> bool:
        """As a statement or its denial, or in short, as in "It is not"."""
        said = set(map(_stem, self._words))
        adds = any(
            new and not _negates(w) for w, new in zip(self._words, self._is_new, strict=True)
        )
        is_short = len(self._words) <= 3 and not said & self._asked
        # "There is no dog" settles whether a dog is here, and "There is a dog" not whether it runs.
        covers = said & self._asked if "no" in self._words else self._asked - {"any"} <= said
        return self._is_sentence and not adds and bool(covers or is_short)

    def _of_asked_kind(self, places: Sequence[int]) -> list[int]:
        """Those of the numbers or the colors, if the question asks for one."""
        said, question = self._words, self._question.lower()
        if "or" in said:
            return []
        if "how many" in question:
            return [n for n in places if said[n] in _BOUNDS or _is_number(said[n])]
        if re.search(r"\b(what|which)\b.{0,12} colou?rs?\b", question):
            colors = [n for n in self._in_predicate(places) if categorize(said[n]) == "color"]
            colors = [n for n in colors if "with" not in said[colors[0] : n]]
            return [n for n in places if n in colors or (said[n] in _SHADES and n + 1 in colors)]
        return []

    def _in_predicate(self, places: Sequence[int]) -> Sequence[int]:
        """Words that only describe what was asked about are no part of the answer."""
        return [n for n in places if n > self._verb and self.is_about_asked] or places

    def _with_neighbours(self, start: int, stop: int) -> Iterator[str]:
        """An answer can hold framing words and the question's own, as "The Book Thief" does."""
        before, after = min(start, _NEIGHBOURS), min(len(self._tokens) - stop, _NEIGHBOURS)
        for left, right in itertools.product(range(before + 1), range(after + 1)):
            yield " ".join(self._tokens[start - left : stop + right])

    def _phrases(self, start: int, stop: int) -> Iterator[str]:
        """Stretches between function words or verbs, so never the "dog" of "hot dog"."""
        tokens, places = self._tokens, range(start, stop)
        if re.search(r"\b(or|and)\b|[,;/&] ", " ".join(tokens[start:stop]), re.I):
            return  # A list.
        inside = {n for n in places if self._is_new[n] and self._words[n] not in _PREPOSITIONS}
        verbs = {n for n in inside if _INFLECTED.search(tokens[n])}
        before = verbs | {n for n in inside if re.fullmatch("[a-z]{3,}[^s]s", tokens[n])}
        firsts = [n for n in places if n in inside and n - 1 not in inside - before]
        lasts = [n for n in places if n in inside and n + 1 not in inside - verbs]
        yield from (" ".join(tokens[a : b + 1]) for a in firsts for b in lasts if a <= b)


@functools.lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return re.sub("(?<=...)(ing|ed|e)$", "", singular(comparable(word)))


_FRAME_STEMS = frozenset(map(_stem, _FRAME))


def _negates(word: str) -> bool:
    return word in _NEGATIONS or word.endswith("n't")


def _is_number(word: str) -> bool:
    return bool(re.match(r"\W?\d", alpha2digit(word, "en", 0)))


def _offered(question: str) -> set[str]:
    """The words on either side of an "or", one of which is the answer."""
    said = [word for word in words(question) if word not in _FRAME]
    places = [n for n, word in enumerate(said[1:-1], 1) if word == "or"]
    return {_stem(said[n + side]) for n in places for side in (-1, 1)}
