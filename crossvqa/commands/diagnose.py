"""`diagnose`: any model over a run's grid, or over the sources' own questions."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any, cast

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.commands import result_types
from crossvqa.data.sources import check_name, read_source
from crossvqa.diagnosis import left_out, wordiness
from crossvqa.diagnosis.grid_predictions import read_for_grid
from crossvqa.diagnosis.prediction_files import of_source
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.errors import InputError, first_few
from crossvqa.metrics.rules import check_rule
from crossvqa.preparation.inputs import NamedPaths, each_path, warn_of_missing
from crossvqa.runs import answering, result_names, results
from crossvqa.runs.generated import open_run
from crossvqa.runtime import paths, released
from crossvqa.runtime.paths import Path, PathLike

_log = logging.getLogger(__name__)


@released.keeps_old_names
def diagnose(
    run: PathLike | None = None,
    *,
    model: Spec | PathLike | None = None,
    predictions: PathLike | None = None,
    sources: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    home: str | None = None,
    name: str | None = None,
    rule: str | None = None,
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
    source_rules: Mapping[str, str] | None = None,
    judge: Spec | None = None,
    judge_url: str | None = None,
    max_tokens: int | None = None,
    system: str | None = None,
    extra_body: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> result_types.Diagnosis:
    """Says how much of a model's drop on each source is the images, and how much the questions.

    Args:
        run: A finished run, or what `generate` wrote. It keeps the result in `results/`.
        model: A model of the run, a model folder, `flax:NAME`, `hf:NAME`, `openai:NAME` or
            `py:MODULE:FUNCTION`; or an `Answerer` or a `ChatModel` itself.
        predictions: A file of them, or a folder of files, in place of `model`.
        sources: In place of `run`, for the drop on the sources' own questions alone.
        columns, encoding: As for `score`.
        home: The source that the model was trained on. With `sources`, the first by default.
        name: The result's. By default it follows the model's or the file's.
        rule: As for `score`. By default `chat`, if the replies are wrapped or wordy.
        max_images: Asks about only so many of each source's images.
        interval: Counts the reviews that would narrow each accuracy to so many points either way.
        prompt: One for the whole grid, with `{question}` in it.
        base_url, concurrency, timeout, retries: For an endpoint. The timeout is in seconds.
        processor: Arguments for the processor of a `flax:` or `hf:` model.
        refresh: Forgets the model's earlier answers.
        twins: False saves asking an outside model the yes/no twins that measure consistency.
        source_rules: By source, the rule for its own questions and for the splits in its style.
        judge, judge_url: As for `score`. The address is `base_url` by default.
        max_tokens: The longest reply. By default 64 for a local model, and an endpoint's own.
        system: A system prompt.
        extra_body: More fields for an endpoint's requests, such as `reasoning_effort`.
        dry_run: Only counts the calls and tokens that asking would take, as a `DryRun`.

    Returns:
        The keys that docs/diagnosis.md lists.
    """
    if bool(run) == bool(sources) or (model not in (None, "")) == bool(predictions):
        raise InputError("give either a run or --source, and either --model or --predictions")
    if any(value is not None and value <= 0 for value in (max_images, interval)):
        raise InputError("--max_images and --interval must be above 0")
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    limits: dict[str, Any] = {"concurrency": concurrency, "timeout": timeout, "retries": retries}
    settings = ChatSettings(
        prompt,
        base_url,
        processor,
        max_tokens=max_tokens,
        system=system,
        extra_body=extra_body,
        **limits,
    )
    finished = open_run(run) if run else None
    file = paths.as_path(predictions) if predictions else None
    whole = (
        finished.question_set
        if finished
        else _real_questions(sources or {}, of_source(columns), encoding, file)
    )
    asked = _with_rules(whole.limited(max_images), rule, source_rules or {})
    spec = f"file:{file.stem}" if file else chat.spec_text(model or "")
    stored = results.StoredAnswers(
        result_names.checked(name or result_names.default_name(spec)),
        *(spec, "", {}, rule, max_images, dict(source_rules or {})),
        origin=result_names.origin_of(file, base_url if spec.startswith("openai:") else None),
    )
    if finished and not file:  # A taken name is refused before a model is asked.
        result_names.free_name(stored, finished.results(), None, bool(name))
    is_own, answerer = finished and not predictions and not answering.is_outside(spec), None
    if not is_own:
        home = _checked_home(home or next(iter(sources or ()), None), asked)
        if not predictions:
            answerer = answering.outside_answerer(finished, model or spec, settings, refresh)
    if dry_run:
        calls = answering.calls_needed(answerer, asked, twins, bool(judge))
        return cast(result_types.Diagnosis, {"model": spec, **calls})
    if answerer:
        stored = answering.ask_outside(answerer, stored, asked, twins)
    elif file:
        answers = read_for_grid(file, whole, asked, columns, encoding)
        stored = dataclasses.replace(stored, predictions=answers)
    elif finished:
        answers, trained_on = answering.ask_own(finished, spec, asked)
        stored, home = dataclasses.replace(stored, predictions=answers), home or trained_on
    stored = dataclasses.replace(stored, home=_checked_home(home, asked))
    if finished:
        free = result_names.free_name(stored, finished.results(), file, bool(name))
        stored = dataclasses.replace(stored, name=free)
    truth, others = (finished.truth, results.current_answers(finished)) if finished else ({}, {})
    if judge:
        judging = ChatSettings(base_url=judge_url or base_url, **limits)
        stored = answering.with_verdicts(
            finished, stored, stored.scores(whole, truth), judge, judging
        )
    result = results.diagnosed(whole, truth, stored, others, interval)
    if finished and result_names.is_smaller(stored, others.get(stored.name)):
        _log.warning("Not stored, since %s has a result on more images; give a --name", stored.name)
    elif finished:
        results.save(finished, stored, result)
        _log.info("Stored the result as %s", stored.name)
    return cast(result_types.Diagnosis, result)


def _with_rules(asked: QuestionSet, rule: str | None, by_source: Mapping[str, str]) -> QuestionSet:
    """Any fault in the rules shows here, before a model is asked."""
    for one in (rule, *by_source.values()):
        check_rule(one)
    known = dict.fromkeys([*(style for _, style in asked.kept), *asked.real])
    if unknown := [name for name in by_source if name not in known]:
        raise InputError(
            f"--source_rule names {unknown[0]}; those with questions are {first_few(known, 20)}"
        )
    wordiness.rules_used([item.question() for item in asked.items], rule)
    return asked.with_rules(by_source)


def _real_questions(
    sources: NamedPaths, columns: Mapping[str, str], encoding: str | None, predictions: Path | None
) -> QuestionSet:
    """Nothing is trained here, so a question that names no part is asked too."""
    real, others = {}, dict[str, dict[str, int]]()
    apart = [predictions] if predictions else []
    for name, given in sources.items():
        check_name(name)
        read = read_source(
            each_path(given), columns, default_part="val", encoding=encoding, apart=apart
        )
        warn_of_missing(name, [e for e in read if e.part != "train" and e.answers], "left out")
        real[name], counts = left_out.sorted_out(
            read, lambda e: None if e.image_path else "missing_image"
        )
        if not real[name]:
            found = f"; it has {left_out.spelled(counts)}" * bool(counts)
            raise InputError(f"{name}: no held-out question has both an image and an answer{found}")
        others |= {name: counts} if counts else {}
    return dataclasses.replace(QuestionSet.of([], real), left_out=others)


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
