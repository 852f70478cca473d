"""What a set of texts is made of: how varied and how new it is, and how near to a style."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from crossvqa.data.splits import GeneratedPair
from crossvqa.metrics.overlap import count_ngrams
from crossvqa.text.answers import normalize
from crossvqa.text.questions import split_words, to_model_text

_TOKEN = re.compile(r"\w+|[^\w\s]")


def measure_strength(generated: Iterable[Hashable], true: Iterable[Hashable]) -> float | None:
    """Returns the distinct generated items, as a percentage of the distinct true ones."""
    count = len(set(true))
    return 100 * len(set(generated)) / count if count else None


def measure_inventiveness(
    generated: Iterable[Hashable], trained: Iterable[Hashable]
) -> float | None:
    """Returns the percentage of the distinct generated items that training did not have."""
    ours, known = set(generated), set(trained)
    return 100 * len(ours - known) / len(ours) if ours and known else None


def measure_entropy(items: Iterable[Hashable]) -> float:
    """Returns the entropy of the items, in bits.

    >>> measure_entropy("aabc")
    1.5
    """
    counts = Counter(items)
    total = counts.total()
    return sum(count / total * math.log2(total / count) for count in counts.values())


def measure_divergence(first: Iterable[str], second: Iterable[str], order: int) -> float | None:
    """Returns the Jensen-Shannon divergence of two sets of texts, in bits over their n-grams."""
    ours, theirs = _compute_shares(first, order), _compute_shares(second, order)
    if not (ours and theirs):
        return None
    return sum(
        share * math.log2(2 * share / (share + other.get(gram, 0))) / 2
        for one, other in ((ours, theirs), (theirs, ours))
        for gram, share in one.items()
    )


def measure_style_distance(texts: Sequence[str], style: Sequence[str]) -> dict[str, float | None]:
    """Returns the divergences from a style, each with its floor.

    The floor is what as many of the style's own texts, up to half, score against its others.
    """
    own = random.Random(0).sample(style, len(style))
    count = min(len(texts), len(own) // 2)
    figures = {}
    for name, order in (("unigram", 1), ("bigram", 2)):
        figures[f"{name}_divergence"] = measure_divergence(texts, style, order)
        figures[f"{name}_floor"] = measure_divergence(own[:count], own[count:], order)
    return figures


def compute_split_statistics(pairs: Sequence[GeneratedPair]) -> dict[str, float]:
    """Returns a split's figures for the paper's Table 4, and how alike its questions are."""
    wordings = Counter(tuple(split_words(pair.question)) for pair in pairs)
    answers = Counter(normalize(pair.answers[0]) for pair in pairs)
    percent = 100 / max(len(pairs), 1)
    return {
        "images": len({pair.image_id for pair in pairs}),
        "questions": len(pairs),
        "question_vocabulary": len({word for pair in pairs for word in split_words(pair.question)}),
        "unique_answers": len({answer for pair in pairs for answer in pair.answers}),
        "top_question_percent": percent * max(wordings.values(), default=0),
        "yes_percent": percent * answers["yes"],
        "no_percent": percent * answers["no"],
    }


def count_mentions(answers: Iterable[str], questions: Iterable[str]) -> dict[str, int]:
    """Counts the questions that hold each answer as whole words. The commonest comes first.

    >>> count_mentions(["cat", "c++", "?", "red car"], ["A cattle car?", "Is C++ a cat, or a cat"])
    {'cat': 1, 'c++': 1, '?': 1, 'red car': 0}
    """
    counts, by_start = dict.fromkeys(answers, 0), defaultdict(list)
    for answer in counts:
        if tokens := _TOKEN.findall(to_model_text(answer)):
            by_start[tokens[0]].append((tokens, answer))
    for question in questions:
        said = _TOKEN.findall(to_model_text(question))
        mentioned = {
            answer
            for start, token in enumerate(said)
            for tokens, answer in by_start.get(token, ())
            if said[start : start + len(tokens)] == tokens
        }
        for answer in mentioned:
            counts[answer] += 1
    return dict(sorted(counts.items(), key=lambda pair: -pair[1]))


def measure_coverage(counts: dict[str, int]) -> float:
    """Returns the percentage of the answers in `count_mentions` that some question holds."""
    return 100 * sum(map(bool, counts.values())) / max(len(counts), 1)


def _compute_shares(texts: Iterable[str], order: int) -> dict[tuple[str, ...], float]:
    counts: Counter[tuple[str, ...]] = Counter()
    for text in texts:
        counts.update(count_ngrams(split_words(text), order))
    total = counts.total()
    return {gram: count / total for gram, count in counts.items()}
