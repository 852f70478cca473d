"""Gets a finished run's questions answered by the model that a user names."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from crossvqa.chat import specs
from crossvqa.chat.cache import CachedModel
from crossvqa.chat.costs import Cost
from crossvqa.chat.interface import REPLY_TOKENS, ChatSettings, Reply, explain_failure
from crossvqa.chat.queries import ModelUnderTest
from crossvqa.diagnosis import judging
from crossvqa.diagnosis.altered import ALTERED, Alteration, ask_again, plan_alterations
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet, answers_by_id
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError, list_some
from crossvqa.preparation.featurizing import IMPORTED
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.generated import GeneratedFolder
from crossvqa.runs.results import StoredAnswers
from crossvqa.runtime import hosts, hub, paths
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


def ask_outside(
    answerer: ModelUnderTest, unanswered: StoredAnswers, asked: QuestionSet, twins: bool
) -> StoredAnswers:
    answers = answers_by_id(asked.items, answerer)
    replies = {item.id: answerer.replies[item.query] for item in asked.items}
    if all(reply.failure for reply in replies.values()):
        answerer.model.finish()  # Whoever mends the model must not get these again.
        reasons = (
            explain_failure(*_explain(reply))
            for reply in replies.values()
            if reply.failure != "not_asked"
        )
        raise InputError(
            f"{unanswered.model} answered no question: {next(reasons, 'none is there')}"
        )
    twinned = Scores(asked, answers, unanswered.given_rule).twins_to_ask() if twins else []
    return dataclasses.replace(
        unanswered,
        predictions=answers | answers_by_id(twinned, answerer),
        causes={key: _explain(reply) for key, reply in replies.items() if reply.failure},
        downloads=hub.list_downloads(answerer.model.name),
        tokens=answerer.count_tokens(),
    )


def ask_outside_again(
    answerer: ModelUnderTest, stored: StoredAnswers, asked: QuestionSet, sampler: Sampler
) -> StoredAnswers:
    """Adds its answers about altered images, where a drop needs them."""
    planned = _plan_outside(sampler, asked, stored.home)
    found = _ask_again(stored, planned, asked, lambda items: answerer([i.query for i in items]))
    causes = {
        f"{query.question!r} about the altered {Path(query.image_id).name}": _explain(reply)
        for query, reply in answerer.replies.items()
        if reply.failure and query.image_source == ALTERED
    }
    tokens = answerer.count_tokens()
    return dataclasses.replace(found, tokens=tokens, causes={**stored.causes, **causes})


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


def _explain(reply: Reply) -> tuple[str, str]:
    return str(reply.failure), reply.cause or reply.text


def _plan_outside(sampler: Sampler, asked: QuestionSet, home: str) -> dict[str, Alteration]:
    return plan_alterations(sampler, asked, home, paths.find_user_cache() / "altered")


def _ask_again(
    stored: StoredAnswers,
    planned: Mapping[str, Alteration],
    asked: QuestionSet,
    ask: Callable[[Sequence[Item]], Sequence[str | None]],
) -> StoredAnswers:
    said = {source: vars(ask_again(one, asked, ask)) for source, one in planned.items()}
    return dataclasses.replace(stored, altered=said)


def calls_needed(
    answerer: ModelUnderTest | None,
    asked: QuestionSet,
    home: str,
    sampler: Sampler,
    twins: bool,
    is_judged: bool,
) -> dict[str, Any]:
    """The keys of a dry run, but for `model`. What is cached does not count."""
    both = [twin.query for item in asked.items if twins for twin in asked.twins.get(item.id, ())]
    new = answerer.list_uncached([item.query for item in asked.items]) if answerer else []
    planned = _plan_outside(sampler, asked, home) if answerer else {}
    altered = [item.query for one in planned.values() for _, item in one.list_items(asked)]
    new += (again := answerer.list_uncached(altered) if answerer else [])
    cost = Cost(answerer.model.settings if answerer else ChatSettings())
    cost.add_each(new)
    is_local = answerer and answerer.model.can_continue
    limit = cost.settings.max_tokens or (REPLY_TOKENS if is_local else None)
    return {
        "questions": len(asked.items) + len(altered),
        "calls": cost.calls,
        "altered_calls": len(again),
        "prompt_tokens": cost.read,
        "max_completion_tokens": limit and limit * len(new),
        "max_twin_calls": len(answerer.list_uncached(both)) if answerer else 0,
        "max_judge_calls": len(asked.items) + len(altered) if is_judged else 0,
    }


def with_verdicts(stored: StoredAnswers, scores: Scores, judge: CachedModel) -> StoredAnswers:
    """The judge also sees the reviewed questions against their corrected answers."""
    asked, truth = scores.question_set, scores.truth
    reviewed = [dataclasses.replace(i, answers=truth[i.id]) for i in asked.items if truth.get(i.id)]
    cases = scores.replies([*asked.items, *reviewed])
    by_id = {item.id: item for item in asked.items}
    for answers in (own for one in stored.altered.values() for own in one["answers"].values()):
        cases += [(reply, by_id[key].question()) for key, reply in answers.items() if reply]
    said, about = judging.judged(judge, cases, scores.rule)
    return dataclasses.replace(stored, judge=about, judge_verdicts=said)


def open_own(run: FinishedRun, model: str) -> OwnModel:
    if not (trained := run.origin if isinstance(run, GeneratedFolder) else run):
        raise InputError(
            f"{run.folder}: the run that wrote it is not known, or has moved, so its models cannot "
            f"be used; repeat `crossvqa generate`, or write {specs.SPECS}"
        )
    folder = trained.folder / "models" / model
    if not folder.exists() and not (folder := paths.as_path(model)).exists():
        own = [found.name for found in paths.list_matching(trained.folder / "models", "[!_]*")]
        raise InputError(
            f"{model!r} names no model; write one of {list_some([*own, 'a model folder'], 20)}, "
            f"{specs.SPECS}"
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
