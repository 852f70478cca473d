"""Marks one reply under any scoring rule, from 0 to 100."""

import functools
import re
from typing import NamedTuple

from crossvqa.data.example import RULES
from crossvqa.errors import InputError
from crossvqa.metrics.published_rules import (
    BY_BEST_REFERENCE,
    BY_VOTES,
    compute_credit,
    vqa_accuracy,
)
from crossvqa.text.english.categories import classify_references
from crossvqa.text.english.question_forms import is_yes_no
from crossvqa.text.english.replies import find_answer, find_option, to_digits
from crossvqa.text.questions import LETTERS

DEFAULT, CHAT, CHOICE = "normalized", "chat", "choice"

_NUMBER = re.compile(r"-?\d*\.?\d+")


class Question(NamedTuple):
    """A question with all that is needed to mark a reply to it.

    Attributes:
        options: For multiple choice. The references are then the right options' texts.
        rule: The one that its source names.
    """

    text: str
    references: tuple[str, ...]
    options: tuple[str, ...] = ()
    rule: str | None = None


@functools.lru_cache(maxsize=2**18)
def mark(reply: str, question: Question, rule: str | None = None) -> float:
    """Scores a reply from 0 to 100, under the user's rule or else the question's own.

    >>> asked = Question("How many cats?", ("2",))
    >>> mark("There are two cats.", asked), mark("There are two cats.", asked, "chat")
    (0.0, 100.0)
    """
    name = choose_rule(question, rule)
    text, references, options, _ = question
    if not reply.strip():  # A reference such as "the" or "?" can be normalised to nothing too.
        return 0.0
    if name == CHOICE:
        return 100.0 if find_option(reply, text, options) in references else 0.0
    references += tuple(x for x, o in zip(LETTERS, options, strict=False) if o in references)
    if name in BY_VOTES:
        return vqa_accuracy(reply, references, name)
    readings = list(find_answer(reply, text).readings) if CHAT in name else [reply.strip()]
    if name == CHAT:
        votes = list(map(to_digits, references))
        matches = max((votes.count(one) for one in map(to_digits, readings) if one), default=0)
        return compute_credit(matches, len(votes))
    if name == f"{CHAT}+relaxed":  # A chart's answers leave out the unit.
        answer = to_digits(find_answer(reply, text).answer)
        numbers = _NUMBER.findall(answer)
        if len(numbers) == 1 and " or " not in answer:
            readings += numbers
    compare = BY_BEST_REFERENCE[name.rpartition("+")[2]]
    scores = (compare(one, other.strip()) for one in readings if one for other in references)
    return 100.0 * max(scores, default=0)


def check_rule(rule: str | None) -> None:
    """Refuses a rule that does not exist."""
    if rule is not None and rule not in RULES:
        raise InputError(f"unknown rule {rule!r}; the rules are {', '.join(RULES)}")


def choose_rule(question: Question, rule: str | None) -> str:
    """Returns the user's rule, or else the source's.

    In `chat+anls`, the first finds the answer and the second marks it.
    """
    own = question.rule or (CHOICE if question.options else DEFAULT)
    if rule == CHAT and own in BY_BEST_REFERENCE:
        return f"{CHAT}+{own}"
    chosen = own if rule is None or (rule, own) == (CHAT, CHOICE) else rule
    return chosen if question.options or chosen != CHOICE else CHAT


def find_marked_text(reply: str, question: Question, rule: str | None) -> str:
    """Returns the part of a reply that its rule takes for the answer."""
    if (name := choose_rule(question, rule)) == CHOICE:
        return find_option(reply, question.text, question.options) or ""
    return find_answer(reply, question.text).answer if CHAT in name else reply


def is_settled(reply: str, question: Question, rule: str | None) -> bool:
    """Tells whether a mark is beyond doubt. A miss is not, if other words could mean the same."""
    if mark(reply, question, rule):
        return True
    if mark(reply, question, CHAT):
        return False
    if question.options and find_option(reply, question.text, question.options):
        return True
    found = find_answer(reply, question.text)
    if not (answer := to_digits(found.answer)):  # A denial can still answer a yes/no question.
        return not (is_yes_no(question.text) and found.readings and "yes" not in reply.lower())
    if " or " in answer:
        return True
    kinds = {classify_references([answer]), classify_references(question.references)}
    return kinds in ({"yes", "no"}, {"count"})
