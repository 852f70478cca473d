"""Scenes of coloured shapes, three cameras that photograph them, and two ways of asking."""

import dataclasses
import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter

from crossvqa.text.questions import split_words

SIDE = 96
SHAPES = ("circle", "square", "triangle", "cross")
COLORS = {
    "red": (220, 40, 40),
    "yellow": (235, 205, 30),
    "green": (40, 170, 60),
    "blue": (40, 80, 220),
    "purple": (160, 50, 190),
}
# For each style and kind of question, its wordings. `{}` stands for the subject.
_WORDINGS = {
    "terse": {
        "color": ["What color is the {}?", "Color of the {}?"],
        "shape": ["What shape is {}?", "Which shape is {}?"],
        "side": ["Which side is the {} on?", "Where is the {}?"],
        "has_shape": ["Is there a {}?"],
        "has_color": ["Is anything {}?"],
        "count": ["How many shapes?", "How many objects are there?"],
    },
    "conversational": {
        "color": [
            "Can you tell me the color of this {}, please?",
            "I found a {}. What color is it?",
        ],
        "shape": ["Can you tell me what the {} thing is?", "Hi, what is this {} thing? Thanks."],
        "side": ["Please help, is my {} on the left or the right?"],
        "has_shape": ["Do you see a {} in my picture?", "I wonder if there is a {} here."],
        "has_color": ["Do you see something {} in my picture?"],
        "count": ["Could you count these for me? Thank you."],
    },
}
_SUBJECTS = {
    "color": SHAPES,
    "shape": tuple(COLORS),
    "side": SHAPES,
    "has_shape": SHAPES,
    "has_color": tuple(COLORS),
    "count": ("",),
}


@dataclasses.dataclass(frozen=True)
class Thing:
    """A shape. Its centre and radius are fractions of the image's side."""

    shape: str
    color: str
    x: float
    y: float
    radius: float

    @property
    def side(self) -> str:
        return "left" if self.x < 0.5 else "right"


Scene = tuple[Thing, ...]
Camera = Callable[[Scene, random.Random], tuple[Image.Image, Scene]]


class Meaning(NamedTuple):
    """What a question asks, and in which style."""

    style: str
    kind: str
    subject: str

    def answer(self, scene: Scene) -> str | None:
        """Returns the true answer, or None if the question is about something that is not there."""
        thing = next((t for t in scene if self.subject in (t.shape, t.color)), None)
        if self.kind == "count":
            return str(len(scene))
        if self.kind.startswith("has_"):
            return "yes" if thing else "no"
        return str(getattr(thing, self.kind)) if thing else None


_MEANINGS = {
    tuple(split_words(wording.format(subject))): Meaning(style, kind, subject)
    for style, kinds in _WORDINGS.items()
    for kind, wordings in kinds.items()
    for wording, subject in itertools.product(wordings, _SUBJECTS[kind])
}


def make_scene(rng: random.Random) -> Scene:
    """Returns one to three things, each of its own shape and colour, in its own quarter."""
    count = rng.randint(1, 3)
    quarters = rng.sample([(x, y) for x in (0.26, 0.74) for y in (0.26, 0.74)], count)
    shapes, colors = rng.sample(SHAPES, count), rng.sample(list(COLORS), count)
    things = []
    for shape, color, (x, y) in zip(shapes, colors, quarters, strict=True):
        x += rng.uniform(-0.04, 0.04)
        y += rng.uniform(-0.04, 0.04)
        things.append(Thing(shape, color, x, y, radius=rng.uniform(0.11, 0.17)))
    return tuple(things)


def photograph_clean(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    """Shows the scene as it is, on a light ground."""
    return _draw(scene, rng.randint(225, 250), rng), scene


def photograph_blurred(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    """Crops and blurs. Every centre stays in the frame, though edges are cut off."""
    size = rng.uniform(0.72, 0.82)
    left, top = (rng.uniform(max(0.0, 0.82 - size), min(0.18, 1 - size)) for _ in range(2))
    seen = tuple(
        dataclasses.replace(t, x=(t.x - left) / size, y=(t.y - top) / size, radius=t.radius / size)
        for t in scene
    )
    image = _draw(seen, rng.randint(200, 240), rng)
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 4))), seen


def photograph_at_night(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    """Shows small, dim things on a dark ground."""
    seen = tuple(dataclasses.replace(thing, radius=0.7 * thing.radius) for thing in scene)
    exposure = rng.uniform(0.6, 0.9)
    return _draw(seen, rng.randint(20, 70), rng).point(lambda value: value * exposure), seen


def understand(question: str) -> Meaning | None:
    """Returns what a question asks, if it is word for word one of either style."""
    return _MEANINGS.get(tuple(split_words(question)))


def ask(scene: Scene, style: str, count: int, rng: random.Random) -> list[tuple[str, str]]:
    """Returns questions of `count` different kinds, with their answers."""
    pairs = []
    for kind in rng.sample(list(_SUBJECTS), count):
        answers = {s: Meaning(style, kind, s).answer(scene) for s in _SUBJECTS[kind]}
        # The answer is drawn first, which keeps yes and no balanced.
        answer = rng.choice(sorted(set(filter(None, answers.values()))))
        subject = rng.choice([s for s in answers if answers[s] == answer])
        pairs.append((rng.choice(_WORDINGS[style][kind]).format(subject), answer))
    return pairs


def _draw(scene: Scene, gray: int, rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), (gray, gray, gray))
    pen = ImageDraw.Draw(image)
    for thing in scene:
        x, y, r = thing.x * SIDE, thing.y * SIDE, thing.radius * SIDE
        fill = tuple(value + rng.randint(-15, 15) for value in COLORS[thing.color])
        if thing.shape == "circle":
            pen.ellipse((x - r, y - r, x + r, y + r), fill)
        elif thing.shape == "square":
            pen.rectangle((x - r, y - r, x + r, y + r), fill)
        elif thing.shape == "triangle":
            pen.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], fill)
        else:
            pen.rectangle((x - r, y - r / 3, x + r, y + r / 3), fill)
            pen.rectangle((x - r / 3, y - r, x + r / 3, y + r), fill)
    return image
