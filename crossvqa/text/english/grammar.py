"""English function words, the stop lists that are built from them, and the forms of words."""

import functools
import re

from pluralizer import Pluralizer

from crossvqa.text.questions import split_words


def to_word_list(text: str) -> list[str]:
    """Reads a list that is written as text, where `_` joins the words of one entry.

    >>> to_word_list("cake ice_cream")
    ['cake', 'ice cream']
    """
    return [word.replace("_", " ") for word in text.split()]


def to_word_set(text: str) -> frozenset[str]:
    """Reads a list as `to_word_list` does, without its order."""
    return frozenset(to_word_list(text))


BE = to_word_set("is are was were")
DO = to_word_set("do does did")
HAVE = to_word_set("has have")
MODALS = to_word_set("can could will would should might")
AUXILIARIES = BE | DO | HAVE | MODALS
ARTICLES = to_word_set("a an the")
DEMONSTRATIVES = to_word_set("this that these those")
DETERMINERS = ARTICLES | DEMONSTRATIVES | to_word_set("his her their its my your our each both all")
PRONOUNS = DEMONSTRATIVES | to_word_set(
    "he she it they you we i there someone everyone everybody people"
)
# An answer that starts with one of these has the category `predicate`. Not all prepositions will
# do there: "inside" is a location, and "off" an attribute.
COMMON_PREPOSITIONS = to_word_set("on in at under over by near behind above below to for with")
PREPOSITIONS = COMMON_PREPOSITIONS | to_word_set(
    """of from into onto about around inside outside underneath beneath beside between through
    across along against atop towards toward off next like upon alongside"""
)
ADVERBS = to_word_set("here today now currently")
# They say nothing of what a question is about.
FUNCTION_WORDS = to_word_set(
    "what what's which who whose where when why how me and or not any"
).union(AUXILIARIES, DETERMINERS, PREPOSITIONS, PRONOUNS)

# Verbs that take the answer as their object, after "do".
VERBS = to_word_set(
    """have say see play wear hold use show depict read eat drink sell make carry contain represent
    indicate mean need serve advertise resemble call like want ride belong come look stand go run
    live appear display suggest spell do"""
)
PARTICIPLES = to_word_set(
    """made shown seen taken written worn held hung drawn flown ridden eaten sold built kept put
    cut lit thrown found sat set stuck driven done visible present closest nearest"""
)
# They end like a verb's form, and are none.
NOT_VERBS = to_word_set(
    """building ceiling thing something nothing anything everything ring king wing string swing
    spring clothing painting railing icing frosting topping dressing seasoning filling lettering
    bedding siding flooring lighting awning evening morning wedding earring opening red bed shed
    sled speed seed breed feed moped colored striped"""
)
# Before a noun, they end like a verb's form and describe it: "the cutting board".
MODIFIERS = to_word_set(
    "living dining cutting parking bathing shopping sleeping frying moving boarding"
)
# These take no object, so "what is the man standing?" has no place for the answer.
INTRANSITIVE = to_word_set(
    "standing sitting laying lying looking going walking located parked leaning"
)
# After "what is", no short answer can be their subject.
NO_PREDICATES = to_word_set(
    "going happening taking wrong unusual odd different strange special unique"
)

# The parts that the stop lists share.
IMAGE_WORDS = to_word_set("image picture photo photograph")
_FILLER = to_word_set(
    """there here it its i me my we you of is was be do does can could tell see seen shown
    visible"""
).union(ARTICLES, DEMONSTRATIVES, HAVE, IMAGE_WORDS)
_ASKING = to_word_set("please thank thanks hi hello any some present")
_NARRATING = to_word_set("he she they his her their are in on at with by what pictured scene")
_REPORTING = to_word_set("did would will show shows")

# Each stop list leaves out the words that carry meaning for its own task, so none can stand in for
# another. A fourth, of the words that name no thing, is in `labels`.

# How a question is put, and not what it asks. "He" and "she" tell two questions apart, and "are"
# shows a plural.
MANNER_WORDS = _FILLER | _ASKING | _REPORTING | to_word_set("been ok okay know")
# In a question, these claim nothing that a detector has to confirm. "Wearing" and "color" are among
# them, because the things and the colour are what is checked.
UNCHECKED_WORDS = to_word_set(
    """your near inside taken wearing holding riding using eating playing how many which color
    colour total s"""
).union(_FILLER, _ASKING, _NARRATING)
# In a reply, these frame the answer. Hedges are among them, but not "some", "inside" or "hello",
# which can be the answer.
FRAMING_WORDS = to_word_set(
    """were had must may it's that's they're there's he's she's i'd i'll i'm to for from as and but
    say says read reads like depicts displays answer guess showing appear appears seem seems look
    looks think believe go going depicted displayed written printed located called named titled
    labeled made actually fact clearly likely most probably definitely fairly pretty quite sure
    confident about approximately around only just exactly total currently being indicates maybe
    perhaps possibly"""
).union(_FILLER, _NARRATING, _REPORTING, MODALS)

_PLURALIZER = Pluralizer()
# The library would turn "they" into "she", and spectacles into a material.
_UNCHANGED = to_word_set("are as have s their these they those us we were glasses shorts")


@functools.lru_cache(maxsize=2**16)
def singularize(word: str) -> str:
    """Returns a noun's singular, without a possessive. Most other words stay as they are.

    >>> [singularize(word) for word in ("buses", "toes", "teeth", "men", "cat's", "glass", "they")]
    ['bus', 'toe', 'tooth', 'man', 'cat', 'glass', 'they']
    """
    word = word.removesuffix("'s")
    return word if word in _UNCHANGED else _PLURALIZER.singular(word)


def split_singulars(text: str) -> tuple[str, ...]:
    """Splits a text into words, each in the singular."""
    return tuple(map(singularize, split_words(text)))


def stem(word: str) -> str:
    """Returns a word's singular without a verb's ending, so that all its forms match.

    Labels and answers are compared by `singularize` alone, since "skiing" is not "skis".

    >>> [stem(word) for word in ("fractures", "fractured", "fracturing")]
    ['fractur', 'fractur', 'fractur']
    """
    return re.sub("(?<=...)(ing|ed|e)$", "", singularize(word))


def restore_capitals(question: str) -> str:
    """Restores the capitals that `to_model_text` removed, as far as a rule can."""
    return re.sub(r"(^|[.?!] )\w|\bi\b", lambda match: match[0].upper(), question)
