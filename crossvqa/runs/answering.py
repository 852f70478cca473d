"""Gets a finished run's questions answered by the model that a user names."""

from crossvqa.answerers import chat
from crossvqa.answerers.cache import CachedAnswerer
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.errors import InputError, first_few
from crossvqa.evaluation.question_set import Predictions, QuestionSet
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths


def is_outside(spec: str) -> bool:
    return spec.partition(":")[0] in chat.KINDS


def outside_answerer(
    run: FinishedRun | None, spec: Spec, settings: ChatSettings, refresh: bool = False
) -> CachedAnswerer:
    cache = run.results_folder / "_answers" if run else paths.user_cache() / "answers"
    return CachedAnswerer(spec, settings, cache, refresh)


def ask_own(
    run: FinishedRun, model: str, question_set: QuestionSet
) -> tuple[Predictions, str | None]:
    """Returns the predictions, and the source that the model was trained on, if just one."""
    folder = run.folder / "models" / model
    if not folder.exists() and not (folder := paths.as_path(model)).exists():
        own = [found.name for found in paths.matching(run.folder / "models", "[!_]*")]
        raise InputError(
            f"{model!r} names no model; write one of {first_few([*own, 'a model folder'], 20)}, "
            f"{chat.SPECS}"
        )
    from crossvqa.runs import own_models
    from crossvqa.runs.trained import recipe_of
    from crossvqa.training.saved_model import SavedModel

    saved, recipe = SavedModel(folder), recipe_of(run)
    first, *more = saved.manifest["sources"]
    return own_models.predict(saved, question_set, run.data, recipe), None if more else first
