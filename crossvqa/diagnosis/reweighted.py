"""Divides a drop from predictions alone, by holding one side fixed.

Where the sources' images overlap, the drop that is left among like images belongs to the
questions. The converse is unsafe, since questions that read alike can differ greatly in
difficulty. So the questions are held fixed only if nothing tells the two sources' apart.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from crossvqa.diagnosis.division import Division, Gap, Result, Side, Way
from crossvqa.diagnosis.question_set import MIN_IMAGES, Item
from crossvqa.diagnosis.samples import Sample
from crossvqa.metrics import reweighting
from crossvqa.metrics.intervals import Estimate, add_doubt
from crossvqa.text.answers import normalize
from crossvqa.text.english.categories import classify_references
from crossvqa.text.questions import split_words
from crossvqa.vision.flaws import FLAWS

# tools/benchmarks/attribution.py measures these; they were set on its tuning half.
_MIN_OVERLAP, _GOOD_OVERLAP = 0.4, 0.6
_ALIKE_CHANCE = 0.05
_IMAGES_A_COMPONENT, _MAX_COMPONENTS = 15, 48
_EMBEDDING_VARIANCE, _COMPONENT_UNITS = 3.0, 50
_COMMON_WORDS, _WORD_WEIGHT, _QUESTION_COMPONENTS = 40, 0.5, 4
# What the features miss could pass for the other side, by this share of the drop's own error.
_UNSEEN = {"image": 0.3, "language": 0.7}
# And features that explain some of a drop may see its cause only in part.
_HALF_SEEN = 0.3
# The less the images overlap, the more of a drop they can cause unseen. In points, at no overlap.
_UNSEEN_APART = 15

_STEPS = np.array([flaw.step for flaw in FLAWS.values()])


class Reweighted(Way):
    """Divides the drop with the first of `find_matches` that holds."""

    name = "reweighted"
    rank = 10
    gloss = "compares like with like"
    subject = "reweighting"

    def divide(self, gap: Gap) -> Division:
        if not gap.samples:
            return Division(obstacle=gap.why_no_samples)
        home, foreign = gap.samples
        matches = find_matches(home, foreign)
        overlap = next(match.likeness for match in matches if match.side == "image")
        if not (match := next((match for match in matches if match.holds), None)):
            obstacle = "the images overlap too little, and the questions differ too"
            return Division(obstacle=obstacle, overlap=overlap)
        if (own := measure_side(gap, match)) is None:
            obstacle = f"the model answered about under {MIN_IMAGES} images"
            return Division(obstacle=obstacle, overlap=overlap)
        image = own if match.side == "image" else gap.drop - own
        return Division(image, gap.drop - image, held=match.side, overlap=overlap)

    def explain(self, result: Result, source: str) -> str:
        both = f"{result['home']} and {source}"
        if result["real"][source]["divisions"][self.name]["held"] == "image":
            return f"{both} have enough like images to compare their questions on those."
        return f"Nothing tells the questions of {both} apart, so they were held fixed."


@dataclasses.dataclass(frozen=True)
class Match:
    """How two samples can be made alike on one side. No model's answers enter it.

    Attributes:
        likeness: For images, their overlap from 0 to 1. For questions, the chance that two random
            halves of them all would differ as much.
        features, weights: A row for each of the home's images, then for each foreign one.
    """

    side: Side
    home: Sample
    foreign: Sample
    likeness: float
    features: Float[np.ndarray, "N F"]
    weights: Float[np.ndarray, " N"]

    @property
    def holds(self) -> bool:
        return self.likeness >= (_MIN_OVERLAP if self.side == "image" else _ALIKE_CHANCE)

    def weigh_home_alone(self) -> "Match":
        """Returns one in which only the home's scores show what the features cost."""
        weights = np.where(_mark_foreign(self.home, self.foreign), 1e-4, 1.0)
        return dataclasses.replace(self, weights=weights)


def find_matches(home: Sample, foreign: Sample) -> list[Match]:
    """Returns a match for each side, in the order in which they are trusted."""
    images, questions = match_images(home, foreign), _match_questions(home, foreign)
    return [images, questions] if images.likeness >= _GOOD_OVERLAP else [questions, images]


def match_images(home: Sample, foreign: Sample) -> Match:
    """Weights both samples towards the kinds of image that they share."""
    is_foreign = _mark_foreign(home, foreign)
    flaws = np.vstack([home.flaws, foreign.flaws]) / _STEPS
    embeddings = np.vstack([home.embeddings, foreign.embeddings])
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-9
    embeddings /= np.sqrt(embeddings.var(axis=0).sum()) + 1e-9
    # The noise keeps a difference that is too small to matter from telling the sources apart.
    seen = _standardize(flaws + np.random.default_rng(0).standard_normal(flaws.shape))
    signs = np.hstack([seen, _standardize(seen**2), embeddings * np.sqrt(_EMBEDDING_VARIANCE)])
    weights = reweighting.weigh_overlap(signs, is_foreign) * reweighting.balance_samples(is_foreign)
    count = min(2 * min(len(home), len(foreign)) // _IMAGES_A_COMPONENT, _MAX_COMPONENTS)
    features = np.hstack([flaws, _COMPONENT_UNITS * reweighting.find_components(embeddings, count)])
    return Match("image", home, foreign, float(2 * weights.mean()), features, weights)


def measure_side(gap: Gap, match: Match) -> Estimate | None:
    """Returns how much of the gap between a match's samples its side explains."""
    sides = [_tally(gap, sample) for sample in (match.home, match.foreign)]
    if any(np.count_nonzero(uses[0]) < MIN_IMAGES for _, uses in sides):
        return None
    explained = reweighting.explain_gap(
        np.concatenate([means for means, _ in sides]),
        _mark_foreign(match.home, match.foreign),
        match.features,
        match.weights,
        np.hstack([uses for _, uses in sides]),
    )
    unseen = _UNSEEN[match.side] * gap.drop[1:].std()
    apart = _UNSEEN_APART * max(1 - match.likeness, 0) if match.side == "image" else 0
    deviation = float(np.hypot(unseen, _HALF_SEEN * explained[0]))
    # It goes the way of the drop, and is seldom more than all of it.
    return add_doubt(explained, deviation, np.clip(gap.drop[0] / 2, -apart, apart))


def _match_questions(home: Sample, foreign: Sample) -> Match:
    """Tests whether the samples ask and answer in one way."""
    is_foreign, images = _mark_foreign(home, foreign), [*home.items, *foreign.items]
    counts = Counter(
        w for own in images for w in {w for i in own for w in split_words(i.query.question)}
    )
    common = sorted(counts, key=lambda word: (-counts[word], word))[:_COMMON_WORDS]
    table = np.array([np.mean([_describe(i, common) for i in own], axis=0) for own in images])
    table = _standardize(table)
    table[:, -len(common) :] *= _WORD_WEIGHT
    chance = reweighting.permute_samples(table, is_foreign)
    features = 10 * reweighting.find_components(table, _QUESTION_COMPONENTS)
    return Match(
        "language", home, foreign, chance, features, reweighting.balance_samples(is_foreign)
    )


def _tally(gap: Gap, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's mean score, and how many of its questions count in each resample."""
    marks = [[gap.marks[i.id] for i in own if i.id in gap.marks] for own in sample.items]
    uses = gap.scores.question_set.count_uses([own[0] for own in sample.items])
    sizes = np.array(list(map(len, marks)))
    return np.array(list(map(sum, marks))) / sizes.clip(1), uses * sizes


def _describe(item: Item, common: Sequence[str]) -> list[float]:
    """Returns how a question is put and answered. Its rarer words follow what the image shows."""
    said, answers = split_words(item.query.question), list(map(normalize, item.answers))
    kind = classify_references(item.answers)
    return [
        np.log1p(len(said)),
        np.log1p(len(item.query.question) / max(len(said), 1)),
        np.log1p(np.mean(list(map(len, answers)))),
        len(set(answers)) ** 0.5,
        len(item.query.options),
        kind in ("yes", "no"),
        kind == "count",
        kind == "color",
        kind == "open",
        *(word in said for word in common),
    ]


def _mark_foreign(home: Sample, foreign: Sample) -> Bool[np.ndarray, " N"]:
    return np.arange(len(home) + len(foreign)) >= len(home)


def _standardize(table: Float[np.ndarray, "N F"]) -> Float[np.ndarray, "N F"]:
    return (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-9)
