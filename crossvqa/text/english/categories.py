"""Sorts answers into the paper's 16 categories, by a user's map or by rule, and into six kinds."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence

from crossvqa.errors import InputError
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import POLAR, normalize, rank_answers
from crossvqa.text.english.grammar import COMMON_PREPOSITIONS

CATEGORIES = tuple(
    """count binary predicate material time color attribute object stuff food shape other
    location animal spatial activity""".split()
)
KINDS = ("yes", "no", "count", "color", "open", "unanswerable")

_WORDS = {
    "binary": "yes no",
    "count": "many lot lots few several dozen hundred hundreds thousands eleven twelve twenty",
    "color": """white black red blue green yellow brown gray grey orange pink purple tan beige
        silver gold maroon teal navy cream turquoise violet blonde blond burgundy rainbow""",
    "material": """wood wooden plastic metal steel iron glass concrete cement brick stone tile
        leather cotton wool denim paper cardboard ceramic porcelain marble granite rubber oak
        fabric cloth wicker asphalt aluminum carpet""",
    "shape": """round circle circular square rectangle rectangular triangle triangular oval
        diamond octagon hexagon heart star cylinder sphere cone cube arch cross""",
    "time": """morning noon afternoon evening night nighttime day daytime dawn dusk sunset
        sunrise midnight spring summer fall autumn winter today yesterday now""",
    "spatial": """left right front back top bottom middle center up down north south east west
        above below behind forward backward uphill downhill background foreground""",
    "stuff": """sky grass water sand snow dirt cloud ground gravel mud ice smoke fog hay rain
        floor wall ceiling""",
    "animal": """animal cat kitten dog puppy bird horse cow sheep goat pig bear elephant giraffe
        zebra duck goose pigeon seagull parrot owl fish lion tiger monkey deer rabbit cattle
        alligator ant antelope bee butterfly camel cheetah crab dolphin donkey eagle fox frog
        goldfish gorilla hamster kangaroo leopard lizard panda peacock penguin shark snail snake
        sparrow spider squirrel swan turtle whale wolf person people man men woman women boy girl
        child children baby lady police""",
    "food": """food pizza cake bread sandwich burger hamburger hotdog donut doughnut cookie pie
        dessert cheese meat beef ham bacon sausage chicken pepperoni egg rice pasta soup salad
        fries chips cereal vegetable broccoli carrot tomato tomatoes potato potatoes onion
        lettuce pepper corn bean mushroom spinach fruit apple banana lemon grape strawberry
        avocado bagel blueberries cabbage coconut croissant cucumber cupcake fig grapefruit kiwi
        lime mango melon muffin pancake peach pear pineapple plum pomegranate pumpkin raspberries
        sushi taco waffle watermelon strawberries chocolate ketchup mustard sauce milk coffee tea
        juice soda wine beer""",
    "location": """kitchen bathroom bedroom room office restaurant store market school church
        hotel airport station zoo park farm field forest woods beach ocean sea lake river
        mountain desert city town street road sidewalk highway stadium court home indoors
        outdoors inside outside""",
    "activity": "tennis baseball soccer football basketball golf hockey sleep eat play work",
    "attribute": """sunny cloudy overcast rainy clear male female young old new big large small
        tall short long open closed on off full empty clean dirty wet dry hot cold warm happy
        sad dark bright striped stripes plaid solid floral calm fast slow good bad""",
    "other": """unanswerable unsuitable unknown nothing nobody neither both all english
        something anything everything""",
    "object": """building painting ring string wing swing clothing icing frosting railing thing
        pudding""",
}
_CATEGORY_OF_WORD = {word: name for name, words in _WORDS.items() for word in words.split()}
# These would be misread word by word.
_CATEGORY_OF_WORD |= {
    **dict.fromkeys(("hot dog", "hot dogs", "oranges", "ice cream"), "food"),
    **dict.fromkeys(("teddy bear", "stuffed animal", "toilet paper", "parking meter"), "object"),
    **dict.fromkeys(("glasses", "shorts", "washing machine"), "object"),
    "parking lot": "location",
}
_IN_COLOR_NAMES = frozenset(("and", "light", "dark"))


def categorize(answer: str, user_map: Mapping[str, str] | None = None) -> str:
    """Returns the category of a normalised answer.

    >>> [categorize(a) for a in ("3", "dark blue", "on table", "playing wii", "dogs", "kite")]
    ['count', 'color', 'predicate', 'activity', 'animal', 'object']
    """
    if user_map and answer in user_map:
        return user_map[answer]
    if answer in _CATEGORY_OF_WORD:
        return _CATEGORY_OF_WORD[answer]
    if re.fullmatch(r"\d+(\.\d+)?", answer):
        return "count"
    if re.fullmatch(r"\d\d?:\d\d.*|\d\d? ?[ap]m", answer):
        return "time"
    words = answer.split()
    if not words or not all(word.isalpha() for word in words):
        return "other"
    return _categorize_words(words)


def classify_answer(answer: str, category: Callable[[str], str]) -> str:
    """Returns which of `KINDS` a normalised answer is."""
    if answer in POLAR:
        return answer
    if answer.startswith(("unanswerable", "unsuitable")):
        return "unanswerable"
    found = category(answer)
    return found if found in ("count", "color") else "open"


def classify_references(answers: Sequence[str]) -> str:
    """Returns the kind of the commonest among a question's references."""
    ranked = rank_answers(answers)
    return _classify_by_rule(ranked[0] if ranked else "")


def list_words(category: str) -> list[str]:
    """Returns the words that the rules know to be of a category."""
    return _WORDS[category].split()


def read_category_map(path: Path) -> dict[str, str]:
    """Reads a JSON object of `category: [answers]` or of `answer: category`."""
    try:
        entries = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot read the category map: {error}") from error
    if not isinstance(entries, dict):
        raise InputError(f"{path}: a category map must be a JSON object")
    categories: dict[str, str] = {}
    for key, value in entries.items():
        if not isinstance(value, str | list):
            raise InputError(f"{path}: {key!r} needs a category or a list of answers")
        category, answers = (value, [key]) if isinstance(value, str) else (key, value)
        categories |= {normalize(str(answer)): category.strip().lower() for answer in answers}
    return categories


def _categorize_words(words: Sequence[str]) -> str:
    known = [_CATEGORY_OF_WORD.get(w) or _CATEGORY_OF_WORD.get(w.removesuffix("s")) for w in words]
    named = {found for word, found in zip(words, known, strict=True) if word not in _IN_COLOR_NAMES}
    if named == {"color"}:
        return "color"
    if words[0] in COMMON_PREPOSITIONS:
        return "predicate"
    if known[-1] == "location" or words[0] == "unsuitable":
        return known[-1] or "other"
    if words[0].endswith("ing") and not known[0]:
        return "activity"
    if len(words) > 2 or "binary" in known:
        return "other"
    return known[-1] or "object"


@functools.lru_cache(maxsize=2**14)
def _classify_by_rule(answer: str) -> str:
    return classify_answer(answer, categorize)
