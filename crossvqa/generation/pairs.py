"""Generates one split's pairs: tagger, controls, beam search, filters."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa import storage
from crossvqa.data.prepared import Picture, PreparedSource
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

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.startswith(("max", "top", "questions")) and value < 1:
                raise InputError(f"Generation.{name} must be at least 1")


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

    def generate(
        self, source: PreparedSource, pictures: Sequence[Picture], style: str
    ) -> tuple[list[GeneratedPair], list[dict[str, Any]]]:
        """Returns the kept pairs, by picture, and the rejected outputs with their reasons."""
        rows = np.array([self.generator.bank.row(source.name, p.row) for p in pictures])
        untried = [iter(c) for c in self._choose_controls(source, pictures, rows, style)]
        kept: list[list[GeneratedPair]] = [[] for _ in pictures]
        rejected = []
        # Each round asks for just what every picture still lacks.
        while requests := [
            (index, controls)
            for index, pairs in enumerate(kept)
            for _ in range(self.settings.questions_per_picture - len(pairs))
            if (controls := next(untried[index], None))
        ]:
            indices, controls_list = map(list, zip(*requests, strict=True))
            labels = [source.labels[pictures[index].row] for index in indices]
            outputs = self._decode(rows[indices], labels, controls_list, style)
            for (index, controls), (text, score) in zip(requests, outputs, strict=True):
                pair = _pair(source.name, pictures[index], style, controls, text, score)
                if reason := rejection(text, score, (p.question for p in kept[index])):
                    record = dataclasses.asdict(pair) | {"output": text, "reason": reason}
                    rejected.append(record | {"score": score if math.isfinite(score) else None})
                else:
                    kept[index].append(pair)
        return [pair for pairs in kept for pair in pairs], rejected

    def _choose_controls(
        self, source: PreparedSource, pictures: Sequence[Picture], rows: np.ndarray, style: str
    ) -> Iterator[list[Controls]]:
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
        tagged = [
            self.tagger.predict({"row": rows, "style": self._style_ids(name, len(rows))})
            for name in ([style] if is_pictured else self.pictured_styles)
        ]
        for picture, *views in zip(pictures, *tagged, strict=True):
            tags = {tag: np.mean([view[tag] for view in views], axis=0) for tag in top_k}
            if not is_pictured:
                tags["prefixes"] = chooser.text_prefixes
            seed = int(storage.fingerprint(settings.seed, picture.key, style), 16)
            attempts = max(settings.max_attempts, settings.questions_per_picture)
            yield chooser.choose(
                tags, source.labels[picture.row], attempts, np.random.default_rng(seed)
            )

    def _decode(
        self,
        rows: np.ndarray,
        labels: Sequence[Mapping[str, float]],
        controls: Sequence[Controls],
        style: str,
    ) -> Iterator[tuple[str, float]]:
        encode, lengths = self.vocabulary.encode, self.lengths
        columns = {
            "row": rows,
            "style": self._style_ids(style, len(rows)),
            "inputs": encode([c.text() for c in controls], lengths["inputs"]),
            "labels": encode(map(labels_text, labels), lengths["labels"], add_eos=False),
            "targets": np.zeros((len(rows), lengths["targets"]), np.int32),
        }
        for beams in self.generator.predict(columns):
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
