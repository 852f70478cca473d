"""Turns a bare answer into words that fit a sentence. None means that it cannot be done."""

import re

from crossvqa.text.categories import categorize
from crossvqa.text.polar import lexicon
from crossvqa.text.questions import singular

_BARE_CATEGORIES = ("color", "attribute", "time", "count", "spatial")
_SOUNDS_LIKE_A_VOWEL = re.compile(r"[aeio]|u(?!ni|s[ae]|te|ri|ku)|hour|8|1[18]\b")
_PREPOSITION = "|".join(sorted(lexicon.PREPOSITIONS))
_PLACED = re.compile(
    rf"((?:in front|on top|(?:to )?(?:left|right)) of|next to|{_PREPOSITION}) (.+)"
)


def head(phrase: str) -> str:
    """The noun that a phrase is about.

    >>> head("pieces of cloth"), head("red cars in front")
    ('pieces', 'cars')
    """
    said = phrase.split()
    ends = (n for n, word in enumerate(said) if n and word in lexicon.PREPOSITIONS)
    return said[next(ends, len(said)) - 1] if said else ""


def is_plural(phrase: str) -> bool:
    noun = head(phrase)
    if noun in lexicon.SINGULARS or noun.endswith("'s"):
        return False
    return noun in lexicon.PLURALS or singular(noun) != noun or " and " in phrase


def article(phrase: str) -> str:
    return f"{'an' if _SOUNDS_LIKE_A_VOWEL.match(phrase) else 'a'} {phrase}"


def counted(answer: str, things: str) -> str | None:
    """
    >>> counted("1", "pieces of cloth"), counted("3", "dogs")
    ('exactly 1 piece of cloth', 'exactly 3 dogs')
    """
    if not answer.isdecimal():
        return None
    if answer == "1":
        things = re.sub(rf"\b{re.escape(head(things))}\b", singular(head(things)), things, count=1)
    return f"exactly {answer} {things}"


def thing(answer: str) -> str | None:
    """
    >>> [thing(answer) for answer in ("glass", "apple", "kites", "snow", "on table")]
    ['a glass', 'an apple', 'kites', 'snow', None]
    """
    first, category = answer.split()[0], categorize(answer)
    is_odd = first in lexicon.PREPOSITIONS or bool(lexicon.AUXILIARIES & {*answer.split()})
    is_list = len(answer.split()) == 3 and not {"and", "of"} & {*answer.split()}
    is_odd = is_odd or first in ("no", "not") or (is_list and categorize(first) != "color")
    if is_odd or len(answer.split()) > 3 or (category in _BARE_CATEGORIES and answer != "orange"):
        return None
    if answer in lexicon.DEFINITE:
        return f"the {answer}"
    is_bare = is_plural(answer) or head(answer) in lexicon.UNCOUNTED or first in lexicon.DETERMINERS
    is_activity = category == "activity" and answer == first and first not in lexicon.NOT_VERBS
    return answer if is_bare or is_activity or first[0].isdigit() else article(answer)


def kind_of(answer: str, noun: str) -> str | None:
    """
    >>> kind_of("yorkie", "dog"), kind_of("cargo", "train"), kind_of("plastic", "chairs")
    ('a yorkie', 'a cargo train', 'plastic chairs')
    """
    general = singular(head(noun))
    describes = categorize(answer) in ("color", "attribute", "material", "shape")
    is_a_kind = general in lexicon.CLASSES or general in map(singular, answer.split())
    is_room = general == "room" and answer not in ("living", "dining", "hotel", "hospital", "bed")
    is_a_kind = is_a_kind or is_room or is_plural(answer)
    if is_a_kind and (not describes or general in ("shape", "fruit", "object")):
        return thing(answer)
    if answer.split()[0] in lexicon.PREPOSITIONS or answer.isdecimal():
        return None
    is_bare = is_plural(noun) or head(noun) in lexicon.UNCOUNTED
    return f"{answer} {noun}" if is_bare else article(f"{answer} {noun}")


def place(answer: str) -> str | None:
    """
    >>> [place(answer) for answer in ("on cake", "kitchen", "outside", "in front of man", "x")]
    ['on the cake', 'in the kitchen', 'outside', 'in front of the man', None]
    """
    if answer in lexicon.PLACE_ADVERBS:
        return answer
    if found := _PLACED.fullmatch(answer):
        preposition, rest = re.sub("^(to )?(left|right)", r"to the \2", found[1]), found[2]
        is_definite = rest.split()[0] in lexicon.DETERMINERS
        return f"{preposition} {'' if is_definite else 'the '}{rest.replace(' of ', ' of the ')}"
    for preposition, nouns in (("at", lexicon.AT), ("on", lexicon.ON), ("in", lexicon.IN)):
        if head(answer) in nouns:
            return f"{preposition} the {answer.replace(' of ', ' of the ')}"
    return f"in the {answer}" if categorize(answer) == "location" else None


def activity(answer: str) -> str | None:
    """
    >>> [activity(answer) for answer in ("riding horse", "playing wii", "sitting on bench", "jump")]
    ['riding a horse', 'playing wii', 'sitting on a bench', None]
    """
    verb, *rest = answer.split()
    if not verb.endswith("ing") or verb in lexicon.NOT_VERBS:
        return None
    lead = [verb, *rest[:1]] if rest[:1] and rest[0] in lexicon.PREPOSITIONS else [verb]
    if not (done_to := " ".join(rest[len(lead) - 1 :])) or verb == "playing":
        return answer
    if done_to in ("up", "down", "still") or done_to.startswith("and "):
        return answer
    phrase = f"their {done_to}" if done_to in ("teeth", "hair") else thing(done_to)
    return phrase and " ".join([*lead, phrase])
