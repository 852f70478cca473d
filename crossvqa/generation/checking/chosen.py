"""The chat models that a run's settings name, and the filters that are made of them."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import Spec
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.checking.checker import Checker
from crossvqa.generation.checking.scores import Scorer
from crossvqa.generation.filters.filter import Filter
from crossvqa.generation.filters.question import QuestionFilter
from crossvqa.generation.filters.style import StyleFilter
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.runtime.paths import Path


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
    filter_model: CachedModel | None

    @classmethod
    def load(
        cls, settings: Generation, cache: Path | None = None, job: int = 0, num_partitions: int = 1
    ) -> "ChatModels":
        """Loads them at once, so that a misspelt name does not cost a training."""

        def load_one(role: str, spec: Spec | None) -> CachedModel | None:
            own = dataclasses.replace(settings.chat_settings(role), num_partitions=num_partitions)
            if not spec:
                return None
            model = CachedModel(spec, own, cache, job)
            model.load(role if role == "writer" else None)
            return model

        writer = load_one("writer", settings.chat_writer)
        checker = settings.checker or settings.chat_writer
        is_writer = checker == settings.chat_writer and not settings.checker_settings
        return cls(
            writer,
            writer if is_writer else load_one("checker", checker),
            load_one("filter_model", settings.filter_model),
        )

    def list_models(self) -> list[CachedModel]:
        return list(filter(None, dict.fromkeys(vars(self).values())))

    def checks(
        self,
        settings: Generation,
        styles: Sequence[Style],
        human: Mapping[str, Sequence[Candidate]],
    ) -> Checks | None:
        if not self.checker:
            return None
        # A function that writes must follow prompts, though a function usually does not.
        is_writer = bool(self.writer and self.writer.name == self.checker.name)
        scorer = Scorer(self.checker, self.checker.follows_prompts or is_writer)
        proposer = Scorer(self.writer, True) if self.writer else scorer
        judges = [one.model for one in (scorer, proposer) if one.follows_prompts]
        of_questions: list[Filter] = [StyleFilter(styles)] if self.writer else []
        of_questions += map(QuestionFilter, judges[:1])
        return Checks(of_questions, Checker(scorer, proposer, human, styles, settings.correctness))
