"""Evens out a split's answers. What is absent is the easiest to confirm, so "no" and "0" abound."""

from collections import Counter
from collections.abc import Callable, Sequence

from crossvqa.generation.filters.filter import UNBALANCED
from crossvqa.generation.records import Record, rejected
from crossvqa.generation.style import UNANSWERABLE
from crossvqa.text.answers import POLAR, normalize
from crossvqa.text.questions import split_words


def balanced(records: Sequence[Record], zeros: float) -> list[Record]:
    """Rejects pairs until yes and no are equal, and 0 is at most `zeros` of the numbers."""
    trimmed = _trimmed(records, "no", "yes".__eq__, 0.5)
    trimmed = _trimmed(trimmed, "yes", "no".__eq__, 0.5)
    return _trimmed(trimmed, "0", lambda answer: answer.isdigit() and answer != "0", zeros)


def balanced_wordings(records: Sequence[Record], unanswerable: float) -> list[Record]:
    """Rejects pairs until no wording has two more yeses than noes, or the reverse.

    "Unanswerable" is held to its share too, since it is right for any senseless question.
    """
    counts = Counter((_wording(r), _answer(r)) for r in records if "reason" not in r)
    uses: Counter[tuple[tuple[str, ...], str]] = Counter()

    def checked(record: Record) -> Record:
        if "reason" in record or (answer := _answer(record)) not in POLAR:
            return record
        uses[wording := _wording(record), answer] += 1
        allowed = min(counts[wording, either] for either in POLAR) + 1
        return record if uses[wording, answer] <= allowed else rejected(record, UNBALANCED)

    return _trimmed(list(map(checked, records)), UNANSWERABLE, UNANSWERABLE.__ne__, unanswerable)


def _trimmed(
    records: Sequence[Record], answer: str, is_rival: Callable[[str], bool], share: float
) -> list[Record]:
    """Holds an answer to its share of itself and its rivals.

    The wordings that most give the answer away lose it first, and then the images with the most
    pairs.
    """
    kept = {place: record for place, record in enumerate(records) if "reason" not in record}
    own = [place for place, record in kept.items() if _answer(record) == answer]
    rivals = Counter(_wording(r) for r in kept.values() if is_rival(_answer(r)))
    allowed = round(rivals.total() * share / (1 - share)) if share < 1 else len(own)
    sizes = Counter(record["image_id"] for record in kept.values())
    own.sort(key=lambda place: sizes[kept[place]["image_id"]])
    surplus = {}
    for place in own:
        rivals[wording := _wording(kept[place])] -= 1
        surplus[place] = -rivals[wording]
    spare = set(sorted(own, key=surplus.__getitem__)[allowed:])
    return [rejected(r, UNBALANCED) if place in spare else r for place, r in enumerate(records)]


def _answer(record: Record) -> str:
    return normalize(record["answers"][0])


def _wording(record: Record) -> tuple[str, ...]:
    return tuple(split_words(record["question"]))
