"""The filters that go by rule: on a pair's text, and on what the featurizer sees."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from crossvqa.data.example import MAX_TEXT_LENGTH
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.features import Features
from crossvqa.generation.style import Style
from crossvqa.text.english import categories, question_forms
from crossvqa.text.english.grammar import split_singulars
from crossvqa.text.questions import split_words

Categorize = Callable[[str], str]

_REASONS = {
    "misfit": "the question cannot have this kind of answer",
    "leaked": "the question holds its answer",
    "ungrounded": "the featurizer does not see what is asked about",
    "unsupported": "the featurizer does not confirm the answer",
}


def form_fault(candidate: Candidate, needs_answer: bool = True) -> str | None:
    if not math.isfinite(candidate.score):
        return "unfinished"
    texts = (candidate.question, *candidate.answers)
    has_answer = candidate.answers or not needs_answer
    is_whole = split_words(candidate.question) and has_answer and all(map(str.strip, texts))
    return None if is_whole and max(map(len, texts)) <= MAX_TEXT_LENGTH else "malformed"


def text_faults(question: str, answer: str, category: Categorize) -> list[str]:
    """What is wrong with a pair, whatever the image."""
    kind = categories.classify_answer(answer, category)
    asked, given = (f" {' '.join(split_singulars(text))} " for text in (question, answer))
    is_leaked = (
        given in asked and kind not in ("yes", "no") and not question_forms.is_either_or(question)
    )
    return ["misfit"] * (not question_forms.can_answer(question, answer, kind)) + [
        "leaked"
    ] * is_leaked


@dataclasses.dataclass(frozen=True)
class TextFilter:
    """`misfit` or `leaked`."""

    name: str
    category: Categorize

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        faults = (text_faults(c.question, c.answer, self.category) for c in candidates)
        return [_REASONS[self.name] if self.name in found else None for found in faults]


@dataclasses.dataclass(frozen=True)
class FeatureFilter:
    """`ungrounded` or `unsupported`."""

    name: str
    features: Features

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        chunk = self.features.holding([candidate.image for candidate in candidates])

        def faults(candidate: Candidate) -> list[str]:
            answer, controls = candidate.answer, candidate.controls
            if candidate.image not in chunk.places:
                return [self.name]  # It could not be read.
            if (
                categories.classify_answer(answer, self.features.vocabulary.category)
                == "unanswerable"
            ):
                # The controls say so only on evidence from the image.
                return ["unsupported"] if controls and answer != controls.answer else []
            place, evidence = chunk.places[candidate.image], chunk.evidence
            return evidence.faults(place, candidate.question, answer) if evidence else []

        return [_REASONS[self.name] if self.name in faults(c) else None for c in candidates]
