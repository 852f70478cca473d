"""The trained generator as a writer: it draws controls, and tries others until a pair passes."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from crossvqa.generation.candidates import BY_TEXT, DISAGREED, RULES, Candidate
from crossvqa.generation.features import Features, ImageChunk
from crossvqa.generation.images import SourceImage
from crossvqa.generation.screening import Screened, Screening
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.generation.writers.controls import ControlChooser, ImageEvidence
from crossvqa.generation.writers.networks import Networks
from crossvqa.generation.writers.policy import BaseWriter, Policy
from crossvqa.runtime import storage
from crossvqa.text import questions
from crossvqa.text.answers import normalize
from crossvqa.text.english import grammar
from crossvqa.text.english.categories import classify_answer
from crossvqa.text.questions import Controls

# Another beam may be about another thing. After other faults, other controls are tried.
_TRY_NEXT_BEAM = ("leaked", "ungrounded", "unsupported")


class TrainedPolicy(Policy):
    """The policy of the trained generator, whose pairs the featurizer must confirm."""

    advice_if_empty = "train the generator longer"

    def build_writer(
        self, model: object, networks: Networks | None, features: Features | None
    ) -> "TrainedWriter":
        assert networks and features
        return TrainedWriter(networks, features, self.settings)

    @property
    def usual_rules(self) -> Sequence[str]:
        return BY_TEXT if self.settings.checker else RULES

    @property
    def needs_features(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Slot:
    """A question wanted for the image at `place` in a chunk, and the controls left to try for it.

    Attributes:
        kind: That of its answers; None if the controls were set by hand.
    """

    place: int
    untried: Iterator[Controls]
    kind: str | None = None

    @property
    def is_polar(self) -> bool:
        return self.kind in ("yes", "no")


@dataclasses.dataclass(frozen=True)
class TrainedWriter(BaseWriter):
    """The trained generator, which writes in any style that its networks learned.

    Attributes:
        given: Controls set by hand. Those left blank are drawn to fit.
    """

    networks: Networks
    features: Features
    settings: Generation
    given: Controls | None = None

    runs_on_every_host = True

    @property
    def fingerprint(self) -> str:
        return self.networks.fingerprint

    def propose_pairs(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        chunk = self.features.chunk(images)
        self._fill(chunk, style.name, self.draw_slots(chunk, style.name), screening)

    def list_first_controls(self, chunk: ImageChunk, style: str) -> list[tuple[int, Controls]]:
        """Returns, for each question wanted, its image's place and the controls tried first."""
        slots = self.draw_slots(chunk, style)
        return [(s.place, controls) for s in slots if (controls := next(s.untried, None))]

    def draw_slots(self, chunk: ImageChunk, style: str) -> list[Slot]:
        """Draws each image's controls."""
        settings, vocabulary, slots = self.settings, self.networks.vocabulary, []
        chooser = ControlChooser(vocabulary, style, settings)
        for place, view in enumerate(self._gather_evidence(chunk, style, chooser)):
            seed = storage.fingerprint(settings.seed, chunk.images[place].key, style)
            rng, count = np.random.default_rng(int(seed, 16)), settings.questions_per_image
            if self.given:
                tries = chooser.complete(view, self.given, count * settings.max_attempts, rng)
                slots += [Slot(place, iter(tries))] * count  # They share the one iterator.
            else:
                slots += [
                    Slot(place, iter(tries), classify_answer(tries[0].answer, vocabulary.category))
                    for tries in filter(None, chooser.draw_slots(view, rng))
                ]
        return slots

    def _fill(
        self, chunk: ImageChunk, style: str, slots: Sequence[Slot], screening: Screening
    ) -> None:
        """Gives an image yes/no questions in step with its others, since they pass most easily."""
        others = [slot for slot in slots if not slot.is_polar]
        self._try(chunk, style, others, screening)
        wanted, polar = Counter(slot.place for slot in others), []
        for place, group in itertools.groupby((s for s in slots if s.is_polar), lambda s: s.place):
            own, filled = list(group), len(screening.list_kept(chunk.images[place]))
            polar += own[: round(len(own) * filled / wanted[place])] if wanted[place] else own
        self._try(chunk, style, polar, screening)

    def _try(
        self, chunk: ImageChunk, style: str, slots: Sequence[Slot], screening: Screening
    ) -> None:
        """Tries the next controls of every empty slot, round after round."""
        while requests := [(s, controls) for s in slots if (controls := next(s.untried, None))]:
            outputs = self.networks.decode(chunk, style, [(s.place, c) for s, c in requests])
            latest = []
            for (slot, controls), beams in zip(requests, outputs, strict=True):
                image = chunk.images[slot.place]
                for text, score in beams:
                    [last] = screening.propose([parse_output(image, controls, text, score)])
                    if last.rejected_by not in _TRY_NEXT_BEAM:
                        break
                latest.append((slot, last))
            screening.settle()
            slots = [self._steer(chunk, slot, last) for slot, last in latest if last.rejected_by]

    def _steer(self, chunk: ImageChunk, slot: Slot, last: Screened) -> Slot:
        """Spends the next attempt on the filter model's answer, if the featurizer confirms it."""
        category, rejected = self.networks.vocabulary.category, last.candidate
        answer = normalize(last.reason or "") if last.rejected_by == DISAGREED else ""
        if not (answer and chunk.evidence and classify_answer(answer, category) == slot.kind):
            return slot
        if not rejected.controls or chunk.evidence.find_faults(
            slot.place, rejected.question, answer
        ):
            return slot
        controls = Controls(rejected.controls.prefix, category(answer), (answer,))
        instead = (controls for _ in itertools.islice(slot.untried, 1))
        return dataclasses.replace(slot, untried=itertools.chain(instead, slot.untried))

    def _gather_evidence(
        self, chunk: ImageChunk, style: str, chooser: ControlChooser
    ) -> Iterator[ImageEvidence]:
        if not chunk.images:
            return
        needs_support = "unsupported" in TrainedPolicy(self.settings).rule_names
        for place, tags in enumerate(self.networks.predict_tags(chunk, style)):
            if style not in self.networks.styles_with_images:
                tags["prefixes"] = chooser.text_prefixes
            if chunk.evidence and needs_support:
                # No other open answer could pass.
                labels, only_labels = chunk.evidence.find_open_answers(place), True
            else:
                labels, only_labels = chunk.get_labels(place, self.settings.top_answers), False
            yield ImageEvidence(tags, labels, chunk.get_obscurity(place), only_labels)


def parse_output(image: SourceImage, controls: Controls, text: str, score: float) -> Candidate:
    """Reads a beam's text as a pair. One that cannot be read has a blank question."""
    question, answers = questions.split_pair(text) or ("", [])
    question = grammar.restore_capitals(question)
    return Candidate(image, question, answers, score, controls=controls, output=text)
