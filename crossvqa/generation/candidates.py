"""A proposed pair: the writer that proposes it, the filters that test it, and its stored record."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from crossvqa.data.splits import GeneratedPair, name_split
from crossvqa.errors import InputError
from crossvqa.generation.images import SourceImage
from crossvqa.generation.style import Style
from crossvqa.runtime import storage
from crossvqa.text import questions
from crossvqa.text.answers import normalize
from crossvqa.text.english.categories import categorize
from crossvqa.text.questions import Controls

# The names of the filters that come with the package. A writer's `Policy` gives their order.
FORM = ("unfinished", "malformed", "repeated")
BY_TEXT = ("misfit", "leaked")
BY_FEATURES = ("ungrounded", "unsupported")
RULES = (*BY_TEXT, *BY_FEATURES)
OFF_STYLE = "off_style"
UNSUITED = "unsuited"
DISAGREED = "disagreed"
DOUBTED = "doubted"
THIN = "thin"
UNBALANCED = "unbalanced"
OVERUSED = "overused"
BUILT_IN = (*FORM, *RULES, DISAGREED, UNBALANCED, OVERUSED)
# Only a run with a chat model has these, so in any other a user's filter may take their names.
OF_CHAT_MODELS = (OFF_STYLE, UNSUITED, DOUBTED, THIN)

# The fields of a `GeneratedPair`. A rejected one also has `output`, and its filter as `reason`.
Record = dict[str, Any]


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


@runtime_checkable
class Writer(Protocol):
    """Anything that proposes question-answer pairs.

    Splits are written again when its code or public attributes change, or when its `fingerprint`
    does, if it has one.
    """

    def write(self, images: Sequence[SourceImage], style: Style, /) -> Iterable[Candidate]:
        """Proposes any number of pairs for each of some images of one source."""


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


def build_record(
    candidate: Candidate, style: str, rejected_by: str | None = None, reason: str | None = None
) -> Record:
    """Returns a candidate as a split stores it, with the filter that rejected it, if one has."""
    image, question, answers = candidate.image, candidate.question, list(candidate.answers)
    controls = candidate.controls or Controls(
        questions.find_prefix(question), categorize(candidate.answer), tuple(answers)
    )
    # The id follows the content, so a regenerated split never reuses one for another question.
    content = storage.fingerprint(image.key, questions.to_model_text(question), answers)
    pair = GeneratedPair(
        id=f"{name_split(image.source, style)}-{content}",
        image_id=image.id,
        image_path=image.path,
        question=question,
        answers=answers,
        image_source=image.source,
        style=style,
        prefix=controls.prefix,
        category=controls.category,
        control_answers=list(controls.answers),
        score=candidate.score,
        original_id=candidate.original_id,
    )
    record = vars(pair) | ({} if math.isfinite(candidate.score) else {"score": None})
    if not rejected_by:
        return record
    details = {
        "output": candidate.output,
        "model_answer" if rejected_by == DISAGREED else "why": reason,
    }
    return mark_rejected(record, rejected_by) | {k: v for k, v in details.items() if v is not None}


def mark_rejected(record: Record, filter_name: str) -> Record:
    """Returns a copy of a record that this filter has rejected."""
    output = questions.join_pair(record["question"], record["answers"])
    return record | {"output": output, "reason": filter_name}
