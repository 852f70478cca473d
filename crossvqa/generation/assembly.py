"""Puts a job's parts together: its chat models, its writer and its filters."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import Spec
from crossvqa.errors import InputError, list_some
from crossvqa.generation.candidates import BY_TEXT, Candidate, Filter
from crossvqa.generation.filters.checker import Checker, ModelFilter, QuestionFilter, Scorer
from crossvqa.generation.filters.wording import TextFilter
from crossvqa.generation.grid import GridWriter
from crossvqa.generation.screening import Filters
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.generation.writers.policy import choose_policy
from crossvqa.runtime import hosts, user_code
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import Path
from crossvqa.text.english.categories import categorize

if TYPE_CHECKING:  # A run that trains nothing does not load these.
    from crossvqa.generation.features import Features
    from crossvqa.generation.writers.networks import Networks


@dataclasses.dataclass(frozen=True)
class ChatModels:
    """The chat models that a job's settings name. One model may be both writer and checker."""

    writer: CachedModel | None
    checker: CachedModel | None
    filter_model: CachedModel | None

    @classmethod
    def load(
        cls, settings: Generation, cache: Path | None = None, job: int = 0, num_partitions: int = 1
    ) -> "ChatModels":
        """Loads them at once, so that a misspelt name does not cost a training."""

        def load_one(role: str, spec: Spec | None) -> CachedModel | None:
            if not spec:
                return None
            own = settings.build_chat_settings(role, num_partitions)
            model = CachedModel(spec, own, cache, job)
            model.load(role if role == "writer" else None)
            return model

        policy = choose_policy(settings)
        writer = load_one("writer", policy.writer_spec)
        is_writer = policy.checker_spec == policy.writer_spec and not settings.checker_settings
        checker = writer if is_writer else load_one("checker", policy.checker_spec)
        return cls(writer, checker, load_one("filter_model", settings.filter_model))

    def list_models(self) -> list[CachedModel]:
        """Returns each model once."""
        roles = (self.writer, self.checker, self.filter_model)
        return [model for model in dict.fromkeys(roles) if model]


@dataclasses.dataclass(frozen=True)
class Assembly:
    """All that a job's writer and filters are made of.

    Attributes:
        networks: The trained generator's, if it is the writer.
        features: Those of the images, if the writer or a rule needs them.
        styles: All of the grid's, which a chat writer's questions must keep apart.
        human: By source, questions with people's answers, if there is a checker to calibrate.
    """

    settings: Generation
    models: ChatModels
    networks: "Networks | None" = None
    features: "Features | None" = None
    styles: Sequence[Style] = ()
    human: Mapping[str, Sequence[Candidate]] = dataclasses.field(default_factory=dict)

    def build_grid(self, folder: Path, shard: Shard | None = None) -> GridWriter:
        """Returns what writes the splits into `folder`."""
        policy = choose_policy(self.settings)
        writer = policy.build_writer(self.models.writer, self.networks, self.features)
        return GridWriter(folder, policy, writer, self.build_filters(), shard or Shard())

    def build_filters(self) -> Filters:
        """Returns the filters, in the order that the writer's policy gives them."""
        policy, features = choose_policy(self.settings), self.features
        if policy.needs_features and not features:
            raise InputError(
                f"{list_some(policy.rule_names)}: this run has no features to check by"
            )
        own = [_OwnFilter(one) for one in self.settings.own_filters]
        batched: list[Filter] = [*own]
        identity: list[Any] = [features.fingerprint if features and policy.needs_features else None]
        identity += [user_code.describe_behaviour(one.inner) for one in own]
        if model := self.models.filter_model:
            batched.append(ModelFilter(model))
            identity.append(model.fingerprint)
        rules = [self._build_rule(name) for name in policy.rule_names]
        if not self.models.checker:
            return Filters(rules, batched, own=own, identity=identity)
        checker, checks = self._build_checks(self.models.checker)
        filters = Filters(rules, [*batched, checker], own=own, checker=checker, identity=identity)
        return policy.add_question_checks(filters, checks, self.styles)

    def _build_rule(self, name: str) -> Filter:
        if not self.features:
            return TextFilter(name, categorize)
        if name in BY_TEXT:
            return TextFilter(name, self.features.vocabulary.category)
        from crossvqa.generation.features import FeatureFilter

        return FeatureFilter(name, self.features)

    def _build_checks(self, model: CachedModel) -> tuple[Checker, list[Filter]]:
        """Returns the checker, and a filter of questions if either model can judge them."""
        writer = self.models.writer
        # A function that writes must follow prompts, though a function usually does not.
        is_writer = bool(writer and writer.name == model.name)
        scorer = Scorer(model, model.follows_prompts or is_writer)
        proposer = Scorer(writer, follows_prompts=True) if writer else scorer
        checker = Checker(scorer, proposer, self.human, self.styles, self.settings.correctness)
        judge = scorer if scorer.follows_prompts else proposer
        return checker, [QuestionFilter(judge.model)] if judge.follows_prompts else []


@dataclasses.dataclass(frozen=True)
class _OwnFilter:
    """A user's filter, whose result is checked. It runs on one host, so that all get the same."""

    inner: Filter

    @property
    def name(self) -> str:
        return self.inner.name

    @hosts.on_lead
    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        found = self.inner.reject(candidates, style)
        reasons = [] if found is None or isinstance(found, str | bool) else list(found)
        is_plain = all(reason is None or (isinstance(reason, str) and reason) for reason in reasons)
        if len(reasons) != len(candidates) or not is_plain:
            raise InputError(
                f"the filter {self.name} must return one item for each candidate: None to pass "
                "it, or the reason to reject it as text"
            )
        return reasons
