"""Combines the tagger's tags into controls that fit each other."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from crossvqa.text.controls import Controls
from crossvqa.text.vocabulary import Vocabulary

# Added to an answer's count, so that a pair seen once is not taken for a rule.
_SMOOTHING = 2.0
# Each of these is a kind of answer of its own, and all other categories are one more kind.
_CLOSED_CATEGORIES = ("binary", "count", "color")
# A prefix takes only the kinds that it has at least this often, relative to its commonest.
_MIN_KIND_SHARE = 0.3


class ControlChooser:
    """Draws a prefix by its probability, then an answer that suits both it and the picture.

    An answer a weighs P(a | picture) · P(prefix | a). The first factor is the tagger's, or the
    detector's score if that is higher; the second is counted in the style's training text.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        style: str,
        top_k: Mapping[str, int],
        answer_temperature: float,
    ) -> None:
        self._vocabulary, self._top_k, self._temperature = vocabulary, top_k, answer_temperature
        pairs = vocabulary.pair_counts[style]
        counts = np.array([sum(pairs.get(p, {}).values()) for p in vocabulary.prefixes], float)
        self.text_prefixes = counts / max(counts.sum(), 1)
        self._categories = np.array(
            [vocabulary.categories.index(vocabulary.category(a)) for a in vocabulary.answers]
        )
        self._column = {answer: index for index, answer in enumerate(vocabulary.answers)}
        self._fit = _prefix_given_answer(vocabulary, style, self._column)

    def choose(
        self,
        tags: Mapping[str, np.ndarray],
        labels: Mapping[str, float],
        count: int,
        rng: np.random.Generator,
    ) -> list[Controls]:
        """Up to `count` distinct controls. A prefix comes again only after all the others."""
        tags = {**tags, "prefixes": tags["prefixes"] * (self.text_prefixes > 0)}
        top = {tag: _keep_top(tags[tag], k) for tag, k in self._top_k.items()}
        answers = top["answers"] * (top["categories"][self._categories] > 0)
        for label in labels.keys() & self._column.keys():
            answers[self._column[label]] = max(answers[self._column[label]], labels[label])
        order = _draw_order(top["prefixes"], 1.0, rng)
        candidates = [_draw_order(answers * self._fit[p], self._temperature, rng) for p in order]
        chosen = [
            self._controls(prefix, ranked[turn])
            for turn in range(count)
            for prefix, ranked in zip(order, candidates, strict=True)
            if turn < len(ranked)
        ]
        return chosen[:count]

    def _controls(self, prefix: int, answer: int) -> Controls:
        vocabulary = self._vocabulary
        category = vocabulary.categories[self._categories[answer]]
        return Controls(vocabulary.prefixes[prefix], category, (vocabulary.answers[answer],))


def _prefix_given_answer(
    vocabulary: Vocabulary, style: str, column: Mapping[str, int]
) -> np.ndarray:
    """P(prefix | answer), from the closest text that has answers for the prefix.

    That is the style's own; else any style's; else any with the same first word. A prefix that
    nobody ever answered takes any answer outside the closed categories.
    """
    pooled: dict[str, Counter[str]] = defaultdict(Counter)
    for pairs in vocabulary.pair_counts.values():
        for prefix, votes in pairs.items():
            for key in {prefix, prefix.split()[0]}:
                pooled[key].update(votes)

    def counts(votes: Mapping[str, int]) -> np.ndarray:
        row = np.zeros(len(column))
        for answer in filter(None, votes):
            row[column[answer]] = votes[answer]
        return row

    totals = np.sum(
        [counts(votes) for pairs in vocabulary.pair_counts.values() for votes in pairs.values()],
        axis=0,
    )
    kind_of = {name: number for number, name in enumerate(_CLOSED_CATEGORIES, 1)}
    kinds = np.array([kind_of.get(vocabulary.category(answer), 0) for answer in column])
    fit = []
    for prefix in vocabulary.prefixes:
        own = vocabulary.pair_counts[style].get(prefix, {})
        rows = (counts(votes) for votes in (own, pooled[prefix], pooled[prefix.split()[0]]))
        row = next((row for row in rows if row.any()), totals * (kinds == 0))
        by_kind = np.bincount(kinds, row)
        fit.append(row * (by_kind >= _MIN_KIND_SHARE * by_kind.max())[kinds])
    return np.array(fit) / (totals + _SMOOTHING)


def _keep_top(values: np.ndarray, count: int) -> np.ndarray:
    """Zeroes all but the largest values."""
    kept = np.zeros(len(values))
    best = np.argsort(-values, kind="stable")[:count]
    kept[best] = values[best]
    return kept


def _draw_order(weights: np.ndarray, temperature: float, rng: np.random.Generator) -> list[int]:
    """The indices of the positive weights, drawn without replacement by Gumbel's trick."""
    indices = np.flatnonzero(weights)
    keys = np.log(weights[indices]) + temperature * rng.gumbel(size=len(indices))
    return list(indices[np.argsort(-keys)].tolist())
