"""Reads an endpoint's chat completion, whose shape the client does not check."""

from typing import Any

from crossvqa.answerers.outcomes import Outcome
from crossvqa.text.unwrapping import without_reasoning

# Servers other than OpenAI's return the reasoning, under one of these names.
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def outcome(completion: Any) -> Outcome:
    message, ending = (_at(completion, "choices", 0, key) for key in ("message", "finish_reason"))
    text, tokens = _text(_at(message, "content")), _tokens(_at(completion, "usage"))
    if (refusal := _at(message, "refusal")) or ending == "content_filter":
        return Outcome(str(refusal or "a content filter"), "refused", tokens)
    if ending == "length":
        return Outcome(text, "cut_off", tokens)
    if without_reasoning(text):
        return Outcome(text, None, tokens)
    has_reasoned = text or any(tokens[2:]) or any(_at(message, key) for key in _REASONING_FIELDS)
    return Outcome(text, "reasoning_only" if has_reasoned else "empty", tokens)


def log_probability(completion: Any) -> float | None:
    try:
        scores = [float(token.logprob) for token in completion.choices[0].logprobs.content]
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    return sum(scores) if scores and sum(scores) <= 0 else None


def _text(content: Any) -> str:
    parts = [_at(part, "text") for part in content] if isinstance(content, list) else [content]
    return "".join(part for part in parts if isinstance(part, str)).strip()


def _tokens(usage: Any) -> list[int]:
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
