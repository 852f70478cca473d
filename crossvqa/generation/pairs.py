"""Generates one split's pairs: tagger, controls, beam search, filters."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa import storage
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import Picture
from crossvqa.data.splits import GeneratedPair, split_name
from crossvqa.errors import InputError
from crossvqa.generation.controls import ControlChooser
from crossvqa.generation.filters import rejection
from crossvqa.text import questions
from crossvqa.text.controls import Controls, labels_text
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.inference import Runner


@dataclasses.dataclass(frozen=True)
class Generation:
    """How the splits are written.

    Attributes:
        max_pictures: From each source. Every style gets the same ones.
        max_attempts: The most controls to try on one picture.
        top_prefixes, top_categories, top_answers: How many of the tagger's tags are in play.
        answer_temperature: 0 takes the best answer for a prefix, and 1 draws by probability.
        include_pictures: False leaves the pictures' bytes out of the TFRecords.
        chunk_size: Pictures between saves, and so the most that an interruption loses.
    """

    max_pictures: int = 3000
    questions_per_picture: int = 3
    max_attempts: int = 6
    top_prefixes: int = 40
    top_categories: int = 8
    top_answers: int = 20
    answer_temperature: float = 0.5
    include_pictures: bool = True
    seed: int = 0
    batch_size: int = dataclasses.field(default=64, compare=False)
    chunk_size: int = dataclasses.field(default=256, compare=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.startswith(("max", "top", "questions", "chunk")) and value < 1:
                raise InputError(f"Generation.{name} must be at least 1")


@dataclasses.dataclass(frozen=True)
class Subjects:
    """Pictures of one source to ask about, each with its labels, and where their features are."""

    source: str
    pictures: Sequence[Picture]
    labels: Sequence[Mapping[str, float]]
    bank: FeatureBank

    def rows(self) -> np.ndarray:
        return np.array([self.bank.row(self.source, picture.row) for picture in self.pictures])


@dataclasses.dataclass(frozen=True)
class PairGenerator:
    """The trained models, ready to write about pictures in any style that they learned.

    Attributes:
        lengths: The token lengths that the generator was trained with.
        pictured_styles: The styles that the tagger saw enough pictures of.
    """

    generator: Runner
    tagger: Runner
    vocabulary: Vocabulary
    lengths: Mapping[str, int]
    pictured_styles: Sequence[str]
    settings: Generation

    def generate(self, subjects: Subjects, style: str) -> list[dict[str, Any]]:
        """Returns a record an output, by picture. A rejected one has its `output` and `reason`."""
        pictures = subjects.pictures
        untried = [iter(controls) for controls in self._choose_controls(subjects, style)]
        kept: list[list[GeneratedPair]] = [[] for _ in pictures]
        records: list[list[dict[str, Any]]] = [[] for _ in pictures]
        # Each round asks for just what every picture still lacks.
        while requests := [
            (index, controls)
            for index, pairs in enumerate(kept)
            for _ in range(self.settings.questions_per_picture - len(pairs))
            if (controls := next(untried[index], None))
        ]:
            indices, controls_list = map(list, zip(*requests, strict=True))
            outputs = self._decode(subjects, indices, controls_list, style)
            for (index, controls), (text, score) in zip(requests, outputs, strict=True):
                pair = _pair(subjects.source, pictures[index], style, controls, text, score)
                record = dataclasses.asdict(pair)
                if reason := rejection(text, score, (p.question for p in kept[index])):
                    finite = score if math.isfinite(score) else None
                    record |= {"output": text, "reason": reason, "score": finite}
                else:
                    kept[index].append(pair)
                records[index].append(record)
        return [record for of_picture in records for record in of_picture]

    def _choose_controls(self, subjects: Subjects, style: str) -> Iterator[list[Controls]]:
        settings = self.settings
        top_k = {
            "prefixes": settings.top_prefixes,
            "categories": settings.top_categories,
            "answers": settings.top_answers,
        }
        chooser = ControlChooser(self.vocabulary, style, top_k, settings.answer_temperature)
        # A style learned from text takes its prefixes from that text, and what is in the
        # picture from the styles that had pictures.
        is_pictured = style in self.pictured_styles
        tagger, rows = self.tagger.reading(subjects.bank), subjects.rows()
        tagged = [
            tagger.predict({"row": rows, "style": self._style_ids(name, len(rows))})
            for name in ([style] if is_pictured else self.pictured_styles)
        ]
        for picture, labels, *views in zip(
            subjects.pictures, subjects.labels, *tagged, strict=True
        ):
            tags = {tag: np.mean([view[tag] for view in views], axis=0) for tag in top_k}
            if not is_pictured:
                tags["prefixes"] = chooser.text_prefixes
            seed = int(storage.fingerprint(settings.seed, picture.key, style), 16)
            attempts = max(settings.max_attempts, settings.questions_per_picture)
            yield chooser.choose(tags, labels, attempts, np.random.default_rng(seed))

    def _decode(
        self, subjects: Subjects, indices: list[int], controls: Sequence[Controls], style: str
    ) -> Iterator[tuple[str, float]]:
        rows, labels = subjects.rows()[indices], [subjects.labels[index] for index in indices]
        encode, lengths = self.vocabulary.encode, self.lengths
        columns = {
            "row": rows,
            "style": self._style_ids(style, len(rows)),
            "inputs": encode([c.text() for c in controls], lengths["inputs"]),
            "labels": encode(map(labels_text, labels), lengths["labels"], add_eos=False),
            "targets": np.zeros((len(rows), lengths["targets"]), np.int32),
        }
        for beams in self.generator.reading(subjects.bank).predict(columns):
            yield self.vocabulary.decode(beams["tokens"][0]), float(beams["scores"][0])

    def _style_ids(self, style: str, count: int) -> np.ndarray:
        return np.full(count, self.vocabulary.styles.index(style), np.int32)


def _pair(
    source: str, picture: Picture, style: str, controls: Controls, text: str, score: float
) -> GeneratedPair:
    question, answers = questions.split_pair(text) or ("", [])
    # The id follows the content, so a regenerated split never reuses one for another question.
    content = storage.fingerprint(picture.key, question, answers)
    return GeneratedPair(
        id=f"{split_name(source, style)}-{content}",
        image_id=picture.image_id,
        image_path=picture.path,
        question=questions.sentence_case(question),
        answers=answers,
        image_source=source,
        style=style,
        prefix=controls.prefix,
        category=controls.category,
        control_answers=list(controls.answers),
        score=score,
    )
