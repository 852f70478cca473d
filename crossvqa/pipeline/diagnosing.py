"""`diagnose`: any model over a run's grid, or over the sources' own questions."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import paths
from crossvqa.data.example import Example
from crossvqa.data.sources import check_name, read_source
from crossvqa.data.splits import id_number
from crossvqa.errors import InputError, some
from crossvqa.evaluation import outside, remembering
from crossvqa.evaluation.diagnosis import diagnosis
from crossvqa.evaluation.exam import Exam, Predictions, answers_by_id
from crossvqa.evaluation.marking import Marking
from crossvqa.evaluation.scoring import PICTURE, read_predictions
from crossvqa.metrics.accuracy import check_rule
from crossvqa.paths import Path, PathLike
from crossvqa.pipeline import results
from crossvqa.pipeline.finished import FinishedRun
from crossvqa.pipeline.inputs import NamedPaths, each_path


def diagnose(
    run: PathLike | None = None,
    *,
    model: str | None = None,
    predictions: PathLike | None = None,
    sources: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    home: str | None = None,
    name: str | None = None,
    rule: str = "normalized",
    max_pictures: int | None = None,
    interval: float | None = None,
    prompt: str | None = None,
    base_url: str | None = None,
    processor: Mapping[str, Any] | None = None,
    concurrency: int = 8,
    timeout: float = 60,
    retries: int = 4,
    refresh: bool = False,
    twins: bool = True,
) -> dict[str, Any]:
    """Says how much of a model's drop on each source is the pictures, and how much the questions.

    Args:
        run: A finished run. The result is stored there, as `results/<name>.json`.
        model: A model of the run, a model folder, `hf:NAME`, `openai:NAME` or `py:MODULE:FUNCTION`.
        predictions: A file of them, or a folder of files, in place of `model`.
        sources, columns: In place of `run`, for the drop on the sources' own questions alone.
        home: The source that the model was trained on. With `sources`, the first by default.
        name: The result's. By default it follows the model's or the file's.
        rule: As for `score`.
        max_pictures: Asks about only so many of each source's pictures.
        interval: Counts the reviews that would narrow each accuracy to so many points either way.
        prompt: One for the whole grid, with `{question}` in it.
        base_url, concurrency, timeout, retries: For an endpoint. The timeout is in seconds.
        processor: Arguments for a Hugging Face model's processor.
        refresh: Forgets the model's earlier answers.
        twins: False saves asking an outside model the yes/no twins that measure consistency.

    Returns:
        The keys that docs/diagnosis.md lists.
    """
    if bool(run) == bool(sources) or bool(model) == bool(predictions):
        raise InputError("give either a run or --source, and either --model or --predictions")
    if any(value is not None and value <= 0 for value in (max_pictures, interval)):
        raise InputError("--max_pictures and --interval must be above 0")
    check_rule(rule)
    asking = outside.Asking(prompt, base_url, processor, concurrency, timeout, retries)
    finished = FinishedRun(run) if run else None
    whole = finished.exam if finished else _real_exam(sources or {}, columns)
    exam = whole.limited(max_pictures)
    spec = model or f"file:{paths.as_path(predictions or '').stem}"
    name = _checked_name(name or re.sub(r"[^\w.-]+", "_", re.split("[:/]", spec.rstrip("/"))[-1]))
    if finished:
        _check_free(finished, name, spec)
    if finished and model and model.partition(":")[0] not in outside.KINDS:
        answers, trained_on = _ask_own(finished, model, exam)
        home = _checked_home(home or trained_on, exam)
    else:
        home = _checked_home(home or next(iter(sources or ()), None), exam)
        if predictions:
            answers = _read(paths.as_path(predictions), whole, exam)
        else:
            cache = finished.results_folder / "_answers" if finished else _user_cache()
            answerer = remembering.Remembering(spec, asking, cache, refresh)
            answers = answers_by_id(exam.items, answerer)
            if not any(answer is not None for answer in answers.values()):
                raise InputError(f"{spec} answered no question")
            twinned = Marking(exam, answers, rule).twins_to_ask() if twins else []
            answers = {**answers, **answers_by_id(twinned, answerer)}
    if not finished:
        return diagnosis(Marking(exam, answers, rule), name, spec, home, {})
    sitting = results.Sitting(name, spec, home, answers, rule, max_pictures)
    result = results.diagnosed(finished, sitting, results.stored_sittings(finished), interval)
    results.save(finished, sitting, result)
    return result


def _ask_own(run: FinishedRun, model: str, exam: Exam) -> tuple[Predictions, str | None]:
    """Returns the predictions, and the source that the model was trained on, if just one."""
    folder = run.folder / "models" / model
    if not folder.exists() and not (folder := paths.as_path(model)).exists():
        own = [found.name for found in paths.matching(run.folder / "models", "[!_]*")]
        raise InputError(
            f"{model!r} names no model; write one of {some(own)}, a model's folder, hf:NAME, "
            "openai:NAME or py:MODULE:FUNCTION"
        )
    from crossvqa.pipeline import own_models
    from crossvqa.pipeline.trained import TrainedModels
    from crossvqa.training.saved_model import SavedModel

    saved, (models, _) = SavedModel(folder), TrainedModels.of_run(run.folder, (), (), ())
    first, *more = saved.manifest["sources"]
    return own_models.predict(saved, exam, run.data, models.recipe), None if more else first


def _read(file: Path, whole: Exam, exam: Exam) -> Predictions:
    """A question goes by its id, or by what an export or its own source calls it."""
    generated = {item.id for items in whole.kept.values() for item in items}
    generated |= {item.id for items in whole.unfiltered.values() for item in items}
    real = [item for items in whole.real.values() for item in items]
    others = [(item.id.partition("/")[2], item.id) for item in real]
    others += [(PICTURE + item.query.image_id, item.id) for item in real]
    others += [(str(id_number(key)), key) for key in generated]
    others += [(PICTURE + key + suffix, key) for key in generated for suffix in (".jpg", ".png")]
    uses = Counter(alias for alias, _ in others)
    ids = {alias: key for alias, key in others if uses[alias] == 1}
    ids |= {item.id: item.id for item in whole.items}
    ids |= {twin.id: twin.id for both in whole.twins.values() for twin in both}
    answers = read_predictions(file, ids, may_fail=True)
    if unknown := sorted(answers.keys() - ids.values()):
        raise InputError(
            f"{file}: no one question is called {some(unknown)}. A source's own is SOURCE/ID"
        )
    begun = [items for items in exam.real.values() if any(item.id in answers for item in items)]
    needed = [*exam.kept.values(), *begun] if exam.kept else exam.real.values()
    if missing := [item.id for items in needed for item in items if item.id not in answers]:
        raise InputError(f"{file}: no prediction for {some(missing)}. A failed one can be null")
    return answers


def _real_exam(sources: NamedPaths, columns: Mapping[str, str] | None) -> Exam:
    exam = Exam.of([], {name: _test_part(name, given, columns) for name, given in sources.items()})
    if empty := [name for name in sources if name not in exam.real]:
        raise InputError(f"{some(empty)}: no held-out question has both a picture and an answer")
    return exam


def _test_part(
    name: str, given: PathLike | Sequence[PathLike], columns: Mapping[str, str] | None
) -> list[Example]:
    """Nothing is trained here, so a question that names no part is asked too."""
    check_name(name)
    examples = read_source(each_path(given), columns, default_part="val")
    return [example for example in examples if example.part != "train" and example.image_path]


def _checked_home(home: str | None, exam: Exam) -> str:
    known = dict.fromkeys([*(name for cell in exam.kept for name in cell), *exam.real])
    if home not in known:
        raise InputError(
            f"--home must name the source that the model was trained on: one of {some(known, 20)}"
        )
    return str(home)


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a result; give --name of letters, digits and _.-")
    return name


def _check_free(run: FinishedRun, name: str, spec: str) -> None:
    if (earlier := run.results().get(name, {}).get("model", spec)) != spec:
        raise InputError(f"{name} is already the result of {earlier}; give another --name")


def _user_cache() -> Path:
    return paths.as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "crossvqa" / "answers"
