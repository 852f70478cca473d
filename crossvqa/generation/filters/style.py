"""The filter that keeps a question from passing for another style's."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.filter import OFF_STYLE
from crossvqa.generation.style import Style
from crossvqa.text.questions import split_units

# So large a share of a style's own questions always passes, so two like styles lose little.
_OWN_SHARE = 0.95
# The weight of all styles' word frequencies in each one's, as a share of its own words.
_SMOOTHING = 0.05
_MAX_EXAMPLES = 20_000


class StyleFilter:
    """Naive Bayes over the words of the styles' own questions."""

    name = OFF_STYLE

    def __init__(self, styles: Sequence[Style]) -> None:
        self._styles = [style for style in styles if style.examples]
        self._names = [style.name for style in self._styles]

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        if len(self._names) < 2 or style.name not in self._names:
            return [None] * len(candidates)
        own = self._names.index(style.name)
        leads = (self._lead(split_units(candidate.question), own) for candidate in candidates)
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
            [self._lead(said, own, is_counted=True)[0] for said in questions]
            for own, questions in enumerate(self._questions)
        )
        return [min(0.0, float(np.quantile(own, 1 - _OWN_SHARE))) for own in leads]

    def _lead(self, said: Sequence[str], own: int, is_counted: bool = False) -> tuple[float, str]:
        """How much likelier a question is in a style than in the best other, and that other."""
        (by_word, totals), scores = self._counts, np.zeros(len(self._names))
        itself = is_counted * (np.arange(len(scores)) == own)
        for word, uses in Counter(filter(by_word.__contains__, said)).items():
            if (shares := (by_word[word] - uses * itself) / totals).any():
                scores += uses * np.log(shares + _SMOOTHING * shares.mean())
        rival = max((n for n in range(len(scores)) if n != own), key=scores.__getitem__)
        return float(scores[own] - scores[rival]), self._names[rival]
