"""One model's accuracy over a grid, in each of the ways that a diagnosis looks at it."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.diagnosis import wordiness
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet
from crossvqa.diagnosis.verdicts import Verdicts, judged_mark
from crossvqa.metrics.accuracy import CHAT, Question, find_marked_text, mark
from crossvqa.metrics.intervals import Estimate, fill_unknown, to_intervals
from crossvqa.metrics.shift import Cell
from crossvqa.runtime import storage
from crossvqa.text.english.categories import classify_references

# From the id of a sampled and reviewed question to its true answers. It has none if it is
# irrelevant, or if nobody could tell.
Truth = Mapping[str, Sequence[str]]
Grid = dict[Cell, Estimate]

MIN_REVIEWED = 10
PASS_MARK = 50
_MIN_OF_TYPE = 5
_MAX_WORDS = 4


@dataclasses.dataclass(frozen=True)
class Scores:
    """A question that the model was not asked is left out of each value, and widens its interval.

    Attributes:
        given_rule: The one that the user named, if any.
        verdicts: A judge's.
    """

    question_set: QuestionSet
    predictions: Predictions
    given_rule: str | None
    truth: Truth = dataclasses.field(default_factory=dict)
    verdicts: Verdicts = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def is_wordy(self) -> bool:
        groups = (*self.question_set.kept.values(), *self.question_set.real.values())
        return wordiness.are_wordy(map(self.replies, groups))

    @functools.cached_property
    def rule(self) -> str | None:
        """None leaves it to each question's source."""
        return self.given_rule or (CHAT if self.is_wordy else None)

    @functools.cached_property
    def rules_used(self) -> dict[str, int]:
        asked = [item for item in self.question_set.items if item.id in self.predictions]
        return wordiness.rules_used([item.question() for item in asked], self.rule)

    def beside(self, other: "Scores") -> tuple["Scores", "Scores"]:
        """Both under one rule and without a judge, so that they can be compared."""
        rule = self.rule or other.rule
        ours, theirs = (
            one
            if one.rule == rule and not one.verdicts
            else dataclasses.replace(one, given_rule=rule, verdicts={})
            for one in (self, other)
        )
        return ours, theirs

    def replies(self, items: Sequence[Item]) -> list[tuple[str, Question]]:
        return [(str(self.predictions[i.id]), i.question()) for i in self.answered(items)]

    def asked(self, items: Sequence[Item]) -> bool:
        """A file of predictions may hold the splits alone."""
        return all(item.id in self.predictions for item in items)

    def answered(self, items: Sequence[Item]) -> list[Item]:
        return [item for item in items if self.predictions.get(item.id) is not None]

    def overlong(self, items: Sequence[Item]) -> int:
        """Counts the answers that are too wordy to match, however right, under their rule."""
        return sum(
            len(str(self._answer(item)).split())
            > max(_MAX_WORDS, *(len(answer.split()) for answer in item.answers))
            for item in self.answered(items)
        )

    def accuracy(self, items: Sequence[Item]) -> Estimate | None:
        """Of some questions about one source's images."""
        if not (answered := self.answered(items)):
            return None
        return self.allow_for_unasked(self.mean(list(map(self.score, answered)), answered), items)

    def allow_for_unasked(self, accuracy: Estimate, items: Sequence[Item]) -> Estimate:
        """Widens the accuracy on those of some questions that were asked, to hold for them all."""
        unasked = [item.id for item in items if self.predictions.get(item.id, "") is None]
        if not unasked:
            return accuracy
        return fill_unknown(accuracy, len(unasked) / len(items), self._digest, repr(unasked))

    def filled(self, items: Sequence[Item], score: float) -> Estimate:
        """The accuracy if each failed question had got `score`."""
        ids = {item.id for item in self.answered(items)}
        return self.mean([self.score(item) if item.id in ids else score for item in items], items)

    def mean(self, values: Sequence[float], items: Sequence[Item], of: str = "score") -> Estimate:
        """Of a percentage for each of some questions about one source's images."""
        resampler = self.question_set.resamplers[items[0].query.image_source]
        return resampler.mean(values, _images(items), self._key(of, items))

    def counts(self, items: Sequence[Item]) -> dict[str, Any]:
        return {
            "questions": len(items),
            "images": len(set(_images(items))),
            "failed": len(items) - len(self.answered(items)),
            "overlong": self.overlong(items),
            "judged_right": self.judged_right(items),
        }

    def score(self, item: Item, answers: Sequence[str] | None = None) -> float:
        return self.mark(str(self.predictions[item.id]), item, answers)

    def mark(self, reply: str, item: Item, answers: Sequence[str] | None = None) -> float:
        return judged_mark(reply, item.question(answers), self.rule, self.verdicts)

    def judged_right(self, items: Sequence[Item]) -> int:
        replies = self.replies(items) if self.verdicts else []
        return sum(judged_mark(*c, self.rule, self.verdicts) > mark(*c, self.rule) for c in replies)

    def plain(self) -> Grid:
        return _each(self.question_set.kept, self.accuracy)

    def unfiltered(self) -> Grid:
        return _each(self.question_set.unfiltered, self.accuracy)

    def answerable(self, is_corrected: bool = False) -> Grid:
        splits = self.question_set.unfiltered if is_corrected else self.question_set.kept
        measure = self._corrected if is_corrected else self.accuracy
        return _each(splits, lambda items: measure(list(filter(is_answerable, items))))

    @functools.cached_property
    def mix(self) -> dict[str, float]:
        """The grid's shares of the answer types that every split has enough of."""
        splits = filter(None, map(self.answered, self.question_set.kept.values()))
        counts = [Counter(map(answer_type, items)) for items in splits]
        pooled = sum(counts, Counter[str]())
        shared = [name for name in pooled if all(c[name] >= _MIN_OF_TYPE for c in counts)]
        return {name: pooled[name] / sum(pooled[n] for n in shared) for name in sorted(shared)}

    def one_mix(self) -> Grid:
        def reweighted(items: Sequence[Item]) -> Estimate | None:
            parts = [self.accuracy([i for i in items if answer_type(i) == n]) for n in self.mix]
            known = [part for part in parts if part is not None]
            return np.array(list(self.mix.values())) @ np.array(known) if known else None

        return _each(self.question_set.kept, reweighted)

    def twins_to_ask(self) -> list[Item]:
        """Those of the open questions that the model got right."""
        right = filter(self._is_right, self.answered(self.question_set.items))
        return [twin for item in right for twin in self.question_set.twins.get(item.id, ())]

    def consistency(self, items: Sequence[Item]) -> tuple[int, Estimate | None]:
        """How many open questions it got right, and the share of those with both twins right."""
        right = [
            i for i in self.answered(items) if i.id in self.question_set.twins and self._is_right(i)
        ]
        asked = [i for i in right if len(self.answered(self.question_set.twins[i.id])) == 2]
        if not asked:
            return 0, None
        both = [100 * all(map(self._is_right, self.question_set.twins[item.id])) for item in asked]
        return len(asked), self.mean(both, asked, "consistency")

    def short_of_reviews(self) -> list[Cell]:
        """The splits with too few reviewed questions to be corrected."""
        answered = {
            cell: self.answered(items) for cell, items in self.question_set.unfiltered.items()
        }
        return [
            cell
            for cell, items in answered.items()
            if sum(bool(self.truth.get(item.id)) for item in items) < min(MIN_REVIEWED, len(items))
        ]

    def corrected(self) -> Grid:
        """Over the relevant questions, before any filter model, against their true answers."""
        return _each(self.question_set.unfiltered, self._corrected)

    def reviewed_only(self) -> Grid:
        def of_sample(items: Sequence[Item]) -> Estimate | None:
            known = (item for item in items if self.truth.get(item.id))
            return self.accuracy([dataclasses.replace(i, answers=self.truth[i.id]) for i in known])

        return _each(self.question_set.unfiltered, of_sample)

    def reviews_needed(self, cell: Cell, half_width: float) -> int | None:
        """How many more would narrow a split's interval so far; None if all would not.

        The variance is taken as linear in 1 / reviews, between its value now and that of the
        whole split reviewed.
        """
        items = self.answered(self.question_set.unfiltered[cell])
        sample = [item for item in items if item.id in self.truth]
        if (corrected := self._corrected(items)) is None:
            return None
        now, done, size = _half_width(corrected) ** 2, len(sample), len(items)
        if now <= half_width**2:
            return 0
        # Questions on one image are alike, which a thin sample hardly shows.
        scores = np.array(list(map(self.score, items)))
        spread = np.var(self.accuracy(items))  # type: ignore[arg-type]
        clustering = max(1.0, spread * size / scores.var()) if scores.var() else 1.0
        thin = _half_width(self.reviewed_only()[cell]) ** 2
        whole = thin * done / size * (1 + (clustering - 1) * (1 - done / size))
        if whole >= half_width**2 or done == size:
            return None
        share = (half_width**2 - whole) / (now - whole)
        return math.ceil(1 / (share / done + (1 - share) / size)) - done

    @functools.cached_property
    def _digest(self) -> str:
        return storage.fingerprint(self.predictions)

    def _key(self, of: str, items: Sequence[Item]) -> str:
        """Equal scores are then a certain tie only for the same answers to the same questions."""
        return repr([of, *((item.id, self._answer(item)) for item in items)])

    def _answer(self, item: Item) -> str | None:
        reply = self.predictions.get(item.id)
        return reply and find_marked_text(reply, item.question(), self.rule)

    def _is_right(self, item: Item) -> bool:
        return self.score(item) >= PASS_MARK

    def _corrected(self, items: Sequence[Item]) -> Estimate | None:
        answered = self.answered(items)
        sample = {n: self.truth[i.id] for n, i in enumerate(answered) if i.id in self.truth}
        if not any(sample.values()):
            return None
        found = self.question_set.resamplers[answered[0].query.image_source].estimate_ratio(
            list(map(self.score, answered)),
            _images(answered),
            list(sample),
            [self.score(answered[place], answers) for place, answers in sample.items()],
            list(map(bool, sample.values())),
            self._key("corrected", answered),
        )
        return self.allow_for_unasked(found, items)


def answer_type(item: Item) -> str:
    types = {"yes": "yes/no", "no": "yes/no", "count": "number", "unanswerable": "unanswerable"}
    return types.get(classify_references(item.answers), "other")


def is_answerable(item: Item) -> bool:
    return answer_type(item) != "unanswerable"


def _each(
    splits: Mapping[Cell, Sequence[Item]], measure: Callable[[Sequence[Item]], Estimate | None]
) -> Grid:
    return {cell: found for cell, items in splits.items() if (found := measure(items)) is not None}


def _images(items: Sequence[Item]) -> list[str]:
    return [item.query.image_id for item in items]


def _half_width(estimate: Estimate) -> float:
    found = to_intervals(estimate)
    return (found["high"] - found["low"]) / 2
