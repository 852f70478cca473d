"""Picks the words of the training text that a detector is asked to find."""

from crossvqa.text import questions
from crossvqa.text.categories import categorize

PEOPLE = frozenset("person man woman boy girl child baby lady ladies police guy kid player".split())

_RIVAL_CATEGORIES = ("animal", "food", "location", "activity")
_GENERAL = frozenset(
    "animal animals bird birds food fruit fruits vegetable vegetables room".split()
)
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
    shot out called age style taken appear located make very from real regular away healthy half
    product title label text word words letters numbers colors pictures items objects things types
    kinds piece pieces slices pair pairs set sets amount way place location area distance design
    pattern flavor expire instructions directions temperature contents content ingredients calories
    ounces description information question answer test thanks year season gender material model
    manufacturer sponsor owner photographer nowhere wild air safety public electric forefront walk
    event structure surface base levels stories business group couple date print""".split()
    )
)

# Looked for beside the training text's things, so that these can be answers though never seen.
COMMON_THINGS = tuple(
    name.replace("_", " ")
    for name in """alligator ant antelope bee butterfly camel cheetah chicken crab deer dolphin
    donkey duck eagle fox frog goat goldfish goose gorilla hamster kangaroo leopard lion lizard
    monkey owl panda parrot peacock penguin pig pigeon rabbit seal shark snail snake sparrow spider
    squirrel swan tiger turtle whale wolf avocado bagel blueberries cabbage coconut croissant
    cucumber cupcake fig grapefruit grapes hamburger ice_cream kiwi lime mango melon muffin
    mushroom pancake peach pear pineapple plum pomegranate pumpkin raspberries strawberry sushi
    taco waffle watermelon ambulance canoe helicopter scooter taxi tractor wheelchair balloon
    barrel broom cactus castle coin drum fountain guitar hammer kettle ladder lantern microphone
    piano saxophone skyscraper stairs sunflower teapot tent toaster trumpet tulip violin waterfall
    washing_machine windmill""".split()
)


def is_thing(answer: str) -> bool:
    """Whether a normalised answer could name something to put a box around."""
    return len(answer) > 2 and answer not in _NOT_THINGS and categorize(answer) in _THING_CATEGORIES


def is_label(answer: str) -> bool:
    """Whether an image could show a normalised answer: a thing, a place or an activity."""
    return is_thing(answer) or categorize(answer) == "activity"


def rival_group(label: str) -> str:
    """Labels of one group look alike, and an image seldom holds several. Most have none."""
    is_apart = questions.singular(label) in PEOPLE or label in _GENERAL
    return found if (found := categorize(label)) in _RIVAL_CATEGORIES and not is_apart else ""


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
