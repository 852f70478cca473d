"""How a style's questions begin, without what any one of them is about."""

import re
from collections import Counter
from collections.abc import Sequence

# Chinese, Japanese and Thai put no space between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:['\u2019]\w+)*")
_LONGEST = 7
# Words are common if so many of the questions begin with them.
_MIN_SHARE, _MIN_COUNT = 0.004, 3


def units(text: str) -> list[str]:
    """Its words in lower case, in any script."""
    return _WORD.findall(text.casefold())


def openings(questions: Sequence[str]) -> list[str]:
    """For each question its first two words, and those after them that many others have too.

    So an opening is a whole question only if that question is common.

    >>> openings([f"Is there any {noun} here?" for noun in ("cat", "dog", "ice")] + ["Who's it?"])
    ['Is there any', 'Is there any', 'Is there any', "Who's"]
    """
    found = [list(_WORD.finditer(question))[:_LONGEST] for question in questions]
    said = [tuple(word[0].casefold() for word in own) for own in found]
    counts = Counter(own[:length] for own in said for length in range(1, len(own) + 1))
    enough, starts = _enough(questions), []
    for question, matches, own in zip(questions, found, said, strict=True):
        length = max(0, min(2, len(own) - 1))
        while length < len(own) and counts[own[: length + 1]] >= enough:
            length += 1
        starts.append(question[: matches[length - 1].end()] if length else "")
    return starts


def common(questions: Sequence[str]) -> set[tuple[str, ...]]:
    """The `units` of those that many have in full."""
    counts = Counter(tuple(units(question)) for question in questions)
    return {said for said, count in counts.items() if count >= _enough(questions)}


def _enough(questions: Sequence[str]) -> float:
    return max(_MIN_COUNT, _MIN_SHARE * len(questions))
