"""Reads an endpoint's completions and errors, whose shapes the client does not check."""

import contextlib
import email.utils
import itertools
import re
import time
from collections.abc import Mapping
from typing import Any

from crossvqa.chat.model import Reply

# Servers other than OpenAI's return the reasoning, under one of these names.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
# Gemini says why after a colon, as in "content_filter: RECITATION".
_FILTERED = "content_filter"
# The server broke off, as vLLM's and OpenRouter's can after they have answered 200.
_BROKEN = ("abort", "error")
# OpenAI and Groq say "try again in 1m2.5s", and Gemini "retry in 34.2s".
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:ms|[hms]))+)", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def read_reply(completion: Any) -> Reply:
    choice, tokens = _at(completion, "choices", 0), _count_tokens(_at(completion, "usage"))
    message, ending = _at(choice, "message"), str(_at(choice, "finish_reason"))
    if (refusal := _at(message, "refusal")) or ending.startswith(_FILTERED):
        return Reply(failure="refused", cause=str(refusal or ending), tokens=tokens)
    if (message is None and ending != "length") or ending in _BROKEN:
        return Reply(failure="network", cause="the response holds no reply", tokens=tokens)
    reply = Reply.of(_read_text(_at(message, "content")), is_cut_off=ending == "length")
    has_reasoned = any(tokens[2:]) or any(_at(message, key) for key in _REASONING_FIELDS)
    if reply.failure == "empty" and has_reasoned:
        reply = reply._replace(failure="reasoning_only")
    score = _score(choice, reply.content, has_reasoned or reply.content != reply.text)
    return reply._replace(log_probability=score, tokens=tokens)


def read_error(body: Any) -> Mapping[str, Any]:
    """Returns an error's own fields. Gemini puts them in a list."""
    first = _at(body, 0) or body
    fields = _at(first, "error") or first
    return fields if isinstance(fields, dict) else {"message": fields}


def read_wait(headers: Mapping[str, str], error: Mapping[str, Any]) -> float | None:
    """Returns the seconds for which a service asks to be left alone, if it says.

    >>> read_wait({}, {"message": "Please try again in 1m2.5s."})
    62.5
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", text := headers.get(name, "")):
            return unit * float(text)
    with contextlib.suppress(ValueError):
        date = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
        return max(date.timestamp() - time.time(), 0)
    details = error["details"] if isinstance(error.get("details"), list) else []
    said = [*_WAIT.findall(str(error.get("message"))), *(_at(d, "retryDelay") for d in details)]
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", str(next(filter(None, said), "")).lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


def _score(choice: Any, answer: str, has_reasoned: bool) -> float | None:
    """A server that parses the reasoning out of the text still lists its tokens here."""
    try:
        tokens = [(str(one.token), float(one.logprob)) for one in choice.logprobs.content]
    except (AttributeError, TypeError, ValueError):
        return None
    start = "".join(text for text, _ in tokens).rfind(answer)
    if start < 0 and has_reasoned:
        return None
    ends = itertools.accumulate(len(text) for text, _ in tokens)
    scores = [score for (_, score), end in zip(tokens, ends, strict=True) if end > start]
    return sum(scores) if scores and sum(scores) <= 0 else None


def _read_text(content: Any) -> str:
    parts = [_at(part, "text") for part in content] if isinstance(content, list) else [content]
    return "".join(part for part in parts if isinstance(part, str)).strip()


def _count_tokens(usage: Any) -> list[int]:
    reasoning = _at(usage, "completion_tokens_details", "reasoning_tokens")
    counts = (_at(usage, "prompt_tokens"), _at(usage, "completion_tokens"), reasoning)
    return [count if isinstance(count, int) else 0 for count in counts] if usage else []


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and value[step:] else None
        else:
            value = value.get(step) if isinstance(value, dict) else getattr(value, step, None)
    return value
