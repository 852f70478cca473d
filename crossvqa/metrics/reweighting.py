"""Compares two samples as if they were alike in some features.

Shapes: N rows, of the home's images and the foreign ones; F features; R resamples, the first of
which is the sample itself.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg, optimize

from crossvqa.metrics.intervals import Estimate

_FOLDS = 10
_PENALTY = 10.0
_PERMUTATIONS = 2000


def weigh_overlap(
    features: Float[np.ndarray, "N F"], is_foreign: Bool[np.ndarray, " N"]
) -> Float[np.ndarray, " N"]:
    """Returns each row's chance of belonging to the other sample (Li, Morgan and Zaslavsky, 2018).

    Under these weights the samples look alike. No row is scored by a classifier that has seen it,
    and the samples count as equally large.
    """
    x, balance = features - features.mean(axis=0), balance_samples(is_foreign)
    folds, scores = np.random.default_rng(0).permutation(len(x)) % _FOLDS, np.zeros(len(x))
    weighted, signs = x * balance[:, None], np.where(is_foreign, 1.0, -1.0)
    gram = weighted.T @ x + _PENALTY * np.eye(x.shape[1])
    for fold in range(_FOLDS):
        out = folds == fold
        others = gram - weighted[out].T @ x[out]
        scores[out] = x[out] @ linalg.solve(others, weighted[~out].T @ signs[~out], assume_a="pos")
    # Rows that score the same must get the same chance.
    _, rank = np.unique(scores.round(9), return_inverse=True)
    mass = np.bincount(rank, balance)
    shares = np.bincount(rank, balance * is_foreign) / mass
    chance = optimize.isotonic_regression(shares, weights=mass).x[rank]
    return np.where(is_foreign, 1 - chance, chance)


def balance_samples(is_foreign: Bool[np.ndarray, " N"]) -> Float[np.ndarray, " N"]:
    """Returns weights with a mean of 1, under which the two samples are equally large."""
    return 0.5 / np.where(is_foreign, is_foreign.mean(), 1 - is_foreign.mean())


def explain_gap(
    scores: Float[np.ndarray, " N"],
    is_foreign: Bool[np.ndarray, " N"],
    features: Float[np.ndarray, "N F"],
    weights: Float[np.ndarray, " N"],
    uses: Float[np.ndarray, "R N"],
) -> Estimate:
    """Returns how much of the home's lead in mean score goes when the features are held fixed.

    The lead that stays is the sample's coefficient in a weighted regression, which is fitted
    again in each resample.

    Args:
        features: In units of a difference that is too small to matter. The regression shrinks
            what varies less, so a trace that tells the samples apart cannot absorb the lead.
        uses: How much each row counts in each resample.
    """
    sides = np.stack([~is_foreign, is_foreign], axis=1).astype(float)
    x = np.concatenate([sides, features - features.mean(axis=0)], axis=1)
    means = uses @ (sides * scores[:, None]) / (uses @ sides).clip(1e-9)
    weighted, size = uses * weights, x.shape[1]
    grams = (weighted @ np.einsum("nf,ng->nfg", x, x).reshape(len(x), -1)).reshape(-1, size, size)
    grams += np.diag([1e-9, 1e-9, *[1.0] * features.shape[1]]) * weighted[0].sum()
    fitted = np.linalg.solve(grams, (weighted @ (x * scores[:, None]))[..., None])[..., 0]
    return (means[:, 0] - means[:, 1]) - (fitted[:, 0] - fitted[:, 1])


def permute_samples(
    features: Float[np.ndarray, "N F"], is_foreign: Bool[np.ndarray, " N"]
) -> float:
    """Returns the chance that a random division of the rows has its means as far apart."""
    x, rng = features - features.mean(axis=0), np.random.default_rng(0)
    shuffled = rng.permuted(np.tile(is_foreign, (_PERMUTATIONS, 1)), axis=1)
    distances = np.square(np.vstack([is_foreign, shuffled]) @ x).sum(axis=1)
    return float(np.mean(distances >= distances[0] - 1e-6))


def find_components(features: Float[np.ndarray, "N F"], count: int) -> Float[np.ndarray, "N C"]:
    """Returns the rows along their first principal components."""
    x = features - features.mean(axis=0)
    return x @ linalg.svd(x, full_matrices=False)[2][:count].T
