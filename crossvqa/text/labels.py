"""Picks the words of the training text that a detector is asked to find."""

from crossvqa.text.categories import categorize

_THING_CATEGORIES = frozenset(("object", "animal", "food", "stuff", "location"))
_DETERMINERS = frozenset("the a an this these those his her their many any".split())
_AFTER_A_NOUN = frozenset(
    "is are have has in on at of for to with and or made be been wearing doing holding".split()
)
_NOT_THINGS = (
    _AFTER_A_NOUN
    | _DETERMINERS
    | frozenset(
        """picture photo photograph image scene name color colour kind type brand number shape size
    side time one item object thing it that you me what please say says end part edge rest
    purpose weather same other most first last main look like pic
    shot out called age style""".split()
    )
)


def is_thing(answer: str) -> bool:
    """Whether a normalised answer could name something to put a box around."""
    return len(answer) > 2 and answer not in _NOT_THINGS and categorize(answer) in _THING_CATEGORIES


def things_in(words: list[str]) -> list[str]:
    """The words that stand where a noun does: after a determiner, and closing the phrase.

    >>> things_in("what is on the table in this photo".split())
    ['table']
    """
    return [
        word
        for before, word, after in zip(words, words[1:], [*words[2:], "is"], strict=False)
        if before in _DETERMINERS and after in _AFTER_A_NOUN and is_thing(word)
    ]
