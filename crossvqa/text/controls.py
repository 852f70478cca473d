"""The control signals, and the generator's inputs as text."""

import dataclasses
from collections.abc import Iterable

from crossvqa.text.questions import SEP, join_answers

# The paper's P, C, A and Ã, in the order in which `inputs` holds them.
CONTROLS = ("prefix", "category", "answer", "answers")


@dataclasses.dataclass(frozen=True)
class Controls:
    """What a question should start with, and what it should be answered by."""

    prefix: str
    category: str
    answers: tuple[str, ...]

    @property
    def answer(self) -> str:
        return self.answers[0] if self.answers else ""

    def text(self) -> str:
        """All four controls. The model picks its own, so one task serves every variant.

        >>> Controls("what color", "color", ("red", "pink")).text()
        'what color<sep> color<sep> red<sep> red<dsep> pink'
        """
        fields = (self.prefix, self.category, self.answer, join_answers(list(self.answers)))
        return f"{SEP} ".join(fields)


def labels_text(labels: Iterable[str]) -> str:
    return " ".join(labels)
