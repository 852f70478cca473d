"""Compares traffic with the home: how its questions differ, and what it fairly loses."""

import dataclasses
import itertools
import random
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossvqa.diagnosis.causes import TAIL
from crossvqa.diagnosis.groups import choose_finding_images, propose_groups
from crossvqa.diagnosis.question_set import MIN_IMAGES, Item, QuestionSet, count_images
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.diagnosis.traits import list_traits
from crossvqa.metrics.intervals import Estimate, compute_p_value

_MAX_NAMED = 3


def even_references(scores: Scores, home: str, source: str) -> Scores:
    """Returns scores in which the home and reviewed traffic have as many references a question.

    A reply matches one person's answer far less often than it satisfies ten people, which would
    pass for a drop. So the side that has more keeps only some, drawn at random.
    """
    asked, both = scores.question_set, (home, source)
    if not (asked.traffic.keys() & both and asked.real.keys() >= set(both)):
        return scores
    counts = {n: statistics.median_low(len(i.answers) for i in asked.real[n]) for n in both}
    if (fewest := min(counts.values())) == max(counts.values()):
        return scores

    def thin(item: Item) -> Item:
        kept = random.Random(item.id).sample(list(item.answers), min(fewest, len(item.answers)))
        return dataclasses.replace(item, answers=kept)

    richer = max(counts, key=counts.__getitem__)
    real = {**asked.real, richer: list(map(thin, asked.real[richer]))}
    thinned = dataclasses.replace(asked, real=real)
    return dataclasses.replace(scores, question_set=thinned, given_rule=scores.rule)


def find_commoner(
    asked: QuestionSet, home: str, source: str, sampler: Sampler | None
) -> list[dict[str, Any]]:
    """Returns the groups that are clearly commoner in some traffic, as causes are found."""
    ours, theirs = asked.traffic.get(home) or asked.real.get(home, ()), asked.traffic[source]
    if source == home or min(map(count_images, (ours, theirs))) < MIN_IMAGES:
        return []
    shared = set.intersection(
        *({c for i in own for c in i.columns or ()} for own in (ours, theirs))
    )
    items = [
        dataclasses.replace(
            item, answers=(), columns={c: x for c, x in (item.columns or {}).items() if c in shared}
        )
        for item in (*ours, *theirs)
    ]
    at_home, everywhere = np.arange(len(items)) < len(ours), np.ones(len(items), bool)
    is_finding, traits = choose_finding_images(items), list_traits(items, everywhere, sampler)
    proposed = propose_groups(traits, 100.0 * at_home, everywhere, is_finding)[:_MAX_NAMED]
    found = []
    for group in proposed:
        inside, used = group.select(len(items)), group.select_known(len(items)) & ~is_finding
        if not ((used & at_home).any() and (used & ~at_home).any()):
            continue
        here, there = (_measure(asked, items, inside, used & s) for s in (at_home, ~at_home))
        if compute_p_value(there - here) < TAIL / len(proposed):
            name = group.name(items, everywhere)
            found.append({"name": name, "percent": there, "home_percent": here})
    return found


def _measure(
    asked: QuestionSet, items: Sequence[Item], inside: np.ndarray, used: np.ndarray
) -> Estimate:
    queries = [item.query for item in itertools.compress(items, used)]
    resampler = asked.resamplers[queries[0].image_source]
    return resampler.mean(100.0 * inside[used], [query.image_id for query in queries], "share")
