"""What the reviewers found: CrossVQA's Tables 5 and 10, and how far they agree."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from crossvqa.data.splits import GeneratedPair
from crossvqa.metrics.intervals import Resampler, to_intervals
from crossvqa.review.verdicts import Consensus, Judged, Verdict, group_by_question
from crossvqa.text.questions import split_words


def summarize_review(
    splits: Mapping[str, Sequence[GeneratedPair]],
    verdicts: Iterable[Verdict],
    trained: Collection[tuple[str, ...]],
) -> dict[str, Any]:
    """Returns `splits`, each whole, by category and by novelty; `categories`; and `agreement`.

    Args:
        trained: The words of each training question. Without any, novelty is left out.
    """
    judged = group_by_question(verdicts)
    reviewed = {name: [p for p in pairs if p.id in judged] for name, pairs in splits.items()}
    everything = list(itertools.chain.from_iterable(reviewed.values()))
    return {
        "splits": {name: _rate_split(pairs, judged, trained) for name, pairs in reviewed.items()},
        "categories": _rate_categories(everything, judged),
        "agreement": {
            "relevant": measure_agreement([v.relevant for v in judged[p.id]] for p in everything),
            "correct": measure_agreement([v.correct for v in judged[p.id]] for p in everything),
        },
    }


def measure_agreement(votes: Iterable[Sequence[str]]) -> dict[str, float | None]:
    """Returns the percentage of pairs of reviewers that agree on a question, and Fleiss' kappa.

    >>> measure_agreement([["yes", "yes"], ["no", "no", ""], ["yes", "no"], ["yes", "no"], ["yes"]])
    {'questions': 4, 'percent': 50.0, 'kappa': 0.0}
    """
    tallies = [tally for own in votes if (tally := Counter(filter(None, own))).total() > 1]
    if not tallies:
        return {"questions": 0, "percent": None, "kappa": None}
    pairs = [sum(n * (n - 1) for n in t.values()) / (t.total() * (t.total() - 1)) for t in tallies]
    observed, pooled = sum(pairs) / len(pairs), sum(tallies, Counter[str]())
    chance = sum((count / pooled.total()) ** 2 for count in pooled.values())
    kappa = (observed - chance) / (1 - chance) if chance < 1 else None
    return {"questions": len(tallies), "percent": 100 * observed, "kappa": kappa}


def _rate_split(
    pairs: Sequence[GeneratedPair], judged: Judged, trained: Collection[tuple[str, ...]]
) -> dict[str, Any]:
    rates = _compute_rates(pairs, judged)
    if trained:
        for name, is_seen in (("seen", True), ("unseen", False)):
            own = [
                pair for pair in pairs if (tuple(split_words(pair.question)) in trained) == is_seen
            ]
            rates[name] = _compute_rates(own, judged)
    return rates | {"categories": _rate_categories(pairs, judged)}


def _rate_categories(pairs: Sequence[GeneratedPair], judged: Judged) -> dict[str, Any]:
    names = sorted({pair.category for pair in pairs})
    return {n: _compute_rates([p for p in pairs if p.category == n], judged) for n in names}


def _compute_rates(pairs: Sequence[GeneratedPair], judged: Judged) -> dict[str, Any]:
    images = [f"{pair.image_source}/{pair.image_id}" for pair in pairs]
    found = [Consensus.from_verdicts(pair.answers, judged[pair.id]) for pair in pairs]
    return {
        "reviewed": len(pairs),
        "validated": sum(bool(one.answers) for one in found),
        "question_relevance": _estimate_percent([one.is_relevant for one in found], images),
        "answer_correctness": _estimate_percent([one.is_right for one in found], images),
    }


def _estimate_percent(marks: Sequence[bool | None], images: Sequence[str]) -> Any:
    """Returns the percentage of the known marks that are true, with an interval over images."""
    scores = [100 * mark for mark in marks if mark is not None]
    known = [image for image, mark in zip(images, marks, strict=True) if mark is not None]
    return to_intervals(Resampler("review", known).mean(scores, known)) if scores else None
