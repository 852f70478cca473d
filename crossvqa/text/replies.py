"""Finds the answer in a chat model's reply. Nothing here sees the references."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from crossvqa.text.answers import POLAR, bare
from crossvqa.text.categories import categorize
from crossvqa.text.clauses import clauses, is_another_guess, is_sentence, stated
from crossvqa.text.kinds import is_yes_no
from crossvqa.text.matching import comparable, in_ascii_marks
from crossvqa.text.reduction import Clause
from crossvqa.text.unwrapping import unwrapped

_YES_OR_NO = re.compile(
    r"\W*(yes|yeah|yep|no|nope)\b(?!-\w)(?:\W*$|[\"']?\s*[-,.!:;—(]|(?P<runs_on>)\s)", re.I
)
_BOTH = re.compile(
    r"\W*(yes|no)\W+((or|and|maybe) )?(?!\1)(yes|no)\W*$|.*\byes (or|and) no\b|\W*(yes|no) or\b",
    re.I,
)
_CANNOT_TELL = re.compile(
    r"(\bcannot|can't|unable to|(not |im)possible to|hard to|difficult to|no way to)( \w+)? "
    r"(tell|determine|answer|say|see|read|identify|make out|know)"
    r"|(not|n't) (provide|contain|have|give) (any |enough )?(information|detail)"
    r"|not enough (information|detail)"
    r"|\bno idea\b|(not|n't) know\b",
    re.I,
)
_NO_SIGN = re.compile(r"\bthere (is|are) no (\w+ )?(indication|mention|evidence|sign)s? of\b", re.I)
_MAX_SENTENCES, _MAX_WORDS = 3, 60


@dataclasses.dataclass(frozen=True)
class Found:
    """
    Attributes:
        answer: Blank if the reply commits to none.
        readings: The answer, with and without the question's words around it. For a sentence
            that could not be reduced, also each whole phrase of it.
        is_wordy: Whether the reply was wrapped, or more than a phrase.
    """

    answer: str
    readings: tuple[str, ...]
    is_wordy: bool


@functools.lru_cache(maxsize=2**16)
def find_answer(reply: str, question: str) -> Found:
    """
    >>> find_answer("The mug is blue, not red.", "What color is the mug?").answer
    'blue'
    >>> find_answer("It is not blue.", "What color is the mug?").answer
    ''
    """
    text, question = unwrapped(reply), in_ascii_marks(question).strip()
    sentences = stated(text, question)
    found = list(map(_trimmed, _in_sentences(sentences[:_MAX_SENTENCES], question)))
    answer, first = next(iter(found), ""), bare(next(iter(sentences), ""))
    as_given = [reply.strip()] * (reply.isprintable() and len(reply.split()) <= _MAX_WORDS)
    is_wrapped = first != reply.strip().rstrip(".") and bool(re.search(r"\w", reply))
    is_wordy = is_wrapped or is_sentence(first)
    is_wordy |= answer in POLAR and len(first.split()) > 1
    return Found(
        answer, tuple(dict.fromkeys(filter(None, [*found, _trimmed(text), *as_given]))), is_wordy
    )


def _in_sentences(sentences: Sequence[str], question: str) -> list[str]:
    """A later clause is read only if the earlier ones denied something, or added nothing."""
    for number, sentence in enumerate(sentences):
        if _BOTH.match(sentence) or len(sentence.split()) > _MAX_WORDS:
            return []
        later = sentences[number + 1 :]
        if polar := _leading_yes_or_no(sentence, question):
            guesses = filter(is_another_guess, [*re.split(r"[,;(] ?", sentence)[1:], *later])
            return [] if re.search(r"\b(yes|no|not)\W*$", " ".join(guesses), re.I) else [polar]
        if is_yes_no(question) and _NO_SIGN.search(sentence):
            return ["no"]
        parts = clauses(sentence)
        for place, part in enumerate(parts):
            clause, rest = Clause(part, question), [*parts[place + 1 :], *later]
            is_aside = clause.is_about_other and any(
                Clause(other, question).is_about_asked for other in rest
            )
            if not (is_aside or _CANNOT_TELL.search(part)) and (found := clause.readings()):
                if any(is_another_guess(other) or _repeats(part, other) for other in rest):
                    return []
                return [*found, sentence]
    return ["unanswerable"] * any(map(_CANNOT_TELL.search, sentences))


def _leading_yes_or_no(sentence: str, question: str) -> str | None:
    """To an open question, "No left turn" is no "no"."""
    if not (match := _YES_OR_NO.match(sentence)):
        return None
    if match["runs_on"] is not None and (not is_yes_no(question) or _CANNOT_TELL.match(sentence)):
        return None
    return "yes" if match[1][0] in "Yy" else "no"


def _repeats(first: str, second: str) -> bool:
    """Whether a clause comes again with another color or number, as a second guess."""
    (start, _, one), (again, _, other) = (comparable(t).rpartition(" ") for t in (first, second))
    if not (start and one and other) or start != again or one == other:
        return False
    return {categorize(one), categorize(other)} in ({"color"}, {"count"})


def _trimmed(text: str) -> str:
    return text.strip('" \n').rstrip('.,;:!"。 ')
