"""The filter that keeps only the pairs that another model agrees with."""

import itertools
import re
from collections.abc import Sequence

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.answerers.outside import OutsideAnswerer
from crossvqa.answerers.query import Query
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.filter import DISAGREED
from crossvqa.generation.style import Style
from crossvqa.runtime import hosts, user_code
from crossvqa.text.answers import normalize
from crossvqa.text.questions import singular

_TURN = 32
_MAX_KNOWN = 100_000


class ModelFilter:
    """Its reason to reject a pair is the model's own answer."""

    name = DISAGREED

    def __init__(self, spec: Spec, settings: ChatSettings | None = None) -> None:
        self._spec, self._settings = spec, settings
        self._answerer: OutsideAnswerer | None = None
        self._known: dict[Query, str] = {}
        model = chat.own_object(spec)
        self.fingerprint = model if isinstance(model, str) else user_code.rules(model)

    def load(self) -> OutsideAnswerer:
        self._answerer = self._answerer or OutsideAnswerer.named(self._spec, self._settings)
        return self._answerer

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        if len(self._known) > _MAX_KNOWN:
            self._known.clear()
        queries = [Query(c.image.source, c.image.id, c.image.path, c.question) for c in candidates]
        new = [query for query in dict.fromkeys(queries) if query not in self._known]
        turns = [new[start : start + _TURN] for start in range(0, len(new), _TURN)]
        self._known |= zip(new, itertools.chain(*hosts.spread(self.load(), turns)), strict=True)
        answers = zip(candidates, map(self._known.__getitem__, queries), strict=True)
        return [None if agree(answer, one.answers[0]) else answer for one, answer in answers]


def agree(first: str, second: str) -> bool:
    """Whether two answers are the same but for a plural, or a place's preposition.

    >>> agree("On the streets", "street"), agree("on", "in"), agree("hot dog", "dog")
    (True, False, False)
    """
    one, other = (re.sub("^(in|on|at) ", "", normalize(answer)) for answer in (first, second))
    return list(map(singular, one.split())) == list(map(singular, other.split()))
