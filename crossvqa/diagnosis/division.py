"""What every kind of evidence starts from, and what it gives."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import Estimate

Side = Literal["image", "language"]

# No drop is divided on fewer, of a source or of a split.
MIN_IMAGES = 30


@dataclasses.dataclass(frozen=True)
class Gap:
    """A model's drop from the home to one foreign source, on their answerable questions.

    Attributes:
        marks: By id, the score of each of those that it answered.
    """

    scores: Scores
    home: str
    foreign: str
    drop: Estimate
    marks: Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Division:
    """What one kind of evidence makes of a `Gap`.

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


def count_images(items: Sequence[Item]) -> int:
    return len({item.query.image_id for item in items})
