"""A chat model as a writer: it asks in a style, and tries again until an image has enough pairs."""

import dataclasses
import json
import logging
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import Reply
from crossvqa.generation import prompts
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.checking.scores import Scorer
from crossvqa.generation.screening import Screening, proposed
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.runtime import storage
from crossvqa.text.answers import strip_reply

# A JSON object with no other inside it. Its strings may hold braces.
_OBJECT = re.compile(r'\{(?:[^{}"]|"(?:[^"\\\n]|\\.)*+")*+\}')
_MAX_REPLY = 20_000
_SENTENCE_END = re.compile(r"[.!](?=\s|$)|\n")

_log = logging.getLogger(__name__)


class _Slot(NamedTuple):
    """A question to write: how it starts, and the mark with which its example ends."""

    start: str
    mark: str
    seed: int


_Slots = Mapping[SourceImage, Sequence[_Slot]]


@dataclasses.dataclass(frozen=True)
class ChatWriter:
    """A model that can be started on an opening writes one question a call, and then answers it.

    Any other writes a list of pairs in one call, which suits large hosted models.
    """

    model: CachedModel
    settings: Generation

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def write(self, images: Sequence[SourceImage], style: Style) -> list[Candidate]:
        return proposed(self.write_with_retries, images, style)

    def write_with_retries(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        wanted = self.settings.questions_per_image / 2
        for turn in range(self.settings.max_turns):
            if short := [image for image in images if len(screening.kept(image)) < wanted]:
                _log.info("Turn %d: writing about %d images", turn + 1, len(short))
                if self.model.can_continue:
                    drafts = screening.propose_questions(self.questions(short, style, turn))
                    screening.propose(self._answered(drafts, style))
                else:
                    screening.propose(self.questions(short, style, turn))
                screening.settle()

    def questions(self, images: Sequence[SourceImage], style: Style, turn: int) -> list[Candidate]:
        """One turn's candidates. Those of a model that can be started still lack their answers."""
        slots = {image: self._slots(image, style, turn) for image in images}
        write = self._continued if self.model.can_continue else self._listed
        return write(slots, style, turn)

    def _slots(self, image: SourceImage, style: Style, turn: int) -> list[_Slot]:
        """Each begins as one of the style's own questions does, so in their proportions."""
        draw = random.Random(storage.fingerprint(self.settings.seed, image.key, style.name, turn))
        openings = draw.choices(style.openings, k=self.settings.questions_per_image)
        return [_Slot(*opening, draw.getrandbits(31)) for opening in openings]

    def _listed(self, slots: _Slots, style: Style, turn: int) -> list[Candidate]:
        asked = [
            (image, prompts.pairs(style, image.caption, [s.start for s in own], own[0].seed, turn))
            for image, own in slots.items()
        ]
        replies = zip(slots, self.model.ask(asked, "Writing"), strict=True)
        return [pair for i, reply in replies for pair in _pairs(i, reply, len(slots[i]))]

    def _continued(self, slots: _Slots, style: Style, turn: int) -> list[Candidate]:
        each = [(image, slot) for image, own in slots.items() for slot in own]
        asked = [(i, prompts.question(style, i.caption, s.start, s.seed, turn)) for i, s in each]
        written = zip(each, self.model.ask(asked, "Writing"), strict=True)
        return [_question(image, reply, slot) for (image, slot), reply in written]

    def _answered(self, drafts: Sequence[Candidate], style: Style) -> list[Candidate]:
        answers = Scorer(self.model, follows_prompts=True).answers(drafts, style)
        return [
            dataclasses.replace(draft, answers=[] if answer is None else [answer])
            for draft, answer in zip(drafts, answers, strict=True)
        ]


def _question(image: SourceImage, reply: Reply, slot: _Slot) -> Candidate:
    """A question needs a question mark if its example had one, and else any sentence's end."""
    text, score = reply.content, reply.log_probability or 0.0
    is_whole = text.endswith(tuple(prompts.QUESTION_MARKS))
    if not (slot.mark and slot.mark in prompts.QUESTION_MARKS):
        end = None if is_whole else _SENTENCE_END.search(text, len(slot.start))
        text = text[: end.end()].strip() if end else text
        is_whole = bool(end) or not reply.failure
    return Candidate(image, text, [], score if is_whole else math.nan, output=text)


def _pairs(image: SourceImage, reply: Reply, count: int) -> Iterator[Candidate]:
    """Reads JSON objects, whatever is around them. What cannot be read is one malformed pair."""
    text = reply.content[:_MAX_REPLY]
    for found in _OBJECT.findall(text)[:count] or [text]:
        try:
            pair = {
                k.lower(): v for k, v in json.loads(found, parse_int=str, parse_float=str).items()
            }
            answer = pair["answer"]
            answer = ("no", "yes")[answer] if isinstance(answer, bool) else answer
            question, answer = (" ".join(str.split(part)) for part in (pair["question"], answer))
            (question + answer).encode()  # JSON can spell half a surrogate pair.
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            yield Candidate(image, "", [], output=found)
        else:
            yield Candidate(image, question, [strip_reply(answer)], output=found)
