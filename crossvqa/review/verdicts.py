"""What a reviewer says of a question, and what several reviewers' words add up to."""

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from crossvqa.data.example import MAX_TEXT_LENGTH
from crossvqa.errors import InputError
from crossvqa.metrics.accuracy import MIN_REFERENCES
from crossvqa.text.answers import rank_answers

CHOICES = ("yes", "no", "cannot tell", "")
MODEL = "model:"  # Starts the name of a reviewer that is no person.

_MAX_NAME_LENGTH = 100
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Persian, the Indic scripts and emoji are spelt with these.
_JOINERS = "\u200c\u200d"
# What reviewers type in place of an answer. "Unanswerable" is an answer.
_DOUBT = re.compile(
    r"(i |i'?m |i am )?((can ?(no|'?)t|could ?n[o']?t|unable to|hard to) (tell|say|judge)"
    r"|do ?n[o']?t know|not sure|unsure|no idea|idk|n/a|\?)[ .?!]*"
)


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

    @property
    def given_answer(self) -> str:
        """The reviewer's answer, unless their choices disown it or it only voices a doubt."""
        is_meant = self.relevant != "no" and self.correct in ("no", "")
        is_doubt = _DOUBT.fullmatch(self.answer.lower().replace("\u2019", "'"))
        return self.answer if is_meant and not is_doubt else ""


def reviewer_name(text: str) -> str:
    """One spelling, so that nobody counts twice.

    >>> reviewer_name(" Team  B ")
    'team b'
    """
    # Other invisible characters, such as the marks of direction, come along with pasted text.
    kept = "".join(c for c in text if c in _JOINERS or unicodedata.category(c) != "Cf")
    name = " ".join(kept.split()).casefold()
    if odd := _NOT_TEXT.search(name):
        raise InputError(f"the reviewer's name holds the control character {odd[0]!r}")
    if not name.strip(f" {_JOINERS}") or len(name) > _MAX_NAME_LENGTH:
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
        given = rank_answers(verdict.given_answer for verdict in verdicts)
        rejected = generated if votes else ()
        # With more references, matching one of them would no longer score in full.
        return cls(True, is_right, [a for a in given if a not in rejected][: MIN_REFERENCES - 1])


def by_question(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    found = defaultdict(list)
    for verdict in verdicts:
        found[verdict.id].append(verdict)
    return dict(found)
