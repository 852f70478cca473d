"""Estimates whose intervals respect how questions cluster by image.

An estimate is an array: its value, then its value in each resample of the images. So sums and
differences of estimates are estimates, and those from one `Resampler` are paired.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtrit

Estimate = np.ndarray

_RESAMPLES = 2000
_LEVEL = 0.975


class Resampler:
    """Draws of one source's images with replacement, the same for all that is asked about them."""

    def __init__(self, source: str, images: Iterable[str]) -> None:
        self._place = {image: place for place, image in enumerate(sorted(set(images)))}
        self._seed, count = zlib.crc32(source.encode()), len(self._place)
        rng = np.random.default_rng(self._seed)
        self._uses = np.empty((_RESAMPLES, count), np.float32)
        for row in self._uses:
            row[:] = np.bincount(rng.integers(count, size=count), minlength=count)

    def mean(
        self,
        scores: ArrayLike,
        images: Sequence[str],
        key: str = "",
        weights: np.ndarray | None = None,
    ) -> Estimate:
        """Estimates the mean of scores from 0 to 100, each with its image.

        Args:
            key: Names a mean that will be compared with others. It then gets some doubt of its
                own, so that two whose scores happen to agree do not differ by exactly 0.
            weights: In place of `count_uses`, how much each score counts in each of its rows.
        """
        values = np.asarray(scores, float)
        if weights is None:
            estimate = self._resample_mean(values, images)
        else:
            sums, sizes = weights @ values, weights.sum(axis=1)
            estimate = np.divide(sums, sizes, out=0 * sums + sums[0] / sizes[0], where=sizes > 0)
        return self._widen_for_few(estimate, len(set(images)), key)

    def count(self, images: Sequence[str]) -> Estimate:
        """Returns how many things are drawn, of which each has an image."""
        each = np.bincount([self._place[image] for image in images], minlength=len(self._place))
        return np.concatenate([[len(images)], self._uses @ each.astype(np.float32)])

    def count_uses(self, images: Sequence[str]) -> np.ndarray:
        """Returns how often each image is drawn: once in the first row, then in each resample."""
        drawn = self._uses[:, [self._place[image] for image in images]]
        return np.vstack([np.ones(len(images)), drawn])

    def estimate_ratio(
        self,
        guesses: ArrayLike,
        images: Sequence[str],
        sample: Sequence[int],
        scores: ArrayLike,
        counted: ArrayLike,
        key: str = "",
    ) -> Estimate:
        """Estimates the mean true score of the questions that count (prediction-powered inference).

        The sample's own ratio is moved by how far its guesses lie from those of all questions.
        The weight of that move is the one of least variance, as in PPI++ (Angelopoulos et al.,
        2023), so guesses that say nothing of the truth cost nothing.

        Args:
            guesses: Every question's score against its generated answer.
            sample: The places of a random sample of them.
            scores, counted: For the sample, the true scores, and whether each question counts.
        """
        guess, counts = np.asarray(guesses, float), np.asarray(counted, float)
        true, own = np.asarray(scores, float) * counts, guess[list(sample)]
        residual = true - counts * true.sum() / counts.sum()
        slope = np.mean(residual * (own - own.mean())) / guess.var() if guess.var() else 0.0
        sampled = [images[place] for place in sample]
        gap = self._resample_mean(guess, images) - self._resample_mean(own, sampled)
        total = self._resample_mean(true, sampled) + np.clip(slope, 0, 1) * gap
        share = self._resample_mean(counts, sampled)
        estimate = total / np.where(share > 0, share, share[0])
        count = len(set(np.compress(counts > 0, sampled)))
        return self._widen_for_few(estimate.clip(0, 100), count, key)

    def _resample_mean(self, values: np.ndarray, images: Sequence[str]) -> Estimate:
        places, count = [self._place[image] for image in images], len(self._place)
        by_image = [np.bincount(places, weights, count) for weights in (values, None)]
        sums, sizes = (self._uses @ np.array(by_image, np.float32).T).T
        drawn = np.divide(sums, sizes, out=np.full(_RESAMPLES, values.mean()), where=sizes > 0)
        return np.concatenate([[values.mean()], drawn])

    def _widen_for_few(self, estimate: Estimate, count: int, key: str) -> Estimate:
        """Resampling few images understates the spread, and shows none if all score alike."""
        value = estimate[0]
        seed = [self._seed, count]
        if key:
            seed.append(zlib.crc32(key.encode()))
        rng = np.random.default_rng(seed)
        if count < 2 or np.ptp(estimate) < 1e-3:
            right = count * value / 100
            drawn = rng.beta(right + 0.5, count - right + 0.5, _RESAMPLES)  # Jeffreys' prior.
            return np.concatenate([[value], 100 * drawn])
        stretch = np.sqrt(count / (count - 1)) * stdtrit(count - 1, _LEVEL) / ndtri(_LEVEL)
        drawn = (value + stretch * (estimate[1:] - value)).clip(0, 100)
        if key:  # The same prior: about half an unseen image all right, and half a one all wrong.
            seen, all_right, _ = rng.dirichlet([count, 0.5, 0.5], _RESAMPLES).T
            drawn = seen * drawn + all_right * 100
        return np.concatenate([[value], drawn])


def add_doubt(estimate: Estimate, deviation: float, one_sided: float = 0) -> Estimate:
    """Widens an estimate by errors that resampling cannot show.

    Args:
        one_sided: The deviation of a second error, which only goes the way of its sign.
    """
    first, second = np.random.default_rng(1).standard_normal((2, _RESAMPLES))
    return estimate + np.concatenate([[0], deviation * first + one_sided * second.clip(0)])


def fill_unknown(mean: Estimate, share: float, model: str, group: str) -> Estimate:
    """Widens a mean score by a further share of scores that could be anything.

    In each resample they are all 0 or all 100. Half of the time a model's groups go together, so
    that both a gap between its groups and its lead over another model reach their extremes.
    """
    seeds = [zlib.crc32(text.encode()) for text in (model, group)]
    shared, own = (np.random.default_rng(seeds[:n]).integers(2, size=_RESAMPLES) for n in (1, 2))
    filled = 100 * np.where(np.arange(_RESAMPLES) % 2, shared, own)
    return np.concatenate([mean[:1], (1 - share) * mean[1:] + share * filled])


def average_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Returns the mean of several trainings, with the doubt of both the images and the seeds."""
    mean, count = np.mean(estimates, axis=0), len(estimates)
    if count > 1:
        error = np.std([estimate[0] for estimate in estimates], ddof=1) / np.sqrt(count)
        mean[1:] += error * np.random.default_rng(0).standard_t(count - 1, _RESAMPLES)
    return mean


def to_intervals(tree: Any) -> Any:
    """Replaces each estimate in dicts and lists with its `value`, and 95% `low` and `high`."""
    if isinstance(tree, dict):
        return {key: to_intervals(branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return list(map(to_intervals, tree))
    if not isinstance(tree, np.ndarray):
        return tree
    value, shares = float(tree[0]), [1 - _LEVEL, 0.25, 0.5, 0.75, _LEVEL]
    low, lower, middle, upper, high = np.quantile(tree[1:], shares).tolist()
    # The prior draws a few perfect scores towards 50, and a mean of several such away from its
    # own value. The interval then also reaches as far from the value as from the draws' middle.
    floor, ceiling = (0, 100) if tree.min() >= 0 and tree.max() <= 100 else (-np.inf, np.inf)
    if value < lower:
        low = max(low - (middle - value), floor)
    elif value > upper:
        high = min(high + (value - middle), ceiling)
    return {"value": value, "low": float(min(low, value)), "high": float(max(high, value))}


def excludes_zero(interval: dict[str, float] | None) -> bool:
    """Tells whether there is an interval, and it lies to one side of 0."""
    return interval is not None and not interval["low"] <= 0 <= interval["high"]


def is_positive(estimate: Estimate) -> bool:
    """Tells whether an estimate's interval lies above 0."""
    return bool(to_intervals(estimate)["low"] > 0)


def compute_p_value(estimate: Estimate) -> float:
    """Returns the chance of so high an estimate if the truth were 0, for normal errors."""
    return float(ndtr(-estimate[0] / (estimate[1:].std() + 1e-9)))


def format_interval(interval: Mapping[str, float] | None, digits: int = 1) -> str:
    """Writes an interval for people to read, or a dash if there is none.

    >>> format_interval({"value": 26.04, "low": 23.0, "high": 29.5})
    '26.0 (23.0 to 29.5)'
    """
    if not interval:
        return "-"
    value, low, high = (f"{interval[key]:z.{digits}f}" for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"
