"""Rows that hold several questions: a conversation, or `question_1` beside `answer_1`."""

import re
from collections.abc import Iterator
from typing import Any

from crossvqa.data.tables import cells
from crossvqa.data.tables.json_files import parse_json
from crossvqa.errors import InputError

_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant", "model")
_IMAGE_MARK = re.compile(r"<image>|<\|image\|>")


def has_turns(row: dict[str, Any]) -> bool:
    return "question" not in row and ("conversations" in row or "question_1" in row)


def turns(row: dict[str, Any]) -> list[dict[str, Any]]:
    """A row for each question. If there are several, each id gets the question's number."""
    pairs = list(_conversation(row["conversations"]) if "conversations" in row else _numbered(row))
    shared = {name: cell for name, cell in row.items() if not name.startswith("answer")}
    name = cells.text(row.get("id"), "id")
    return [
        shared
        | {"question": question, "answer": answer}
        | ({"id": f"{name}-{number}"} if name and len(pairs) > 1 else {})
        for number, (question, answer) in enumerate(pairs, 1)
    ]


def _numbered(row: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    for column, question in row.items():
        answer = row.get(column.replace("question", "answer"))
        if column.startswith("question_") and (question or answer):
            yield question, answer


def _conversation(messages: Any) -> list[tuple[str, list[str]]]:
    """LLaVA's have `from` and `value`, and chat templates' have `role` and `content`."""
    pairs: list[tuple[str, list[str]]] = []
    for message in parse_json(messages) if isinstance(messages, str) else messages or ():
        role, text = str(message.get("from") or message["role"]).lower(), _said(message)
        if role in _ASKERS:
            pairs.append((_IMAGE_MARK.sub(" ", text), []))
        elif role in _ANSWERERS and pairs:
            pairs[-1][1].append(text)
        elif role != "system":
            raise InputError(
                f"a conversation's turns go from `human` to `gpt`, and one is {role!r}"
            )
    return pairs


def _said(message: dict[str, Any]) -> str:
    content = message.get("value", message.get("content"))
    parts = [part.get("text") for part in content] if isinstance(content, list) else [content]
    return " ".join(cells.text(part, "content") for part in parts)
