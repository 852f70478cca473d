"""Gets a finished run's questions answered by the model that a user names."""

import dataclasses
from typing import Any

from crossvqa.answerers import chat, estimate
from crossvqa.answerers.cache import CachedAnswerer
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.answerers.outcomes import explained
from crossvqa.diagnosis import judging, verdicts
from crossvqa.diagnosis.question_set import Predictions, QuestionSet, answers_by_id
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError, first_few
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.generated import GeneratedFolder
from crossvqa.runs.results import StoredAnswers
from crossvqa.runtime import paths


def is_outside(spec: str) -> bool:
    return spec.partition(":")[0] in chat.KINDS


def outside_answerer(
    run: FinishedRun | None, spec: Spec, settings: ChatSettings, refresh: bool = False
) -> CachedAnswerer:
    cache = run.results_folder / "_answers" if run else paths.user_cache() / "answers"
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


def calls_needed(
    answerer: CachedAnswerer | None, asked: QuestionSet, twins: bool, is_judged: bool
) -> dict[str, Any]:
    """The keys of a dry run, but for `model`. What is cached does not count."""
    both = [twin.query for item in asked.items if twins for twin in asked.twins.get(item.id, ())]
    new = answerer.unasked([item.query for item in asked.items]) if answerer else []
    settings = answerer.settings if answerer else ChatSettings()
    return {
        "questions": len(asked.items),
        "calls": len(new),
        "prompt_tokens": estimate.prompt_tokens(new, settings),
        "max_completion_tokens": settings.max_tokens and settings.max_tokens * len(new),
        "max_twin_calls": len(answerer.unasked(both)) if answerer else 0,
        "max_judge_calls": len(asked.items) * is_judged,
    }


def with_verdicts(
    run: FinishedRun | None, stored: StoredAnswers, scores: Scores, spec: Spec, how: ChatSettings
) -> StoredAnswers:
    """The judge also sees the reviewed questions against their corrected answers."""
    asked, truth = scores.question_set, scores.truth
    reviewed = [dataclasses.replace(i, answers=truth[i.id]) for i in asked.items if truth.get(i.id)]
    cache = (run.results_folder if run else paths.user_cache()) / verdicts.FOLDER
    cases = scores.replies([*asked.items, *reviewed])
    said, about = judging.judged(spec, how, cache, cases, scores.rule)
    return dataclasses.replace(stored, judge=about, judge_verdicts=said)


def ask_own(
    run: FinishedRun, model: str, question_set: QuestionSet
) -> tuple[Predictions, str | None]:
    """Returns the predictions, and the source that the model was trained on, if just one."""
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
    from crossvqa.runs import own_models
    from crossvqa.runs.trained import recipe_of
    from crossvqa.training.saved_model import SavedModel

    saved, recipe = SavedModel(folder), recipe_of(trained)
    first, *more = saved.manifest["sources"]
    if isinstance(run, GeneratedFolder):
        answers = own_models.predict_on_new_images(saved, question_set, run, recipe)
    else:
        answers = own_models.predict(saved, question_set, run.data, recipe)
    return answers, None if more else first
