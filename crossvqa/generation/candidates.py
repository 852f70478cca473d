"""What a writer is given, and what it proposes."""

import dataclasses
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from crossvqa.chat.queries import Query, read_image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import load_image, make_blank_image
from crossvqa.errors import InputError
from crossvqa.text.answers import normalize
from crossvqa.text.questions import Controls

if TYPE_CHECKING:
    from PIL import Image


@dataclasses.dataclass(frozen=True)
class SourceImage:
    """An image to write about.

    Attributes:
        id: Names it within its source.
        path: Where its bytes are, which may be inside an archive. None if it has only features.
        key: The digest of its bytes, which suits as a seed.
        caption: The source's own text about it, which no model under test sees. Often blank.
    """

    source: str
    id: str
    path: str | None
    key: str
    caption: str = ""

    def load(self) -> "Image.Image":
        """The pixels, upright and in RGB."""
        try:
            return load_image(self.read())
        except UnreadableImageError as error:
            raise InputError(f"{self.path}: {error}") from error

    def read(self) -> bytes:
        """The bytes of its file."""
        return read_image_bytes(Query(self.source, self.id, self.path, "", image_key=self.key))


class _Blank:
    key = "blank"

    def read(self) -> bytes:
        make_blank_image().save(content := io.BytesIO(), "PNG")
        return content.getvalue()


# Shows what a model does without the evidence of an image.
BLANK = _Blank()


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A question-answer pair that has yet to pass the filters.

    Attributes:
        answers: The best first. One may be given as plain text.
        score: The writer's own, such as a log probability. One that is not finite marks an
            unfinished pair.
        controls: What the pair was asked to be, if the writer works from controls.
        output: The raw text that the pair was read from, which is kept if it is rejected.
        original_id: That of the person's question which it borrows, as `SOURCE/ID`.
    """

    image: SourceImage
    question: str
    answers: Sequence[str]
    score: float = 0.0
    _: dataclasses.KW_ONLY
    controls: Controls | None = None
    output: str | None = None
    original_id: str | None = None

    def __post_init__(self) -> None:
        is_list = isinstance(self.answers, list | tuple)
        answers = tuple(self.answers) if is_list else (self.answers,)
        if not isinstance(self.image, SourceImage):
            raise InputError("a Candidate's image must be one of those that the writer was given")
        if odd := [text for text in (self.question, *answers) if not isinstance(text, str)]:
            raise InputError(f"a Candidate for image {self.image.id} has {odd[0]!r}, not text")
        object.__setattr__(self, "answers", answers)
        object.__setattr__(self, "score", float(self.score))

    @property
    def answer(self) -> str:
        """The best answer, normalised."""
        return (normalize(self.answers[0]) or self.answers[0]) if self.answers else ""
