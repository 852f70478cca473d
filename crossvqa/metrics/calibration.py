"""Sets a checker's threshold from its scores on questions that people answered."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from crossvqa.metrics.intervals import Resampler, to_intervals

# A threshold keeps at least this share of people's questions. Fewer say too little about it.
MIN_SHARE = 0.1

# The standard deviation of the curve's two weights before any data. It keeps them finite.
_PRIOR = 8.0
_FOLDS = 5
_SHARES = range(10, 101, 10)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A logistic curve from score to the chance of being right, and the threshold that follows.

    Attributes:
        scores: From 0 to 1, for each question. An answer that scores 0 is never kept.
        right: Whether each answer was people's.
        images: Each question's. Intervals and folds keep an image's questions together.
        wanted: The percentage of kept answers that should be right.
    """

    scores: np.ndarray
    right: np.ndarray
    images: np.ndarray
    wanted: float

    @functools.cached_property
    def threshold(self) -> float:
        """The lowest that reaches `wanted`; or else the highest that keeps `MIN_SHARE`."""
        # The fitted chances are used, since a lucky run of right answers would set it too low.
        offered = np.unique(self.scores[self.scores > 0])
        usable = [t for t in offered if np.mean(self.scores >= t) >= MIN_SHARE] or [*offered[:1], 1]
        return float(
            next((t for t in usable if self._predict_correctness(t) >= self.wanted), usable[-1])
        )

    @property
    def is_reached(self) -> bool:
        return self._predict_correctness(self.threshold) >= self.wanted

    def cross_validate(self) -> dict[str, Any]:
        """Judges each fold of images by a threshold that was set on the others."""
        fold = np.unique(self.images, return_inverse=True)[1] % _FOLDS
        kept, stated = np.zeros(len(fold), bool), np.zeros(len(fold))
        for number in range(_FOLDS):
            own = fold == number
            rest = Calibration(self.scores[~own], self.right[~own], self.images[~own], self.wanted)
            kept[own] = self.scores[own] >= rest.threshold
            stated[own] = 100 * expit(_to_features(self.scores[own]) @ rest._weights)
        if not kept.any():
            return {"questions": 0, "stated": None, "correctness": None}
        images: Sequence[str] = self.images[kept].tolist()
        found = Resampler("calibration", images).mean(100 * self.right[kept], images)
        return {
            "questions": int(kept.sum()),
            "stated": float(stated[kept].mean()),
            "correctness": to_intervals(found),
        }

    def compute_curve(self) -> dict[str, float]:
        """Returns, by the percentage kept (best scores first), the percentage that is right."""
        # Answers with equal scores cannot be told apart, so they share their mean.
        _, group, sizes = np.unique(-self.scores, return_inverse=True, return_counts=True)
        right = np.repeat(np.bincount(group, self.right) / sizes, sizes)
        return {str(s): 100 * float(right[: -(-len(right) * s // 100)].mean()) for s in _SHARES}

    def _predict_correctness(self, threshold: float) -> float:
        kept = self.scores[self.scores >= threshold]
        return 100 * float(expit(_to_features(kept) @ self._weights).mean()) if len(kept) else 0.0

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """Newton's method, with half a right and half a wrong answer added, as Jeffreys would."""
        counts = (self.scores > 0).astype(float)
        middle = counts @ self.scores / max(counts.sum(), 1e-9)
        x = _to_features(np.append(self.scores, [middle, middle]))
        y, counts = np.append(self.right, [1, 0]), np.append(counts, [0.5, 0.5])
        weights, precision = np.zeros(2), np.eye(2) / _PRIOR**2
        for _ in range(20):
            chance = expit(x @ weights)
            curvature = (x.T * counts * chance * (1 - chance)) @ x + precision
            slope = x.T @ (counts * (y - chance)) - precision @ weights
            step = np.linalg.solve(curvature, slope)
            weights = weights + step
            if abs(step).max() < 1e-2:
                break
        return weights


def _to_features(scores: np.ndarray) -> np.ndarray:
    return np.stack([np.ones(len(scores)), scores - 0.5], -1)
