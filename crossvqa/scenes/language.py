"""Two ways of asking about a scene, and the true answers."""

import itertools
import random
from typing import NamedTuple

from crossvqa.scenes.world import COLORS, SHAPES, Scene
from crossvqa.text.questions import words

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


class Meaning(NamedTuple):
    style: str
    kind: str
    subject: str

    def answer(self, scene: Scene) -> str | None:
        """The true answer, or None if the question is about something that is not there."""
        thing = next((t for t in scene if self.subject in (t.shape, t.color)), None)
        if self.kind == "count":
            return str(len(scene))
        if self.kind.startswith("has_"):
            return "yes" if thing else "no"
        return str(getattr(thing, self.kind)) if thing else None


_MEANINGS = {
    tuple(words(wording.format(subject))): Meaning(style, kind, subject)
    for style, kinds in _WORDINGS.items()
    for kind, wordings in kinds.items()
    for wording, subject in itertools.product(wordings, _SUBJECTS[kind])
}


def understand(question: str) -> Meaning | None:
    """What a question asks, if it is word for word one of either style."""
    return _MEANINGS.get(tuple(words(question)))


def ask(scene: Scene, style: str, count: int, rng: random.Random) -> list[tuple[str, str]]:
    """Questions of `count` different kinds, with their answers."""
    pairs = []
    for kind in rng.sample(list(_SUBJECTS), count):
        answers = {s: Meaning(style, kind, s).answer(scene) for s in _SUBJECTS[kind]}
        # The answer is drawn first, which keeps yes and no balanced.
        answer = rng.choice(sorted(set(filter(None, answers.values()))))
        subject = rng.choice([s for s in answers if answers[s] == answer])
        pairs.append((rng.choice(_WORDINGS[style][kind]).format(subject), answer))
    return pairs
