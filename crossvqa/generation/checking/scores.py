"""How sure a chat model is of an answer."""

import dataclasses
import math
from collections.abc import Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import Reply, Request
from crossvqa.generation import prompts
from crossvqa.generation.candidates import BLANK, Candidate
from crossvqa.generation.filters.model import agree
from crossvqa.generation.style import Style
from crossvqa.text.answers import strip_reply

# An answer that is less likely than this in the first wording is not worth the other two.
_HOPELESS = 0.2


@dataclasses.dataclass(frozen=True)
class Scorer:
    """
    Attributes:
        follows_prompts: If not, the model gets the bare question, and so no caption.
    """

    model: CachedModel
    follows_prompts: bool

    def answers(
        self, candidates: Sequence[Candidate], style: Style, blank: bool = False
    ) -> list[str | None]:
        """The model's own; with `blank`, from the question alone."""
        asked = [
            (BLANK if blank else c.image, self._requests(c, style, not blank)[0])
            for c in candidates
        ]
        return [
            strip_reply(r.content) if r.was_asked else None
            for r in self.model.ask(asked, "Answering")
        ]

    def scores(self, candidates: Sequence[Candidate], style: Style) -> list[float]:
        """The mean, over the wordings, of the likelihood with which the model gives each answer.

        A reply without a likelihood counts 1 if it agrees, so the score is then its agreement.
        """
        requests = [self._requests(candidate, style) for candidate in candidates]
        totals = [0.0] * len(candidates)
        first = [(n, own[0]) for n, own in enumerate(requests)]
        rest = ((n, r) for n, own in enumerate(requests) if totals[n] >= _HOPELESS for r in own[1:])
        for asked in map(list, (first, rest)):  # `rest` is chosen once the first have been asked.
            shown = [(candidates[n].image, request) for n, request in asked]
            for (n, _), reply in zip(asked, self.model.ask(shown, "Checking answers"), strict=True):
                totals[n] += _support(reply, candidates[n].answers[0])
        return [total / len(own) for total, own in zip(totals, requests, strict=True)]

    def _requests(self, candidate: Candidate, style: Style, sees: bool = True) -> list[Request]:
        if not self.follows_prompts:
            return [Request(candidate.question)]
        caption = candidate.image.caption if sees else ""
        return prompts.answers(style, caption, candidate.question, not self.model.can_continue)


def _support(reply: Reply, answer: str) -> float:
    if not (reply.content and agree(strip_reply(reply.content), answer)):
        return 0.0
    return math.exp(reply.log_probability or 0.0)
