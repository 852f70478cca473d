"""What the reviewers found: CrossVQA's Tables 5 and 10, and how far they agree."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from crossvqa.data.splits import GeneratedPair
from crossvqa.metrics.intervals import Resampler, to_intervals
from crossvqa.review.verdicts import Outcome, Verdict, by_question
from crossvqa.text.questions import split_words


def tables(
    splits: Mapping[str, Sequence[GeneratedPair]],
    verdicts: Iterable[Verdict],
    trained: Collection[tuple[str, ...]],
) -> dict[str, Any]:
    """`splits`, each whole, by category and by novelty; `categories`; and `agreement`.

    Args:
        trained: The words of each training question. Without any, novelty is left out.
    """
    judged = by_question(verdicts)
    reviewed = {name: [p for p in pairs if p.id in judged] for name, pairs in splits.items()}
    everything = list(itertools.chain(*reviewed.values()))

    def by_category(pairs: Sequence[GeneratedPair]) -> dict[str, Any]:
        names = sorted({pair.category for pair in pairs})
        return {n: _rates([p for p in pairs if p.category == n], judged) for n in names}

    def described(pairs: Sequence[GeneratedPair]) -> dict[str, Any]:
        novelty = {
            name: _rates(
                [p for p in pairs if (tuple(split_words(p.question)) in trained) == old], judged
            )
            for name, old in (("seen", True), ("unseen", False))
            if trained
        }
        return _rates(pairs, judged) | novelty | {"categories": by_category(pairs)}

    return {
        "splits": {name: described(pairs) for name, pairs in reviewed.items()},
        "categories": by_category(everything),
        "agreement": {
            name: agreement([getattr(v, name) for v in judged[pair.id]] for pair in everything)
            for name in ("relevant", "correct")
        },
    }


def agreement(votes: Iterable[Sequence[str]]) -> dict[str, float | None]:
    """The percentage of pairs of reviewers that agree on a question, and Fleiss' kappa.

    >>> agreement([["yes", "yes"], ["no", "no", ""], ["yes", "no"], ["yes", "no"], ["yes"]])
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


def _rates(
    pairs: Sequence[GeneratedPair], judged: Mapping[str, Sequence[Verdict]]
) -> dict[str, Any]:
    outcomes = [
        (f"{p.image_source}/{p.image_id}", Outcome.of(p.answers, judged[p.id])) for p in pairs
    ]

    def percent(field: str) -> Any:
        known = [(p, found) for p, o in outcomes if (found := getattr(o, field)) is not None]
        images, scores = [p for p, _ in known], [100 * found for _, found in known]
        return to_intervals(Resampler("review", images).mean(scores, images)) if known else None

    return {
        "reviewed": len(pairs),
        "validated": sum(bool(outcome.answers) for _, outcome in outcomes),
        "question_relevance": percent("is_relevant"),
        "answer_correctness": percent("is_right"),
    }
