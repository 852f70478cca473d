"""The writer seam."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.style import Style

if TYPE_CHECKING:
    from crossvqa.generation.screening import Screening


@runtime_checkable
class Writer(Protocol):
    """Anything that proposes question-answer pairs.

    Splits are written again when its code or public attributes change, or when its `fingerprint`
    does, if it has one.
    """

    def write(self, images: Sequence[SourceImage], style: Style, /) -> Iterable[Candidate]:
        """Proposes any number of pairs for each of some images of one source."""


@runtime_checkable
class RetryingWriter(Writer, Protocol):
    """A writer that hears what the filters say, and tries again. Every host calls it."""

    def write_with_retries(
        self, images: Sequence[SourceImage], style: Style, screening: "Screening"
    ) -> None:
        """Proposes its pairs to `screening`."""
