"""Multiple choice: how the options are put to a model, and which one its reply picks."""

import re
import string
from collections.abc import Sequence

from crossvqa.text.clauses import clauses, is_another_guess, stated
from crossvqa.text.matching import comparable
from crossvqa.text.replies import find_answer
from crossvqa.text.unwrapping import unwrapped

LETTERS = string.ascii_uppercase

_ALONE = re.compile(r"\W*(?:(?:option|choice) )?\W*([a-z])[^\w+-]*", re.I)
_LEADING = re.compile(
    r"""["(\[]*(?:[Oo]ption )?([A-Z]|[a-z](?=\)))"?(?:[.):\]]|\s[-—])["\s]+(.*)"""
)
_MARKED = re.compile(r"(?:^|[\s(])([A-Z])[.)]\s")
# Before another word, "A" is an article and "I" a pronoun.
_LETTER = re.compile(r"(?<![\w'-])(?![AI] (?!is\b|or\b|and\b)[a-z])([A-Z])(?![\w'+-])")
_DENIAL = re.compile(r"\b(not|no|never|neither|nor|incorrect|wrong|rather|instead)\b|n't\b", re.I)


def with_options(question: str, options: Sequence[str]) -> str:
    """
    >>> with_options("Which?", ["cat", "dog"])
    'Which?\\nA. cat\\nB. dog'
    """
    return "\n".join([question, *map("{}. {}".format, LETTERS, options)])


def chosen_option(reply: str, question: str, options: Sequence[str]) -> str | None:
    """The one option that a reply names, by its letter or its text.

    >>> [chosen_option(r, "", ["cat", "dog"]) for r in ("(B)", "A dog.", "A or B", "Not B")]
    ['dog', 'dog', None, None]
    """
    text, by_letter = unwrapped(reply), dict(zip(LETTERS, options, strict=False))
    if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in by_letter:
        return by_letter[alone[1].upper()]
    if named := _named([text], options):
        return _only(named)
    if (leading := _LEADING.match(text)) and leading[1].upper() in by_letter:
        letters = {leading[1].upper(), *_MARKED.findall(text.partition("\n\n")[0])}
        others = by_letter.keys() & letters
        return _only({*map(by_letter.__getitem__, others), *_named([leading[2]], options)})
    sentences = stated(text, question)
    if any(map(is_another_guess, sentences[1:])):
        return None
    for sentence in sentences[:2]:
        affirmed = " ".join(c for c in clauses(sentence) if not _DENIAL.search(c))
        if letters := by_letter.keys() & _LETTER.findall(affirmed):
            return _only({by_letter[letter] for letter in letters})
    return _only(_named(find_answer(reply, question).readings, options))


def _named(readings: Sequence[str], options: Sequence[str]) -> set[str]:
    """The options that the longest matching reading spells."""
    matched = {*map(comparable, readings)} & {*map(comparable, options)}
    longest = max(matched, key=len, default="")
    whole = {text for text in matched if text == longest or text not in longest}
    return {option for option in options if comparable(option) in whole}


def _only(options: set[str]) -> str | None:
    return next(iter(options)) if len(options) == 1 else None
