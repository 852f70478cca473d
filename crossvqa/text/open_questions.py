"""Reads what an English open question asks for, if a detector could check the answer."""

import re
from typing import NamedTuple

from crossvqa.text.questions import singular, words


class Request(NamedTuple):
    """A class of `classes_of` or `product`, and the words for what the answer goes with, if any.

    Attributes:
        touches: Whether the answer must touch that subject.
    """

    wanted: str
    subject: str = ""
    touches: bool = False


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
_NAMED = frozenset(
    """animal bird food fruit vegetable meat dessert soda drink flower room building place sport
    game activity vehicle furniture appliance device utensil instrument""".split()
)
_TOUCHING = ("worn", "held", "ridden", "food", "drink")


def read_request(question: str) -> Request | None:
    """
    >>> read_request("Hi, can you tell me what kind of fruit this is?")
    Request(wanted='fruit', subject='', touches=False)
    >>> read_request("What's the boy holding?"), read_request("What does the sign say?")
    (Request(wanted='held', subject='the boy', touches=True), None)
    """
    text = re.sub(r"\b(what|where|who)'?s\b", r"\1 is", " ".join(words(question)))
    text = " ".join(_ASIDES.sub("", text).split())
    for pattern, given in _FORMS:
        if match := re.fullmatch(pattern, text):
            parts = match.groupdict()
            wanted, subject = given or singular(parts["wanted"]), parts.get("subject") or ""
            if wanted == "thing" and re.search(r"\b(item|product)s?\b", text):
                return Request("product")
            if given or wanted in _NAMED:
                return Request(wanted, subject, bool(subject) and wanted in _TOUCHING)
    return None
