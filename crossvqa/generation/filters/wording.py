"""The filters that read only a pair's text: its form, its answer's fit, and its style."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from crossvqa.data.example import MAX_TEXT_LENGTH
from crossvqa.generation.candidates import OFF_STYLE, Candidate
from crossvqa.generation.style import Style
from crossvqa.text.english import categories, question_forms
from crossvqa.text.english.grammar import split_singulars
from crossvqa.text.questions import split_units, split_words

_REASONS = {
    "misfit": "the question cannot have this kind of answer",
    "leaked": "the question holds its answer",
}
# So large a share of a style's own questions always passes, so two like styles lose little.
_OWN_SHARE = 0.95
# The weight of all styles' word frequencies in each one's, as a share of its own words.
_SMOOTHING = 0.05
_MAX_EXAMPLES = 20_000


def find_form_fault(candidate: Candidate, needs_answer: bool = True) -> str | None:
    """Returns `unfinished` or `malformed`, or None for a pair that is whole."""
    if not math.isfinite(candidate.score):
        return "unfinished"
    texts = (candidate.question, *candidate.answers)
    has_answer = candidate.answers or not needs_answer
    is_whole = split_words(candidate.question) and has_answer and all(map(str.strip, texts))
    return None if is_whole and max(map(len, texts)) <= MAX_TEXT_LENGTH else "malformed"


def find_text_faults(question: str, answer: str, category: Callable[[str], str]) -> list[str]:
    """Returns what is wrong with a pair, whatever the image."""
    kind = categories.classify_answer(answer, category)
    asked, given = (f" {' '.join(split_singulars(text))} " for text in (question, answer))
    faults = []
    if not question_forms.can_answer(question, answer, kind):
        faults.append("misfit")
    if given in asked and kind not in ("yes", "no") and not question_forms.is_either_or(question):
        faults.append("leaked")
    return faults


@dataclasses.dataclass(frozen=True)
class TextFilter:
    """The filter `misfit` or `leaked`."""

    name: str
    category: Callable[[str], str]

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        faults = (find_text_faults(c.question, c.answer, self.category) for c in candidates)
        return [_REASONS[self.name] if self.name in found else None for found in faults]


class StyleFilter:
    """The filter that keeps a question from passing for another style's.

    It is naive Bayes over the words of the styles' own questions. It cannot tell a style's wording
    from its subjects, so on foreign images it favours questions that name no subject.
    """

    name = OFF_STYLE

    def __init__(self, styles: Sequence[Style]) -> None:
        self._styles = [style for style in styles if style.examples]
        self._names = [style.name for style in self._styles]

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        if len(self._names) < 2 or style.name not in self._names:
            return [None] * len(candidates)
        own = self._names.index(style.name)
        leads = (
            self._compute_lead(split_units(candidate.question), own) for candidate in candidates
        )
        return [
            f"it reads more like the style {rival}" if lead < self._limits[own] else None
            for lead, rival in leads
        ]

    @functools.cached_property
    def _questions(self) -> list[list[list[str]]]:
        return [
            [
                split_units(e.question)
                for e in style.examples[:: 1 + len(style.examples) // _MAX_EXAMPLES]
            ]
            for style in self._styles
        ]

    @functools.cached_property
    def _counts(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """For each word its uses in each style, and each style's number of words."""
        each = [Counter(word for said in own for word in said) for own in self._questions]
        by_word = {w: np.array([c[w] for c in each], float) for w in set().union(*each)}
        return by_word, np.array([max(counts.total(), 1) for counts in each], float)

    @functools.cached_property
    def _limits(self) -> list[float]:
        leads = (
            [self._compute_lead(said, own, is_counted=True)[0] for said in questions]
            for own, questions in enumerate(self._questions)
        )
        return [min(0.0, float(np.quantile(own, 1 - _OWN_SHARE))) for own in leads]

    def _compute_lead(
        self, said: Sequence[str], own: int, is_counted: bool = False
    ) -> tuple[float, str]:
        """Returns how much likelier a question is in a style than in its best rival, and that."""
        by_word, totals = self._counts
        scores, itself = np.zeros(len(totals)), np.zeros(len(totals))
        if is_counted:  # One of the style's own questions must not vouch for itself.
            itself[own] = 1
        for word, uses in Counter(word for word in said if word in by_word).items():
            if (shares := (by_word[word] - uses * itself) / totals).any():
                scores += uses * np.log(shares + _SMOOTHING * shares.mean())
        rival = max((n for n in range(len(scores)) if n != own), key=scores.__getitem__)
        return float(scores[own] - scores[rival]), self._names[rival]
