"""Reads an English question: the kind of answer that it calls for, and what it is about."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from crossvqa.text.answers import POLAR
from crossvqa.text.english import grammar
from crossvqa.text.english.grammar import singularize, split_singulars, to_word_set
from crossvqa.text.questions import split_units, split_words

_ENGLISH = to_word_set("what which who where when why how is are does can the this")
_WH = to_word_set("what what's which who who's whose whom where where's when why how")
# These open a yes/no question. The twins' rules know only `grammar.AUXILIARIES`.
_OPENERS = (grammar.AUXILIARIES - {"might"}) | to_word_set("am isn't aren't had")
_FAVOUR = re.compile(r"(can|could|will|would|do) you (?!see|think)")
_ASKS_A_NUMBER = re.compile(r"\b(how|number|numbers|count|year|age|time|size|says?|temperature)\b")
_ASKS_A_COLOR = re.compile(r"\b(what|which)( is| are|'s)?( the)?( \w+)? colou?rs?\b|the colou?r of")
_ASKS_IF_THERE = re.compile(
    r"\b(is|are) (there|this|that|it|these|those)\b(?! \w+ (is|are)\b)|\byou see\b"
)

# At the end, one of these is what is asked: "is the light on?"
_LINKS = to_word_set("in on for to at")
_SAME = {"which": "what", "were": "are"}

_UNCHECKED = frozenset(map(singularize, grammar.UNCHECKED_WORDS))
# At the end, one has a meaning: "are these computers on?" does not ask if there are any.
_UNCHECKED_PREPOSITIONS = to_word_set("of in on at with near by inside")
_STANDS_FOR = {"he": "man", "his": "man", "she": "woman", "her": "woman"}

_ASIDES = re.compile(
    r"\b(hi|hello|okay|ok|please|thanks|thank you|(can|could|would) you( please)? (tell|see)( me)?"
    r"|tell me|do you know|(in|on) (the|this) (picture|photo|photograph|image|scene)"
    r"|shown|pictured|visible|here)\b"
)
_IT = "(this|that|it|these|those|they)"
_WHO = r"(?P<subject>he|she|they|(the|this|these|that) \w+)"
_KIND = r"((kind|type|sort|breed)s? of )?"
_CLASS = r"(?P<wanted>\w+)"
_ITEM = "(item|product|object|thing|picture|photo|image)s?"
_CONTAINER = "(?P<subject>(the|this) (plate|bowl|pan|box|can|package))"

# The first that matches the whole question decides. Without a class, the question names one.
_FORMS = (
    (f"(what|identify|describe)( is| are)?( {_IT}| the)?( an?)?( {_ITEM})?( of)?( is)?", "thing"),
    (f"what {_KIND}{_ITEM} (is|are)( {_IT})?|what (do you see|am i looking at)", "thing"),
    ("who( is)?( this| that)?", "person"),
    (f"where (is|are|was|am) ({_IT}|i|(the|this) {_ITEM})( taken)?", "place"),
    (f"where (is|are) {_WHO}", "place"),
    (f"what (is|are) {_WHO} doing", "activity"),
    (f"what (is|are) {_WHO} playing", "game"),
    (f"what (is|are) {_WHO} wearing", "worn"),
    (f"what (is|are) {_WHO} (holding|carrying)", "held"),
    (f"what (is|are) {_WHO} riding( on)?", "ridden"),
    (f"what (is|are) {_WHO} eating", "food"),
    ("what is (flying )?in the (sky|air)", "aloft"),
    ("what is (on|covering) the ground", "ground"),
    (f"what ({_KIND}food )?is (on|in) {_CONTAINER}", "food"),
    ("what is in (?P<subject>(the|this) (glass|cup|mug|bottle))", "drink"),
    (f"(what|which) {_KIND}{_CLASS} (is|are)( {_IT}| being played| {_WHO} playing)?", None),
    (f"(what|which) {_KIND}{_CLASS} {_IT} (is|are)", None),
    (f"what (is|are) ({_IT}|the) {_CLASS}", None),
)
_NAMED = to_word_set(
    """animal bird food fruit vegetable meat dessert soda drink flower room building place sport
    game activity vehicle furniture appliance device utensil instrument"""
)
_TOUCHING = ("worn", "held", "ridden", "food", "drink")
_RELATIONS = re.compile(
    r"\b(on top of|in front of|next to|left|right|above|below|under|behind|near|beside|between|"
    r"inside|outside|around|in|on|at|top|bottom|middle)\b"
)
# These point at the whole image, or at nothing, and so relate no two things in it.
_NOT_SPATIAL = re.compile(
    r"\b(in|on|at|inside) ((a|an|the|this|that|these|those|my|your|our|his|her|their) )?"
    r"((above|attached|given|following|whole|first|second|last) )?"
    r"(picture|pic|photo|photograph|image|scene|shot|screenshot|scan)s?\b"
    r"|\b(in (total|general)|at (all|least|most)|right now)\b"
)


class Request(NamedTuple):
    """What an open question asks for.

    Attributes:
        wanted: A class of `labels.find_classes`, or `product`.
        subject: The words for what the answer goes with, if any.
        touches: Whether the answer must touch that subject.
    """

    wanted: str
    subject: str = ""
    touches: bool = False

    @property
    def needs_person(self) -> bool:
        """Tells whether only a person could do what the question says of its subject."""
        return self.wanted not in ("place", "food", "drink")


class Mentions(NamedTuple):
    """A question's things as labels, in order; its colours; and its other words with a meaning."""

    things: list[int]
    colors: list[str]
    others: list[str]


def may_be_english(question: str) -> bool:
    return not _ENGLISH.isdisjoint(_split_plainly(question))


def is_either_or(question: str) -> bool:
    """Tells whether it offers a choice. "Is it on or not?" offers none."""
    said = split_words(question)
    return "or" in said[:-1] and said[said.index("or") + 1] != "not"


def is_yes_no(question: str) -> bool:
    said = split_words(question)
    return (
        bool(said) and said[0] in _OPENERS and _WH.isdisjoint(said) and not is_either_or(question)
    )


def is_about_presence(question: str) -> bool:
    """Tells whether it asks if a thing is there at all, and not what is true of one that is."""
    return bool(_ASKS_IF_THERE.search(" ".join(split_words(question))))


def can_answer(question: str, answer: str, kind: str) -> bool:
    """Tells whether the question could have this answer. One of no known form could have any.

    >>> can_answer("Is it raining?", "2", "count")
    False
    >>> can_answer("Can you tell me what this is?", "cat", "open")
    True
    """
    if kind == "unanswerable":
        return True
    said = split_words(question)
    text, is_open = " ".join(said), not _WH.isdisjoint(said)
    if is_either_or(question) and not is_open:
        return not {*said, "both", "neither"}.isdisjoint(split_words(answer))
    if "how many" in text:
        return kind == "count"
    if _ASKS_A_COLOR.search(text):
        return kind == "color" or answer == "clear"
    if is_open:
        if kind == "color":
            return answer == "orange" or "colo" in text
        if kind == "count":
            return bool(_ASKS_A_NUMBER.search(text))
        return kind not in POLAR
    if said[0] in _OPENERS and not _FAVOUR.match(text):
        return kind in POLAR
    return True


def find_subject_words(question: str) -> set[str]:
    """Returns the stems of the words that say what a question asks, and not how.

    >>> find_subject_words("Is it fractured?") == find_subject_words("Any fracture in this?")
    True
    >>> find_subject_words("Is the light on?") == find_subject_words("Is there a light?")
    False
    """
    said = _split_plainly(question)
    kept = [word for word in said[:-1] if word not in _LINKS] + said[-1:]
    return {_SAME.get(w) or grammar.stem(w) for w in kept if w not in grammar.MANNER_WORDS}


def read_request(question: str) -> Request | None:
    """Returns what an open question asks for, if a detector could check the answer.

    >>> read_request("Hi, can you tell me what kind of fruit this is?")
    Request(wanted='fruit', subject='', touches=False)
    >>> read_request("What's the boy holding?"), read_request("What does the sign say?")
    (Request(wanted='held', subject='the boy', touches=True), None)
    """
    text = re.sub(r"\b(what|where|who)'?s\b", r"\1 is", " ".join(split_words(question)))
    text = " ".join(_ASIDES.sub("", text).split())
    for pattern, given in _FORMS:
        if match := re.fullmatch(pattern, text):
            parts = match.groupdict()
            wanted = given or singularize(parts["wanted"])
            subject = (parts.get("subject") or "").replace("they", "people")
            if wanted == "thing" and re.search(r"\b(item|product)s?\b", text):
                return Request("product")
            if given or wanted in _NAMED:
                return Request(wanted, subject, touches=bool(subject) and wanted in _TOUCHING)
    return None


def read_mentions(
    question: str, labels: Mapping[tuple[str, ...], int], colors: Collection[str]
) -> Mentions:
    """Sorts a question's words into things, colours and others, and drops those that claim nothing.

    >>> read_mentions("Is the red car parked?", {("car",): 7}, ["red"])
    Mentions(things=[7], colors=['red'], others=['parked'])

    Args:
        labels: From the `split_singulars` of each label to its number.
    """
    found, rest = Mentions([], [], []), split_singulars(question)
    while rest:
        size = next((n for n in (3, 2, 1) if rest[:n] in labels), 0)
        word = rest[0]
        if word in _STANDS_FOR and (_STANDS_FOR[word],) in labels:
            person = labels[(_STANDS_FOR[word],)]
            if person not in found.things:
                found.things.append(person)
        elif size > 1 or (size and word not in _UNCHECKED):
            found.things.append(labels[rest[:size]])
        elif word not in _UNCHECKED or (len(rest) == 1 and word in _UNCHECKED_PREPOSITIONS):
            if word in colors:
                found.colors.append(word)
            else:
                found.others.append(word)
        rest = rest[size or 1 :]
    return found


def _split_plainly(text: str) -> list[str]:
    return [re.sub("['\u2019]s$", "", word) for word in split_units(text)]


def find_spatial_relations(question: Sequence[str]) -> list[str]:
    """Returns the spatial relations among a question's words.

    >>> find_spatial_relations("what is on the left in my picture".split())
    ['on', 'left']
    """
    return _RELATIONS.findall(_NOT_SPATIAL.sub("", " ".join(question)))
