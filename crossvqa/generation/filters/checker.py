"""The filters that ask a chat model: is the answer right, and does the question suit the image?"""

import dataclasses
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import ANSWER_TOKENS, Request, explain_failure
from crossvqa.chat.queries import word_question
from crossvqa.data.example import Example
from crossvqa.errors import InputError, list_some
from crossvqa.generation import prompts
from crossvqa.generation.candidates import DISAGREED, DOUBTED, UNSUITED, Candidate, Record
from crossvqa.generation.images import BLANK, SourceImage
from crossvqa.generation.style import UNANSWERABLE, Style, build_styles
from crossvqa.metrics.calibration import Calibration
from crossvqa.metrics.published_rules import vqa_accuracy
from crossvqa.runtime import storage
from crossvqa.text.answers import normalize, strip_reply
from crossvqa.text.english.grammar import singularize
from crossvqa.text.questions import split_units

# A source with fewer questions that people answered cannot set a threshold of its own.
MIN_QUESTIONS = 30
_MAX_PER_IMAGE = 6
# With nothing to calibrate on, an answer must be likelier than not.
_UNCALIBRATED = 0.5
# An answer is right from this VQA accuracy on: two people of ten gave it, or one of a few.
_RIGHT = 50
# An answer that is less likely than this in the first wording is not worth the other two.
_HOPELESS = 0.2

# The log of how much likelier a question must be with its image than with a blank one. That
# catches a question from another domain, but not one wrong word.
_MIN_GAIN = 2.0
# A question that people ask of many images, such as "What is this?", has nothing to gain.
_MIN_COMMON_GAIN = -2.0
# An image that costs a question more log likelihood than this lacks its subject.
MAX_LOSS = 5

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A chat model that answers questions, and says how sure it is of an answer.

    Attributes:
        follows_prompts: If not, the model gets the bare question, and so no caption.
    """

    model: CachedModel
    follows_prompts: bool

    def answer_questions(
        self, candidates: Sequence[Candidate], style: Style, blank: bool = False
    ) -> list[str | None]:
        """Returns the model's own answers; with `blank`, from the question alone."""
        asked = [
            (BLANK if blank else c.image, self._build_requests(c, style, sees=not blank)[0])
            for c in candidates
        ]
        replies = self.model.ask(asked, "Answering")
        return [strip_reply(reply.content) if reply.was_asked else None for reply in replies]

    def score_answers(self, candidates: Sequence[Candidate], style: Style) -> list[float]:
        """Returns the mean, over the wordings, of the likelihood of each candidate's answer.

        A reply without a likelihood counts 1 if it agrees, so the score is then its agreement.
        On four domains this told right answers from wrong better than one wording did, and far
        more steadily than the model's own opinion.
        """
        requests = [self._build_requests(candidate, style) for candidate in candidates]
        totals = [0.0] * len(candidates)

        def add_support(asked: Sequence[tuple[int, Request]]) -> None:
            shown = [(candidates[n].image, request) for n, request in asked]
            for (n, _), reply in zip(asked, self.model.ask(shown, "Checking answers"), strict=True):
                if reply.content and answers_agree(
                    strip_reply(reply.content), candidates[n].answers[0]
                ):
                    totals[n] += math.exp(reply.log_probability or 0.0)

        add_support([(n, own[0]) for n, own in enumerate(requests)])
        hopeful = [n for n, total in enumerate(totals) if total >= _HOPELESS]
        add_support([(n, request) for n in hopeful for request in requests[n][1:]])
        return [total / len(own) for total, own in zip(totals, requests, strict=True)]

    def _build_requests(
        self, candidate: Candidate, style: Style, sees: bool = True
    ) -> list[Request]:
        if not self.follows_prompts:
            return [Request(candidate.question)]
        caption = candidate.image.caption if sees else ""
        with_examples = not self.model.can_continue
        return prompts.request_answers(style, caption, candidate.question, with_examples)


class Checker:
    """The filter that keeps the answers which score over a threshold, set on people's answers.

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
        self._styles = {s.name: s for s in (*build_styles(dict.fromkeys(human, ())), *styles)}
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
        """Sets a split's threshold: on its images' source if that can, and else on its style's."""
        basis = self._choose_basis(source, style)
        return self._calibrate_on(basis) if basis else None

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        found = self.calibrate(candidates[0].image.source, style.name)
        threshold = found.threshold if found else _UNCALIBRATED
        scores = self._scorer.score_answers(candidates, style)
        self._scores |= zip(candidates, scores, strict=True)
        return [
            None if score >= threshold else f"it scores {score:.2f}, under {threshold:.2f}"
            for score in scores
        ]

    def collect_notes(
        self, candidates: Sequence[Candidate], style: Style
    ) -> dict[Candidate, Record]:
        """Returns more fields for the records of the pairs that passed every filter."""
        scores, self._scores = self._scores, {}
        guesses = self._scorer.answer_questions(candidates, style, blank=True)
        return {
            candidate: {
                "checker_score": scores[candidate],
                "used_caption": bool(candidate.image.caption) and self._proposer.follows_prompts,
                "guessed": None if guess is None else answers_agree(guess, candidate.answers[0]),
            }
            for candidate, guess in zip(candidates, guesses, strict=True)
        }

    def describe_calibration(self, source: str, style: str) -> dict[str, Any] | None:
        """Returns how a split's threshold was set, or None if there was nothing to set it on."""
        if not (basis := self._choose_basis(source, style)):
            return None
        found = self._calibrate_on(basis)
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

    def _choose_basis(self, source: str, style: str) -> str | None:
        return next((name for name in (source, style, *self._human) if name in self._human), None)

    def _calibrate_on(self, source: str) -> Calibration:
        if source not in self._calibrations:
            human, style = self._human[source], self._styles[source]
            _log.info("Calibrating the checker on %d questions of %s", len(human), source)
            answers = [answer or "" for answer in self._proposer.answer_questions(human, style)]
            pairs = list(zip(human, answers, strict=True))
            proposed = [dataclasses.replace(one, answers=answer) for one, answer in pairs]
            self._calibrations[source] = Calibration(
                np.array(self._scorer.score_answers(proposed, style)),
                np.array([vqa_accuracy(answer, one.answers) > _RIGHT for one, answer in pairs]),
                np.array([one.image.id for one in human]),
                self._wanted,
            )
        return self._calibrations[source]


def sample_human_questions(
    examples: Iterable[Example], images: Mapping[str, SourceImage], limit: int
) -> list[Candidate]:
    """Returns a fixed sample of the questions that people answered, to set a threshold on.

    Held-out images come first: a public model is less likely to have trained on their questions,
    and they are the grid's, so some are encoded anyway.
    """
    by_image = defaultdict(list)
    for example in examples:
        if example.question and example.answers and example.image_id in images:
            by_image[example.image_id].append(example)

    def order(image_id: str) -> tuple[bool, float]:
        return any(e.part == "train" for e in by_image[image_id]), storage.hash_to_fraction(
            image_id
        )

    chosen: list[Candidate] = []
    unreadable = []
    for image in (images[name] for name in sorted(by_image, key=order) if images[name].path):
        if len(chosen) >= limit:
            break
        try:
            image.load()
        except InputError:
            unreadable.append(image)
        else:
            own = sorted(by_image[image.id], key=lambda e: storage.hash_to_fraction(e.id))
            chosen += [
                Candidate(image, example.question, example.answers)
                for example in own[:_MAX_PER_IMAGE]
            ]
    if unreadable:
        _log.warning(
            "%s: the checker is calibrated without %s, which cannot be read",
            unreadable[0].source,
            list_some(image.id for image in unreadable),
        )
    return chosen[:limit]


@dataclasses.dataclass(frozen=True)
class QuestionFilter:
    """The filter that asks a chat model whether a question suits its image.

    A model that can score text compares the question's likelihood with that under a blank image,
    which falls if it names what is absent. Any other is asked for its opinion. Neither is shown
    the caption, since the model under test will have only the image.
    """

    model: CachedModel
    name: str = UNSUITED

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        # Such a question may well ask for what is absent. `unbalanced` limits their share.
        tested = [
            c for c in candidates if not (style.unanswerable_share and c.answer == UNANSWERABLE)
        ]
        can_score = self.model.can_continue
        found = (
            self._judge_by_likelihood(tested, style)
            if can_score
            else self._judge_by_opinion(tested)
        )
        reasons = dict(zip(tested, found, strict=True))
        return [reasons.get(candidate) for candidate in candidates]

    def _judge_by_likelihood(
        self, candidates: Sequence[Candidate], style: Style
    ) -> list[str | None]:
        reasons: list[str | None] = []
        for candidate, gain in zip(candidates, compute_gains(self.model, candidates), strict=True):
            is_common = tuple(split_units(candidate.question)) in style.common_questions
            needed = _MIN_COMMON_GAIN if is_common else _MIN_GAIN
            why = f"the image changes its log likelihood by {gain:.2f}, under {needed:g}"
            reasons.append(None if gain >= needed else why)
        return reasons

    def _judge_by_opinion(self, candidates: Sequence[Candidate]) -> list[str | None]:
        asked = [(c.image, prompts.request_opinion(c.question)) for c in candidates]
        texts = (reply.content for reply in self.model.ask(asked, "Checking questions"))
        return [
            None
            if split_units(text)[:1] == ["yes"]
            else f"asked if it suits, the model said {text!r:.80}"
            for text in texts
        ]


def compute_gains(model: CachedModel, candidates: Sequence[Candidate]) -> list[float]:
    """Returns by how much each image raises its question's log likelihood, over a blank image."""
    asked = [(c.image, prompts.request_likelihood(c.question)) for c in candidates]
    seen, blank = (
        [reply.log_probability or 0 for reply in model.ask(shown, "Checking questions")]
        for shown in (asked, [(BLANK, request) for _, request in asked])
    )
    return [one - other for one, other in zip(seen, blank, strict=True)]


@dataclasses.dataclass(frozen=True)
class ModelFilter:
    """The filter that keeps the pairs which a model agrees with. Its reason is its own answer."""

    model: CachedModel
    name: str = DISAGREED

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        asked = [
            (c.image, dataclasses.replace(word_question(c.question), max_tokens=ANSWER_TOKENS))
            for c in candidates
        ]
        reasons = []
        for candidate, reply in zip(candidates, self.model.ask(asked, "Filtering"), strict=True):
            if not reply.was_asked:
                why = explain_failure(str(reply.failure), reply.cause)
                raise InputError(f"{self.model.name} was not asked {candidate.question!r}: {why}")
            reasons.append(
                None if answers_agree(reply.content, candidate.answers[0]) else reply.content
            )
        return reasons


def answers_agree(first: str, second: str) -> bool:
    """Tells whether two answers are the same but for a plural, or a place's preposition.

    >>> answers_agree("On the streets", "street")
    True
    >>> answers_agree("on", "in"), answers_agree("hot dog", "dog")
    (False, False)
    """
    one, other = (re.sub("^(in|on|at) ", "", normalize(answer)) for answer in (first, second))
    return list(map(singularize, one.split())) == list(map(singularize, other.split()))
