"""Has a chat model mark the replies that a rule cannot settle, and tries it on some that it can."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import Request
from crossvqa.diagnosis.verdicts import verdict_key
from crossvqa.metrics.accuracy import Question, is_settled, mark
from crossvqa.text.english.unwrapping import unwrap_reply
from crossvqa.text.questions import add_options

_PROMPT = """\
Someone answered a question about an image.
Question: {}
Correct answer: {}
Their answer: {}
Does their answer mean the same as the correct answer? Reply with yes or no."""
# A judge is tried on so many clearly right replies, and as many clearly wrong ones.
_CLEAR_CASES = 50
_MAX_REPLY_LENGTH = 1000
_VERDICT = re.compile(r"\W*(?:(yes|correct|true)|no|incorrect|false)\b", re.I)

Case = tuple[str, Question]


def judged(
    judge: CachedModel, cases: Iterable[Case], rule: str | None
) -> tuple[dict[str, bool], dict[str, Any]]:
    """Returns the verdicts on the unsettled replies by `verdict_key`, and a result's `judge`."""
    distinct = dict(sorted((verdict_key(*case), case) for case in set(cases) if case[0].strip()))
    unsettled = {key: case for key, case in distinct.items() if not is_settled(*case, rule)}
    marks = {key: mark(*case, rule) for key, case in distinct.items() if key not in unsettled}
    clear = {
        key: bool(score)
        for score in (0, 100)
        for key in [key for key in marks if marks[key] == score][:_CLEAR_CASES]
    }
    said = _verdicts(judge, unsettled | {key: distinct[key] for key in clear})
    verdicts = {key: said[key] for key in unsettled if key in said}
    agreed = sum(said.get(key) == is_right for key, is_right in clear.items())
    return verdicts, {
        "model": judge.name,
        "unsettled": len(unsettled),
        "right": sum(verdicts.values()),
        "failed": len(unsettled) - len(verdicts),
        "clear": len(clear),
        "agreement": 100 * agreed / len(clear) if clear else None,
    }


def _verdicts(judge: CachedModel, cases: Mapping[str, Case]) -> dict[str, bool]:
    replies = judge.ask([(None, Request(_prompt(*case))) for case in cases.values()], "Judging")
    found = (_VERDICT.match(unwrap_reply(reply.text)) for reply in replies)
    return {key: bool(match[1]) for key, match in zip(cases, found, strict=True) if match}


def _prompt(reply: str, question: Question) -> str:
    """The judge never sees the reasoning. Quoting keeps a reply from passing for instructions."""
    asked, given = add_options(question.text, question.options), unwrap_reply(reply)
    references = " or ".join(map(_quoted, dict.fromkeys(question.references)))
    return _PROMPT.format(_quoted(asked), references, _quoted(given[:_MAX_REPLY_LENGTH]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
