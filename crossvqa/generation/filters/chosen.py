"""The filters that a run's settings choose."""

import dataclasses
from collections.abc import Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.errors import InputError, list_some
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.checking.checker import Checker
from crossvqa.generation.checking.chosen import Checks
from crossvqa.generation.features import Features
from crossvqa.generation.filters import rules
from crossvqa.generation.filters.filter import BY_TEXT, Filter
from crossvqa.generation.filters.model import ModelFilter
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.runtime import formats, hosts, storage, user_code
from crossvqa.text.english.categories import categorize

# Raise a stage's number when a change to it would give other pairs. Splits are then written again.
STAGE_VERSIONS = {"writing": 1, "filtering": 1, "checking": 1, "joining": 1}


@dataclasses.dataclass(frozen=True)
class Filters:
    """
    Attributes:
        rules: So quick that a writer may try its pairs on them one by one.
        batched: The user's own, and then the filter model. They get many pairs at once.
        of_questions: Those among the others that need no answer.
        checker: The last of `batched`, if there is one.
        own: The user's, among `batched`.
    """

    rules: Sequence[Filter] = ()
    batched: Sequence[Filter] = ()
    fingerprint: str = ""
    of_questions: Sequence[Filter] = ()
    checker: Checker | None = None
    own: Sequence[Filter] = ()


def choose_filters(
    settings: Generation,
    features: Features | None,
    model: CachedModel | None = None,
    checks: Checks | None = None,
) -> Filters:
    """`model` is the settings' filter model."""
    if settings.needs_features and not features:
        raise InputError(f"{list_some(settings.rule_names)}: this run has no features to check by")
    category = features.vocabulary.category if features else categorize
    by_rule: list[Filter] = [
        rules.FeatureFilter(name, features)
        if features and name not in BY_TEXT
        else rules.TextFilter(name, category)
        for name in settings.rule_names
    ]
    last = [ModelFilter(model)] if model else []
    theirs = [
        *map(user_code.describe_behaviour, settings.own_filters),
        *(one.model.fingerprint for one in last),
    ]
    seen_by = features.fingerprint if features and settings.needs_features else None
    own = list(map(_OwnFilter, settings.own_filters))
    batched: list[Filter] = [*own, *last]
    fingerprint = storage.fingerprint(formats.spell_stages(STAGE_VERSIONS), seen_by, *theirs)
    if not checks:
        return Filters(by_rule, batched, fingerprint)
    # A chat writer proposes many pairs at once, and need not answer a question that fails.
    (by_rule if settings.chat_writer else batched)[:0] = checks.of_questions
    fingerprint = storage.fingerprint(fingerprint, checks.checker.fingerprint)
    batched.append(checks.checker)
    return Filters(by_rule, batched, fingerprint, checks.of_questions, checks.checker, own)


@dataclasses.dataclass(frozen=True)
class _OwnFilter:
    """Checks what a user's filter returns. It runs on one host, so that all get the same."""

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
