"""Questions as the models read and write them."""

import functools
import re
import unicodedata

from pluralizer import Pluralizer

SEP = "<sep>"
DSEP = "<dsep>"

_WORD = re.compile(r"\w+(?:'\w+)*")
_PLURALIZER = Pluralizer()
# The library would turn "they" into "she", and spectacles into a material.
_UNCHANGED = frozenset("are as have s their these they those us we were glasses shorts".split())


def model_text(text: str) -> str:
    """Lower case on one line, with nothing that could be read as a delimiter."""
    text = (
        unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )
    return " ".join(text.replace(SEP, " ").replace(DSEP, " ").split())


def words(text: str) -> list[str]:
    return _WORD.findall(model_text(text))


@functools.lru_cache(maxsize=2**16)
def singular(word: str) -> str:
    """A noun's singular, without a possessive. Most other words stay as they are.

    >>> [singular(word) for word in ("buses", "toes", "teeth", "men", "cat's", "glass", "they")]
    ['bus', 'toe', 'tooth', 'man', 'cat', 'glass', 'they']
    """
    word = word.removesuffix("'s")
    return word if word in _UNCHANGED else _PLURALIZER.singular(word)


def stems(text: str) -> tuple[str, ...]:
    return tuple(map(singular, words(text)))


def prefix(question: str) -> str:
    """The paper's control P: the text to the end of the second word.

    >>> prefix("Hi, what's this?")
    "hi, what's"
    """
    text = model_text(question)
    ends = [word.end() for word in _WORD.finditer(text)][:2]
    return text[: max(ends, default=0)]


def sentence_case(question: str) -> str:
    """Restores the capitals that `model_text` removed, as far as a rule can."""
    return re.sub(r"(^|[.?!] )\w|\bi\b", lambda match: match[0].upper(), question)


def join_answers(answers: list[str]) -> str:
    # SentencePiece spends an extra token on a space before a delimiter.
    return f"{DSEP} ".join(answers)


def join_pair(question: str, answers: list[str]) -> str:
    """The generator's target. Without answers it ends at the separator."""
    return f"{model_text(question)}{SEP} {join_answers(answers)}".strip()


def split_pair(text: str) -> tuple[str, list[str]] | None:
    """Reads the generator's output, or gives None if it is malformed.

    >>> split_pair("what is it?<sep> cat<dsep> kitten")
    ('what is it?', ['cat', 'kitten'])
    """
    question, _, rest = text.partition(SEP)
    answers = [answer.strip() for answer in rest.split(DSEP)]
    if not words(question) or DSEP in question or SEP in rest or not all(answers):
        return None
    return question.strip(), list(dict.fromkeys(answers))


def opening(question: str) -> str:
    """The first three words.

    >>> opening("What color is the cat?")
    'what color is'
    """
    return " ".join(words(question)[:3])
