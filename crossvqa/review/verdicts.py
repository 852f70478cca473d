"""What a reviewer says of a question, and what several reviewers' words add up to."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from crossvqa.data.example import MAX_TEXT_LENGTH
from crossvqa.errors import InputError
from crossvqa.metrics.accuracy import MIN_REFERENCES
from crossvqa.text.answers import ranked

CHOICES = ("yes", "no", "cannot tell", "")
MODEL = "model:"  # Starts the name of a reviewer that is no person.

_MAX_NAME_LENGTH = 100
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@dataclasses.dataclass(frozen=True)
class Verdict:
    """
    Attributes:
        id: The question's. It is a hash of the image, the question and the generated answers.
        answer: The reviewer's own.
    """

    id: str
    reviewer: str
    relevant: str = ""
    correct: str = ""
    answer: str = ""

    def __post_init__(self) -> None:
        for name in ("relevant", "correct"):
            if (value := getattr(self, name)) not in CHOICES:
                raise InputError(f"`{name}` is {value!r}; use yes, no, cannot tell or a blank")
        if not (self.relevant or self.correct or self.answer):
            raise InputError("the verdict is blank")
        if len(self.answer) > MAX_TEXT_LENGTH:
            raise InputError(f"the answer is over the limit of {MAX_TEXT_LENGTH} characters")
        if odd := _NOT_TEXT.search(self.answer):
            raise InputError(f"the answer holds the control character {odd[0]!r}")

    @property
    def is_models(self) -> bool:
        return self.reviewer.startswith(MODEL)


def reviewer_name(text: str) -> str:
    """One spelling, so that nobody counts twice.

    >>> reviewer_name(" Team  B ")
    'team b'
    """
    name = " ".join(text.split()).casefold()
    if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"a reviewer needs a name, of at most {_MAX_NAME_LENGTH} characters")
    return name


@dataclasses.dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        is_right: None if the question is irrelevant, or nobody could tell.
        answers: The true ones, as far as they are known.
    """

    is_relevant: bool
    is_right: bool | None = None
    answers: Sequence[str] = ()

    @classmethod
    def of(cls, generated: Sequence[str], verdicts: Sequence[Verdict]) -> "Outcome":
        if 2 * sum(verdict.relevant == "no" for verdict in verdicts) > len(verdicts):
            return cls(is_relevant=False)
        votes = [v.correct == "yes" for v in verdicts if v.correct in ("yes", "no")]
        is_right = 2 * sum(votes) > len(votes) if votes else None
        if is_right:
            return cls(True, True, generated)
        given = ranked(v.answer for v in verdicts if v.correct != "yes" and v.relevant != "no")
        rejected = {"cannot tell", *(generated if votes else ())}
        # With more references, matching one of them would no longer score in full.
        return cls(True, is_right, [a for a in given if a not in rejected][: MIN_REFERENCES - 1])


def by_question(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    found = defaultdict(list)
    for verdict in verdicts:
        found[verdict.id].append(verdict)
    return dict(found)
