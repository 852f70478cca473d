"""Holds a split to its style's mix of answers. Open ones are the hardest to get, and so too few."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from crossvqa.generation.filters.filter import UNBALANCED
from crossvqa.generation.records import Record, rejected
from crossvqa.runtime import storage
from crossvqa.text.answers import POLAR
from crossvqa.text.english.categories import classify_references


def in_proportion(records: Sequence[Record], shares: Mapping[str, float]) -> list[Record]:
    """Rejects, at random, what each kind of answer has beyond its share.

    The split's size is that at which its open answers have their own share, and at least half of
    what it was. A style with no known answers changes nothing.
    """
    kinds = {
        n: classify_references(r["answers"]) for n, r in enumerate(records) if "reason" not in r
    }
    if not (shares and kinds):
        return list(records)
    open_count = sum(kind == "open" for kind in kinds.values())
    size = max(open_count / shares["open"] if "open" in shares else len(kinds), len(kinds) / 2)
    polar = dict.fromkeys(POLAR, sum(shares.get(kind, 0) for kind in POLAR) / 2)
    allowed = Counter(
        {kind: math.ceil(size * share) for kind, share in {**shares, **polar}.items()}
    )
    spare = set()
    for place in sorted(kinds, key=lambda place: _order(records[place])):
        allowed[kinds[place]] -= 1
        if allowed[kinds[place]] < 0 and kinds[place] != "open":
            spare.add(place)
    return [rejected(r, UNBALANCED) if place in spare else r for place, r in enumerate(records)]


def _order(record: Record) -> float:
    """By the text alone, so that a copy of a source on altered images keeps the same pairs."""
    return storage.hash_to_fraction(f"{record['image_id']} {record['question']}")
