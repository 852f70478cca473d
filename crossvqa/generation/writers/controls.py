"""Draws controls that fit each other, the image, and the style's own mix of questions."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from crossvqa.generation.settings import Generation
from crossvqa.generation.style import compute_zero_share
from crossvqa.text.english.categories import KINDS, classify_answer
from crossvqa.text.questions import Controls
from crossvqa.text.vocabulary import RARE, Vocabulary

_YES, _NO, _COUNT, _COLOR, _OPEN, _UNANSWERABLE = range(len(KINDS))
# Added to an answer's count, so that a pair seen once is not taken for a rule.
_SMOOTHING = 2.0
# A prefix takes only the kinds that it has at least this often, relative to its commonest.
_MIN_KIND_SHARE = 0.1
# An open answer needs this much from the tagger or from the labels, and "unanswerable" more.
_MIN_EVIDENCE, _MIN_UNANSWERABLE = 0.1, 0.5


@dataclasses.dataclass(frozen=True)
class ImageEvidence:
    """What is known of one image.

    Attributes:
        tags: The tagger's probabilities of `prefixes`, `categories` and `answers`.
        labels: How sure the featurizer is of the things that it sees best.
        obscurity: From 0 to 1, how sure it is that the image shows nothing clearly.
        only_labels: Whether the tagger's open answers are out of play.
    """

    tags: Mapping[str, np.ndarray]
    labels: Mapping[str, float]
    obscurity: float = 0.0
    only_labels: bool = False


class ControlChooser:
    """Draws a kind of answer as often as the style has it, then a prefix, then an answer.

    For a prefix, an answer a weighs P(a | image) · P(prefix | a). The first factor is the
    tagger's, or the label's score if that is higher; the second is counted in the training text.
    """

    def __init__(self, vocabulary: Vocabulary, style: str, settings: Generation) -> None:
        self._vocabulary, self._settings = vocabulary, settings
        self._answers = list(dict.fromkeys([*vocabulary.answers, *vocabulary.labels]))
        self._column = {answer: index for index, answer in enumerate(self._answers)}
        categories = map(vocabulary.category, self._answers)
        self._categories = np.array([vocabulary.categories.index(name) for name in categories])
        self._kinds = np.array([self._find_kind(answer) for answer in self._answers])
        own = vocabulary.pair_counts[style]
        counts = np.array([sum(own.get(p, {}).values()) for p in vocabulary.prefixes], float)
        self.text_prefixes = counts / max(counts.sum(), 1)
        self._pooled: dict[str, Counter[str]] = defaultdict(Counter)
        for pairs in vocabulary.pair_counts.values():
            for prefix, votes in pairs.items():
                for key in {prefix, prefix.split()[0], ""}:
                    self._pooled[key].update(votes)
        self._zero_share = compute_zero_share(vocabulary.answer_counts, style)
        self._own, self._totals = own, self._count_answers(self._pooled[""])
        self._fit, self._kind_shares = map(
            np.array, zip(*map(self._describe, vocabulary.prefixes), strict=True)
        )

    def draw_slots(self, view: ImageEvidence, rng: np.random.Generator) -> list[list[Controls]]:
        """Draws, for each question wanted, the controls to try in turn. They are of one kind."""
        count, attempts = self._settings.slots_per_image, self._settings.max_attempts
        weights = self._weigh_answers(
            view, self._weigh_prefixes(view), self._fit, self._kind_shares
        )
        # Zero nearly always passes, so it would fill the counts before the right number came up.
        if "0" in self._column and rng.random() >= self._zero_share:
            weights[:, self._column["0"]] = 0
        mix = self.text_prefixes @ self._kind_shares
        mix *= [weights[:, self._kinds == kind].any() for kind in range(len(KINDS))]
        if not mix.any():
            return []
        # Evenly spaced draws keep each image near the mix. Yes and no then take turns.
        drawn = np.searchsorted(
            np.cumsum(mix), mix.sum() * (rng.random() + np.arange(count)) / count
        )
        polar = [kind for kind in (_YES, _NO) if mix[kind]]
        turns = itertools.cycle(rng.permutation(polar))
        wanted = Counter(int(next(turns) if kind in polar else kind) for kind in drawn)
        slots = []
        for kind, number in wanted.items():
            order = _draw_order(weights * (self._kinds == kind), number * attempts, rng)
            controls = [self._build_controls(self._vocabulary.prefixes[p], a) for p, a in order]
            slots += [controls[turn::number] for turn in range(number)]
        return slots

    def complete(
        self, view: ImageEvidence, given: Controls, count: int, rng: np.random.Generator
    ) -> list[Controls]:
        """Draws up to `count` controls that keep whichever of `given` are not blank."""
        names, chances = self._vocabulary.prefixes, self._weigh_prefixes(view)
        fit, shares = self._fit, self._kind_shares
        if given.prefix:
            names, chances = [given.prefix], np.ones(1)
            fit, shares = (row[None] for row in self._describe(given.prefix))
        if given.answer:
            column = self._column.get(given.answer)
            usual = (
                shares[:, self._find_kind(given.answer)] if column is None else fit[:, column] > 0
            )
            order = _draw_order((chances * (usual + 1e-9))[:, None], count, rng)
            category = given.category or self._vocabulary.category(given.answer)
            return [Controls(names[p], category, given.answers) for p, _ in order]
        if given.category:
            fit = fit * (self._categories == self._vocabulary.categories.index(given.category))
        weights = self._weigh_answers(view, chances, fit, shares, loosely=True)
        return [self._build_controls(names[p], a) for p, a in _draw_order(weights, count, rng)]

    def _weigh_prefixes(self, view: ImageEvidence) -> np.ndarray:
        usable = view.tags["prefixes"] * (self.text_prefixes > 0)
        return _keep_top(usable, self._settings.top_prefixes)

    def _weigh_answers(
        self,
        view: ImageEvidence,
        prefixes: np.ndarray,
        fit: np.ndarray,
        shares: np.ndarray,
        loosely: bool = False,
    ) -> np.ndarray:
        """Returns the chance of each prefix with each answer."""
        settings, is_open = self._settings, self._kinds == _OPEN
        evidence = np.zeros(len(self._answers))
        evidence[: len(view.tags["answers"])] = view.tags["answers"]
        if view.only_labels:
            evidence *= ~is_open
        elif not loosely:
            in_play = _keep_top(view.tags["categories"], settings.top_categories) > 0
            best = _keep_top(evidence * is_open * in_play[self._categories], settings.top_answers)
            evidence = np.where(is_open, best * (best >= _MIN_EVIDENCE), evidence)
        for label in view.labels.keys() & self._column.keys():
            evidence[self._column[label]] = max(evidence[self._column[label]], view.labels[label])
        unanswerable = np.maximum(evidence, view.obscurity)
        unanswerable *= unanswerable >= _MIN_UNANSWERABLE
        evidence = np.where(self._kinds == _UNANSWERABLE, unanswerable, evidence)
        rows = np.flatnonzero(prefixes)
        sharpened = (evidence * fit[rows]) ** (1 / settings.answer_temperature)
        totals = sharpened @ np.eye(len(KINDS))[self._kinds]
        within_kind = sharpened / np.where(totals, totals, 1)[:, self._kinds]
        weights = np.zeros(fit.shape)
        weights[rows] = prefixes[rows, None] * shares[rows][:, self._kinds] * within_kind
        return weights

    def _describe(self, prefix: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns P(prefix | answer) and P(kind | prefix), from the closest text that answers it.

        That is the style's own; else any style's; else any with the same first word. A prefix
        that nobody ever answered takes any open answer.
        """
        sources = (self._own.get(prefix, {}), self._pooled[prefix], self._pooled[prefix.split()[0]])
        votes = next((votes for votes in sources if any(votes)), None)
        row = self._totals * (self._kinds == _OPEN) if votes is None else self._count_answers(votes)
        by_kind = np.bincount(self._kinds, row, len(KINDS))
        by_kind[_OPEN] += (votes or {}).get(RARE, 0)
        by_kind[[_YES, _NO]] = by_kind[[_YES, _NO]].mean()
        by_kind *= by_kind >= _MIN_KIND_SHARE * by_kind.max()
        # A label that was never an answer goes with a prefix as the rest of its category does.
        with_prefix, overall = (np.bincount(self._categories, x) for x in (row, self._totals))
        typical = (with_prefix / (overall + _SMOOTHING))[self._categories] / _SMOOTHING
        fit = np.where(self._totals, row / (self._totals + _SMOOTHING), typical)
        return fit, by_kind / (by_kind.sum() or 1)

    def _count_answers(self, votes: Mapping[str, int]) -> np.ndarray:
        row = np.zeros(len(self._answers))
        for answer in votes.keys() - {"", RARE}:
            row[self._column[answer]] = votes[answer]
        return row

    def _find_kind(self, answer: str) -> int:
        return KINDS.index(classify_answer(answer, self._vocabulary.category))

    def _build_controls(self, prefix: str, answer: int) -> Controls:
        category = self._vocabulary.categories[self._categories[answer]]
        return Controls(prefix, category, (self._answers[answer],))


def _keep_top(values: np.ndarray, count: int) -> np.ndarray:
    """Zeroes all but the largest values."""
    kept = np.zeros(len(values))
    best = np.argsort(-values, kind="stable")[:count]
    kept[best] = values[best]
    return kept


def _draw_order(weights: np.ndarray, count: int, rng: np.random.Generator) -> list[list[int]]:
    """Returns the places of up to `count` weights, drawn without replacement by Gumbel's trick."""
    places = np.argwhere(weights)
    keys = np.log(weights[weights != 0]) + rng.gumbel(size=len(places))
    return list(places[np.argsort(-keys)[:count]].tolist())
