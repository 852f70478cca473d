"""Questions as the models read and write them."""

import re
import unicodedata

SEP = "<sep>"
DSEP = "<dsep>"

_WORD = re.compile(r"\w+(?:'\w+)*")
_IRREGULAR = {
    "men": "man",
    "women": "woman",
    "people": "person",
    "children": "child",
    "feet": "foot",
    "knives": "knife",
    "leaves": "leaf",
    "shelves": "shelf",
    "geese": "goose",
    "ties": "tie",
    "houses": "house",
    "cookies": "cookie",
    "glasses": "glasses",
    "shorts": "shorts",
}


def model_text(text: str) -> str:
    """Lower case on one line, with nothing that could be read as a delimiter."""
    text = (
        unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )
    return " ".join(text.replace(SEP, " ").replace(DSEP, " ").split())


def words(text: str) -> list[str]:
    return _WORD.findall(model_text(text))


def singular(word: str) -> str:
    """A key that a noun's singular and plural share. It need not be a word.

    >>> [singular(word) for word in ("buses", "bus", "puppies", "men", "cat's", "glass")]
    ['bus', 'bus', 'puppy', 'man', 'cat', 'glass']
    """
    word = word.removesuffix("'s")
    stem = re.sub(r"(?<=ch|sh|ss|us|to)es$|(?<=x)es$|(?<=..[^su])s$", "", re.sub("ies$", "y", word))
    return _IRREGULAR.get(word, stem)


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
