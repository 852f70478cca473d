"""The filter that keeps only the pairs that another model agrees with."""

import dataclasses
import re
from collections.abc import Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import ANSWER_TOKENS, explain_failure
from crossvqa.chat.queries import word_question
from crossvqa.errors import InputError
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.filter import DISAGREED
from crossvqa.generation.style import Style
from crossvqa.text.answers import normalize
from crossvqa.text.english.grammar import singularize


@dataclasses.dataclass(frozen=True)
class ModelFilter:
    """Its reason to reject a pair is the model's own answer."""

    model: CachedModel
    name: str = DISAGREED

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        asked = [
            (c.image, dataclasses.replace(word_question(c.question), max_tokens=ANSWER_TOKENS))
            for c in candidates
        ]
        reasons = []
        for candidate, reply in zip(candidates, self.model.ask(asked, "Filtering"), strict=True):
            if not reply.was_asked:
                why = explain_failure(str(reply.failure), reply.cause)
                raise InputError(f"{self.model.name} was not asked {candidate.question!r}: {why}")
            reasons.append(None if agree(reply.content, candidate.answers[0]) else reply.content)
        return reasons


def agree(first: str, second: str) -> bool:
    """Whether two answers are the same but for a plural, or a place's preposition.

    >>> agree("On the streets", "street"), agree("on", "in"), agree("hot dog", "dog")
    (True, False, False)
    """
    one, other = (re.sub("^(in|on|at) ", "", normalize(answer)) for answer in (first, second))
    return list(map(singularize, one.split())) == list(map(singularize, other.split()))
