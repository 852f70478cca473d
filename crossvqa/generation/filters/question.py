"""The filter that asks a chat model whether a question suits its image."""

import dataclasses
from collections.abc import Sequence

from crossvqa.chat.cache import CachedModel, ImageRequest
from crossvqa.generation import prompts
from crossvqa.generation.candidates import BLANK, Candidate
from crossvqa.generation.filters.filter import UNSUITED
from crossvqa.generation.style import UNANSWERABLE, Style
from crossvqa.text.questions import split_units

# The log of how much likelier a question must be with its image than with a blank one.
_MIN_GAIN = 2.0
# A question that people ask of many images, such as "What is this?", has nothing to gain.
_MIN_COMMON_GAIN = -2.0
# An image that costs a question more log likelihood than this lacks its subject.
MAX_LOSS = 5


@dataclasses.dataclass(frozen=True)
class QuestionFilter:
    """It is not shown the caption, since the model under test will have only the image.

    A model that can score text compares the question's likelihood with that under a blank image,
    which falls if it names what is absent. Any other is asked for its opinion.
    """

    model: CachedModel
    name: str = UNSUITED

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        # Such a question may well ask for what is absent. `unbalanced` limits their share.
        tested = [
            c for c in candidates if not (style.unanswerable_share and c.answer == UNANSWERABLE)
        ]
        can_score = self.model.can_continue
        found = self._by_likelihood(tested, style) if can_score else self._by_opinion(tested)
        reasons = dict(zip(tested, found, strict=True))
        return [reasons.get(candidate) for candidate in candidates]

    def _by_likelihood(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        reasons: list[str | None] = []
        for candidate, gain in zip(candidates, gains(self.model, candidates), strict=True):
            is_common = tuple(split_units(candidate.question)) in style.common_questions
            needed = _MIN_COMMON_GAIN if is_common else _MIN_GAIN
            why = f"the image changes its log likelihood by {gain:.2f}, under {needed:g}"
            reasons.append(None if gain >= needed else why)
        return reasons

    def _by_opinion(self, candidates: Sequence[Candidate]) -> list[str | None]:
        asked = [(c.image, prompts.suits(c.question)) for c in candidates]
        return _objections(self.model, asked, "it suits")


def _objections(model: CachedModel, asked: Sequence[ImageRequest], claim: str) -> list[str | None]:
    """For each yes/no request, None if the model says yes; or else a reason with its reply."""
    texts = (reply.content for reply in model.ask(asked, "Checking questions"))
    return [
        None
        if split_units(text)[:1] == ["yes"]
        else f"asked if {claim}, the model said {text!r:.80}"
        for text in texts
    ]


def gains(model: CachedModel, candidates: Sequence[Candidate]) -> list[float]:
    """By how much each image raises the log likelihood of its question, over a blank image."""
    asked = [(c.image, prompts.likelihood(c.question)) for c in candidates]
    seen, blank = (
        [reply.log_probability or 0 for reply in model.ask(shown, "Checking questions")]
        for shown in (asked, [(BLANK, request) for _, request in asked])
    )
    return [one - other for one, other in zip(seen, blank, strict=True)]
