"""A judge's verdicts, as marks and in words. Nothing here loads a model."""

from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.metrics.accuracy import Question, mark
from crossvqa.runtime import storage

Verdicts = Mapping[str, bool]

_POOR_AGREEMENT = 90


def verdict_key(reply: str, question: Question) -> str:
    return storage.fingerprint(reply, question)


def judged_mark(reply: str, question: Question, rule: str | None, verdicts: Verdicts) -> float:
    """The rule's mark, unless the judge found the reply right."""
    score = mark(reply, question, rule)
    return 100.0 if not score and verdicts and verdicts.get(verdict_key(reply, question)) else score


def notes(judge: Mapping[str, Any]) -> Iterator[str]:
    unclear = " It gave no verdict on {failed:,}, which stay wrong." * bool(judge["failed"])
    yield (
        "The judge {model} marked the {unsettled:,} distinct replies that the rule could not "
        "settle, and found {right:,} right." + unclear
    ).format(**judge)
    if (agreement := judge["agreement"]) is not None:
        doubt = " That is too low to trust its verdicts." * (agreement < _POOR_AGREEMENT)
        yield f"It agrees with the rule on {agreement:.0f}% of {judge['clear']} clear cases.{doubt}"
