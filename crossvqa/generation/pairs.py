"""Generates one split's pairs: tagger, controls, beam search, filters."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa import hosts, storage
from crossvqa.data.splits import GeneratedPair, split_name
from crossvqa.errors import InputError
from crossvqa.evaluation.answerers import Answerer, Query
from crossvqa.generation import filters
from crossvqa.generation.controls import ControlChooser, View
from crossvqa.generation.settings import Generation
from crossvqa.generation.subjects import Subjects
from crossvqa.text import questions
from crossvqa.text.answers import normalize
from crossvqa.text.controls import Controls, labels_text
from crossvqa.text.kinds import answer_kind
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.inference import Runner

Record = dict[str, Any]
_Verdicts = dict[tuple[str, str], str | None]

# Another beam may be about another thing. After other faults, other controls are tried.
_TRY_NEXT_BEAM = ("leaked", "ungrounded", "unsupported")


@dataclasses.dataclass(frozen=True)
class Slot:
    """A question wanted for the picture at `index`, and the controls left to try for it.

    Attributes:
        kind: That of its answers; None if the controls were set by hand.
    """

    index: int
    untried: Iterator[Controls]
    kind: str | None = None

    @property
    def is_polar(self) -> bool:
        return self.kind in ("yes", "no")


@dataclasses.dataclass(frozen=True)
class PairGenerator:
    """The trained models, ready to write about pictures in any style that they learned.

    Attributes:
        lengths, num_labels: What the generator was trained with.
        pictured_styles: The styles that the tagger saw enough pictures of.
        judge: The filter model, if any.
    """

    generator: Runner
    tagger: Runner
    vocabulary: Vocabulary
    lengths: Mapping[str, int]
    num_labels: int
    pictured_styles: Sequence[str]
    settings: Generation
    judge: Answerer | None = None

    def generate(self, subjects: Subjects, style: str) -> list[Record]:
        """Returns a record an output, by picture. A rejected one has its `output` and `reason`."""
        return self.fill(subjects, style, self.plan(subjects, style))

    def plan(self, subjects: Subjects, style: str, given: Controls | None = None) -> list[Slot]:
        """Draws each picture's controls, or those that `given` leaves blank."""
        settings, slots = self.settings, []
        chooser = ControlChooser(self.vocabulary, style, settings)
        for index, view in enumerate(self._views(subjects, style, chooser.text_prefixes)):
            seed = storage.fingerprint(settings.seed, subjects.pictures[index].key, style)
            rng, count = np.random.default_rng(int(seed, 16)), settings.questions_per_picture
            if given:
                shared = iter(chooser.complete(view, given, count * settings.max_attempts, rng))
                slots += [Slot(index, shared)] * count
            else:
                slots += [
                    Slot(
                        index,
                        iter(controls),
                        answer_kind(controls[0].answer, self.vocabulary.category),
                    )
                    for controls in filter(None, chooser.plan(view, rng))
                ]
        return slots

    def fill(self, subjects: Subjects, style: str, slots: Sequence[Slot]) -> list[Record]:
        """Yes/no questions pass most easily, so a picture gets them in step with its others."""
        records: list[list[Record]] = [[] for _ in subjects.pictures]
        others = [slot for slot in slots if not slot.is_polar]
        self._try(subjects, style, others, records)
        wanted, polar = Counter(slot.index for slot in others), []
        for index, group in itertools.groupby((s for s in slots if s.is_polar), lambda s: s.index):
            own, filled = list(group), sum("reason" not in record for record in records[index])
            polar += own[: round(len(own) * filled / wanted[index])] if wanted[index] else own
        self._try(subjects, style, polar, records)
        return [record for of_picture in records for record in of_picture]

    def decode(
        self, subjects: Subjects, style: str, requests: Sequence[tuple[int, Controls]]
    ) -> Iterator[list[tuple[str, float]]]:
        """For each picture's index and controls, the finished beams; or one that is not."""
        indices = [index for index, _ in requests]
        labels = [labels_text(subjects.labels(index, self.num_labels)) for index in indices]
        encode, lengths = self.vocabulary.encode, self.lengths
        columns = {
            "row": subjects.rows[indices],
            "style": self._style_ids(style, len(indices)),
            "inputs": encode([controls.text() for _, controls in requests], lengths["inputs"]),
            "labels": encode(labels, lengths["labels"], add_eos=False),
            "targets": np.zeros((len(indices), lengths["targets"]), np.int32),
        }
        for beams in self.generator.reading(subjects.bank).predict(columns):
            count = max(1, np.isfinite(beams["scores"]).sum())
            texts = map(self.vocabulary.decode, beams["tokens"][:count])
            yield list(zip(texts, map(float, beams["scores"]), strict=False))

    def _try(
        self, subjects: Subjects, style: str, slots: Sequence[Slot], records: list[list[Record]]
    ) -> None:
        """Adds to each picture's records. A round tries the next controls of every empty slot."""
        verdicts: _Verdicts = {}
        while requests := [(s, controls) for s in slots if (controls := next(s.untried, None))]:
            outputs = self.decode(subjects, style, [(s.index, c) for s, c in requests])
            latest = []
            for (slot, controls), beams in zip(requests, outputs, strict=True):
                for text, score in beams:
                    record = _record(subjects, slot.index, style, controls, text, score)
                    reason = self._fault(
                        subjects, slot.index, controls, text, score, records[slot.index]
                    )
                    records[slot.index].append(record | _rejection(reason, text))
                    if reason not in _TRY_NEXT_BEAM:
                        break
                latest.append(records[slot.index][-1])
            self._ask_judge([record for record in latest if "reason" not in record], verdicts)
            slots = [
                self._steered(subjects, slot, last)
                for (slot, _), last in zip(requests, latest, strict=True)
                if "reason" in last
            ]

    def _steered(self, subjects: Subjects, slot: Slot, rejected: Record) -> Slot:
        """Spends the next attempt on the judge's own answer, if the featurizer confirms it too."""
        category, answer = self.vocabulary.category, normalize(rejected.get("model_answer", ""))
        if not (answer and subjects.evidence and answer_kind(answer, category) == slot.kind):
            return slot
        if subjects.evidence.faults(slot.index, rejected["question"], answer):
            return slot
        controls = Controls(rejected["prefix"], category(answer), (answer,))
        instead = (controls for _ in itertools.islice(slot.untried, 1))
        return dataclasses.replace(slot, untried=itertools.chain(instead, slot.untried))

    def _views(self, subjects: Subjects, style: str, text_prefixes: np.ndarray) -> Iterator[View]:
        # A style learned from text takes its prefixes from that text, and what is in the
        # picture from the styles that had pictures.
        is_pictured = style in self.pictured_styles
        tagger, rows = self.tagger.reading(subjects.bank), subjects.rows
        tagged = [
            tagger.predict({"row": rows, "style": self._style_ids(name, len(rows))})
            for name in ([style] if is_pictured else self.pictured_styles)
        ]
        for index, by_style in enumerate(zip(*tagged, strict=True)):
            tags = {tag: np.mean([one[tag] for one in by_style], axis=0) for tag in by_style[0]}
            if not is_pictured:
                tags["prefixes"] = text_prefixes
            if subjects.evidence and "unsupported" in self.settings.filters:
                # No other open answer could pass.
                labels, only_labels = subjects.evidence.open_answers(index), True
            else:
                labels, only_labels = subjects.labels(index, self.settings.top_answers), False
            yield View(tags, labels, subjects.obscurity(index), only_labels)

    def _fault(
        self,
        subjects: Subjects,
        index: int,
        controls: Controls,
        text: str,
        score: float,
        earlier: Iterable[Record],
    ) -> str | None:
        kept = (record["question"] for record in earlier if "reason" not in record)
        if fault := filters.form_fault(text, score, kept):
            return fault
        question, [answer, *_] = questions.split_pair(text) or ("", [""])
        category = self.vocabulary.category
        faults = filters.text_faults(question, answer, category)
        if subjects.evidence:
            faults += subjects.evidence.faults(index, question, answer)
        # The controls say so only on evidence from the picture.
        if answer_kind(answer, category) == "unanswerable" and answer != controls.answer:
            faults.append("unsupported")
        return next((fault for fault in faults if fault in self.settings.filters), None)

    def _ask_judge(self, records: Sequence[Record], verdicts: _Verdicts) -> None:
        """Rejects the records that it answers otherwise. `verdicts` holds its answers so far."""
        if not (judge := self.judge):
            return
        new = {(r["image_id"], r["question"]): r for r in records}
        new = {key: record for key, record in new.items() if key not in verdicts}
        queries = [Query(*(record[field] for field in Query._fields)) for record in new.values()]
        turns = [queries[start : start + 32] for start in range(0, len(queries), 32)]
        verdicts |= zip(new, itertools.chain(*hosts.spread(judge, turns)), strict=True)
        for record in records:
            answer = verdicts[record["image_id"], record["question"]]
            if answer is None:
                raise InputError(f"the filter model gave no answer to {record['question']!r}")
            if not filters.agree(answer, record["answers"][0]):
                record |= filters.rejected(record, filters.DISAGREED) | {"model_answer": answer}

    def _style_ids(self, style: str, count: int) -> np.ndarray:
        return np.full(count, self.vocabulary.styles.index(style), np.int32)


def _rejection(reason: str | None, output: str) -> Record:
    return {"output": output, "reason": reason} if reason else {}


def _record(
    subjects: Subjects, index: int, style: str, controls: Controls, text: str, score: float
) -> Record:
    picture = subjects.pictures[index]
    question, answers = questions.split_pair(text) or ("", [])
    # The id follows the content, so a regenerated split never reuses one for another question.
    content = storage.fingerprint(picture.key, question, answers)
    pair = GeneratedPair(
        id=f"{split_name(subjects.source, style)}-{content}",
        image_id=picture.image_id,
        image_path=picture.path,
        question=questions.sentence_case(question),
        answers=answers,
        image_source=subjects.source,
        style=style,
        prefix=controls.prefix,
        category=controls.category,
        control_answers=list(controls.answers),
        score=score,
    )
    return vars(pair) | ({} if math.isfinite(score) else {"score": None})
