"""The interface of a way of dividing a drop: what it starts from, and what it gives."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from crossvqa.diagnosis.question_set import Predictions
from crossvqa.diagnosis.samples import Sample, Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import Estimate

Side = Literal["image", "language"]
# What `diagnose` returns.
Result = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class AlteredAnswers:
    """What a model said about altered copies of the home's images.

    Attributes:
        questions: The ids of those that were asked again.
        keys: By id, the key of each changed image once it has all its flaws.
        answers: By flaw, its predictions.
    """

    questions: Sequence[str]
    keys: Mapping[str, str]
    answers: Mapping[str, Predictions]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What there is to divide a drop with, beside the model's predictions.

    Attributes:
        sampler: None compares no images.
        altered: By foreign source.
    """

    sampler: Sampler | None = None
    altered: Mapping[str, AlteredAnswers] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Gap:
    """A model's drop from the home to one foreign source, on their answerable questions.

    Attributes:
        marks: By id, the score of each of those that it answered.
        is_corrected: Whether the splits' accuracies are corrected by a review.
        samples: Of the home's images and of the foreign ones, if they can be compared.
        why_no_samples: Why they cannot, as a clause.
    """

    scores: Scores
    home: str
    foreign: str
    drop: Estimate
    marks: Mapping[str, float]
    evidence: Evidence
    is_corrected: bool
    samples: tuple[Sample, Sample] | None = None
    why_no_samples: str | None = None


@dataclasses.dataclass(frozen=True)
class Division:
    """What one way makes of a `Gap`.

    Attributes:
        image, language: Each side's cost. `image` alone is only what the measured flaws cost.
        held: The side that was held fixed while the other changed. None is the mean of both ways.
        obstacle: Why it does not divide the whole drop, as a clause.
        overlap: How alike the images that it compared are, from 0 to 1.
        flaws: By name, what each of the images' flaws costs.
    """

    image: Estimate | None = None
    language: Estimate | None = None
    held: Side | None = None
    obstacle: str | None = None
    overlap: float | None = None
    flaws: Mapping[str, Estimate] = dataclasses.field(default_factory=dict)

    def scale(self, share: Estimate) -> "Division":
        """Returns its costs to all of a source's questions, of which a share is answerable."""
        image, language = (None if x is None else share * x for x in (self.image, self.language))
        flaws = {name: share * cost for name, cost in self.flaws.items()}
        return dataclasses.replace(self, image=image, language=language, flaws=flaws)


class Way(abc.ABC):
    """One way of dividing a drop. `real_drop.WAYS` lists them.

    One that puts new questions to the model also needs them asked in `runs/answering.py`.

    Attributes:
        name: Its key in a result's `divisions`, and the `evidence` of a drop that it divided.
        rank: The lowest that divides the whole drop gives the parts.
        gloss: What it does, in a few words that follow its name in the report's terms.
        subject: What a sentence calls its evidence: "By ..., the images cost".
        uses_grid: Whether it measures generated questions, not people's. Its two sides then need
            not add up to the gap, and the rest is `unexplained`. They are compared with what
            people's questions give, and the grid's caveats and the report's checks of it apply.
    """

    name: str
    rank: int
    gloss: str
    subject: str
    uses_grid = False

    @abc.abstractmethod
    def divide(self, gap: Gap) -> Division | None:
        """Returns each side's cost or an obstacle, or None if it has nothing to try with."""

    @abc.abstractmethod
    def explain(self, result: Result, source: str) -> str:
        """Says how it divided a source's drop, for the findings and the report's checks."""

    def advise(self, result: Result, source: str) -> str | None:
        """Says, as a clause, how to let it try a drop that it has not tried and nothing divides."""
        return None
