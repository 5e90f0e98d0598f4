"""Pairwise coupling: class probabilities from one-vs-one margins.

If the odds of class a against class b are exp(slope·margin[a, b]), then p(a) = 1 / Σ_b exp(-slope·margin[a, b]), with
a margin of 0 against itself (Price et al. 1994). No offset is fitted, so a pair's odds are even at a margin of 0.
"""

import numpy as np

from fastml.core.losses import Softmax, platt_targets, softmax
from fastml.runtime.arrays import Array

_LOG_SLOPES = (-3.0, 9.0)  # The search range, about 0.05 to 8,000.


def fit_slope(oof_margins: Array, codes: Array, weights: Array) -> float:
    """Platt scaling without an offset, on each item's out-of-fold margins of its own class against every class."""
    from scipy.optimize import minimize_scalar

    targets = platt_targets(codes, np.bincount(codes, minlength=oof_margins.shape[1]))

    def loss(log_slope: float) -> float:
        return float((weights * Softmax().value(-np.exp(log_slope) * oof_margins, targets)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SLOPES, method="bounded").x))


def couple_probabilities(margins: Array, slope: float, winners: Array, dtype: np.dtype[np.floating]) -> Array:
    """`margins` is rows by classes by classes. Classes more probable than the vote's winner are averaged with it."""
    worst = margins.min(axis=2)
    probabilities = softmax(slope * worst - np.log(np.exp(slope * (worst[:, :, None] - margins)).sum(axis=2)))
    rows = np.arange(len(winners))
    is_pooled = probabilities >= probabilities[rows, winners, None]
    pooled = probabilities.mean(axis=1, where=is_pooled, keepdims=True)
    probabilities = np.where(is_pooled, pooled, probabilities).astype(dtype)
    is_tied = probabilities.argmax(axis=1) != winners
    probabilities[is_tied, winners[is_tied]] = np.nextafter(probabilities[is_tied].max(axis=1), dtype.type(1))
    return probabilities
