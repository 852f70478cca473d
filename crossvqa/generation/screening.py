"""Takes one chunk's candidates through the filters, and remembers what became of each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from crossvqa.errors import InputError
from crossvqa.generation.candidates import Candidate, Filter
from crossvqa.generation.filters.checker import Checker
from crossvqa.generation.filters.wording import find_form_fault
from crossvqa.generation.images import SourceImage
from crossvqa.generation.style import Style
from crossvqa.text.questions import split_words


@dataclasses.dataclass(frozen=True)
class Filters:
    """A job's filters, in the order in which they are tried.

    Attributes:
        rules: So quick that a writer may try its pairs on them one by one.
        batched: The user's own, the filter model and the checker. They get many pairs at once.
        of_questions: Those among the others that need no answer.
        own: The user's, among `batched`.
        checker: The last of `batched`, if there is one.
        identity: Plain data that changes when the featurizer, a user's filter or the filter model
            does.
    """

    rules: Sequence[Filter] = ()
    batched: Sequence[Filter] = ()
    of_questions: Sequence[Filter] = ()
    own: Sequence[Filter] = ()
    checker: Checker | None = None
    identity: Sequence[Any] = ()


@dataclasses.dataclass
class Screened:
    """A candidate, with the filter that rejected it, if one has, and that filter's reason."""

    candidate: Candidate
    rejected_by: str | None = None
    reason: str | None = None


class Screening:
    """The candidates proposed so far for some images in one style."""

    def __init__(self, images: Sequence[SourceImage], style: Style, filters: Filters) -> None:
        self._style, self._filters = style, filters
        self._by_image: dict[SourceImage, list[Screened]] = {image: [] for image in images}
        self._waiting: list[Screened] = []

    def propose(self, candidates: Sequence[Candidate]) -> list[Screened]:
        """Applies the checks of form and the rules. What passes them waits for `settle`."""
        if foreign := [c.image.id for c in candidates if c.image not in self._by_image]:
            raise InputError(f"the writer wrote about {foreign[0]}, an image that it was not given")
        screened = [Screened(candidate, find_form_fault(candidate)) for candidate in candidates]
        well_formed = [not one.rejected_by for one in screened]
        self._apply(self._filters.rules, screened)
        for one, is_well_formed in zip(screened, well_formed, strict=True):
            asked = (split_words(kept.question) for kept in self.list_kept(one.candidate.image))
            if is_well_formed and split_words(one.candidate.question) in asked:
                one.rejected_by, one.reason = "repeated", None
            self._by_image[one.candidate.image].append(one)
        self._waiting += screened
        return screened

    def propose_questions(self, drafts: Sequence[Candidate], keep: bool = False) -> list[Candidate]:
        """Applies the checks that need no answer, and returns the drafts that pass.

        Args:
            keep: Counts those as kept. Otherwise they are to be proposed again, with answers.
        """
        screened = [Screened(draft, find_form_fault(draft, needs_answer=False)) for draft in drafts]
        self._apply(self._filters.of_questions, screened)
        for one in screened:
            if keep or one.rejected_by:
                self._by_image[one.candidate.image].append(one)
        return [one.candidate for one in screened if not one.rejected_by]

    def settle(self) -> None:
        """Applies the batched filters to all that was proposed since the last call."""
        self._apply(self._filters.batched, self._waiting)
        self._waiting = []

    def list_kept(self, image: SourceImage) -> list[Candidate]:
        return [one.candidate for one in self._by_image[image] if not one.rejected_by]

    def finish(self) -> list[Screened]:
        """Settles those that wait, and returns every candidate, by image."""
        self.settle()
        return [one for of_image in self._by_image.values() for one in of_image]

    def _apply(self, filters: Sequence[Filter], screened: Sequence[Screened]) -> None:
        for test in filters:
            if left := [one for one in screened if not one.rejected_by]:
                reasons = test.reject([one.candidate for one in left], self._style)
                for one, reason in zip(left, reasons, strict=True):
                    if reason is not None:
                        one.rejected_by, one.reason = test.name, reason
