"""`diagnose`: any model over the sources' own questions, and a run's grid if there is one."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any, cast

from crossvqa.chat import specs
from crossvqa.chat.cache import CachedModel, find_replies
from crossvqa.chat.interface import ChatSettings, Spec
from crossvqa.chat.queries import ModelUnderTest, check_prompt
from crossvqa.commands import result_types
from crossvqa.diagnosis import wordiness
from crossvqa.diagnosis.grid_predictions import read_for_grid
from crossvqa.diagnosis.prediction_files import of_source
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError, list_some
from crossvqa.metrics.accuracy import check_rule
from crossvqa.metrics.intervals import format_interval, to_intervals
from crossvqa.preparation.named_sources import NamedPaths
from crossvqa.runs import answering, gridless, inputs, result_names, results
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.generated import open_run
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike

_log = logging.getLogger(__name__)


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
    out: PathLike | None = None,
    api_key_env: str | None = None,
    model_version: str | None = None,
    judge_settings: Mapping[str, Any] | None = None,
) -> result_types.Diagnosis:
    """Says how much of a model's drop on each source is the images, and how much the questions.

    Args:
        run: What `run`, `generate` or `out` wrote. It keeps the result in `results/`.
        model: A model of the run, a model folder, `flax:NAME`, `hf:NAME`, `openai:NAME` or
            `py:MODULE:FUNCTION`; or an `Answerer` or a `ChatModel` itself.
        predictions: A file of them, or a folder of files, in place of `model`.
        sources: In place of `run`: by name, folders or files of questions with their answers.
        columns, encoding: As for `score`.
        home: The source that the model was trained on. By default the first of the `sources`.
        name: The result's. By default it follows the model's or the file's.
        rule: As for `score`. By default `chat`, if the replies are wrapped or wordy.
        max_images: Asks about only so many of each source's images.
        interval: Counts the reviews that would narrow each accuracy to so many points either way.
        prompt: One for the whole grid, with `{question}` in it.
        base_url, concurrency, timeout, retries: For an endpoint. The timeout is in seconds.
        processor: Arguments for the processor of a `flax:` or `hf:` model.
        refresh: Asks the model and the judge again, even if they are known to be the same.
        twins: False saves asking an outside model the yes/no twins that measure consistency.
        source_rules: By source, the rule for its own questions and for the splits in its style.
        judge, judge_url, judge_settings: As for `score`. The address is `base_url` by default.
        max_tokens: The longest reply. By default 64 for a local model, and an endpoint's own.
        system: A system prompt.
        extra_body: More fields for an endpoint's requests, such as `reasoning_effort`.
        dry_run: Only counts the calls and tokens that asking would take, as a `DryRun`.
        out: With `sources`, a run to make or add to. It keeps them, the result and a report.
        api_key_env: The environment variable that holds the key for `base_url`.
        model_version: Any text. An `openai:` or `py:` model's replies are kept under it, and are
            reused whenever it is given again.

    Returns:
        The keys that docs/diagnosis.md lists.
    """
    if bool(run) == bool(sources) or (model not in (None, "")) == bool(predictions):
        raise InputError("give either a run or --source, and either --model or --predictions")
    if run and out:
        raise InputError("--out goes with --source; a run keeps its own results")
    if any(value is not None and value <= 0 for value in (max_images, interval)):
        raise InputError("--max_images and --interval must be above 0")
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    check_prompt(prompt)
    shared = ChatSettings(
        base_url, api_key_env, concurrency=concurrency, timeout=timeout, retries=retries
    )
    judging = shared.for_role("judge", {"base_url": judge_url} if judge_url else None)
    judging = judging.for_role("judge", judge_settings)
    settings = dataclasses.replace(
        shared,
        version=model_version,
        max_tokens=max_tokens,
        system=system,
        extra_body=extra_body,
        processor=processor,
    )
    finished = open_run(run) if run else None
    file, folder = (paths.as_path(one) if one else None for one in (predictions, run or out))
    spec = f"file:{file.stem}" if file else specs.format_spec(model or "")
    stored = results.StoredAnswers(
        result_names.checked(name or result_names.default_name(spec)),
        *(spec, "", {}, rule, max_images, dict(source_rules or {})),
        origin=result_names.origin_of(file, spec, base_url),
    )
    is_outside = not file and (not finished or specs.is_spec(spec))
    own = answering.open_own(finished, spec) if finished and not (file or is_outside) else None
    if finished:
        whole, home = finished.question_set, home or (own.home if own else _usual_home(finished))
    else:
        read = gridless.read_tested(sources or {}, of_source(columns), encoding, file, folder)
        whole, home = gridless.list_questions(read), home or read[0].source.name
    stored = dataclasses.replace(stored, home=_checked_home(home, whole))
    asked = _with_rules(whole.select(stored.home, max_images), rule, source_rules or {})
    if finished:
        inputs.check_images(finished, asked.items)
    job = os.getcwd(), stored.name, [item.id for item in asked.items], inputs.digest_real(asked)
    cache, answerer = find_replies(folder), None
    if is_outside:
        answerer = ModelUnderTest(CachedModel(model or spec, settings, cache, job, refresh), prompt)
    judge_model = CachedModel(judge, judging, cache, job, refresh) if judge else None
    if dry_run:
        sampler = results.open_sampler(finished)
        calls = answering.calls_needed(answerer, asked, stored.home, sampler, twins, bool(judge))
        return cast(result_types.Diagnosis, {"model": spec, **calls})
    if file:
        answers = read_for_grid(file, whole, asked, columns, encoding)
        stored = dataclasses.replace(stored, predictions=answers)
    if folder and not finished:
        finished = gridless.keep_sources(folder, read, stored.home)
        whole = finished.question_set
        if answerer:  # Its result takes the place of one on all the run's sources.
            asked = whole.select(stored.home, max_images).with_rules(source_rules or {})
    if finished:  # A taken name is refused before a model is asked.
        free = result_names.free_name(stored, finished.results(), file, bool(name))
        stored = dataclasses.replace(stored, name=free)
    if judge_model:
        judge_model.load("judge")
    stored = dataclasses.replace(stored, questions_digests=inputs.digest_real(asked))
    sampler = results.open_sampler(finished)
    if answerer:
        stored = answering.ask_outside(answerer, stored, asked, twins)
    elif finished and own:
        stored = dataclasses.replace(stored, predictions=answering.ask_own(finished, own, asked))
    if not judge:
        _log_real_drops(Scores(asked, stored.predictions, rule), stored.home)
    if answerer:
        stored = answering.ask_outside_again(answerer, stored, asked, sampler)
    elif finished and own:
        stored = answering.ask_own_again(finished, own, stored, asked, sampler)
    truth, others = (finished.truth, results.current_answers(finished)) if finished else ({}, {})
    if judge_model:
        stored = answering.with_verdicts(stored, stored.scores(whole, truth), judge_model)
    result = results.diagnosed(whole, truth, stored, others, sampler, interval)
    if lack := result_names.find_lack(stored, others.get(stored.name)):
        _log.warning("Not stored, since %s %s; give a --name", stored.name, lack)
    elif finished:
        results.save(finished, stored, result)
        _log.info("Stored the result as %s", stored.name)
    if out:
        from crossvqa.commands.report import write_report  # It loads Matplotlib.

        _log.info("The report: %s", write_report(out))
    for one in filter(None, [answerer.model if answerer else None, judge_model]):
        one.finish()
    return cast(result_types.Diagnosis, result)


def _usual_home(run: FinishedRun) -> str | None:
    """A grid's home is that of its own models, and says nothing of another's."""
    return None if run.grid else run.summary["home"]


def _log_real_drops(scores: Scores, home: str) -> None:
    """They are known at once, and dividing them can take minutes."""
    accuracy = {name: scores.accuracy(items) for name, items in scores.question_set.real.items()}
    at_home = accuracy.pop(home, None)
    for name, abroad in accuracy.items():
        if at_home is not None and abroad is not None:
            _log.info(
                "The real drop on %s is %s points",
                name,
                format_interval(to_intervals(at_home - abroad)),
            )


def _with_rules(asked: QuestionSet, rule: str | None, by_source: Mapping[str, str]) -> QuestionSet:
    """Any fault in the rules shows here, before a model is asked."""
    for one in (rule, *by_source.values()):
        check_rule(one)
    known = dict.fromkeys([*(style for _, style in asked.kept), *asked.real])
    if unknown := [name for name in by_source if name not in known]:
        raise InputError(
            f"--source_rule names {unknown[0]}; those with questions are {list_some(known, 20)}"
        )
    wordiness.rules_used([item.question() for item in asked.items], rule)
    return asked.with_rules(by_source)


def _checked_home(home: str | None, question_set: QuestionSet) -> str:
    known = dict.fromkeys(
        [*(name for cell in question_set.kept for name in cell), *question_set.real]
    )
    if home not in known:
        raise InputError(
            "--home must name the source that the model was trained on: "
            f"one of {list_some(known, 20)}"
        )
    return str(home)
