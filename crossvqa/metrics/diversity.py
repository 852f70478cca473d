"""How varied and how new generated text is, and how far it lies from a style."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from crossvqa.metrics.overlap import ngrams
from crossvqa.text.questions import words


def strength(generated: Iterable[Hashable], true: Iterable[Hashable]) -> float | None:
    """Distinct generated items, as a percentage of the distinct true ones."""
    count = len(set(true))
    return 100 * len(set(generated)) / count if count else None


def inventiveness(generated: Iterable[Hashable], trained: Iterable[Hashable]) -> float | None:
    """The percentage of the distinct generated items that training did not have."""
    ours, known = set(generated), set(trained)
    return 100 * len(ours - known) / len(ours) if ours and known else None


def entropy(items: Iterable[Hashable]) -> float:
    """In bits.

    >>> entropy("aabc")
    1.5
    """
    counts = Counter(items)
    total = counts.total()
    return sum(count / total * math.log2(total / count) for count in counts.values())


def divergence(first: Iterable[str], second: Iterable[str], order: int) -> float | None:
    """Jensen-Shannon divergence of two sets of texts, in bits over their lower-case n-grams."""
    p, q = (
        Counter(gram for text in texts for gram in ngrams(words(text), order).elements())
        for texts in (first, second)
    )
    if not (p and q):
        return None
    ours, theirs = _shares(p), _shares(q)
    return sum(
        share * math.log2(2 * share / (share + other.get(gram, 0))) / 2
        for one, other in ((ours, theirs), (theirs, ours))
        for gram, share in one.items()
    )


def style_distance(texts: Sequence[str], style: Sequence[str]) -> dict[str, float | None]:
    """The divergences from a style, each with its floor.

    The floor is what as many of the style's own texts, up to half, score against its others.
    """
    own = random.Random(0).sample(style, len(style))
    count = min(len(texts), len(own) // 2)
    figures = {}
    for name, order in (("unigram", 1), ("bigram", 2)):
        figures[f"{name}_divergence"] = divergence(texts, style, order)
        figures[f"{name}_floor"] = divergence(own[:count], own[count:], order)
    return figures


def _shares(counts: Counter[tuple[str, ...]]) -> dict[tuple[str, ...], float]:
    total = counts.total()
    return {gram: count / total for gram, count in counts.items()}
