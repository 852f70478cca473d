"""How often the answers to open questions occur in yes/no questions."""

import re
from collections import defaultdict
from collections.abc import Iterable

from crossvqa.text.questions import model_text

_TOKEN = re.compile(r"\w+|[^\w\s]")


def mentions(answers: Iterable[str], questions: Iterable[str]) -> dict[str, int]:
    """For each answer, the questions that hold it as whole words. The commonest comes first.

    >>> mentions(["cat", "c++", "?", "red car"], ["A cattle car?", "Is C++ a cat, or a cat"])
    {'cat': 1, 'c++': 1, '?': 1, 'red car': 0}
    """
    counts, by_start = dict.fromkeys(answers, 0), defaultdict(list)
    for answer in counts:
        if tokens := _TOKEN.findall(model_text(answer)):
            by_start[tokens[0]].append((tokens, answer))
    for question in questions:
        said = _TOKEN.findall(model_text(question))
        for answer in {
            answer
            for start, token in enumerate(said)
            for tokens, answer in by_start.get(token, ())
            if said[start : start + len(tokens)] == tokens
        }:
            counts[answer] += 1
    return dict(sorted(counts.items(), key=lambda pair: -pair[1]))


def matched_percent(counts: dict[str, int]) -> float:
    return 100 * sum(map(bool, counts.values())) / max(len(counts), 1)
