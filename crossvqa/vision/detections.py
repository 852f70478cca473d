"""What a featurizer sees in images, from their stored features: things, counts and colours.

The constants were fitted to OWL-ViT and SigLIP on VQA v2's training questions.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from crossvqa.data.feature_store import FeatureStore
from crossvqa.text.english.labels import find_rival_group
from crossvqa.vision.featurizer import Featurizer

COLORS = tuple("white black red blue green yellow brown gray orange pink purple".split())

# The log odds of a thing: weights of its best region's and of the whole image's, and a bias.
_REGIONS_ALONE, _WITH_WHOLE = (1.04, 0.0, 1.42), (0.55, 0.31, -1.37)
# One animal, food, place or activity makes the others less likely by this share of its lead.
_RIVALRY = 1.0
# A count is clear if it is the same at both these shares of the best region's score.
_COUNT_LEVELS, _MIN_COUNT_SCORE, _MAX_COUNT, _MAX_OVERLAP = (0.3, 0.5), 0.12, 4, 0.9
_REGION_COLOR_WEIGHT, _MIN_COLOR_LEAD = 2.0, 1.0
_OBSCURE = ("blur", "blank dark surface", "blank white surface")


class Detections:
    """Some images of one store, against a list of labels.

    Attributes:
        presence: For each image and label, from 0 to 1; or None if the featurizer has no words.
    """

    def __init__(
        self,
        store: FeatureStore,
        rows: Sequence[int],
        featurizer: Featurizer,
        labels: Sequence[str],
    ) -> None:
        features = store.layout.unpack(store.read(np.array(rows), store.layout.num_regions))
        self._vectors, self._regions, self._boxes = (
            features[name].astype(np.float32) for name in ("global_vector", "regions", "boxes")
        )
        self._mask, self._featurizer, self.labels = features["region_mask"], featurizer, labels
        self._colors = functools.cache(self._score_colors)
        self.presence: Float[np.ndarray, "B L"] | None = None
        if labels and (scores := self._score_regions(labels)) is not None:
            self._scores = scores
            self._whole = featurizer.score_whole(self._vectors, labels)
            self.presence = expit(self._compute_log_odds())

    def rank_labels(self, index: int, count: int) -> dict[str, float]:
        """Returns an image's likeliest labels with their presence, the most confident first."""
        if self.presence is None:
            return {}
        best = np.argsort(-self.presence[index], kind="stable")[:count]
        return {self.labels[i]: round(float(self.presence[index, i]), 4) for i in best}

    def count(self, index: int, label: int) -> int | None:
        """Returns how many there are, if they are few and each is clear."""
        scores, boxes = self._scores[index, :, label], self._boxes[index]
        sides = np.minimum(boxes[:, None, 2:4], boxes[:, 2:4])
        sides -= np.maximum(boxes[:, None, :2], boxes[:, :2])
        smaller = np.minimum(boxes[:, None, 4], boxes[:, 4])
        overlaps = sides.clip(0).prod(axis=-1) > _MAX_OVERLAP * smaller
        apart: list[int] = []
        for region in np.argsort(-scores, kind="stable"):
            if not overlaps[region, apart].any():
                apart.append(region)
        many, few = (int((scores[apart] >= level * scores.max()).sum()) for level in _COUNT_LEVELS)
        return few if few == many <= _MAX_COUNT and scores.max() >= _MIN_COUNT_SCORE else None

    def touch(self, index: int, first: int, second: int) -> bool:
        """Returns whether two labels' best regions overlap."""
        boxes = self._boxes[index, self._scores[index][:, [first, second]].argmax(axis=0)]
        return bool((boxes[:, :2].max(axis=0) <= boxes[:, 2:4].min(axis=0)).all())

    def find_color(self, index: int, label: int) -> str | None:
        """Returns the colour of a label's best region, if one stands out."""
        scores = self._colors(label)[index]
        second, best = np.argsort(scores)[-2:]
        return COLORS[best] if scores[best] - scores[second] >= _MIN_COLOR_LEAD else None

    @functools.cached_property
    def obscurity(self) -> Float[np.ndarray, " B"]:
        """From 0 to 1, how likely each image is to show nothing clearly."""
        if self.presence is None:
            return np.zeros(len(self._mask))
        if self._whole is None:
            return 1 - self.presence.max(axis=1)
        nothing = np.asarray(self._featurizer.score_whole(self._vectors, _OBSCURE))
        return expit(nothing.max(axis=1) - self._whole.max(axis=1))

    def _score_regions(self, labels: Sequence[str]) -> Float[np.ndarray, "B R L"] | None:
        scores = self._featurizer.score_regions(self._regions, labels)
        return None if scores is None else (scores * self._mask[..., None]).clip(1e-4, 0.999)

    def _compute_log_odds(self) -> Float[np.ndarray, "B L"]:
        by_region, by_whole, bias = _REGIONS_ALONE if self._whole is None else _WITH_WHOLE
        odds = by_region * logit(self._scores.max(axis=1)) + bias
        if self._whole is not None:
            odds += by_whole * (self._whole - self._whole.mean(axis=1, keepdims=True))
        groups = np.array([find_rival_group(label) for label in self.labels])
        for group in set(groups) - {""}:
            rivals = odds[:, groups == group]
            odds[:, groups == group] -= _RIVALRY * (rivals.max(axis=1, keepdims=True) - rivals)
        return odds

    def _score_colors(self, label: int) -> Float[np.ndarray, "B C"]:
        texts = [f"{color} {self.labels[label]}" for color in COLORS]
        best = self._scores[:, :, label].argmax(axis=1)
        regions = self._regions[np.arange(len(best)), best, None]
        by_region = np.asarray(self._featurizer.score_regions(regions, texts))[:, 0]
        whole = self._featurizer.score_whole(self._vectors, texts)
        odds = _REGION_COLOR_WEIGHT * logit(by_region.clip(1e-6, 0.999))
        return odds if whole is None else odds + whole
