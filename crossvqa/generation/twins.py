"""Has a chat model write the yes/no twins that the rules cannot.

It writes only the yes twin, and a false answer. The no twin is the same sentence with that in place
of the true one, so that nothing else in the wording tells the two apart.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.generation import prompts
from crossvqa.generation.images import BLANK
from crossvqa.text.answers import normalize
from crossvqa.text.english.grammar import split_singulars
from crossvqa.text.english.polar_twins import OpenQuestion, Twins
from crossvqa.text.english.question_forms import find_subject_words, is_yes_no, may_be_english
from crossvqa.text.questions import split_units

# A twin loses the words that ask, and may gain those that join its answer on.
_FREE = find_subject_words(
    "what who whose where when why how kind type sort because so by with from as"
)
_FREE |= {"in", "on", "for", "to", "at"}
_GUESSES = 4


@dataclasses.dataclass(frozen=True)
class TwinWriter:
    """A chat model that writes twins, and false answers for them."""

    model: CachedModel

    def make_false_answers(
        self, wanted: Sequence[OpenQuestion], suits: Callable[[OpenQuestion, str], bool]
    ) -> dict[str, str]:
        found: dict[str, str] = {}
        for turn in range(_GUESSES):
            left = [one for one in wanted if one.id not in found]
            asked = [
                (BLANK, prompts.request_other_answer(one.question, one.top, turn)) for one in left
            ]
            for one, reply in zip(left, self.model.ask(asked, "Guessing answers"), strict=True):
                text = normalize(reply.content).removeprefix(f"{one.top} or")
                if _is_other(one, text.strip()) and suits(one, text.strip()):
                    found[one.id] = text.strip()
        return found

    def make_twins(self, wanted: Sequence[OpenQuestion]) -> dict[str, Twins]:
        written: dict[str, list[str]] = {}
        for turn in range(prompts.TWIN_TURNS if self.model.can_continue else 1):
            left = [one for one in wanted if one.id not in written]
            asked = [(BLANK, prompts.request_twin(one.question, one.top, turn)) for one in left]
            for one, reply in zip(left, self.model.ask(asked, "Writing twins"), strict=True):
                if parts := self._split_at_answer(one, reply.content):
                    written[one.id] = parts
        done = [one for one in wanted if one.id in written]
        false = self.make_false_answers(done, lambda *_: True)
        return {
            one.id: Twins(one.top.join(written[one.id]), false[one.id].join(written[one.id]))
            for one in done
            if one.id in false
        }

    def _split_at_answer(self, source: OpenQuestion, reply: str) -> list[str] | None:
        """Returns a sound yes twin's text before and after its answer."""
        text = prompts.read_first_line(reply)
        # Whole words, except in a script that has no spaces.
        around = rf"(?<![a-z0-9]){re.escape(source.top)}(?![a-z0-9])"
        parts = re.split(around, text, flags=re.IGNORECASE)
        if len(parts) != 2 or not text.endswith(tuple(prompts.QUESTION_MARKS)):
            return None
        if not may_be_english(source.question):
            return parts
        # A local model loses and adds subjects at random.
        before, after = (find_subject_words(q) - _FREE for q in (source.question, " ".join(parts)))
        return (
            parts if is_yes_no(text) and (before == after or not self.model.can_continue) else None
        )


def _is_other(source: OpenQuestion, answer: str) -> bool:
    """Tells whether it is about as long as the true one, and shares no word with what is known."""
    known = " ".join([source.question, *source.answers, *source.labels])
    is_new = {*split_singulars(known), *split_units(known)}.isdisjoint(
        (*split_singulars(answer), *split_units(answer))
    )
    return is_new and 0 < len(split_units(answer)) <= len(split_units(source.top)) + 1
