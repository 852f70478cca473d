"""`diagnose`: any model over the sources' own questions, and a run's grid if there is one."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

from crossvqa.chat import accelerators, specs
from crossvqa.chat.cache import CachedModel, find_replies
from crossvqa.chat.interface import ChatSettings, Spec
from crossvqa.chat.queries import ModelUnderTest, check_prompt
from crossvqa.commands import result_types
from crossvqa.commands.shown_diagnosis import ShownDiagnosis
from crossvqa.data.in_memory import TableLike
from crossvqa.diagnosis import gate, marking
from crossvqa.diagnosis.predictions import (
    PredictionFile,
    check_coverage,
    locate_files,
    name_model,
    read_for_diagnosis,
    select_source_columns,
)
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores, Truth
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.metrics.accuracy import check_rule
from crossvqa.metrics.intervals import format_interval, to_intervals
from crossvqa.preparation.named_sources import NamedPaths, describe_pending
from crossvqa.runs import answering, gridless, inputs, results
from crossvqa.runs.finished import FinishedRun, open_run
from crossvqa.runs.results import StoredAnswers
from crossvqa.runtime import hosts, paths, servers
from crossvqa.runtime.paths import Path, PathLike

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Files:
    """What `diagnose` reads, and where it writes."""

    run: Path | None
    sources: NamedPaths
    predictions: Sequence[PredictionFile]
    columns: Mapping[str, str] | None
    encoding: str | None
    out: Path | None
    split: str | None


@dataclasses.dataclass(frozen=True)
class _Scoring:
    """Which questions count, how they are marked, what the result is called and compared with."""

    home: str | None
    name: str | None
    rule: str | None
    source_rules: Mapping[str, str]
    max_images: int | None
    interval: float | None
    baseline: StoredAnswers | None
    tolerance: float


@dataclasses.dataclass(frozen=True)
class _Asking:
    """Which model and judge to ask, and how."""

    model: Spec
    settings: ChatSettings
    prompt: str | None
    twins: bool
    refresh: bool
    judge: Spec | None
    judge_settings: ChatSettings


@dataclasses.dataclass(frozen=True)
class _Questions:
    """What the model is tested on.

    Attributes:
        run: None if nothing is kept.
        sources: Those that were read in place of a run.
        asked: The part of `whole` that is put to this model.
        digests: Of `asked`, as `inputs.digest_real` gives them.
    """

    run: FinishedRun | None
    sources: Sequence[gridless.TestedSource]
    home: str
    whole: QuestionSet
    asked: QuestionSet
    digests: Mapping[str, str]

    @property
    def truth(self) -> Truth:
        return self.run.truth if self.run else {}


@dataclasses.dataclass(frozen=True)
class _Models:
    """The model under test, which is neither `own` nor `outside` for a file; and any judge."""

    own: answering.OwnModel | None
    outside: ModelUnderTest | None
    judge: CachedModel | None


@servers.stop_afterwards()
def diagnose(
    run: PathLike | None = None,
    *,
    model: Spec | PathLike | None = None,
    predictions: PathLike | Sequence[PathLike] | TableLike | Mapping[str, Any] | None = None,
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
    num_partitions: int = 1,
    baseline: PathLike | result_types.Diagnosis | None = None,
    tolerance: float = 0,
    split: str | None = None,
) -> result_types.Diagnosis:
    """Says what a model's drop on each source costs: the images, the questions, and which ones.

    Args:
        run: What `run`, `generate` or `out` wrote. It keeps the result in `results/`.
        model: A model of the run, a model folder, `flax:NAME`, `hf:NAME`, `vllm:NAME`,
            `openai:NAME` or `py:MODULE:FUNCTION`; or an `Answerer` or a `ChatModel` itself.
        predictions: In place of `model`: a file, a folder of files, a list of files, a table, or
            a dict by id. Where sources share ids, give a dict of `Path`s by source.
        sources: In place of `run`: by name, folders, files or tables of questions. A table is a
            data frame, a `datasets` object or a list of dicts.
        columns, encoding: As for `score`.
        home: The source that the model was trained on. By default the first of the `sources`.
        name: The result's. By default it follows the model's or the file's.
        rule: As for `score`.
        max_images: Asks about only so many of each source's images.
        interval: Counts the reviews that would narrow each accuracy to so many points either way.
        prompt: One for the whole grid, with `{question}` in it.
        base_url, concurrency, timeout, retries: For an endpoint. The timeout is in seconds.
        processor: Arguments for the processor of a `flax:`, `hf:` or `vllm:` model.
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
        num_partitions: How many of a host's devices share one copy of a `flax:` model. A `vllm:`
            model takes more if its weights need them.
        baseline: A result to compare with: its name in the run, its file, or what this returned.
        tolerance: The points by which a source may be worse than in the `baseline`.
        split: With `sources`, tests only `val` or `test`, as `prepare` divides them. A model that
            was trained on a data folder needs that.

    Returns:
        A dict that also has `rows`, and `to_pandas()` for them. A row is a question: its `id`,
        `source`, `style` if it was generated, `image`, `question`, `answers`, `prediction`,
        `score`, `cause`, and the table's own columns.
    """
    files = _Files(
        run=paths.as_path(run) if run else None,
        sources=sources or {},
        predictions=locate_files(predictions, sources or {}),
        columns=columns,
        encoding=encoding,
        out=paths.as_path(out) if out else None,
        split=split,
    )
    earlier, rules = _open_baseline(baseline, files), dict(source_rules or {})
    scoring = _Scoring(home, name, rule, rules, max_images, interval, earlier, tolerance)
    _check_arguments(files, scoring, has_model=model not in (None, ""))
    check_prompt(prompt)
    shared = ChatSettings(
        base_url,
        api_key_env,
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        num_partitions=num_partitions,
    )
    judging = shared.for_role("judge", {"base_url": judge_url} if judge_url else None)
    asking = _Asking(
        model=os.fspath(model) if isinstance(model, os.PathLike) else model or "",
        settings=dataclasses.replace(
            shared,
            version=model_version,
            max_tokens=max_tokens,
            system=system,
            extra_body=extra_body,
            processor=processor,
        ),
        prompt=prompt,
        twins=twins,
        refresh=refresh,
        judge=judge,
        judge_settings=judging.for_role("judge", judge_settings),
    )
    return cast(result_types.Diagnosis, _diagnose(files, scoring, asking, dry_run))


def _check_arguments(files: _Files, scoring: _Scoring, has_model: bool) -> None:
    spell = spell_argument
    if bool(files.run) == bool(files.sources) or has_model == bool(files.predictions):
        raise InputError(
            f"give either a run or {spell('sources')}, and either {spell('model')} or "
            f"{spell('predictions')}"
        )
    if files.run and files.out:
        raise InputError(
            f"{spell('out')} goes with {spell('sources')}; a run keeps its own results"
        )
    if files.split and (files.run or files.split not in ("val", "test")):
        raise InputError(f"{spell('split')} is val or test, and goes with {spell('sources')}")
    if any(value is not None and value <= 0 for value in (scoring.max_images, scoring.interval)):
        raise InputError(f"{spell('max_images')} and {spell('interval')} must be above 0")
    if scoring.tolerance and not (scoring.baseline and 0 < scoring.tolerance <= 100):
        raise InputError(f"{spell('tolerance')} is from 0 to 100, and needs a {spell('baseline')}")


def _open_baseline(given: Any, files: _Files) -> StoredAnswers | None:
    if isinstance(given, ShownDiagnosis):
        return given.answers
    if isinstance(given, Mapping):
        raise InputError(f"{spell_argument('baseline')} must be just what `diagnose` returned")
    return None if given is None else results.open_baseline(given, files.run or files.out)


def _diagnose(files: _Files, scoring: _Scoring, asking: _Asking, dry_run: bool) -> dict[str, Any]:
    """Checks all that it can before it writes a file or asks a model."""
    run, given = open_run(files.run) if files.run else None, [f.path for f in files.predictions]
    spec = f"file:{name_model(files.predictions)}" if given else specs.format_spec(asking.model)
    name = scoring.name or results.choose_name(spec)
    results.check_name(name)
    origin = results.fingerprint_origin(given, spec, asking.settings.base_url)
    is_own = not (given or specs.is_spec(spec))
    if is_own and not run:
        raise InputError(
            f"{spec!r} names no model; write {specs.SPECS}. For a checkpoint, give the folder "
            f"that `crossvqa infer` writes as {spell_argument('predictions')}, with "
            f"{spell_argument('split', 'val')}"
        )
    accelerators.leave_to_server([asking.model, asking.judge], spec if is_own else None)
    own = answering.open_own(run, spec) if run and is_own else None
    if dry_run and (pending := describe_pending(files.sources, files.out)):
        raise InputError(
            f"{' '.join(pending)} A dry run downloads nothing, and so cannot count these "
            "questions. `crossvqa inspect` downloads a source"
        )
    questions = _read_questions(run, own, files, scoring)
    models = _open_models(own, name, questions, files, asking)
    if scoring.baseline and not scoring.baseline.is_current(questions.whole):
        raise InputError(
            f"the baseline {scoring.baseline.name} answered other questions or images; diagnose "
            "that model on these first"
        )
    if dry_run:
        return {"model": spec, **_count_calls(models, questions, asking.twins)}

    predictions, skips_grid = _read_predictions(questions, files) if given else ({}, False)
    if files.out:
        questions = _keep_sources(files.out, questions, scoring, can_ask=bool(models.outside))
    stored = StoredAnswers(
        name=name,
        model=spec,
        home=questions.home,
        predictions=predictions,
        given_rule=scoring.rule,
        max_images=scoring.max_images,
        source_rules=scoring.source_rules,
        downloads=sorted({one for tested in questions.sources for one in tested.source.origins}),
        origin=origin,
        questions_digests=questions.digests,
        skips_grid=skips_grid,
    )
    if questions.run:
        name = results.find_free_name(
            stored, questions.run.read_results(), next(iter(given), None), bool(scoring.name)
        )
        stored = dataclasses.replace(stored, name=name)

    sampler = results.open_sampler(questions.run)
    stored = _ask_model(models, questions, stored, sampler, asking.twins)
    if models.judge:
        scores = stored.compute_scores(questions.whole, questions.truth)
        stored = answering.add_verdicts(stored, scores, models.judge)
    result = _compute_and_store(questions, stored, sampler, scoring)
    if files.out:
        from crossvqa.commands.report import write_report  # It loads Matplotlib.

        _log.info("The report: %s", hosts.on_lead(write_report)(files.out))
    if models.outside:
        models.outside.model.finish()
    if models.judge:
        models.judge.finish()
    return ShownDiagnosis.of(
        result, dataclasses.replace(stored, name=result["name"]), questions.whole
    )


def _read_predictions(questions: _Questions, files: _Files) -> tuple[Predictions, bool]:
    """Returns them, and whether they leave the grid out."""
    if run := questions.run:
        listed = {name: source.read_questions() for name, source in run.sources.items()}
    else:
        sources = (tested.source for tested in questions.sources)
        listed = {one.name: [e for e in one.examples if e.question] for one in sources}
    given = files.predictions
    answers = read_for_diagnosis(given, questions.whole, listed, files.columns, files.encoding)
    has_grid = check_coverage(given, answers, questions.asked, questions.home, needs_all=not run)
    return answers, bool(questions.asked.kept) and not has_grid


def _read_questions(
    run: FinishedRun | None, own: answering.OwnModel | None, files: _Files, scoring: _Scoring
) -> _Questions:
    sources: Sequence[gridless.TestedSource] = ()
    if run:
        whole = run.question_set
        home = scoring.home or _find_usual_home(run, own)
    else:
        columns = select_source_columns(files.columns)
        given = [file.path for file in files.predictions]
        sources = gridless.read_tested(
            files.sources, columns, files.encoding, given, files.out, files.split
        )
        whole = gridless.list_questions(sources)
        home = scoring.home or sources[0].source.name
    home = _check_home(home, whole)
    asked = whole.select(home, scoring.max_images)
    _check_rules(asked, scoring)
    asked = asked.with_rules(scoring.source_rules)
    if run:
        inputs.check_images(run, asked.to_ask)
    return _Questions(run, sources, home, whole, asked, inputs.digest_real(asked))


def _find_usual_home(run: FinishedRun, own: answering.OwnModel | None) -> str | None:
    """A grid's home is that of its own models, and says nothing of another's."""
    if own:
        return own.home
    return None if run.grid else run.summary["home"]


def _check_home(home: str | None, whole: QuestionSet) -> str:
    known = dict.fromkeys([*(name for cell in whole.kept for name in cell), *whole.own])
    if home is None or home not in known:
        raise InputError(
            f"{spell_argument('home')} must name the source that the model was trained on: "
            f"one of {list_some(known, 20)}"
        )
    return home


def _check_rules(asked: QuestionSet, scoring: _Scoring) -> None:
    for rule in (scoring.rule, *scoring.source_rules.values()):
        check_rule(rule)
    known = dict.fromkeys([*(style for _, style in asked.kept), *asked.own])
    if unknown := [name for name in scoring.source_rules if name not in known]:
        raise InputError(
            f"{spell_argument('source_rules')} names {unknown[0]}; those with questions are "
            f"{list_some(known, 20)}"
        )
    marking.count_rules([item.to_question() for item in asked.to_ask], scoring.rule)


def _open_models(
    own: answering.OwnModel | None, name: str, questions: _Questions, files: _Files, asking: _Asking
) -> _Models:
    """Loads none of them yet. `job` lets a command that was cut off reuse its replies."""
    job = os.getcwd(), name, [item.id for item in questions.asked.to_ask], questions.digests
    cache = find_replies(files.run or files.out)
    outside = judge = None
    if not (own or files.predictions):
        model = CachedModel(asking.model, asking.settings, cache, job, asking.refresh)
        outside = ModelUnderTest(model, asking.prompt)
    if asking.judge:
        judge = CachedModel(asking.judge, asking.judge_settings, cache, job, asking.refresh)
    return _Models(own, outside, judge)


def _count_calls(models: _Models, questions: _Questions, twins: bool) -> dict[str, Any]:
    sampler, is_judged = results.open_sampler(questions.run), bool(models.judge)
    return answering.count_calls(
        models.outside, questions.asked, questions.home, sampler, twins, is_judged
    )


def _keep_sources(out: Path, questions: _Questions, scoring: _Scoring, can_ask: bool) -> _Questions:
    """Adds the sources to a run. A model is then asked about those that it already had too."""
    run = gridless.keep_sources(out, questions.sources, questions.home)
    questions = dataclasses.replace(questions, run=run, whole=run.question_set)
    if not can_ask:
        return questions
    # Its result takes the place of one on all the run's sources.
    asked = run.question_set.select(questions.home, scoring.max_images)
    asked = asked.with_rules(scoring.source_rules)
    return dataclasses.replace(questions, asked=asked, digests=inputs.digest_real(asked))


def _ask_model(
    models: _Models, questions: _Questions, stored: StoredAnswers, sampler: Sampler, twins: bool
) -> StoredAnswers:
    """Adds its answers to the questions, and then those about any altered images."""
    run, asked = questions.run, questions.asked
    if models.judge:  # A judge that cannot be used is refused before the model is asked.
        models.judge.load("judge")
    if models.outside:
        stored = answering.ask_outside(models.outside, stored, asked, twins)
    elif run and models.own:
        stored = dataclasses.replace(stored, predictions=answering.ask_own(run, models.own, asked))
    if not models.judge:
        _log_real_drops(Scores(asked, stored.predictions, stored.given_rule), stored.home)
    if models.outside:
        stored = answering.ask_outside_again(models.outside, stored, asked, sampler)
    elif run and models.own:
        stored = answering.ask_own_again(run, models.own, stored, asked, sampler)
    return stored


def _log_real_drops(scores: Scores, home: str) -> None:
    """They are known at once, and dividing them can take minutes."""
    accuracy = {
        name: scores.estimate_accuracy(items) for name, items in scores.question_set.real.items()
    }
    at_home = accuracy.pop(home, None)
    for name, abroad in accuracy.items():
        if at_home is not None and abroad is not None:
            _log.info(
                "The real drop on %s is %s points",
                name,
                format_interval(to_intervals(at_home - abroad)),
            )


@hosts.on_lead
def _compute_and_store(
    questions: _Questions, stored: StoredAnswers, sampler: Sampler, scoring: _Scoring
) -> dict[str, Any]:
    """Returns the diagnosis. The run keeps it, unless it has a fuller one of that name."""
    run, whole, truth = questions.run, questions.whole, questions.truth
    others = results.read_current_answers(run) if run else {}
    compared = None
    if baseline := scoring.baseline:
        scores = stored.compute_scores(whole, truth)
        compared = gate.compare_with_baseline(
            scores, baseline.name, baseline.predictions, scoring.tolerance, sampler
        )
        if run and compared["regressed"] and baseline.name == stored.name:
            # Or repeating the command would compare the model with itself, and pass.
            stored = dataclasses.replace(stored, name=f"{stored.name}_worse")
    result = results.compute_diagnosis(
        whole, truth, stored, others, sampler, scoring.interval, compared
    )
    if lack := results.find_lack(stored, others.get(stored.name)):
        _log.warning(
            "Not stored, since %s %s; give a %s", stored.name, lack, spell_argument("name")
        )
    elif run:
        results.save(run, stored, result)
        _log.info("Stored the result as %s", stored.name)
    return result
