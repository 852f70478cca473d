"""The filter that keeps a rewording only if it asks the same in other words."""

import dataclasses
from collections.abc import Sequence

from crossvqa.answerers.replies import BLANK, CachedModel
from crossvqa.generation import prompts
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.filter import MISWORDED
from crossvqa.generation.filters.question import objections
from crossvqa.generation.style import Style
from crossvqa.text.openings import units
from crossvqa.text.subjects import subject_words


@dataclasses.dataclass(frozen=True)
class MeaningFilter:
    """A small model is no judge of meaning, so a local one may not change any subject word.

    A question that no model wrote is a person's own, and passes.
    """

    model: CachedModel
    name: str = MISWORDED

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        pairs = [(c.original[1] if c.original else "", c.question) for c in candidates]
        new = [pair for pair in pairs if units(pair[0]) != units(pair[1])]
        found = map(_by_words, new) if self.model.can_continue else self._by_opinion(new)
        reasons = dict(zip(new, found, strict=True))
        return [
            None if c.output is None else reasons.get(pair, "the model only copied it")
            for c, pair in zip(candidates, pairs, strict=True)
        ]

    def _by_opinion(self, pairs: Sequence[tuple[str, str]]) -> list[str | None]:
        asked = [(BLANK, prompts.means_the_same(*pair)) for pair in pairs]
        return objections(self.model, asked, "it means the same")


def _by_words(pair: tuple[str, str]) -> str | None:
    changed = subject_words(pair[0]) ^ subject_words(pair[1])
    return f"it gains or loses {', '.join(sorted(changed))}" if changed else None
