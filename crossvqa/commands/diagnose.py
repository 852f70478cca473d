"""`diagnose`: any model over a run's grid, or over the sources' own questions."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.commands import result_types
from crossvqa.data.example import Example
from crossvqa.data.sources import check_name, read_source
from crossvqa.errors import InputError, first_few
from crossvqa.evaluation.diagnosis import diagnosis
from crossvqa.evaluation.grid_predictions import read_for_grid
from crossvqa.evaluation.question_set import QuestionSet, answers_by_id
from crossvqa.evaluation.scores import Scores
from crossvqa.metrics.accuracy import check_rule
from crossvqa.preparation.inputs import NamedPaths, each_path
from crossvqa.runs import answering, results
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, released
from crossvqa.runtime.paths import PathLike


@released.keeps_old_names
def diagnose(
    run: PathLike | None = None,
    *,
    model: Spec | PathLike | None = None,
    predictions: PathLike | None = None,
    sources: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    home: str | None = None,
    name: str | None = None,
    rule: str = "normalized",
    max_images: int | None = None,
    interval: float | None = None,
    prompt: str | None = None,
    base_url: str | None = None,
    processor: Mapping[str, Any] | None = None,
    concurrency: int = 8,
    timeout: float = 60,
    retries: int = 4,
    refresh: bool = False,
    twins: bool = True,
) -> result_types.Diagnosis:
    """Says how much of a model's drop on each source is the images, and how much the questions.

    Args:
        run: A finished run. The result is stored there, as `results/<name>.json`.
        model: A model of the run, a model folder, `flax:NAME`, `hf:NAME`, `openai:NAME` or
            `py:MODULE:FUNCTION`; or an `Answerer` or a `ChatModel` itself.
        predictions: A file of them, or a folder of files, in place of `model`.
        sources, columns: In place of `run`, for the drop on the sources' own questions alone.
        home: The source that the model was trained on. With `sources`, the first by default.
        name: The result's. By default it follows the model's or the file's.
        rule: As for `score`.
        max_images: Asks about only so many of each source's images.
        interval: Counts the reviews that would narrow each accuracy to so many points either way.
        prompt: One for the whole grid, with `{question}` in it.
        base_url, concurrency, timeout, retries: For an endpoint. The timeout is in seconds.
        processor: Arguments for the processor of a `flax:` or `hf:` model.
        refresh: Forgets the model's earlier answers.
        twins: False saves asking an outside model the yes/no twins that measure consistency.

    Returns:
        The keys that docs/diagnosis.md lists.
    """
    if bool(run) == bool(sources) or (model not in (None, "")) == bool(predictions):
        raise InputError("give either a run or --source, and either --model or --predictions")
    if any(value is not None and value <= 0 for value in (max_images, interval)):
        raise InputError("--max_images and --interval must be above 0")
    check_rule(rule)
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    settings = ChatSettings(prompt, base_url, processor, concurrency, timeout, retries)
    finished = FinishedRun(run) if run else None
    whole = finished.question_set if finished else _real_questions(sources or {}, columns)
    question_set = whole.limited(max_images)
    spec = f"file:{paths.as_path(predictions).stem}" if predictions else chat.spec_text(model or "")
    downloads: set[str] = set()
    name = _checked_name(name or re.sub(r"[^\w.-]+", "_", re.split("[:/]", spec.rstrip("/"))[-1]))
    if finished:
        _check_free(finished, name, spec)
    if finished and not predictions and not answering.is_outside(spec):
        answers, trained_on = answering.ask_own(finished, spec, question_set)
        home = _checked_home(home or trained_on, question_set)
    else:
        home = _checked_home(home or next(iter(sources or ()), None), question_set)
        if predictions:
            answers = read_for_grid(paths.as_path(predictions), whole, question_set)
        else:
            answerer = answering.outside_answerer(finished, model or spec, settings, refresh)
            answers = answers_by_id(question_set.items, answerer)
            if not any(answer is not None for answer in answers.values()):
                raise InputError(f"{spec} answered no question")
            twinned = Scores(question_set, answers, rule).twins_to_ask() if twins else []
            answers = {**answers, **answers_by_id(twinned, answerer)}
            downloads = answerer.downloads
    if not finished:
        result = diagnosis(Scores(question_set, answers, rule), name, spec, home, {})
        return cast(result_types.Diagnosis, result | {"downloads": sorted(downloads)})
    stored = results.StoredAnswers(name, spec, home, answers, rule, max_images, sorted(downloads))
    result = results.diagnosed(finished, stored, results.current_answers(finished), interval)
    results.save(finished, stored, result)
    return cast(result_types.Diagnosis, result)


def _real_questions(sources: NamedPaths, columns: Mapping[str, str] | None) -> QuestionSet:
    question_set = QuestionSet.of(
        [], {name: _test_part(name, given, columns) for name, given in sources.items()}
    )
    if empty := [name for name in sources if name not in question_set.real]:
        raise InputError(
            f"{first_few(empty)}: no held-out question has both an image and an answer"
        )
    return question_set


def _test_part(
    name: str, given: PathLike | Sequence[PathLike], columns: Mapping[str, str] | None
) -> list[Example]:
    """Nothing is trained here, so a question that names no part is asked too."""
    check_name(name)
    examples = read_source(each_path(given), columns, default_part="val")
    return [example for example in examples if example.part != "train" and example.image_path]


def _checked_home(home: str | None, question_set: QuestionSet) -> str:
    known = dict.fromkeys(
        [*(name for cell in question_set.kept for name in cell), *question_set.real]
    )
    if home not in known:
        raise InputError(
            "--home must name the source that the model was trained on: "
            f"one of {first_few(known, 20)}"
        )
    return str(home)


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a result; give --name of letters, digits and _.-")
    return name


def _check_free(run: FinishedRun, name: str, spec: str) -> None:
    if (earlier := run.results().get(name, {}).get("model", spec)) != spec:
        raise InputError(f"{name} is already the result of {earlier}; give another --name")
