"""Column statistics, and the scalers made from them for gradient methods.

A column is standardised only if its mean exceeds its standard deviation. Such a column is over half full, so sparse
rows stay sparse. The others are divided by the RMS of their non-zeros, so that a rare word is not blown up.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from fastml.core.rows import Dense, Rows, dense_rows, with_data
from fastml.linalg.centering import shift_rows, weighted_moments
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import kernel
from fastml.runtime.simd import prefetch

_ENTRIES_PER_CALL = 2**24  # Ctrl-C is handled between calls.
# The variance of n rows may be small by chance, so mean² times this to the power n is added to it. A heuristic.
_VARIANCE_PRIOR = 0.25


class ColumnScaler(NamedTuple):
    """Maps x to (x - offset) · factor."""

    offsets: Array
    factors: Array

    def transform(self, rows: Rows) -> Rows:
        dtype = rows.data.dtype
        if isinstance(rows, Dense):
            table = rows.table() - self.offsets.astype(dtype)
            table *= self.factors
            return dense_rows(table)
        return scale_columns(shift_rows(rows, self.offsets.astype(dtype)), self.factors)

    def scale_model(self, weights: Array, intercepts: Array) -> None:
        """Rewrite a linear model, in place, to give the same scores on transformed rows."""
        intercepts += np.einsum("j,jk->k", self.offsets, weights)
        weights /= self.factors[:, None]

    def unscale_model(self, weights: Array, intercepts: Array) -> None:
        """The inverse of `scale_model`."""
        weights *= self.factors[:, None]
        intercepts -= np.einsum("j,jk->k", self.offsets, weights)


def scale_columns(rows: Rows, factors: Array) -> Rows:
    factors = factors.astype(rows.data.dtype)
    if isinstance(rows, Dense):
        return dense_rows(rows.table() * factors)
    return with_data(rows, rows.data * factors[rows.indices])


class ColumnStats:
    """Sums that add up over batches. For each column: the rows, and its non-zeros' count, sum and sum of squares."""

    def __init__(self, sums: Array) -> None:
        self.sums = sums  # 4 by columns.

    @classmethod
    def of(cls, rows: Rows) -> Self:
        counts = np.full(rows.n_columns, float(rows.n_rows))
        if isinstance(rows, Dense):
            table = rows.table()
            totals, squares = table.sum(axis=0, dtype=np.float64), np.einsum("ij,ij->j", table, table, dtype=np.float64)
            return cls(np.array([counts, np.count_nonzero(table, axis=0), totals, squares]))
        sums = aligned_zeros((rows.n_columns, 4), np.float64)  # A column's sums share a cache line.
        sums[:, 0] = counts
        for start in range(0, len(rows.data), _ENTRIES_PER_CALL):
            entries = slice(start, start + _ENTRIES_PER_CALL)
            _add_entries(rows.indices[entries], rows.data[entries], sums)
        return cls(sums.T)

    @property
    def n_nonzero(self) -> Array:
        return self.sums[1]

    def nonzero_moments(self, columns: slice = slice(None)) -> tuple[Array, Array]:
        """The mean and the variance of the non-zeros. A variance at the level of rounding error is 0."""
        means, squares = self.sums[2:, columns] / np.maximum(self.n_nonzero[columns], 1)
        variances = squares - means**2
        return means, variances * (variances > 1e-12 * squares)

    def scaler(self, *, with_mean: bool) -> ColumnScaler:
        n_rows, n_nonzero, totals, squares = self.sums
        means = totals / n_rows
        variances = np.maximum(squares / n_rows - means**2, 0)
        is_centered = (means**2 > variances) & with_mean
        variances += means**2 * np.maximum(_VARIANCE_PRIOR**n_rows, 1e-14)  # The floor covers rounding error.
        squared_scales = np.where(is_centered, variances, squares / np.maximum(n_nonzero, 1))
        return ColumnScaler(means * is_centered, np.where(squared_scales > 1e-30, squared_scales, 1) ** -0.5)


def weighted_scaler(rows: Rows, weights: Array, n_threads: int, *, isotropic: bool = False) -> ColumnScaler:
    """`ColumnStats.scaler` for one batch with sample weights. `isotropic` gives all columns the same factor."""
    centering, squares = weighted_moments(rows, weights, n_threads)
    densities = weighted_moments(with_data(rows, (rows.data != 0).astype(rows.data.dtype)), weights, n_threads)[0].means
    squared_means, variances, limits = centering.means**2, squares / weights.sum(), np.finfo(rows.data.dtype)
    variances *= variances > squared_means * (4 * limits.eps) ** 2  # Otherwise it is constant, up to rounding.
    is_centered = squared_means > variances
    if rows.n_rows < 8:  # With more rows, the prior is negligible.
        variances = variances + squared_means * _VARIANCE_PRIOR**rows.n_rows
    squares = np.where(is_centered, variances, variances + squared_means)
    densities = np.where(is_centered, 1, densities)
    if isotropic:
        squared_scales = np.full(rows.n_columns, squares.sum() / (densities.sum() or 1))
    else:
        squared_scales = np.where(squares > 0, squares / np.where(densities > 0, densities, 1), squared_means)
    offsets = (centering.means * is_centered).astype(rows.data.dtype).astype(np.float64)
    return ColumnScaler(offsets, np.where(squared_scales > limits.tiny, squared_scales, 1) ** -0.5)


def smallest_relevant(scales: Array, n_rows: int) -> float:
    """The scale of the smallest column that a linear fit needs. Of wide rows, the largest `n_rows` fit any target."""
    scales = scales[scales > 0]
    rank = max(len(scales) - n_rows, 0)
    return float(np.partition(scales, rank)[rank]) if len(scales) else 1.0


def capping_factors(scales: Array, limit: float) -> Array:
    """Factors that bring the columns above `limit` to just under it. They are powers of two, which lose no digits.

    Beside a column such as a timestamp, the others look like rounding error. Its weight is so small that a penalty does
    not touch it, and that stays true at a limit far above the others. So capping leaves a linear fit all but the same.
    """
    factors, is_capped = np.ones(len(scales)), scales > limit
    factors[is_capped] = np.exp2(np.floor(np.log2(limit / scales[is_capped])))
    return factors


def needs_scaling(rows: Rows, norms: Array) -> bool:
    """Whether the rows are over half full, or hold a value beyond ±1. Other rows, such as TF-IDF, count as scaled."""
    half_full = rows.n_rows * rows.n_columns / 2
    if len(rows.data) > half_full and np.count_nonzero(rows.data) > half_full:
        return True
    return bool(norms.max() > 1.001 and max(rows.data.max(), -rows.data.min()) > 1)


@kernel
def _add_entries(indices: Array, data: Array, sums: Array) -> None:
    for p in range(uint64(len(data))):
        prefetch(sums, uint64(indices[min(p + uint64(32), uint64(len(data) - 1))]) * uint64(4))
        j, entry = indices[p], np.float64(data[p])
        sums[j, 1] += entry != 0
        sums[j, 2] += entry
        sums[j, 3] += entry * entry
