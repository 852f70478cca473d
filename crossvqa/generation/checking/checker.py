"""The filter that keeps the answers which score over a threshold, set on people's answers."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.generation.candidates import Candidate
from crossvqa.generation.checking.human import MIN_QUESTIONS
from crossvqa.generation.checking.scores import Scorer
from crossvqa.generation.filters.filter import DOUBTED
from crossvqa.generation.filters.model import agree
from crossvqa.generation.records import Record
from crossvqa.generation.style import Style, styles_of
from crossvqa.metrics.accuracy import vqa_accuracy
from crossvqa.metrics.calibration import Calibration
from crossvqa.runtime import storage

# With nothing to calibrate on, an answer must be likelier than not.
_UNCALIBRATED = 0.5
# An answer is right from this VQA accuracy on: two people of ten gave it, or one of a few.
_RIGHT = 50

_log = logging.getLogger(__name__)


class Checker:
    """
    Args:
        proposer: Answers people's questions as the writer would. For a writer that cannot answer
            a given question, that is the checker itself.
        human: By source, questions with people's answers.
        wanted: The percentage of kept answers to people's questions that should be right.
    """

    name = DOUBTED

    def __init__(
        self,
        scorer: Scorer,
        proposer: Scorer,
        human: Mapping[str, Sequence[Candidate]],
        styles: Sequence[Style],
        wanted: float,
    ) -> None:
        self._scorer, self._proposer, self._wanted = scorer, proposer, wanted
        self._human = {name: own for name, own in human.items() if len(own) >= MIN_QUESTIONS}
        self._styles = {s.name: s for s in (*styles_of(dict.fromkeys(human, ())), *styles)}
        self._calibrations: dict[str, Calibration] = {}
        self._scores: dict[Candidate, float] = {}
        asked = {
            name: [(c.image.key, c.image.caption, c.question, c.answers) for c in own]
            for name, own in self._human.items()
        }
        self.fingerprint = storage.fingerprint(
            scorer.model.fingerprint, asked, [style.fingerprint for style in styles]
        )

    @property
    def failed_calls(self) -> int:
        """Those of the writer too."""
        return sum(model.failed_calls for model in {self._scorer.model, self._proposer.model})

    def calibrate(self, source: str, style: str) -> Calibration | None:
        """A split's threshold is set on its images' source if that can, and else on its style's."""
        basis = self._basis(source, style)
        return self._calibration(basis) if basis else None

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        found = self.calibrate(candidates[0].image.source, style.name)
        threshold = found.threshold if found else _UNCALIBRATED
        scores = self._scorer.scores(candidates, style)
        self._scores |= zip(candidates, scores, strict=True)
        return [
            None if score >= threshold else f"it scores {score:.2f}, under {threshold:.2f}"
            for score in scores
        ]

    def notes(self, candidates: Sequence[Candidate], style: Style) -> dict[Candidate, Record]:
        """Fields for the records of the pairs that passed every filter."""
        scores, self._scores = self._scores, {}
        guesses = self._scorer.answers(candidates, style, blank=True)
        return {
            candidate: {
                "checker_score": scores[candidate],
                "used_caption": bool(candidate.image.caption) and self._proposer.follows_prompts,
                "guessed": None if guess is None else agree(guess, candidate.answers[0]),
            }
            for candidate, guess in zip(candidates, guesses, strict=True)
        }

    def describe_calibration(self, source: str, style: str) -> dict[str, Any] | None:
        """Returns how a split's threshold was set, or None if there was nothing to set it on."""
        if not (basis := self._basis(source, style)):
            return None
        found = self._calibration(basis)
        return {
            "source": basis,
            "questions": len(found.scores),
            "wanted": self._wanted,
            "reached": found.is_reached,
            "threshold": found.threshold,
            "kept_percent": 100 * float(np.mean(found.scores >= found.threshold)),
            "held_out": found.cross_validate(),
            "curve": found.compute_curve(),
        }

    def _basis(self, source: str, style: str) -> str | None:
        return next((name for name in (source, style, *self._human) if name in self._human), None)

    def _calibration(self, source: str) -> Calibration:
        if source not in self._calibrations:
            human, style = self._human[source], self._styles[source]
            _log.info("Calibrating the checker on %d questions of %s", len(human), source)
            answers = [answer or "" for answer in self._proposer.answers(human, style)]
            pairs = list(zip(human, answers, strict=True))
            proposed = [dataclasses.replace(one, answers=answer) for one, answer in pairs]
            self._calibrations[source] = Calibration(
                np.array(self._scorer.scores(proposed, style)),
                np.array([vqa_accuracy(answer, one.answers) > _RIGHT for one, answer in pairs]),
                np.array([one.image.id for one in human]),
                self._wanted,
            )
        return self._calibrations[source]
