"""Gets a finished run's questions answered by the model that a user names."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from crossvqa.answerers import chat, estimate
from crossvqa.answerers.cache import CachedAnswerer
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.answerers.outcomes import explained
from crossvqa.diagnosis import judging, verdicts
from crossvqa.diagnosis.altered import ALTERED, Alteration, ask_again, plan_alterations
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet, answers_by_id
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError, first_few
from crossvqa.preparation.featurizing import IMPORTED
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.generated import GeneratedFolder
from crossvqa.runs.results import StoredAnswers
from crossvqa.runtime import hosts, paths
from crossvqa.runtime.paths import Path

if TYPE_CHECKING:
    from crossvqa.config.recipe import Recipe
    from crossvqa.training.saved_model import SavedModel


class OwnModel(NamedTuple):
    """One of our checkpoints, with the recipe of its run."""

    saved: "SavedModel"
    recipe: "Recipe"

    @property
    def home(self) -> str | None:
        """The source that it was trained on, if just one."""
        first, *more = self.saved.manifest["sources"]
        return None if more else first


def is_outside(spec: str) -> bool:
    return spec.partition(":")[0] in chat.KINDS


def outside_answerer(
    run: Path | None, spec: Spec, settings: ChatSettings, refresh: bool = False
) -> CachedAnswerer:
    cache = run / "results" / "_answers" if run else paths.user_cache() / "answers"
    return CachedAnswerer(spec, settings, cache, refresh)


def ask_outside(
    answerer: CachedAnswerer, unanswered: StoredAnswers, asked: QuestionSet, twins: bool
) -> StoredAnswers:
    answers = answers_by_id(asked.items, answerer)
    outcomes = {item.id: answerer.outcomes[item.query] for item in asked.items}
    if all(outcome.failure for outcome in outcomes.values()):
        reasons = (explained(str(one.failure), one.text) for one in outcomes.values())
        raise InputError(
            f"{unanswered.model} answered no question: {next(reasons, 'none is there')}"
        )
    twinned = Scores(asked, answers, unanswered.given_rule).twins_to_ask() if twins else []
    return dataclasses.replace(
        unanswered,
        predictions=answers | answers_by_id(twinned, answerer),
        causes={key: (one.failure, one.text) for key, one in outcomes.items() if one.failure},
        downloads=sorted(answerer.downloads),
        tokens=answerer.tokens,
    )


def ask_outside_again(
    answerer: CachedAnswerer, stored: StoredAnswers, asked: QuestionSet, sampler: Sampler
) -> StoredAnswers:
    """Adds its answers about altered images, where a drop needs them."""
    planned = _plan_outside(sampler, asked, stored.home)
    found = _ask_again(stored, planned, asked, lambda items: answerer([i.query for i in items]))
    causes = {
        f"{query.question!r} about {query.image_path}": (one.failure, one.text)
        for query, one in answerer.outcomes.items()
        if one.failure and query.image_source == ALTERED
    }
    return dataclasses.replace(found, tokens=answerer.tokens, causes={**stored.causes, **causes})


def ask_own_again(
    run: FinishedRun, own: OwnModel, stored: StoredAnswers, asked: QuestionSet, sampler: Sampler
) -> StoredAnswers:
    """As `ask_outside_again`. All hosts read the images, so they are kept in the run."""
    from crossvqa.runs.own_models import answer_from_files

    if any((s.manifest["featurizer"] or {}).get("type") == IMPORTED for s in run.sources.values()):
        return stored  # Nothing here could make such features of an altered image.
    folder = run.results_folder / "_altered"

    @hosts.on_lead
    def plan() -> dict[str, Any]:
        found = plan_alterations(sampler, asked, stored.home, folder)
        return {source: vars(alteration) for source, alteration in found.items()}

    planned = {source: Alteration(**fields) for source, fields in plan().items()}
    ask = functools.partial(answer_from_files, own.saved, folder / "features", own.recipe)
    return _ask_again(stored, planned, asked, ask)


def _plan_outside(sampler: Sampler, asked: QuestionSet, home: str) -> dict[str, Alteration]:
    return plan_alterations(sampler, asked, home, paths.user_cache() / "altered")


def _ask_again(
    stored: StoredAnswers,
    planned: Mapping[str, Alteration],
    asked: QuestionSet,
    ask: Callable[[Sequence[Item]], Sequence[str | None]],
) -> StoredAnswers:
    said = {source: vars(ask_again(one, asked, ask)) for source, one in planned.items()}
    return dataclasses.replace(stored, altered=said)


def calls_needed(
    answerer: CachedAnswerer | None,
    asked: QuestionSet,
    home: str,
    sampler: Sampler,
    twins: bool,
    is_judged: bool,
) -> dict[str, Any]:
    """The keys of a dry run, but for `model`. What is cached does not count."""
    both = [twin.query for item in asked.items if twins for twin in asked.twins.get(item.id, ())]
    new = answerer.unasked([item.query for item in asked.items]) if answerer else []
    planned = _plan_outside(sampler, asked, home) if answerer else {}
    altered = [item.query for one in planned.values() for _, item in one.list_items(asked)]
    new += (again := answerer.unasked(altered) if answerer else [])
    settings = answerer.settings if answerer else ChatSettings()
    return {
        "questions": len(asked.items) + len(altered),
        "calls": len(new),
        "altered_calls": len(again),
        "prompt_tokens": estimate.prompt_tokens(new, settings),
        "max_completion_tokens": settings.max_tokens and settings.max_tokens * len(new),
        "max_twin_calls": len(answerer.unasked(both)) if answerer else 0,
        "max_judge_calls": len(asked.items) + len(altered) if is_judged else 0,
    }


def with_verdicts(
    run: FinishedRun | None, stored: StoredAnswers, scores: Scores, spec: Spec, how: ChatSettings
) -> StoredAnswers:
    """The judge also sees the reviewed questions against their corrected answers."""
    asked, truth = scores.question_set, scores.truth
    reviewed = [dataclasses.replace(i, answers=truth[i.id]) for i in asked.items if truth.get(i.id)]
    cache = (run.results_folder if run else paths.user_cache()) / verdicts.FOLDER
    cases = scores.replies([*asked.items, *reviewed])
    by_id = {item.id: item for item in asked.items}
    for answers in (own for one in stored.altered.values() for own in one["answers"].values()):
        cases += [(reply, by_id[key].question()) for key, reply in answers.items() if reply]
    said, about = judging.judged(spec, how, cache, cases, scores.rule)
    return dataclasses.replace(stored, judge=about, judge_verdicts=said)


def open_own(run: FinishedRun, model: str) -> OwnModel:
    if not (trained := run.origin if isinstance(run, GeneratedFolder) else run):
        raise InputError(
            f"{run.folder}: the run that wrote it is not known, or has moved, so its models cannot "
            f"be used; repeat `crossvqa generate`, or write {chat.SPECS}"
        )
    folder = trained.folder / "models" / model
    if not folder.exists() and not (folder := paths.as_path(model)).exists():
        own = [found.name for found in paths.matching(trained.folder / "models", "[!_]*")]
        raise InputError(
            f"{model!r} names no model; write one of {first_few([*own, 'a model folder'], 20)}, "
            f"{chat.SPECS}"
        )
    from crossvqa.runs.own_models import check_answers
    from crossvqa.runs.trained import recipe_of
    from crossvqa.training.saved_model import SavedModel

    check_answers(saved := SavedModel(folder))
    return OwnModel(saved, recipe_of(trained))


def ask_own(run: FinishedRun, own: OwnModel, question_set: QuestionSet) -> Predictions:
    from crossvqa.runs import own_models

    if isinstance(run, GeneratedFolder):
        return own_models.predict_on_new_images(own.saved, question_set, run, own.recipe)
    return own_models.predict(own.saved, question_set, run.data, own.recipe)
