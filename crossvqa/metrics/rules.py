"""Marks one reply under any scoring rule, from 0 to 100."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein
from text_to_num import alpha2digit

from crossvqa.data.example import RULES
from crossvqa.errors import InputError
from crossvqa.metrics import accuracy
from crossvqa.text.kinds import is_yes_no, kind_of
from crossvqa.text.matching import comparable
from crossvqa.text.options import LETTERS, chosen_option
from crossvqa.text.replies import find_answer

DEFAULT, CHAT, CHOICE = "normalized", "chat", "choice"

_ANLS_THRESHOLD, _TOLERANCE = 0.5, 0.05
_NUMBER = re.compile(r"-?\d*\.?\d+")


class Question(NamedTuple):
    """
    Attributes:
        options: For multiple choice. The references are then the right options' texts.
        rule: The one that its source names.
    """

    text: str
    references: tuple[str, ...]
    options: tuple[str, ...] = ()
    rule: str | None = None


def check_rule(rule: str | None) -> None:
    if rule is not None and rule not in RULES:
        raise InputError(f"unknown rule {rule!r}; the rules are {', '.join(RULES)}")


def rule_for(question: Question, rule: str | None) -> str:
    """The user's rule, or else the source's. In `chat+anls`, one finds and the other marks."""
    own = question.rule or (CHOICE if question.options else DEFAULT)
    if rule == CHAT and own in _BY_BEST_REFERENCE:
        return f"{CHAT}+{own}"
    chosen = own if rule is None or (rule, own) == (CHAT, CHOICE) else rule
    return chosen if question.options or chosen != CHOICE else CHAT


@functools.lru_cache(maxsize=2**18)
def mark(reply: str, question: Question, rule: str | None = None) -> float:
    """
    >>> asked = Question("How many cats?", ("2",))
    >>> mark("There are two cats.", asked), mark("There are two cats.", asked, "chat")
    (0.0, 100.0)
    """
    name, (text, references, options, _) = rule_for(question, rule), question
    if not reply.strip():  # A reference such as "the" or "?" can be normalised to nothing too.
        return 0.0
    if name == CHOICE:
        return 100.0 * (chosen_option(reply, text, options) in references)
    references += tuple(x for x, o in zip(LETTERS, options, strict=False) if o in references)
    if name in accuracy.RULES:
        return accuracy.vqa_accuracy(reply, references, name)
    readings = list(find_answer(reply, text).readings) if CHAT in name else [reply.strip()]
    if name == CHAT:
        votes = list(map(_in_digits, references))
        matches = max(map(votes.count, filter(None, map(_in_digits, readings))), default=0)
        return accuracy.credit(matches, len(votes))
    if name == f"{CHAT}+relaxed":  # A chart's answers leave out the unit.
        numbers = _NUMBER.findall(answer := _in_digits(find_answer(reply, text).answer))
        readings += numbers * (len(numbers) == 1 and " or " not in answer)
    compare = _BY_BEST_REFERENCE[name.rpartition("+")[2]]
    scores = (compare(one, other.strip()) for one in readings if one for other in references)
    return 100.0 * max(scores, default=0)


def marked_text(reply: str, question: Question, rule: str | None) -> str:
    """The part of a reply that its rule takes for the answer."""
    if (name := rule_for(question, rule)) == CHOICE:
        return chosen_option(reply, question.text, question.options) or ""
    return find_answer(reply, question.text).answer if CHAT in name else reply


def is_settled(reply: str, question: Question, rule: str | None) -> bool:
    """Whether a mark is beyond doubt. A miss is not, if other words could mean the same."""
    if mark(reply, question, rule):
        return True
    if mark(reply, question, CHAT):
        return False
    if question.options and chosen_option(reply, question.text, question.options):
        return True
    found = find_answer(reply, question.text)
    if not (answer := _in_digits(found.answer)):  # A denial can still answer a yes/no question.
        return not (is_yes_no(question.text) and found.readings and "yes" not in reply.lower())
    if " or " in answer:
        return True
    kinds = {kind_of([answer]), kind_of(question.references)}
    return kinds in ({"yes", "no"}, {"count"})


def _in_digits(answer: str) -> str:
    return comparable(alpha2digit(answer, "en", 0)).replace(" percent", "%")


def _anls(prediction: str, reference: str) -> float:
    """Biten et al. (2019), eq. 1. A similarity of just 0.5 counts, as in DocVQA's own scorer."""
    first, second = (" ".join(text.lower().split()) for text in (prediction, reference))
    similarity = Levenshtein.normalized_similarity(first, second)
    return similarity if similarity >= _ANLS_THRESHOLD else 0


def _relaxed(prediction: str, reference: str) -> float:
    """Masry et al. (2022), section 5.1, with percentages and zero as in Pix2Struct's scorer."""
    given, true = _value(prediction), _value(reference)
    if given is None or not true:
        return prediction.lower() == reference.lower()
    return abs(given - true) / abs(true) <= _TOLERANCE


def _value(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


_BY_BEST_REFERENCE: dict[str, Callable[[str, str], float]] = {
    "exact": str.__eq__,
    "anls": _anls,
    "relaxed": _relaxed,
}
