"""The words that a detector is asked to find, and the classes of thing that they belong to."""

from collections.abc import Callable

from crossvqa.text.english.categories import categorize
from crossvqa.text.english.grammar import (
    ARTICLES,
    DEMONSTRATIVES,
    HAVE,
    IMAGE_WORDS,
    singularize,
    split_singulars,
    to_word_list,
    to_word_set,
)


def _index_names(names: str) -> dict[tuple[str, ...], str]:
    return {split_singulars(name): name for name in to_word_list(names)}


# Two lists of people grow from these. The labels' has fewer roles than the twins', because it
# decides how sure a detector must be and which labels are rivals.
COMMON_PEOPLE = to_word_set("person man woman boy girl child baby lady guy kid player")
_PEOPLE = COMMON_PEOPLE | {"ladies", "police"}

# Looked for beside the training text's things, so that these can be answers though never seen.
COMMON_THINGS = tuple(
    to_word_list("""alligator ant antelope bee butterfly camel cheetah chicken crab deer dolphin
    donkey duck eagle fox frog goat goldfish goose gorilla hamster kangaroo leopard lion lizard
    monkey owl panda parrot peacock penguin pig pigeon rabbit seal shark snail snake sparrow spider
    squirrel swan tiger turtle whale wolf avocado bagel blueberries cabbage coconut croissant
    cucumber cupcake fig grapefruit grapes hamburger ice_cream kiwi lime mango melon muffin
    mushroom pancake peach pear pineapple plum pomegranate pumpkin raspberries strawberry sushi
    taco waffle watermelon ambulance canoe helicopter scooter taxi tractor wheelchair balloon
    barrel broom cactus castle coin drum fountain guitar hammer kettle ladder lantern microphone
    piano saxophone skyscraper stairs sunflower teapot tent toaster trumpet tulip violin waterfall
    washing_machine windmill""")
)

_RIVAL_CATEGORIES = ("animal", "food", "location", "activity")
_GENERAL = to_word_set("animal animals bird birds food fruit fruits vegetable vegetables room")
_THING_CATEGORIES = ("object", "animal", "food", "stuff", "location")
# Unlike `grammar.DETERMINERS`, these include the "many" of "how many", and not "that", which also
# starts a clause.
_BEFORE_A_NOUN = ARTICLES | to_word_set("this these those his her their many any")
_AFTER_A_NOUN = HAVE | to_word_set(
    "is are in on at of for to with and or made be been wearing doing holding"
)
# Unlike the stop lists in `grammar`, this one is mostly nouns: they have a meaning, but no box.
_NOT_THINGS = to_word_set(
    """scene name color colour kind type brand number shape size side time one item object thing it
    you me what please say says end part edge rest purpose weather same other most first last main
    look like pic shot out called age style taken appear located make very from real regular away
    healthy half product title label text word words letters numbers colors pictures items objects
    things types kinds piece pieces slices pair pairs set sets amount way place location area
    distance design pattern flavor expire instructions directions temperature contents content
    ingredients calories ounces description information question answer test thanks year season
    gender material model manufacturer sponsor owner photographer nowhere wild air safety public
    electric forefront walk event structure surface base levels stories business group couple date
    print"""
).union(_BEFORE_A_NOUN, _AFTER_A_NOUN, DEMONSTRATIVES, IMAGE_WORDS)

# The classes that an open question can ask for, and the labels in each.
_MEMBERS = {
    "person": _index_names("man woman boy girl baby child"),
    "bird": _index_names("seagull duck pigeon parrot owl eagle goose swan sparrow penguin peacock"),
    "fruit": _index_names(
        """apple banana oranges lemon lime strawberry grape grapefruit peach pear plum pineapple
        mango melon watermelon kiwi cherry blueberry raspberry pomegranate coconut fig"""
    ),
    "vegetable": _index_names(
        """broccoli carrot corn green_beans spinach lettuce tomato potato onion pepper cabbage
        cucumber mushroom peas pumpkin"""
    ),
    "meat": _index_names("chicken beef ham pork sausage steak pepperoni bacon turkey tuna hot_dog"),
    "dessert": _index_names("cake cupcake donut doughnut cookie pie ice_cream pudding muffin"),
    "soda": _index_names("coca_cola diet_coke pepsi sprite mountain_dew dr_pepper ginger_ale"),
    "drink": _index_names("wine beer coffee tea milk soda juice orange_juice smoothie"),
    "flower": _index_names("rose tulip daisy sunflower"),
    "room": _index_names("kitchen bathroom bedroom living_room dining_room office classroom"),
    "building": _index_names("church castle house barn tower lighthouse skyscraper windmill"),
    "sport": _index_names(
        """baseball tennis soccer football basketball golf hockey frisbee skiing snowboarding
        surfing skateboarding"""
    ),
    "game": _index_names("baseball tennis soccer football basketball golf hockey frisbee wii"),
    "vehicle": _index_names(
        """car bus truck van train plane airplane helicopter boat canoe bike bicycle motorcycle
        scooter tractor taxi ambulance"""
    ),
    "furniture": _index_names("chair couch sofa bed table desk bench dresser cabinet shelf"),
    "appliance": _index_names(
        """microwave oven stove refrigerator fridge toaster blender dishwasher kettle
        washing_machine"""
    ),
    "device": _index_names(
        """phone cell_phone laptop computer keyboard tablet camera television remote printer radio
        calculator headphones thermostat"""
    ),
    "utensil": _index_names("fork knife spoon"),
    "instrument": _index_names("guitar piano violin drum trumpet saxophone"),
    "worn": _index_names(
        """shirt jacket coat sweater dress skirt suit tie hat helmet glasses sunglasses goggles
        scarf jeans shorts wetsuit uniform"""
    ),
    "held": _index_names(
        """phone cell_phone camera remote wii_remote laptop umbrella frisbee bat racket
        tennis_racket kite skateboard surfboard snowboard book bottle cup knife scissors toothbrush
        purse suitcase teddy_bear guitar microphone pizza sandwich hot_dog donut banana"""
    ),
    "ridden": _index_names(
        "horse elephant camel bike bicycle motorcycle scooter skateboard surfboard snowboard skis"
    ),
    "aloft": _index_names("cloud kite plane airplane helicopter bird balloon"),
    "ground": _index_names("snow grass sand dirt"),
}
_OF_CATEGORY = {"animal": "animal", "food": "food", "location": "place", "activity": "activity"}
_NO_PRODUCT = to_word_set("person animal bird place room building vehicle aloft ground")
# Nobody answers "what is this?" with a class, a role, a part or a detail.
_VAGUE = _index_names(
    """animal food fruit vegetable meat meal dish snack dessert breakfast lunch dinner drink
    beverage liquid vehicle furniture appliance device electronics machine tool utensil clothes
    outfit decoration art game sport race competition party trick match job display symbol logo
    character recipe room home inside outside indoors outdoors person human adult guy kid lady
    police player batter catcher pitcher umpire skier surfer skater skateboarder snowboarder rider
    driver chef cook passenger spectator crowd military hand finger arm leg foot head face hair eye
    ear mouth teeth neck wrist body beard tail fur horn trunk ponytail wheel tire handle knob lid
    button cover frame line stripe spot corner shadow shade reflection horizon wall floor ceiling
    ground enclosure pack case bar board post stop low straight parked original checkered"""
)
# Detectors take these for the place itself, so they cannot be confirmed.
_UNSEEABLE = _index_names(
    """usa america american africa asian canada china chinese england london new_york hotel school
    christmas birthday majority frequency settings electricity gas"""
)


def find_things(words: list[str]) -> list[str]:
    """Returns the words that stand where a noun does: after a determiner, and closing the phrase.

    >>> find_things("what is on the table in this photo".split())
    ['table']
    """
    return [
        word
        for before, word, after in zip(words, words[1:], [*words[2:], "is"], strict=False)
        if before in _BEFORE_A_NOUN and after in _AFTER_A_NOUN and _is_thing(word)
    ]


def is_label(answer: str) -> bool:
    """Tells whether an image could show a normalised answer: a thing, a place or an activity."""
    return _is_thing(answer) or categorize(answer) == "activity"


def is_person(label: str) -> bool:
    return singularize(label) in _PEOPLE


def is_product(label: str, category: Callable[[str], str]) -> bool:
    """Tells whether a thing could be called an item or a product."""
    return category(label) != "stuff" and _NO_PRODUCT.isdisjoint(find_classes(label, category))


def find_rival_group(label: str) -> str:
    """Returns a label's group, or "", as most have none.

    Labels of one group look alike, and an image seldom holds several.
    """
    if is_person(label) or label in _GENERAL:
        return ""
    category = categorize(label)
    return category if category in _RIVAL_CATEGORIES else ""


def find_classes(label: str, category: Callable[[str], str]) -> set[str]:
    """Returns a label's classes. `thing` is all that could be named as an image's subject.

    >>> sorted(find_classes("bananas", categorize)), find_classes("player", categorize)
    (['food', 'fruit', 'held', 'thing'], set())
    """
    key = split_singulars(label)
    if key in _VAGUE or key in _UNSEEABLE:
        return set()
    found = {name for name, listed in _MEMBERS.items() if key in listed}
    if general := _OF_CATEGORY.get(category(label)):
        found.add(general)
    if "person" in found:
        found.discard("animal")
    if found & {"drink", "soda"}:
        found.discard("food")
        found.add("drink")
    if "game" in found:
        found.discard("activity")
    if category(label) != "activity":
        found.add("thing")
    return found


def list_members(name: str) -> list[str]:
    """Returns the labels of a class, or none if the class is a whole category."""
    return list(_MEMBERS.get(name, {}).values())


def _is_thing(answer: str) -> bool:
    """Tells whether a normalised answer could name something to put a box around."""
    return len(answer) > 2 and answer not in _NOT_THINGS and categorize(answer) in _THING_CATEGORIES
