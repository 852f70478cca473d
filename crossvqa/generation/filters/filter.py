"""The filter seam, and the names of the filters that come with the package."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from crossvqa.generation.candidates import Candidate
from crossvqa.generation.style import Style

# In the order in which they are tried. Users' own filters come before `DISAGREED`.
FORM = ("unfinished", "malformed", "repeated")
BY_TEXT = ("misfit", "leaked")
BY_FEATURES = ("ungrounded", "unsupported")
OFF_STYLE = "off_style"
UNSUITED = "unsuited"
DISAGREED = "disagreed"
DOUBTED = "doubted"
THIN = "thin"
UNBALANCED = "unbalanced"
OVERUSED = "overused"
# Only a run with a chat model has these, so in any other a user's filter may take their names.
OF_CHAT_MODELS = (OFF_STYLE, UNSUITED, DOUBTED, THIN)
BUILT_IN = (*FORM, *BY_TEXT, *BY_FEATURES, DISAGREED, UNBALANCED, OVERUSED)


@runtime_checkable
class Filter(Protocol):
    """A test that a proposed pair must pass.

    Splits are written again when its code or public attributes change, or when its `fingerprint`
    does, if it has one.
    """

    @property
    def name(self) -> str:
        """Under which a split counts what it removed."""

    def reject(self, candidates: Sequence[Candidate], style: Style, /) -> Sequence[str | None]:
        """Returns, for each candidate, the reason to reject it; or None if it passes."""
