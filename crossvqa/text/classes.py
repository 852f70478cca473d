"""The classes of thing that an open question can ask for, and the labels in each."""

from collections.abc import Callable

from crossvqa.text.questions import stems


def _listed(names: str) -> dict[tuple[str, ...], str]:
    return {stems(name): name for name in (word.replace("_", " ") for word in names.split())}


_MEMBERS = {
    "person": _listed("man woman boy girl baby child"),
    "bird": _listed("seagull duck pigeon parrot owl eagle goose swan sparrow penguin peacock"),
    "fruit": _listed(
        """apple banana oranges lemon lime strawberry grape grapefruit peach pear plum pineapple
        mango melon watermelon kiwi cherry blueberry raspberry pomegranate coconut fig"""
    ),
    "vegetable": _listed(
        """broccoli carrot corn green_beans spinach lettuce tomato potato onion pepper cabbage
        cucumber mushroom peas pumpkin"""
    ),
    "meat": _listed("chicken beef ham pork sausage steak pepperoni bacon turkey tuna hot_dog"),
    "dessert": _listed("cake cupcake donut doughnut cookie pie ice_cream pudding muffin"),
    "soda": _listed("coca_cola diet_coke pepsi sprite mountain_dew dr_pepper ginger_ale"),
    "drink": _listed("wine beer coffee tea milk soda juice orange_juice smoothie"),
    "flower": _listed("rose tulip daisy sunflower"),
    "room": _listed("kitchen bathroom bedroom living_room dining_room office classroom"),
    "building": _listed("church castle house barn tower lighthouse skyscraper windmill"),
    "sport": _listed(
        """baseball tennis soccer football basketball golf hockey frisbee skiing snowboarding
        surfing skateboarding"""
    ),
    "game": _listed("baseball tennis soccer football basketball golf hockey frisbee wii"),
    "vehicle": _listed(
        """car bus truck van train plane airplane helicopter boat canoe bike bicycle motorcycle
        scooter tractor taxi ambulance"""
    ),
    "furniture": _listed("chair couch sofa bed table desk bench dresser cabinet shelf"),
    "appliance": _listed(
        """microwave oven stove refrigerator fridge toaster blender dishwasher kettle
        washing_machine"""
    ),
    "device": _listed(
        """phone cell_phone laptop computer keyboard tablet camera television remote printer radio
        calculator headphones thermostat"""
    ),
    "utensil": _listed("fork knife spoon"),
    "instrument": _listed("guitar piano violin drum trumpet saxophone"),
    "worn": _listed(
        """shirt jacket coat sweater dress skirt suit tie hat helmet glasses sunglasses goggles
        scarf jeans shorts wetsuit uniform"""
    ),
    "held": _listed(
        """phone cell_phone camera remote wii_remote laptop umbrella frisbee bat racket
        tennis_racket kite skateboard surfboard snowboard book bottle cup knife scissors toothbrush
        purse suitcase teddy_bear guitar microphone pizza sandwich hot_dog donut banana"""
    ),
    "ridden": _listed(
        "horse elephant camel bike bicycle motorcycle scooter skateboard surfboard snowboard skis"
    ),
    "aloft": _listed("cloud kite plane airplane helicopter bird balloon"),
    "ground": _listed("snow grass sand dirt"),
}
_OF_CATEGORY = {"animal": "animal", "food": "food", "location": "place", "activity": "activity"}
_NO_PRODUCT = frozenset("person animal bird place room building vehicle aloft ground".split())
# Nobody answers "what is this?" with a class, a role, a part or a detail.
_VAGUE = _listed(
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
_UNSEEABLE = _listed(
    """usa america american africa asian canada china chinese england london new_york hotel school
    christmas birthday majority frequency settings electricity gas"""
)


def members(name: str) -> list[str]:
    """Those of a class that is listed, and not a whole category."""
    return list(_MEMBERS.get(name, {}).values())


def classes_of(label: str, category: Callable[[str], str]) -> set[str]:
    """`thing` is all that could be named as an image's subject.

    >>> from crossvqa.text.categories import categorize
    >>> sorted(classes_of("bananas", categorize)), classes_of("player", categorize)
    (['food', 'fruit', 'held', 'thing'], set())
    """
    key = stems(label)
    if key in _VAGUE or key in _UNSEEABLE:
        return set()
    found = {name for name, listed in _MEMBERS.items() if key in listed}
    if general := _OF_CATEGORY.get(category(label)):
        found.add(general)
    if found & {"person"}:
        found.discard("animal")
    if found & {"drink", "soda"}:
        found = found - {"food"} | {"drink"}
    if found & {"game"}:
        found.discard("activity")
    return found if category(label) == "activity" else found | {"thing"}


def is_product(label: str, category: Callable[[str], str]) -> bool:
    """Whether a thing could be called an item or a product."""
    return category(label) != "stuff" and not classes_of(label, category) & _NO_PRODUCT
