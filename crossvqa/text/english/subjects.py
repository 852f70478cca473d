"""What an image may be of: broad subjects, each with narrower ones."""

_TEXTS = {
    "people": "a man; a woman; a child; a crowd; a face; a hand",
    "sport": "a ball game; tennis; skiing; surfing; skating; athletics",
    "animals": "a cat; a dog; a horse; farm animals; wild animals; a bird; a fish; an insect",
    "food": "a meal; fast food; fruit; vegetables; a cake; a drink; people eating",
    "products": "packaged food; a can; a bottle; a box; medicine; cosmetics; money",
    "vehicles": "a car; a truck; a bus; a train; a bicycle; a motorcycle; an aircraft; a boat",
    "towns": "a street; a building; a road sign; a shop; a factory",
    "nature": "a landscape; a beach; the sky; plants",
    "rooms": "a kitchen; a bathroom; a bedroom; a living room; an office; furniture",
    "devices": "a screen; a phone; a computer; a remote control; an appliance; a tool; a clock",
    "belongings": "clothing; shoes; a bag; a toy; an ornament",
    "writing": "a document; a book; a label; handwriting",
    "graphics": "a chart; a table of figures; a diagram; a map; a drawing",
    "scans": "an X-ray; a medical scan; a microscope slide; a satellite view",
    "blank surfaces": "a bare wall; a bare floor",
}
SUBJECTS = {broad: text.split("; ") for broad, text in _TEXTS.items()}
NARROW_SUBJECTS = [name for names in SUBJECTS.values() for name in names]
