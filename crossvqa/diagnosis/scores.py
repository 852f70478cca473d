"""One model's accuracy over a grid, in each of the ways that a diagnosis looks at it."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.diagnosis import marking
from crossvqa.diagnosis.marking import Verdicts, mark_with_verdicts
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet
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
    """A model's answers to a set of questions, and the accuracies that follow from them.

    A question that the model was not asked is left out of each value, and widens its interval.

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
        return marking.are_wordy(map(self.list_replies, groups))

    @functools.cached_property
    def rule(self) -> str | None:
        """The one that marks every question. None leaves it to each question's source."""
        return self.given_rule or (CHAT if self.is_wordy else None)

    @functools.cached_property
    def rules_used(self) -> dict[str, int]:
        asked = [item for item in self.question_set.items if item.id in self.predictions]
        return marking.count_rules([item.to_question() for item in asked], self.rule)

    def align_with(self, other: "Scores") -> tuple["Scores", "Scores"]:
        """Returns both under one rule and without a judge, so that they can be compared."""
        named = filter(None, (self.rule, other.rule))
        rule = min(named, key=lambda name: (name != CHAT, name), default=None)

        def align(scores: Scores) -> Scores:
            if scores.rule == rule and not scores.verdicts:
                return scores
            return dataclasses.replace(scores, given_rule=rule, verdicts={})

        return align(self), align(other)

    def list_replies(self, items: Sequence[Item]) -> list[tuple[str, Question]]:
        """Returns the reply to each answered question, with the question as a rule sees it."""
        return [(str(self.predictions[i.id]), i.to_question()) for i in self.select_answered(items)]

    def has_predictions(self, items: Sequence[Item]) -> bool:
        """Says whether all have one. A file of predictions may hold the splits alone."""
        return all(item.id in self.predictions for item in items)

    def select_answered(self, items: Sequence[Item]) -> list[Item]:
        """Returns the questions that reached the model."""
        return [item for item in items if self.predictions.get(item.id) is not None]

    def estimate_accuracy(self, items: Sequence[Item]) -> Estimate | None:
        """Measures the accuracy on some questions about one source's images."""
        if not (answered := self.select_answered(items)):
            return None
        return self._allow_for_unasked(
            self.average(list(map(self.score, answered)), answered), items
        )

    def measure_filled(self, items: Sequence[Item], score: float) -> Estimate:
        """Returns the accuracy if each failed question had got `score`."""
        ids = {item.id for item in self.select_answered(items)}
        return self.average(
            [self.score(item) if item.id in ids else score for item in items], items
        )

    def average(
        self, values: Sequence[float], items: Sequence[Item], of: str = "score"
    ) -> Estimate:
        """Averages a percentage for each of some questions about one source's images."""
        asked = self.question_set
        weights = asked.count_uses(items) if items[0].id in asked.strata else None
        resampler = asked.resamplers[items[0].query.image_source]
        return resampler.mean(values, _list_images(items), self._make_key(of, items), weights)

    def count_questions(self, items: Sequence[Item]) -> dict[str, Any]:
        """Returns the counts that a result gives for a group of questions."""
        return {
            "questions": len(items),
            "images": len(set(_list_images(items))),
            "failed": len(items) - len(self.select_answered(items)),
            "overlong": self._count_overlong(items),
            "judged_right": self._count_judged_right(items),
        }

    def score(self, item: Item, answers: Sequence[str] | None = None) -> float:
        """Marks the model's answer, against the question's own answers or these."""
        return self.mark(str(self.predictions[item.id]), item, answers)

    def mark(self, reply: str, item: Item, answers: Sequence[str] | None = None) -> float:
        """Marks any reply as the model's own would be marked."""
        return mark_with_verdicts(reply, item.to_question(answers), self.rule, self.verdicts)

    def measure_plain(self) -> Grid:
        """Returns each split's accuracy against its generated answers."""
        return _measure_splits(self.question_set.kept, self.estimate_accuracy)

    def measure_unfiltered(self) -> Grid:
        """Returns each split's accuracy with the pairs that the filter model rejected."""
        return _measure_splits(self.question_set.unfiltered, self.estimate_accuracy)

    def measure_answerable(self, is_corrected: bool = False) -> Grid:
        """Returns each split's accuracy on its answerable questions."""
        splits = self.question_set.unfiltered if is_corrected else self.question_set.kept
        measure = self._correct if is_corrected else self.estimate_accuracy
        return _measure_splits(splits, lambda items: measure(list(filter(is_answerable, items))))

    @functools.cached_property
    def mix(self) -> dict[str, float]:
        """The grid's shares of the answer types that every split has enough of."""
        splits = filter(None, map(self.select_answered, self.question_set.kept.values()))
        counts = [Counter(map(classify_answer, items)) for items in splits]
        pooled = sum(counts, Counter[str]())
        shared = [name for name in pooled if all(c[name] >= _MIN_OF_TYPE for c in counts)]
        return {name: pooled[name] / sum(pooled[n] for n in shared) for name in sorted(shared)}

    def measure_one_mix(self) -> Grid:
        """Returns each split's accuracy if it had the grid's `mix` of answer types."""

        def measure(items: Sequence[Item]) -> Estimate | None:
            parts = [
                self.estimate_accuracy([i for i in items if classify_answer(i) == n])
                for n in self.mix
            ]
            known = [part for part in parts if part is not None]
            return np.array(list(self.mix.values())) @ np.array(known) if known else None

        return _measure_splits(self.question_set.kept, measure)

    def list_twins_to_ask(self) -> list[Item]:
        """Returns the twins of the open questions that the model got right."""
        right = filter(self._is_right, self.select_answered(self.question_set.items))
        return [twin for item in right for twin in self.question_set.twins.get(item.id, ())]

    def measure_consistency(self, items: Sequence[Item]) -> tuple[int, Estimate | None]:
        """Returns how many open questions it got right, and the share with both twins right."""
        right = [
            i
            for i in self.select_answered(items)
            if i.id in self.question_set.twins and self._is_right(i)
        ]
        asked = [i for i in right if len(self.select_answered(self.question_set.twins[i.id])) == 2]
        if not asked:
            return 0, None
        both = [100 * all(map(self._is_right, self.question_set.twins[item.id])) for item in asked]
        return len(asked), self.average(both, asked, "consistency")

    def find_short_of_reviews(self) -> list[Cell]:
        """Returns the splits with too few reviewed questions to be corrected."""
        answered = {
            cell: self.select_answered(items)
            for cell, items in self.question_set.unfiltered.items()
        }
        return [
            cell
            for cell, items in answered.items()
            if sum(bool(self.truth.get(item.id)) for item in items) < min(MIN_REVIEWED, len(items))
        ]

    def measure_corrected(self) -> Grid:
        """Returns each split's accuracy against the true answers, as the review estimates it.

        It is over the relevant questions, before any filter model.
        """
        return _measure_splits(self.question_set.unfiltered, self._correct)

    def measure_reviewed(self) -> Grid:
        """Returns each split's accuracy on its reviewed sample alone."""

        def measure(items: Sequence[Item]) -> Estimate | None:
            known = (item for item in items if self.truth.get(item.id))
            return self.estimate_accuracy(
                [dataclasses.replace(i, answers=self.truth[i.id]) for i in known]
            )

        return _measure_splits(self.question_set.unfiltered, measure)

    def count_reviews_needed(self, cell: Cell, half_width: float) -> int | None:
        """Returns how many more would narrow a split's interval so far; None if all would not.

        The variance is taken as linear in 1 / reviews, between its value now and that of the
        whole split reviewed.
        """
        items = self.select_answered(self.question_set.unfiltered[cell])
        sample = [item for item in items if item.id in self.truth]
        if (corrected := self._correct(items)) is None:
            return None
        now, done, size = _measure_half_width(corrected) ** 2, len(sample), len(items)
        if now <= half_width**2:
            return 0
        # Questions on one image are alike, which a thin sample hardly shows.
        scores = np.array(list(map(self.score, items)))
        spread = np.var(self.estimate_accuracy(items))  # type: ignore[arg-type]
        clustering = max(1.0, spread * size / scores.var()) if scores.var() else 1.0
        thin = _measure_half_width(self.measure_reviewed()[cell]) ** 2
        whole = thin * done / size * (1 + (clustering - 1) * (1 - done / size))
        if whole >= half_width**2 or done == size:
            return None
        share = (half_width**2 - whole) / (now - whole)
        return math.ceil(1 / (share / done + (1 - share) / size)) - done

    @functools.cached_property
    def _digest(self) -> str:
        return storage.fingerprint(self.predictions)

    def _count_overlong(self, items: Sequence[Item]) -> int:
        """Counts the answers that are too wordy to match, however right, under their rule."""
        return sum(
            len(str(self._find_answer(item)).split())
            > max([_MAX_WORDS, *(len(answer.split()) for answer in item.answers)])
            for item in self.select_answered(items)
        )

    def _count_judged_right(self, items: Sequence[Item]) -> int:
        if not self.verdicts:
            return 0
        return sum(
            self.score(item) > mark(str(self.predictions[item.id]), item.to_question(), self.rule)
            for item in self.select_answered(items)
        )

    def _allow_for_unasked(self, accuracy: Estimate, items: Sequence[Item]) -> Estimate:
        """Widens the accuracy on those of some questions that were asked, to hold for them all."""
        unasked = [item.id for item in items if self.predictions.get(item.id, "") is None]
        if not unasked:
            return accuracy
        return fill_unknown(accuracy, len(unasked) / len(items), self._digest, repr(unasked))

    def _make_key(self, of: str, items: Sequence[Item]) -> str:
        """Equal scores are then a certain tie only for the same answers to the same questions."""
        return repr([of, *((item.id, self._find_answer(item)) for item in items)])

    def _find_answer(self, item: Item) -> str | None:
        reply = self.predictions.get(item.id)
        return reply and find_marked_text(reply, item.to_question(), self.rule)

    def _is_right(self, item: Item) -> bool:
        return self.score(item) >= PASS_MARK

    def _correct(self, items: Sequence[Item]) -> Estimate | None:
        answered = self.select_answered(items)
        sample = {n: self.truth[i.id] for n, i in enumerate(answered) if i.id in self.truth}
        if not any(sample.values()):
            return None
        found = self.question_set.resamplers[answered[0].query.image_source].estimate_ratio(
            list(map(self.score, answered)),
            _list_images(answered),
            list(sample),
            [self.score(answered[place], answers) for place, answers in sample.items()],
            list(map(bool, sample.values())),
            self._make_key("corrected", answered),
        )
        return self._allow_for_unasked(found, items)


def classify_answer(item: Item) -> str:
    """Returns `yes/no`, `number`, `unanswerable` or `other`."""
    types = {"yes": "yes/no", "no": "yes/no", "count": "number", "unanswerable": "unanswerable"}
    return types.get(classify_references(item.answers), "other")


def is_answerable(item: Item) -> bool:
    """Says whether its answer is anything but "unanswerable"."""
    return classify_answer(item) != "unanswerable"


def _measure_splits(
    splits: Mapping[Cell, Sequence[Item]], measure: Callable[[Sequence[Item]], Estimate | None]
) -> Grid:
    return {cell: found for cell, items in splits.items() if (found := measure(items)) is not None}


def _list_images(items: Sequence[Item]) -> list[str]:
    return [item.query.image_id for item in items]


def _measure_half_width(estimate: Estimate) -> float:
    found = to_intervals(estimate)
    return (found["high"] - found["low"]) / 2
