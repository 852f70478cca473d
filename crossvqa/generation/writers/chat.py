"""A chat model as a writer: it asks in a style, and tries again until an image has enough pairs.

It can be asked to write in any style about anything, so a foreign style first gets a trial.
"""

import dataclasses
import json
import logging
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from crossvqa.chat import specs
from crossvqa.chat.cache import CachedModel
from crossvqa.chat.costs import Cost
from crossvqa.chat.interface import Reply, Spec
from crossvqa.generation import prompts
from crossvqa.generation.candidates import (
    FORM,
    OFF_STYLE,
    THIN,
    UNSUITED,
    Candidate,
    Filter,
    Record,
    build_record,
    mark_rejected,
)
from crossvqa.generation.filters.balance import match_answer_mix
from crossvqa.generation.filters.checker import MAX_LOSS, Scorer, compute_gains
from crossvqa.generation.filters.wording import StyleFilter
from crossvqa.generation.images import SourceImage
from crossvqa.generation.screening import Filters, Screening
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import UNANSWERABLE, Style
from crossvqa.generation.writers.policy import BaseWriter, Policy
from crossvqa.runtime import hosts, storage
from crossvqa.text.answers import normalize, strip_reply

# A local model can hold the encodings of so many images.
_MAX_CHUNK = 64

_TRIAL_IMAGES, _TRIAL_TURNS = 8, 2
# Of the questions asked for in a trial, those that must pass the filters which need no answer.
_MIN_SHARE = 0.2
# A style's real questions suit a source if an image from it costs so many of them under
# `MAX_LOSS`. With SmolVLM that is over 40% among photographs, and under 30% across domains.
_REAL_QUESTIONS, _MIN_REAL_SHARE = 96, 0.35

# Each unanswerable question that is borrowed takes a few tries to place.
_BORROWING_TURNS = 6

# A JSON object with no other inside it. Its strings may hold braces.
_OBJECT = re.compile(r'\{(?:[^{}"]|"(?:[^"\\\n]|\\.)*+")*+\}')
_MAX_REPLY = 20_000
_SENTENCE_END = re.compile(r"[.!](?=\s|$)|\n")

_log = logging.getLogger(__name__)


class ChatPolicy(Policy):
    """The policy of a chat model, which checks its own answers unless another model does."""

    def build_writer(
        self, model: CachedModel | None, networks: object, features: object
    ) -> "ChatWriter":
        assert model
        return ChatWriter(model, self.settings)

    @property
    def writer_spec(self) -> Spec:
        return cast(Spec, self.settings.writer)

    @property
    def chunk_size(self) -> int:
        if specs.is_served(self.writer_spec):  # It has one request for each image.
            return self.settings.chunk_size * hosts.count()
        return min(self.settings.chunk_size, _MAX_CHUNK)

    @property
    def max_tries(self) -> int:
        return self.settings.max_turns

    @property
    def usual_rules(self) -> Sequence[str]:
        return ["leaked"]  # `misfit` knows only what English questions ask of photographs.

    @property
    def early_filter_names(self) -> list[str]:
        return [OFF_STYLE, UNSUITED, THIN, *self.rule_names]

    def add_question_checks(
        self, filters: Filters, checks: Sequence[Filter], styles: Sequence[Style]
    ) -> Filters:
        """Puts them first, so that the model need not answer a question that fails."""
        checks = [StyleFilter(styles), *checks]
        return dataclasses.replace(filters, rules=[*checks, *filters.rules], of_questions=checks)

    def balance_split(self, records: list[Record], style: Style, is_foreign: bool) -> list[Record]:
        """Holds the split to its style's mix of answers too."""
        if is_foreign:
            records = empty_if_senseless(records)
        if self.settings.balance_answers:
            records = match_answer_mix(records, style.kind_shares)
        return super().balance_split(records, style, is_foreign)

    def add_writing_cost(
        self, cost: Cost, images: int, style: Style, caption: str, is_foreign: bool
    ) -> None:
        count, turns = self.settings.questions_per_image, images * self.max_tries
        likelihood = prompts.request_likelihood("")
        if style.unanswerable_share:
            looks = 2 if specs.can_continue(self.settings.checker or self.writer_spec) else 1
            cost.add(looks * images * count * _BORROWING_TURNS, [likelihood])
        if specs.can_continue(self.writer_spec):
            if images and is_foreign:
                cost.add(2 * _REAL_QUESTIONS, [likelihood])
            # It writes a question, and then answers it.
            cost.add(2 * turns * count, [prompts.request_question(style, caption, "", 0, 1)])
        else:
            request = prompts.request_pairs(style, caption, ["What is the"] * count, 0, 0)
            cost.add(turns, [request], count * prompts.TOKENS_A_PAIR)


class _Slot(NamedTuple):
    """A question to write: how it starts, and the mark with which its example ends."""

    start: str
    mark: str
    seed: int


_Slots = Mapping[SourceImage, Sequence[_Slot]]


@dataclasses.dataclass(frozen=True)
class ChatWriter(BaseWriter):
    """A chat model that writes pairs.

    One that can be started on an opening writes one question a call, and then answers it. Any
    other writes a list of pairs in one call, which suits large hosted models.
    """

    model: CachedModel
    settings: Generation

    runs_on_every_host = True

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def propose_pairs(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        wanted = self.settings.questions_per_image / 2
        for turn in range(self.settings.max_turns):
            if short := [image for image in images if len(screening.list_kept(image)) < wanted]:
                _log.info("Turn %d: writing about %d images", turn + 1, len(short))
                candidates = self.write_turn(short, style, turn)
                if self.model.can_continue:
                    candidates = self._add_answers(screening.propose_questions(candidates), style)
                screening.propose(candidates)
                screening.settle()

    def write_turn(self, images: Sequence[SourceImage], style: Style, turn: int) -> list[Candidate]:
        """Returns one turn's candidates. Those of a model that can be started lack answers."""
        slots = {image: self._draw_slots(image, style, turn) for image in images}
        write = self._write_questions if self.model.can_continue else self._write_lists
        return write(slots, style, turn)

    def try_style(
        self, images: Sequence[SourceImage], style: Style, filters: Filters
    ) -> list[Record] | None:
        """Tries a few images. Going on until each had its pairs would collect filters' mistakes."""
        _log.info("Trying the style %s on %s", style.name, images[0].source)
        few = images[:_TRIAL_IMAGES]
        if self.model.can_continue:
            return None if self._suits_real_questions(few, style) else []
        screening = Screening(few, style, filters)
        for turn in range(_TRIAL_TURNS):
            screening.propose_questions(self.write_turn(few, style, turn), keep=True)
        passed = sum(len(screening.list_kept(image)) for image in few)
        if passed >= _MIN_SHARE * len(few) * _TRIAL_TURNS * self.settings.questions_per_image:
            return None
        return [
            build_record(one.candidate, style.name, one.rejected_by or THIN, one.reason)
            for one in screening.finish()
        ]

    def borrow_pairs(
        self, images: Sequence[SourceImage], style: Style, kept: Sequence[Candidate]
    ) -> list[Candidate]:
        """Makes up the style's share of unanswerable questions, which small models hardly write.

        A question that people could not answer about one image is put to another that lacks its
        subject. The images that have the fewest come first.
        """
        share, seed = style.unanswerable_share, self.settings.seed
        have = sum(one.answer == UNANSWERABLE for one in kept)
        wanted = round((len(kept) - have) * share / (1 - share)) - have if share < 1 else 0
        if not (self.settings.balance_answers and wanted > 0 and style.unanswerable_questions):
            return []
        found: list[Candidate] = []
        for turn in range(_BORROWING_TURNS):
            places = sorted(images, key=lambda image: sum(one.image == image for one in found))
            drafts = []
            for number in range(wanted - len(found)):
                lap, place = divmod(number, len(places))
                draw = random.Random(storage.fingerprint(seed, places[place].key, turn, lap))
                key, question = draw.choice(style.unanswerable_questions)
                drafts.append(Candidate(places[place], question, [UNANSWERABLE], original_id=key))
            asked = {(one.image, one.question) for one in (*kept, *found)}
            drafts = [
                one for one in dict.fromkeys(drafts) if (one.image, one.question) not in asked
            ]
            found += self._select_unanswerable(drafts, style)
        return found

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, follows_prompts=True)

    def _draw_slots(self, image: SourceImage, style: Style, turn: int) -> list[_Slot]:
        """Begins each as one of the style's own questions does, so in their proportions."""
        draw = random.Random(storage.fingerprint(self.settings.seed, image.key, style.name, turn))
        openings = draw.choices(style.openings, k=self.settings.questions_per_image)
        return [_Slot(start, mark, draw.getrandbits(31)) for start, mark in openings]

    def _write_lists(self, slots: _Slots, style: Style, turn: int) -> list[Candidate]:
        asked = []
        for image, own in slots.items():
            starts = [slot.start for slot in own]
            request = prompts.request_pairs(style, image.caption, starts, own[0].seed, turn)
            asked.append((image, request))
        replies = zip(slots, self.model.ask(asked, "Writing"), strict=True)
        return [pair for i, reply in replies for pair in _parse_pairs(i, reply, len(slots[i]))]

    def _write_questions(self, slots: _Slots, style: Style, turn: int) -> list[Candidate]:
        each = [(image, slot) for image, own in slots.items() for slot in own]
        asked = [
            (image, prompts.request_question(style, image.caption, slot.start, slot.seed, turn))
            for image, slot in each
        ]
        written = zip(each, self.model.ask(asked, "Writing"), strict=True)
        return [_parse_question(image, reply, slot) for (image, slot), reply in written]

    def _add_answers(self, drafts: Sequence[Candidate], style: Style) -> list[Candidate]:
        answers = self._scorer.answer_questions(drafts, style)
        return [
            dataclasses.replace(draft, answers=[] if answer is None else [answer])
            for draft, answer in zip(drafts, answers, strict=True)
        ]

    def _suits_real_questions(self, images: Sequence[SourceImage], style: Style) -> bool:
        """A small model's own questions say little: it misses a style that suits in most tries."""
        drawn = random.Random(0).choices(style.examples, k=_REAL_QUESTIONS)
        asked = [Candidate(images[n % len(images)], e.question, []) for n, e in enumerate(drawn)]
        suited = sum(gain > -MAX_LOSS for gain in compute_gains(self.model, asked))
        return suited >= _MIN_REAL_SHARE * len(asked)

    def _select_unanswerable(self, drafts: Sequence[Candidate], style: Style) -> list[Candidate]:
        """Returns the drafts whose image lacks their subject."""
        if self.model.can_continue:
            verdicts = [gain < -MAX_LOSS for gain in compute_gains(self.model, drafts)]
        else:
            answers = self._scorer.answer_questions(drafts, style)
            verdicts = [normalize(answer or "") == UNANSWERABLE for answer in answers]
        return [one for one, is_lacking in zip(drafts, verdicts, strict=True) if is_lacking]


def empty_if_senseless(records: list[Record]) -> list[Record]:
    """Rejects every pair if few questions made sense, since a style can pass a trial by chance."""
    passed = [r for r in records if r.get("reason") not in (*FORM, OFF_STYLE, UNSUITED)]
    if len(passed) >= _MIN_SHARE / 2 * len(records):
        return records
    return [record if "reason" in record else mark_rejected(record, THIN) for record in records]


def _parse_question(image: SourceImage, reply: Reply, slot: _Slot) -> Candidate:
    """A question needs a question mark if its example had one, and else any sentence's end."""
    text, score = reply.content, reply.log_probability or 0.0
    is_whole = text.endswith(tuple(prompts.QUESTION_MARKS))
    if not (slot.mark and slot.mark in prompts.QUESTION_MARKS):
        end = None if is_whole else _SENTENCE_END.search(text, len(slot.start))
        text = text[: end.end()].strip() if end else text
        is_whole = bool(end) or not reply.failure
    return Candidate(image, text, [], score if is_whole else math.nan, output=text)


def _parse_pairs(image: SourceImage, reply: Reply, count: int) -> Iterator[Candidate]:
    """Reads JSON objects, whatever is around them. What cannot be read is one malformed pair."""
    text = reply.content[:_MAX_REPLY]
    for found in _OBJECT.findall(text)[:count] or [text]:
        try:
            pair = {
                k.lower(): v for k, v in json.loads(found, parse_int=str, parse_float=str).items()
            }
            answer = pair["answer"]
            if isinstance(answer, bool):
                answer = "yes" if answer else "no"
            question, answer = (" ".join(str.split(part)) for part in (pair["question"], answer))
            (question + answer).encode()  # JSON can spell half a surrogate pair.
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            yield Candidate(image, "", [], output=found)
        else:
            yield Candidate(image, question, [strip_reply(answer)], output=found)
