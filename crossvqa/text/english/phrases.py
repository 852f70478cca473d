"""Turns a bare answer into words that fit a sentence, by what is known of its noun.

Each `word_...` function returns None if the answer cannot be worded that way.
"""

import re

from crossvqa.text.english.categories import categorize
from crossvqa.text.english.grammar import (
    AUXILIARIES,
    DETERMINERS,
    NOT_VERBS,
    PREPOSITIONS,
    singularize,
    to_word_set,
)
from crossvqa.text.english.labels import COMMON_PEOPLE

# An answer to "what NOUN" or "what is the NOUN" is a quality or a name, and has no article.
QUALITIES_AND_NAMES = to_word_set(
    """color colour shape size pattern material texture gender race ethnicity sex weather season
    time condition expression emotion mood style design age flavor fabric surface terrain position
    direction way sport game activity nationality temperature
    brand company airline name word number letter team city country state language year month
    day date make model logo sponsor holiday website store continent manufacturer price initial
    destination title speed limit score maker business line percentage percent"""
)
# "What kind of NOUN" is answered by a noun that can stand alone.
_CLASSES = to_word_set(
    """animal food fruit vegetable veggie vehicle bird dog flower meat furniture appliance device
    object item thing shoe footwear pastry dessert drink beverage utensil equipment clothing
    clothes toy instrument tool transportation transport place building establishment container
    plant topping condiment breed species creature pet meal dish snack electronic accessory
    structure event business jewelry headgear water body aircraft machine product fixture person
    scene setting area location surface flooring seating liquid produce outfit garment"""
)
_UNCOUNTED = to_word_set(
    """water grass sand snow dirt gravel mud ice smoke fog hay rain food bread cheese meat beef ham
    bacon pepperoni rice pasta soup salad cereal broccoli lettuce corn spinach fruit chocolate
    ketchup mustard sauce milk coffee tea juice soda wine beer pizza cake cream butter sugar salt
    paper wood metal concrete cement plastic graffiti luggage trash garbage hair fur soap paint art
    furniture clothing equipment electricity money traffic music air fire steam water frosting icing
    toothpaste shampoo breakfast lunch dinner dessert chicken sausage pork toast celery asparagus
    cabbage cauliflower parsley silverware laundry carpet tile brick asphalt pavement sunlight
    writing wallpaper leather cotton wool steel land moss tape makeup jewelry camouflage wii
    produce transportation advertising safety protection decoration shade straw oil syrup
    lotion seafood ivy pottery broth flooring seating chili garlic basil cilantro bamboo greenery
    shrubbery foliage clay rope fabric cloth yogurt cinnamon honey gravy mayonnaise mayo relish
    sauerkraut salmon tuna shrimp steak turkey oatmeal lemonade alcohol liquor champagne garnish
    plaster rust lace velvet denim mulch seaweed cargo travel storage entertainment transport
    cardboard foil netting fencing scaffolding stuffing padding trim gear toiletries"""
)
_DEFINITE = to_word_set("sky sun moon ocean ground floor ceiling")
_PLURALS = to_word_set("glasses shorts jeans scissors skis cattle police")
_SINGULARS = to_word_set("tennis gas canvas lens christmas adidas mattress cactus")
_ON = to_word_set(
    """street road sidewalk highway beach mountain farm field court ground floor wall table bed
    couch sofa chair bench desk counter shelf plate grass sand snow runway track tracks slope hill
    pole ceiling left right top bottom roof bridge sink tower building rock fence stove"""
)
_IN = to_word_set("water air sky tree vase bowl box car corner middle center background foreground")
_AT = to_word_set("airport station zoo restaurant market school intersection party")
_PLACE_ADVERBS = to_word_set("inside outside indoors outdoors underground upstairs")
_DIRECTIONS = to_word_set("left right up down north south east west forward away straight")
_PEOPLE = COMMON_PEOPLE | to_word_set(
    """people batter catcher pitcher umpire skier surfer skateboarder human adult men women
    children"""
)
_BARE_CATEGORIES = ("color", "attribute", "time", "count", "spatial")
_SOUNDS_LIKE_A_VOWEL = re.compile(r"[aeio]|u(?!ni|s[ae]|te|ri|ku)|hour|8|1[18]\b")
_PREPOSITION = "|".join(sorted(PREPOSITIONS))
_PLACED = re.compile(
    rf"((?:in front|on top|(?:to )?(?:left|right)) of|next to|{_PREPOSITION}) (.+)"
)


def find_head(phrase: str) -> str:
    """Returns the noun that a phrase is about.

    >>> find_head("pieces of cloth"), find_head("red cars in front")
    ('pieces', 'cars')
    """
    said = phrase.split()
    ends = (n for n, word in enumerate(said) if n and word in PREPOSITIONS)
    return said[next(ends, len(said)) - 1] if said else ""


def is_plural(phrase: str) -> bool:
    noun = find_head(phrase)
    if noun in _SINGULARS or noun.endswith("'s"):
        return False
    return noun in _PLURALS or singularize(noun) != noun or " and " in phrase


def is_about_people(phrase: str) -> bool:
    return find_head(phrase) in _PEOPLE


def add_article(phrase: str) -> str:
    """Puts "a" or "an" before a phrase."""
    article = "an" if _SOUNDS_LIKE_A_VOWEL.match(phrase) else "a"
    return f"{article} {phrase}"


def word_thing(answer: str) -> str | None:
    """Words an answer as a noun, with the article that it needs.

    >>> [word_thing(answer) for answer in ("glass", "apple", "kites", "snow", "on table")]
    ['a glass', 'an apple', 'kites', 'snow', None]
    """
    said, category = answer.split(), categorize(answer)
    first = said[0]
    if first in PREPOSITIONS or first in ("no", "not") or not AUXILIARIES.isdisjoint(said):
        return None
    is_list = len(said) == 3 and {"and", "of"}.isdisjoint(said) and categorize(first) != "color"
    if is_list or len(said) > 3 or (category in _BARE_CATEGORIES and answer != "orange"):
        return None
    if answer in _DEFINITE:
        return f"the {answer}"
    is_bare = is_plural(answer) or find_head(answer) in _UNCOUNTED or first in DETERMINERS
    is_activity = category == "activity" and answer == first and first not in NOT_VERBS
    return answer if is_bare or is_activity or first[0].isdigit() else add_article(answer)


def word_person(answer: str) -> str | None:
    """Words an answer to "who"."""
    return word_thing(answer) if is_about_people(answer) else None


def word_kind(answer: str, noun: str) -> str | None:
    """Words an answer to "what kind of NOUN".

    >>> word_kind("yorkie", "dog"), word_kind("cargo", "train"), word_kind("plastic", "chairs")
    ('a yorkie', 'a cargo train', 'plastic chairs')
    """
    general = singularize(find_head(noun))
    describes = categorize(answer) in ("color", "attribute", "material", "shape")
    is_room = general == "room" and answer not in ("living", "dining", "hotel", "hospital", "bed")
    has_noun = general in map(singularize, answer.split())
    stands_alone = general in _CLASSES or has_noun or is_room or is_plural(answer)
    if stands_alone and (not describes or general in ("shape", "fruit", "object")):
        return word_thing(answer)
    if answer.split()[0] in PREPOSITIONS or answer.isdecimal():
        return None
    is_bare = is_plural(noun) or find_head(noun) in _UNCOUNTED
    return f"{answer} {noun}" if is_bare else add_article(f"{answer} {noun}")


def word_count(answer: str, things: str) -> str | None:
    """Words an answer to "how many THINGS".

    >>> word_count("1", "pieces of cloth"), word_count("3", "dogs")
    ('exactly 1 piece of cloth', 'exactly 3 dogs')
    """
    if not answer.isdecimal():
        return None
    if answer == "1":
        noun = find_head(things)
        things = re.sub(rf"\b{re.escape(noun)}\b", singularize(noun), things, count=1)
    return f"exactly {answer} {things}"


def word_quality(answer: str) -> str | None:
    """Words a quality or a name, which takes no article."""
    said = answer.split()
    return answer if said[0] not in PREPOSITIONS and len(said) < 5 else None


def word_color(answer: str) -> str | None:
    """Words an answer to "what color"."""
    return answer if categorize(answer) == "color" or answer in ("clear", "multicolored") else None


def word_quotation(answer: str) -> str:
    """Words what a sign or a label says."""
    return f'"{answer}"'


def word_direction(answer: str) -> str | None:
    """Words where something is looking or pointing."""
    return answer if answer in _DIRECTIONS else None


def word_measure(answer: str, adjective: str) -> str | None:
    """Words an answer to "how ADJECTIVE", or to a bare "how".

    >>> word_measure("6 feet", "tall"), word_measure("3", "old"), word_measure("sunny", "")
    ('6 feet tall', '3 years old', 'sunny')
    """
    if re.fullmatch(r"\d+ (feet|foot|inches|years|meters)", answer):
        return f"{answer} {adjective}" if adjective else None
    if answer.isdecimal():
        return f"{answer} years old" if adjective == "old" and answer != "1" else None
    return answer if categorize(answer) == "attribute" else None


def word_place(answer: str) -> str | None:
    """Words an answer to "where".

    >>> [word_place(answer) for answer in ("on cake", "kitchen", "outside", "in front of man", "x")]
    ['on the cake', 'in the kitchen', 'outside', 'in front of the man', None]
    """
    if answer in _PLACE_ADVERBS:
        return answer
    if found := _PLACED.fullmatch(answer):
        preposition, rest = re.sub("^(to )?(left|right)", r"to the \2", found[1]), found[2]
        article = "" if rest.split()[0] in DETERMINERS else "the "
        return f"{preposition} {article}{rest.replace(' of ', ' of the ')}"
    for preposition, nouns in (("at", _AT), ("on", _ON), ("in", _IN)):
        if find_head(answer) in nouns:
            return f"{preposition} the {answer.replace(' of ', ' of the ')}"
    return f"in the {answer}" if categorize(answer) == "location" else None


def word_activity(answer: str) -> str | None:
    """Words what somebody is doing.

    >>> [word_activity(a) for a in ("riding horse", "playing wii", "sitting on bench", "jump")]
    ['riding a horse', 'playing wii', 'sitting on a bench', None]
    """
    verb, *rest = answer.split()
    if not verb.endswith("ing") or verb in NOT_VERBS:
        return None
    if verb == "playing":
        return answer
    if rest and rest[0] in PREPOSITIONS:
        verb, rest = f"{verb} {rest[0]}", rest[1:]
    done_to = " ".join(rest)
    if done_to in ("", "up", "down", "still") or done_to.startswith("and "):
        return answer
    phrase = f"their {done_to}" if done_to in ("teeth", "hair") else word_thing(done_to)
    return phrase and f"{verb} {phrase}"
