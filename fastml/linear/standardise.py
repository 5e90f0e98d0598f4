"""A change of variables under which gradient descent treats columns of any unit and origin alike.

The model and its penalties stay those of the original columns.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.centring import moved
from fastml.core.jit import kernel
from fastml.core.lanes import prefetch
from fastml.core.memory import Array, aligned_zeros
from fastml.core.rows import Dense, Rows, dense_rows, with_data

_ENTRIES_IN_A_CALL = 2**24


class Standardiser(NamedTuple):
    """x becomes (x - origin) · factor."""

    origins: Array
    factors: Array

    def rows(self, rows: Rows) -> Rows:
        dtype = rows.data.dtype
        if isinstance(rows, Dense):
            table = rows.table() - self.origins.astype(dtype)
            table *= self.factors
            return dense_rows(table)
        rows = moved(rows, self.origins.astype(dtype))
        return with_data(rows, rows.data * self.factors.astype(dtype)[rows.indices])

    def enter(self, weights: Array, intercepts: Array) -> None:
        """Rewrite a model, in place, to give the same scores on the new rows."""
        intercepts += np.einsum("j,jk->k", self.origins, weights)
        weights /= self.factors[:, None]

    def leave(self, weights: Array, intercepts: Array) -> None:
        """The inverse of `enter`."""
        weights *= self.factors[:, None]
        intercepts -= np.einsum("j,jk->k", self.origins, weights)


def is_unscaled(rows: Rows, norms: Array) -> bool:
    """Whether the rows are a table, or hold a value beyond ±1. Sparse rows within it were scaled on purpose."""
    half_full = rows.n_rows * rows.n_columns / 2
    if len(rows.data) > half_full and np.count_nonzero(rows.data) > half_full:
        return True
    return bool(norms.max() > 1.001 and max(rows.data.max(), -rows.data.min()) > 1)


def column_sums(rows: Rows) -> Array:
    """For each column: the number of rows, and its non-zeros' number, sum and sum of squares. Batches add up."""
    counts = np.full(rows.n_columns, float(rows.n_rows))
    if isinstance(rows, Dense):
        table = rows.table()
        squares = np.einsum("ij,ij->j", table, table, dtype=np.float64)
        return np.array([counts, np.count_nonzero(table, axis=0), table.sum(axis=0, dtype=np.float64), squares])
    sums = aligned_zeros((rows.n_columns, 4), np.float64)  # A column's sums share a cache line.
    sums[:, 0] = counts
    for start in range(0, len(rows.data), _ENTRIES_IN_A_CALL):
        entries = slice(start, start + _ENTRIES_IN_A_CALL)
        _add_entries(rows.indices[entries], rows.data[entries], sums)
    return sums.T


@kernel
def _add_entries(indices: Array, data: Array, sums: Array) -> None:
    for p in range(uint64(len(data))):
        prefetch(sums, uint64(indices[min(p + uint64(32), uint64(len(data) - 1))]) * uint64(4))
        j, entry = indices[p], np.float64(data[p])
        sums[j, 1] += entry != 0
        sums[j, 2] += entry
        sums[j, 3] += entry * entry


def standardiser_for(sums: Array, has_intercept: bool) -> Standardiser:
    """Centre the columns whose mean outweighs their spread, and scale the others by the size of their non-zeros.

    Such a column is over half full, so sparse rows stay sparse, and a rare word is not blown up.
    """
    n_rows, n_filled, total, squares = sums
    means = total / n_rows
    variances = np.maximum(squares / n_rows - means**2, 0)
    is_centred = (means**2 > variances) & has_intercept
    doubts = means**2 * np.maximum(0.25**n_rows, 1e-14)  # A variance of a few rows is chance, and of many, rounded.
    sizes = np.where(is_centred, variances + doubts, squares / np.maximum(n_filled, 1))
    return Standardiser(means * is_centred, np.where(sizes > 1e-30, sizes, 1) ** -0.5)
