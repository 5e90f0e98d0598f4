"""The formulas of F1, RMSE, MAE and R², shared by `score`, training and evaluation."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml.runtime.arrays import Array


def divide_or_zero(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    out = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, out=out, where=np.greater(denominator, 0))


def f1_from_counts(true_positives: Array | float, n_predicted: Array | float, n_true: Array | float) -> Array:
    """F1 from counts or summed weights, elementwise. It is 0 if nothing is predicted and nothing is true."""
    return divide_or_zero(2 * true_positives, n_predicted + n_true)


class ResidualSums:
    """Weighted sums of squared and absolute residuals over any number of batches, one for each output column."""

    def __init__(self) -> None:
        self.weight: Any = 0
        self.squared: Any = 0.0
        self.absolute: Any = 0.0

    def add(self, true: Array, predicted: Array | float, weights: Array | None = None) -> Self:
        residuals = np.abs(np.subtract(predicted, true, dtype=np.float64))
        by_row = 1 if weights is None else weights.reshape(-1, *[1] * (residuals.ndim - 1))
        self.weight += len(true) if weights is None else weights.sum()
        self.absolute += (residuals * by_row).sum(axis=0)
        with np.errstate(over="ignore"):  # The MAE may still be finite.
            self.squared += (residuals**2 * by_row).sum(axis=0)
        return self

    def mse(self) -> Any:
        return self.squared / self.weight

    def rmse(self) -> Any:
        return np.sqrt(self.mse())

    def mae(self) -> Any:
        return self.absolute / self.weight


def target_variance(true: Array, weights: Array | None = None) -> Array:
    """The weighted variance of each output column: exactly 0 for a constant one, even if its mean is rounded."""
    variance = np.average((true - np.average(true, 0, weights)) ** 2, 0, weights)
    return np.where((true == true[0]).all(axis=0), 0.0, variance)


def r_squared(mse: Array | float, variance: Array | float) -> Array:
    """1 - mse / variance, or the same from the two sums of squares. For constant targets it is undefined: NaN."""
    return np.where(np.greater(variance, 0), 1 - divide_or_zero(mse, variance), np.nan)
