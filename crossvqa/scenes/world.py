"""Scenes of coloured shapes, and three cameras that photograph them."""

import dataclasses
import random
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageFilter

SIDE = 96
SHAPES = ("circle", "square", "triangle", "cross")
COLORS = {
    "red": (220, 40, 40),
    "yellow": (235, 205, 30),
    "green": (40, 170, 60),
    "blue": (40, 80, 220),
    "purple": (160, 50, 190),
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


def random_scene(rng: random.Random) -> Scene:
    """One to three things, each of its own shape and colour, in its own quarter."""
    count = rng.randint(1, 3)
    quarters = rng.sample([(x, y) for x in (0.26, 0.74) for y in (0.26, 0.74)], count)
    return tuple(
        Thing(
            shape,
            color,
            x + rng.uniform(-0.04, 0.04),
            y + rng.uniform(-0.04, 0.04),
            rng.uniform(0.11, 0.17),
        )
        for shape, color, (x, y) in zip(
            rng.sample(SHAPES, count), rng.sample(list(COLORS), count), quarters, strict=True
        )
    )


def clean_camera(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    return _draw(scene, rng.randint(225, 250), rng), scene


def blurred_camera(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    """Crops and blurs. Every centre stays in the frame, though edges are cut off."""
    size = rng.uniform(0.72, 0.82)
    left, top = (rng.uniform(max(0.0, 0.82 - size), min(0.18, 1 - size)) for _ in range(2))
    seen = tuple(
        dataclasses.replace(t, x=(t.x - left) / size, y=(t.y - top) / size, radius=t.radius / size)
        for t in scene
    )
    image = _draw(seen, rng.randint(200, 240), rng)
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 4))), seen


def night_camera(scene: Scene, rng: random.Random) -> tuple[Image.Image, Scene]:
    """Small, dim things on a dark ground."""
    seen = tuple(dataclasses.replace(thing, radius=0.7 * thing.radius) for thing in scene)
    exposure = rng.uniform(0.6, 0.9)
    return _draw(seen, rng.randint(20, 70), rng).point(lambda value: value * exposure), seen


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
