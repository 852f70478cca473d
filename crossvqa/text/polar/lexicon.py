"""The words that the rules know."""


def _words(text: str) -> frozenset[str]:
    return frozenset(word.replace("_", " ") for word in text.split())


BE = _words("is are was were")
DO = _words("do does did")
MODALS = _words("can could will would should might")
AUXILIARIES = BE | DO | MODALS | _words("has have")
DETERMINERS = _words("the a an this that these those his her their its my your our each both all")
PRONOUNS = _words(
    "he she it they you we i there this that these those someone everyone everybody people"
)
PREPOSITIONS = _words(
    """on in at under over by near behind above below to for with of from into onto about around
    inside outside underneath beneath beside between through across along against atop towards
    toward off next like upon alongside"""
)
ADVERBS = _words("here today now currently")
# Verbs that take the answer as their object, after "do".
VERBS = _words(
    """have say see play wear hold use show depict read eat drink sell make carry contain represent
    indicate mean need serve advertise resemble call like want ride belong come look stand go run
    live appear display suggest spell do"""
)
PARTICIPLES = _words(
    """made shown seen taken written worn held hung drawn flown ridden eaten sold built kept put
    cut lit thrown found sat set stuck driven done visible present closest nearest"""
)
# They end like a verb's form, and are none.
NOT_VERBS = _words(
    """building ceiling thing something nothing anything everything ring king wing string swing
    spring clothing painting railing icing frosting topping dressing seasoning filling lettering
    bedding siding flooring lighting awning evening morning wedding earring opening red bed shed
    sled speed seed breed feed moped colored striped"""
)
# Before a noun, they end like a verb's form and describe it: "the cutting board".
MODIFIERS = _words("living dining cutting parking bathing shopping sleeping frying moving boarding")
# These take no object, so "what is the man standing?" has no place for the answer.
INTRANSITIVE = _words("standing sitting laying lying looking going walking located parked leaning")
# After "what is", no short answer can be their subject.
NO_PREDICATES = _words("going happening taking wrong unusual odd different strange special unique")
# An answer to "what NOUN" or "what is the NOUN" is a quality or a name, and has no article.
QUALITIES = _words(
    """color colour shape size pattern material texture gender race ethnicity sex weather season
    time condition expression emotion mood style design age flavor fabric surface terrain position
    direction way sport game activity ethnicity nationality temperature"""
)
NAMES = _words(
    """brand company airline name word number letter team city country state language year month
    day date make model logo sponsor holiday website store continent manufacturer price initial
    destination title speed limit score maker business line percentage percent"""
)
# "What kind of NOUN" is answered by a noun that can stand alone.
CLASSES = _words(
    """animal food fruit vegetable veggie vehicle bird dog flower meat furniture appliance device
    object item thing shoe footwear pastry dessert drink beverage utensil equipment clothing
    clothes toy instrument tool transportation transport place building establishment container
    plant topping condiment breed species creature pet meal dish snack electronic accessory
    structure event business jewelry headgear water body aircraft machine product fixture person
    scene setting area location surface flooring seating liquid produce outfit garment"""
)
UNCOUNTED = _words(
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
DEFINITE = _words("sky sun moon ocean ground floor ceiling")
PLURALS = _words("glasses shorts jeans scissors skis cattle police")
SINGULARS = _words("tennis gas canvas lens christmas adidas mattress cactus")
ON = _words(
    """street road sidewalk highway beach mountain farm field court ground floor wall table bed
    couch sofa chair bench desk counter shelf plate grass sand snow runway track tracks slope hill
    pole ceiling left right top bottom roof bridge sink tower building rock fence stove"""
)
IN = _words("water air sky tree vase bowl box car corner middle center background foreground")
AT = _words("airport station zoo restaurant market school intersection party")
PLACE_ADVERBS = _words("inside outside indoors outdoors underground upstairs")
DIRECTIONS = _words("left right up down north south east west forward away straight")
SIDES = _words("side hand foot arm leg wrist")
NO_ANSWERS = _words(
    """nothing 0 unanswerable unsuitable unsuitable_image unknown nobody no_1 neither both all
    nowhere don't_know not_sure can't_tell not_possible maybe many lot lots several few"""
)
PEOPLE = _words(
    """man woman boy girl child baby lady person people guy kid player batter catcher pitcher umpire
    skier surfer skateboarder human adult men women children"""
)
# If one of a group is true, another may well be.
NEAR = [
    _words(group)
    for group in """gray grey silver metal steel chrome aluminum stainless iron
    brown tan beige cream blonde blond gold khaki
    yellow gold blonde blond
    white cream clear
    red maroon burgundy
    blue navy teal turquoise
    purple violet lavender
    wood wooden oak
    concrete cement asphalt pavement
    ceramic porcelain tile
    round circle circular oval
    square rectangle rectangular
    cloudy overcast rainy gray
    sunny clear
    day daytime afternoon noon morning daylight
    night nighttime evening dusk sunset
    fall autumn
    man male guy boy men person people human adult player
    woman female lady girl women person people human adult
    child kid boy girl baby children person people human
    couch sofa loveseat
    phone cellphone smartphone iphone
    tv television monitor screen
    computer laptop monitor
    plane airplane jet aircraft
    bike bicycle
    bike motorcycle motorbike scooter moped
    car vehicle suv van truck taxi
    boat ship
    racket racquet
    remote controller wiimote wii
    hat cap beanie helmet
    jacket coat
    shirt tshirt top jersey
    glasses sunglasses eyeglasses
    cup mug glass
    bag purse backpack handbag luggage suitcase
    fridge refrigerator
    oven stove
    donut doughnut pastry
    hotdog sausage
    cow cattle bull calf
    sheep lamb
    dog puppy
    cat kitten kitty
    street road highway city
    ocean sea water beach lake river
    field grass pasture meadow ground park
    forest woods tree
    table desk counter
    mountain hill slope
    inside indoors
    outside outdoors
    eating grazing
    standing walking posing
    laying lying sleeping resting relaxing
    skating skateboarding
    big large
    small little""".splitlines()
]
# An answer that is true of almost any image, or of a whole class.
TOO_GENERAL = _words(
    "animal food fruit vegetable meat vehicle furniture clothes bird toy plant object thing"
)
