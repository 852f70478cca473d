"""The chat models that a run's settings name, and the filters that are made of them."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.answerers.chat import ChatSettings
from crossvqa.answerers.replies import CachedModel, prompted_model
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.checking.checker import Checker
from crossvqa.generation.checking.scores import Scorer
from crossvqa.generation.filters.filter import Filter
from crossvqa.generation.filters.question import QuestionFilter
from crossvqa.generation.filters.style import StyleFilter
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.runtime.paths import Path

REPLIES = "replies"


@dataclasses.dataclass(frozen=True)
class Checks:
    """`of_questions` need no answer."""

    of_questions: Sequence[Filter]
    checker: Checker


@dataclasses.dataclass(frozen=True)
class ChatModels:
    """Without a checker of its own, a chat writer is the checker too."""

    writer: CachedModel | None
    checker: CachedModel | None

    @classmethod
    def load(cls, settings: Generation, out: Path, num_partitions: int = 1) -> "ChatModels":
        """Their replies are kept in the folder `out`."""
        how = _chat_settings(settings, num_partitions), out / REPLIES
        writer = (
            prompted_model(settings.chat_writer, *how, "writer") if settings.chat_writer else None
        )
        if settings.checker and settings.checker != settings.chat_writer:
            return cls(writer, CachedModel(settings.checker, *how))
        return cls(writer, writer)

    def checks(
        self,
        settings: Generation,
        styles: Sequence[Style],
        human: Mapping[str, Sequence[Candidate]],
    ) -> Checks | None:
        if not self.checker:
            return None
        # A function that writes must follow prompts, though a function usually does not.
        scorer = Scorer(self.checker, self.checker.follows_prompts or self.checker is self.writer)
        proposer = Scorer(self.writer, True) if self.writer else scorer
        judges = [one.model for one in (scorer, proposer) if one.follows_prompts]
        of_questions: list[Filter] = [StyleFilter(styles)] if self.writer else []
        of_questions += map(QuestionFilter, judges[:1])
        return Checks(of_questions, Checker(scorer, proposer, human, styles, settings.correctness))


def _chat_settings(settings: Generation, num_partitions: int) -> ChatSettings:
    # In tiles, an image takes a SmolVLM up to 17 times as long.
    processor = {"do_image_splitting": False} if settings.processor is None else settings.processor
    limits = settings.concurrency, settings.timeout, settings.retries
    return ChatSettings(None, settings.base_url, processor, *limits, num_partitions)
