"""A source's way of asking and answering, from its questions alone."""

import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from crossvqa.data.example import Example
from crossvqa.text.answers import normalize, rank_answers
from crossvqa.text.english.categories import classify_references
from crossvqa.text.questions import (
    find_common_questions,
    find_openings,
    find_prefix,
    split_units,
    split_words,
)

UNANSWERABLE = "unanswerable"
# A question is surely unanswerable if so many of the people who saw its image found it so.
_MIN_VOTES = 0.8


class StyleStatistics(NamedTuple):
    """The shares to which a style's splits are held.

    Attributes:
        top_share: That of the commonest wording among the questions.
        zero_share: That of 0 among the answers that are numbers.
    """

    top_share: float
    zero_share: float


@dataclasses.dataclass(frozen=True)
class Style:
    """One source's way of asking and answering.

    Attributes:
        name: That of its source.
        examples: Some of the source's questions, with any answers. None is about a grid's image.
    """

    name: str
    examples: Sequence[Example] = dataclasses.field(repr=False)
    statistics: StyleStatistics

    @functools.cached_property
    def prefixes(self) -> dict[str, float]:
        """The share of the questions that start with each two words, the commonest first."""
        counts = Counter(filter(None, (find_prefix(example.question) for example in self.examples)))
        return {text: count / counts.total() for text, count in counts.most_common()}

    @functools.cached_property
    def openings(self) -> list[tuple[str, str]]:
        """For each question, how it begins; and the mark with which it ends, if any."""
        questions = [example.question.strip() for example in self.examples]
        marks = ("" if question[-1:].isalnum() else question[-1:] for question in questions)
        return list(zip(find_openings(questions), marks, strict=True))

    @functools.cached_property
    def unanswerable_questions(self) -> list[tuple[str, str]]:
        """Each with its id. A common one, such as "What is this?", failed only for a bad image."""
        return [
            (f"{self.name}/{e.id}", e.question)
            for e in self.examples
            if e.answers
            and [*map(normalize, e.answers)].count(UNANSWERABLE) >= _MIN_VOTES * len(e.answers)
            and tuple(split_units(e.question)) not in self.common_questions
        ]

    @functools.cached_property
    def common_questions(self) -> set[tuple[str, ...]]:
        return find_common_questions([example.question for example in self.examples])

    @functools.cached_property
    def unanswerable_share(self) -> float:
        """Among the questions that have answers. Under 1% counts as none."""
        share = self._top_answers.count(UNANSWERABLE) / max(len(self._top_answers), 1)
        return share if share >= 0.01 else 0.0

    @functools.cached_property
    def kind_shares(self) -> dict[str, float]:
        """The share of each kind of answer, among the questions that have answers."""
        counts = Counter(classify_references([top]) for top in self._top_answers)
        return {kind: count / counts.total() for kind, count in counts.items()}

    @functools.cached_property
    def answer_length(self) -> int:
        """The median, in words."""
        return median_low([len(top.split()) for top in self._top_answers] or [1])

    @functools.cached_property
    def _top_answers(self) -> list[str]:
        return [top for example in self.examples for top in rank_answers(example.answers)[:1]]

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.name, *self.statistics)).encode())
        for example in self.examples:
            digest.update("\0".join([example.question, *example.answers, "\n"]).encode())
        return digest.hexdigest()[:16]


def build_styles(
    examples: Mapping[str, Sequence[Example]], answers: Mapping[str, Counter[str]] | None = None
) -> list[Style]:
    """Returns a style for each source's questions.

    Args:
        answers: By style, how often each is a top answer, if not as in the examples.
    """
    answers = answers or {
        name: Counter(top for example in own for top in rank_answers(example.answers)[:1])
        for name, own in examples.items()
    }
    tops = {name: compute_top_share(e.question for e in own) for name, own in examples.items()}
    return [
        Style(name, own, StyleStatistics(tops[name], compute_zero_share(answers, name)))
        for name, own in examples.items()
    ]


def compute_top_share(questions: Iterable[str]) -> float:
    """Returns the share of the commonest wording.

    >>> compute_top_share(["What is it?", "what is it", "Why?", "Where?"])
    0.5
    """
    counts = Counter(tuple(split_words(question)) for question in questions)
    return max(counts.values(), default=0) / max(counts.total(), 1)


def compute_zero_share(answers: Mapping[str, Counter[str]], style: str) -> float:
    """Returns the share of 0 among a style's numbers; among all styles', if it has no number."""
    for counts in (answers[style], sum(answers.values(), Counter[str]())):
        if numbers := sum(count for answer, count in counts.items() if answer.isdigit()):
            return counts["0"] / numbers
    return 0.0
