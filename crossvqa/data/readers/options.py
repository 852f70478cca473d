"""A table's multiple-choice options, and the answers that name them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.errors import InputError, list_some
from crossvqa.text.matching import comparable
from crossvqa.text.questions import LETTERS

_LABEL = re.compile(r"\(?([A-Z])[.):] +(?=\S)")


def option_columns(cells: Mapping[str, Any]) -> list[str]:
    """`option_a`, `option_b` and so on, or `option_1` and so on, in their order."""
    named = (column for column in cells if column.startswith("option_"))
    return sorted(named, key=lambda column: (len(column), column))


def without_labels(options: Sequence[str]) -> tuple[str, ...]:
    """
    >>> without_labels(["A. cat", "(B) dog"]), without_labels(["A. Smith", "J. Doe"])
    (('cat', 'dog'), ('A. Smith', 'J. Doe'))
    """
    labels = [label for label in map(_LABEL.match, options) if label]
    if [label[1] for label in labels] != list(LETTERS[: len(options)]):
        return tuple(options)
    return tuple(label.string[label.end() :] for label in labels)


def named_options(answers: Sequence[str], options: Sequence[str], by_letter: bool) -> list[str]:
    """The options that the answers name. `by_letter` decides for one that is a letter and a text.

    >>> named_options(["b"], ["B", "O"], True), named_options(["b"], ["B", "O"], False)
    (['O'], ['B'])
    """
    if not 1 < len(options) <= len(LETTERS) or not all(options):
        raise InputError(f"a question needs 2 to {len(LETTERS)} options, with no blank among them")
    letters = dict(zip(LETTERS.lower(), options, strict=False))
    texts = {comparable(option): option for option in options}
    texts |= {comparable(f"{letter} {text}"): text for letter, text in letters.items()} | texts
    known = texts | letters if by_letter else letters | texts
    if unknown := [answer for answer in answers if comparable(answer) not in known]:
        raise InputError(
            f"the answer {unknown[0]!r} is neither the letter nor the text of an option "
            f"({list_some(options)})"
        )
    return [known[comparable(answer)] for answer in answers]
