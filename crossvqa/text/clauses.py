"""Cuts an English reply into sentences and clauses, and picks those that state its answer."""

import re

_END = re.compile(
    r"""(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr|Nr|Jr|Mt|vs))(?<!\b(?:Mrs|Vol|Inc))(?<!\.\w)\.\s+(?!\d)
    | [.!?]\s+(?=(?:It|The|This|That|There|They|I|So|Actually|Or|Wait)\b(?!\.))
    | (?<=[!?])\s+(?=[A-Z]) | (?<=[.!?]["')])\s+(?=[A-Z]) | \n | 。""",
    re.X,
)
_VERB = re.compile(
    r"\b(is|are|was|were|be|has|have|do|does|can|cannot|will|would|i|says?|reads?|shows?|see"
    r"|looks?|appears?|seems?)\b|\b(it|that|there|he|she|they)'(s|re)\b|n't\b",
    re.I,
)
_SUBJECT = re.compile(r"(the|this|that|these|those|an?|it|he|she|they|you|we) (?-i:[a-z])", re.I)
_TURNS = (
    r"so|therefore|thus|hence|actually|wait|correction|overall|in (?:short|conclusion|summary)"
    r"|on (?:second thought|closer \w+)"
)
_OPENING = re.compile(
    rf"(?:(?:{_TURNS}|sure(?: thing)?|certainly|of course|okay|ok|well|hmm+|ah|oh|alright"
    r"|(?:great|good) question|(?:based on|looking|judging|from|after|upon|according to|as far as)"
    r"\b[^,.:]{1,60})\s*(?:[,!:—]|\.\.\.)\s*|so (?=it|the|i))+",
    re.I,
)
_ASIDE = re.compile(
    r"(let me|let's|i need to|i'll (?!say|go)|to answer|first,|here(?: is|'s) (?:the|my|what)"
    r"|(?:i )?hope th|confidence\b|(?:sure|okay|hmm+|certainly|of course)\W*$)",
    re.I,
)
_CONCLUSION = re.compile(rf"({_TURNS}|no, wait)\b", re.I)
_OTHER_GUESS = re.compile(
    r"(?:(?:but|though|although|and)\s+)?(or|maybe|perhaps|possibly|alternatively"
    r"|(?:it|they|this|that) (?:could|might|may|can) (?:also be|be(?=(?: \S+){1,3}$)))\b",
    re.I,
)
_CLAUSE = re.compile(
    r"""— | \s-+\s | [()]
    | [,;]\s(?=(?:as|since|which|not|no\ \w+|it|they|i|with|judging|based|so|given|going|there|this
        |that|from|according|if|in\ my|and\ it|(?:and\ )?the\ (?:\w+\ ){1,2}(?:is|are))\b)
    | [,;]?\s(?=(?:because|but|though|although|while|whereas|rather\ than|instead\ of|and\ not)\b)
    """,
    re.I | re.X,
)
_REASON = re.compile(r"(because|since|as|which|judging|based|given|according|if)\b", re.I)
_RETRACTS = re.compile(r"but\b.*\b(actually|in fact)\b", re.I)
_PHRASE, _LAST_LINE = 4, 8


def is_sentence(text: str) -> bool:
    """
    >>> is_sentence("It's blue"), is_sentence("The Cave of a Thousand Tales")
    (True, False)
    """
    count = len(text.split())
    return bool((count > 1 and _VERB.search(text)) or (count > _PHRASE and _SUBJECT.match(text)))


def stated(text: str, question: str) -> list[str]:
    """The sentence that gives the answer, and those after it.

    That is the first, unless a later one concludes or corrects.

    >>> stated("Sure! It looks red. Actually, it is blue.", "")
    ['it is blue.']
    """
    if question.endswith("?"):
        text = re.sub(re.escape(question), "", text, flags=re.I)
    pieces = (" ".join(piece.split()) for piece in _END.split(text))
    said = [piece for piece in pieces if re.search(r"\w", _opened(piece))]
    said = [s for s in said if not (s.endswith(":") or _ASIDE.match(_opened(s)))] or said
    first = max((n for n, s in enumerate(said) if _CONCLUSION.match(s)), default=0)
    if said[1:] and not first:
        is_list = said[2:] or "\n\n" not in text
        if is_list and all(_is_phrase(sentence, _PHRASE) for sentence in said):
            return [", ".join(dict.fromkeys(sentence.rstrip(".").lower() for sentence in said))]
        is_alone = text.rpartition("\n")[2].strip() == said[-1] and "\n" in text
        if is_alone and is_sentence(said[0]) and _is_phrase(said[-1], _LAST_LINE):
            first = -1
    return list(map(_opened, said[first:]))


def clauses(sentence: str) -> list[str]:
    """Without those that give a reason, or that a later one takes back."""
    parts = [part.strip() for part in _CLAUSE.split(sentence) if re.search(r"\w", part)]
    parts = parts[max((n for n, part in enumerate(parts) if _RETRACTS.match(part)), default=0) :]
    return parts[:1] + [part for part in parts[1:] if not _REASON.match(part)]


def is_another_guess(text: str) -> bool:
    return bool(_OTHER_GUESS.match(text))


def _opened(sentence: str) -> str:
    return sentence[opening.end() :] if (opening := _OPENING.match(sentence)) else sentence


def _is_phrase(text: str, max_words: int) -> bool:
    return len(text.split()) <= max_words and not is_sentence(text) and ": " not in text
