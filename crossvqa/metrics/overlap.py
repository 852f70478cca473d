"""BLEU, ROUGE-L and CIDEr-D, with the conventions and the scale of the COCO caption server."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from crossvqa.text.questions import model_text

Words = Sequence[str]

_ORDERS = range(1, 5)
_ROUGE_BETA, _CIDER_SIGMA = 1.2, 6.0
_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)(not)\b")
_TOKEN = re.compile(r"n't|'(?:s|re|ve|ll|d|m)\b|\w+(?:(?:[-/.']|(?<=\d)[,:](?=\d))\w+)*|[&%$#@+=/]")


def tokenize(text: str) -> list[str]:
    """Close to the Penn Treebank's tokens without punctuation, and needing no Java.

    >>> tokenize("Isn't the man's T-shirt 1,000 years old?")
    ['is', "n't", 'the', 'man', "'s", 't-shirt', '1,000', 'years', 'old']
    """
    return _TOKEN.findall(_CLITIC.sub(r" \g<0>", model_text(text)))


def ngrams(words: Words, order: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[i : i + order]) for i in range(len(words) - order + 1))


def bleu(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """BLEU-1 to 4 of the whole corpus, against the closest reference lengths."""
    matched, written, expected = Counter[int](), Counter[int](), 0
    for words, truths in zip(candidates, references, strict=True):
        expected += min((abs(len(truth) - len(words)), len(truth)) for truth in truths)[1]
        for order in _ORDERS:
            allowed: Counter[tuple[str, ...]] = Counter()
            for truth in truths:
                allowed |= ngrams(truth, order)
            grams = ngrams(words, order)
            matched[order] += (grams & allowed).total()
            written[order] += grams.total()
    brevity = math.exp(min(0, 1 - expected / max(written[1], 1)))
    precisions = [matched[order] / max(written[order], 1) for order in _ORDERS]
    return [brevity * math.prod(precisions[:order]) ** (1 / order) for order in _ORDERS]


def rouge_l(words: Words, truths: Sequence[Words]) -> float:
    """The best precision and the best recall may come from different references."""
    common = [_longest_common(words, truth) for truth in truths]
    if not any(common):
        return 0.0
    precision = max(common) / len(words)
    recall = max(n / max(len(truth), 1) for n, truth in zip(common, truths, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def cider(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[list[float]]:
    """CIDEr-D of each candidate against each of its references.

    Document frequencies come from these references, so the scores of batches cannot be averaged.
    """
    frequency = Counter(
        gram
        for truths in references
        for gram in {gram for truth in truths for n in _ORDERS for gram in ngrams(truth, n)}
    )

    def weighted(words: Words, order: int) -> dict[tuple[str, ...], float]:
        counts = ngrams(words, order).items()
        return {g: count * math.log(len(references) / max(frequency[g], 1)) for g, count in counts}

    def similarity(words: Words, truth: Words) -> float:
        cosines = []
        for order in _ORDERS:
            ours, theirs = weighted(words, order), weighted(truth, order)
            product = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
            cosines.append(
                product / (math.hypot(*ours.values()) * math.hypot(*theirs.values()) or 1)
            )
        gap = max(len(words), 1) - max(len(truth), 1)
        return 10 * fmean(cosines) * math.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))

    pairs = zip(candidates, references, strict=True)
    return [[similarity(words, truth) for truth in truths] for words, truths in pairs]


def _longest_common(first: Words, second: Words) -> int:
    row = [0] * (len(second) + 1)
    for word in first:
        above = row.copy()
        for index, other in enumerate(second):
            row[index + 1] = (
                above[index] + 1 if word == other else max(row[index], above[index + 1])
            )
    return row[-1]
