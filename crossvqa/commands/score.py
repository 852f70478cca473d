"""`score`: a file of predictions against its questions. It loads neither JAX nor TensorFlow."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from crossvqa.chat.interface import ChatSettings, Spec
from crossvqa.commands import result_types
from crossvqa.data import in_memory
from crossvqa.data.example import Example
from crossvqa.data.in_memory import TableLike
from crossvqa.diagnosis import marking
from crossvqa.diagnosis.predictions import (
    KnownQuestion,
    get_original_id,
    read_predictions,
    select_source_columns,
)
from crossvqa.errors import InputError, list_some
from crossvqa.metrics.accuracy import CHAT, Question, check_rule, mark
from crossvqa.preparation.locating import read_parts
from crossvqa.runtime import paths, servers
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.answers import rank_answers
from crossvqa.text.english.categories import categorize

_ANSWER_TYPES = {"binary": "yes/no", "count": "number"}

_log = logging.getLogger(__name__)


def score(
    path: PathLike | TableLike,
    predictions: PathLike | TableLike | Mapping[str, str | None],
    *,
    split: str | None = None,
    rule: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    judge: Spec | None = None,
    judge_url: str | None = None,
    judge_settings: Mapping[str, Any] | None = None,
) -> result_types.Score:
    """Returns the accuracy of a file of predictions, from 0 to 100.

    Args:
        path: A source, an annotation file or a generated split; or a table, as for `diagnose`.
        predictions: A file or folder of them, in a form that docs/scoring.md lists; or a table.
        split: The part to score. By default, every part that the predictions touch.
        rule: `normalized`, `vqa`, `vqa2016`, `vizwiz`, `chat`, `exact`, `anls`, `relaxed`,
            `contains`, `choice` or `aokvqa`. By default the source's own, or else `normalized`;
            and `chat` if the replies are wrapped or wordy.
        columns: Maps a table's standard column names, or `prediction`, to its own headers.
        encoding: That of the text files, if it is not UTF-8.
        judge: A chat model, or its SPEC, that marks the replies which the rule cannot settle.
        judge_url: Where an `openai:` judge is.
        judge_settings: Its key, token limit and others, as docs/models.md lists them.
    """
    check_rule(rule)
    file = in_memory.locate_predictions(predictions)
    if not isinstance(path, str | os.PathLike):
        path = in_memory.save(path, "source")
    parts = read_parts(path, split, select_source_columns(columns), False, encoding, apart=[file])
    asked = {name: [e for e in examples if e.question] for name, examples in parts.items()}
    if not any(e.answers for examples in asked.values() for e in examples):
        raise InputError(f"{path}: has no answers to score against")
    orders = [*asked.values(), *([] if split else [[e for e in parts.in_order if e.question]])]
    known = [[KnownQuestion(e.id, e.image_id, e.question) for e in order] for order in orders]
    answers = read_predictions(file, known, columns, encoding)
    scored = _select_scored(asked, answers, path, file, split)
    cases = {
        e.id: (answers[e.id], Question(e.question, e.answers, e.choices, e.rule)) for e in scored
    }
    is_wordy = marking.are_wordy([list(cases.values())])
    if is_chosen := is_wordy and not rule:
        rule = CHAT
    used = marking.count_rules([question for _, question in cases.values()], rule)
    notes = list(marking.describe_rules(used, is_wordy, is_chosen))
    notes += _describe_unscored(asked, answers)
    if blank := sum(not reply.strip() for reply, _ in cases.values()):
        notes.append(f"Counted as wrong: {blank:,} blank predictions.")
    verdicts, about = dict[str, bool](), None
    if judge:
        settings = ChatSettings(judge_url).for_role("judge", judge_settings)
        verdicts, about = _ask_judge(judge, settings, file, cases.values(), rule)
        notes += marking.describe_judge(about)
    scores = {
        key: marking.mark_with_verdicts(reply, question, rule, verdicts)
        for key, (reply, question) in cases.items()
    }
    by_type = defaultdict(list)
    for example in scored:
        by_type[_classify_answer(example)].append(scores[example.id])
    return {
        "rule": marking.name_rules(used),
        "rules": used,
        "questions": len(scores),
        "accuracy": fmean(scores.values()),
        "per_answer_type": {name: fmean(by_type[name]) for name in sorted(by_type)},
        "per_question": scores,
        "judge": cast(result_types.Judge | None, about),
        "without_judge": fmean(mark(reply, question, rule) for reply, question in cases.values()),
        "warnings": notes,
    }


def _select_scored(
    asked: Mapping[str, Sequence[Example]],
    answers: Mapping[str, str],
    path: PathLike,
    file: Path,
    split: str | None,
) -> list[Example]:
    """Returns the answered questions of each part that the predictions touch. Each needs one."""
    touched = [part for part in asked.values() if any(e.id in answers for e in part)]
    scored = [example for part in touched for example in part if example.answers]
    if not any(example.more_images and example.id in answers for example in scored):
        scored = [example for example in scored if not example.more_images]
    if unknown := answers.keys() - {example.id for part in touched for example in part}:
        if not (split and scored):
            raise InputError(f"{file}: {path} has no question {list_some(sorted(unknown))}")
        _log.warning("Left out %d predictions that are not in %s", len(unknown), split)
    if not scored:
        raise InputError(f"{file}: none of its questions has answers in {path}")
    if missing := [example.id for example in scored if example.id not in answers]:
        raise InputError(f"{file}: no prediction for {list_some(missing)}")
    return scored


@servers.stop_afterwards()
def _ask_judge(
    judge: Spec, settings: ChatSettings, file: Path, cases: Iterable[marking.Case], rule: str | None
) -> tuple[dict[str, bool], dict[str, Any]]:
    from crossvqa.chat.cache import CachedModel, find_replies  # Only a judge needs these.

    job = str(paths.as_path(".")), str(file)
    model = CachedModel(judge, settings, find_replies(None), job)
    model.load("judge")
    found = marking.judge_replies(model, cases, rule)
    model.finish()
    return found


def _describe_unscored(
    parts: Mapping[str, Sequence[Example]], answers: Mapping[str, str]
) -> Iterator[str]:
    for name, part in parts.items():
        if any(example.id in answers for example in part):
            if count := sum(not example.answers for example in part):
                yield f"Not scored, since they have no answer: {count:,} questions of {name}."
            if count := sum(bool(e.answers) and e.id not in answers for e in part):
                yield f"Not scored, with no prediction: {count:,} questions about several images."
        elif any(get_original_id(example.id) in answers for example in part):
            yield f"{name} has these ids too. If the predictions are for it, name it as the split."
        elif part:
            _log.info("Not scored, with no prediction: the %d questions of %s", len(part), name)


def _classify_answer(example: Example) -> str:
    if example.answer_type:
        return example.answer_type
    return _ANSWER_TYPES.get(categorize(next(iter(rank_answers(example.answers)), "")), "other")
