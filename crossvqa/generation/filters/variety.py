"""Keeps one wording from taking over a split, as the easiest to confirm otherwise would."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from crossvqa.generation.filters.filter import OVERUSED
from crossvqa.generation.records import rejected
from crossvqa.text.questions import split_words

# A split's commonest question may be this much commoner than its style's, by chance.
_LEEWAY = 1.5
# So many uses are allowed however small the split.
_MIN_USES = 3


def thinned(records: Sequence[dict[str, Any]], share: float, own: float) -> list[dict[str, Any]]:
    """Rejects a wording's later uses, until none is over `share` of the pairs that are left.

    Args:
        own: The `top_share` of the style's training text. A repetitive style stays so.
    """
    share = max(share, _LEEWAY * own)
    counts = Counter(tuple(split_words(r["question"])) for r in records if "reason" not in r)
    limit = max(counts.values(), default=0)
    while limit > (allowed := max(_MIN_USES, share * sum(min(n, limit) for n in counts.values()))):
        limit = int(allowed)
    uses: Counter[tuple[str, ...]] = Counter()

    def checked(record: dict[str, Any]) -> dict[str, Any]:
        if "reason" in record:
            return record
        uses[wording := tuple(split_words(record["question"]))] += 1
        return record if uses[wording] <= limit else rejected(record, OVERUSED)

    return list(map(checked, records))
