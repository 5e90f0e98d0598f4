"""Implicit centring: subtracts column means without cancellation, and without making sparse rows dense.

Subtracting after a product cancels if a column lies far from zero: float32 keeps no digit of the variance of 10⁷ ± 1.
So rows are first shifted to an origin near the means, and only the small remainder is subtracted afterwards. Sparse
rows are shifted only in the columns far from zero, which are nearly full anyway.
"""

from typing import NamedTuple

import numpy as np

from fastml.core.checks import check_rows
from fastml.core.model_file import State
from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, column, row_blocks, span
from fastml.linalg.weight_tiles import multiply, read_only_tile
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map, parallel_sum

_FAR_STDS = 8  # By Cantelli's inequality, a column whose mean lies further from zero is non-zero in 98% of the rows.


class Centering(NamedTuple):
    means: Array  # float64
    is_far: Array

    def split(self, rows: Rows) -> tuple[Array, Array]:
        """The origin, in the rows' precision, and the remainder of the means."""
        origin = (self.means if isinstance(rows, Dense) else self.means * self.is_far).astype(rows.data.dtype)
        return origin, self.means - origin

    def saved(self) -> dict[str, Array]:
        return {"means": self.means, "is_far": self.is_far}


def no_centering(n_columns: int) -> Centering:
    return Centering(np.zeros(n_columns), np.zeros(n_columns, bool))


def centering_for(means: Array, variances: Array) -> Centering:
    return Centering(means, means**2 > _FAR_STDS**2 * variances)


def restored_centering(state: State, n_columns: int) -> Centering:
    """The result of `Centering.saved`, from a file that may have been altered."""
    return Centering(state.array("means", (n_columns,), np.float64), state.array("is_far", (n_columns,), bool))


def weighted_moments(rows: Rows, weights: Array, n_threads: int) -> tuple[Centering, Array]:
    """The weighted column means, and each column's weighted sum of squared deviations."""
    pivot, total, heaviest = np.zeros(rows.n_columns), weights.sum(), int(weights.argmax())
    row = rows.between(heaviest, heaviest + 1).sparse()
    pivot[row.indices] = row.data  # Sums around a row cannot cancel much, and a constant column gives 0.

    def sums_over(block: range) -> Array:
        sums = np.zeros((3, rows.n_columns))
        _add_moments(rows, block.start, block.stop, weights, pivot, *sums)
        return sums

    blocks = row_blocks(rows, reduction_block_size(rows.n_columns))
    stored, deviations, squares = parallel_sum(sums_over, blocks, n_threads)
    absent = np.where(total - stored > 1e-12 * total, total - stored, 0)
    deviations -= absent * pivot
    means, squares = pivot + deviations / total, np.maximum(squares + absent * pivot**2 - deviations**2 / total, 0)
    return centering_for(means, squares / total), squares


def reduction_block_size(n_sums: int) -> int:
    """The entries in a block of rows: enough to amortise its own accumulators, and few enough for a prompt Ctrl-C."""
    return min(max(BLOCK_ENTRIES, 16 * n_sums), 64 * BLOCK_ENTRIES)


def shift_rows(rows: Csr, origin: Array) -> Csr:
    """rows - origin, for an origin that is zero in nearly every column."""
    if not origin.any():
        return rows
    from scipy.sparse import csr_array

    return check_rows(rows.matrix() - csr_array(np.ones((rows.n_rows, 1), origin.dtype)) @ csr_array([origin])).sparse()


def centered_product(rows: Rows, centering: Centering, factors: Array, n_threads: int) -> Array:
    """(rows - means) @ factors, in the precision of the factors."""
    origin, remainder = centering.split(rows)

    def fill(block: range) -> None:
        table = rows.data.reshape(rows.n_rows, -1)[block.start : block.stop]
        np.matmul(np.subtract(table, origin, dtype=factors.dtype), factors, out=out[block.start : block.stop])

    with single_threaded_blas():
        if isinstance(rows, Csr):
            out = multiply(shift_rows(rows, origin), read_only_tile(factors), n_threads)
        else:
            out = np.empty((rows.n_rows, factors.shape[1]), factors.dtype)
            parallel_map(fill, row_blocks(rows, max(BLOCK_ENTRIES, min(factors.size, 8 * BLOCK_ENTRIES))), n_threads)
        out -= remainder.astype(factors.dtype) @ factors
    return out


@kernel
def _add_moments(
    rows: Rows, first: int, last: int, weights: Array, pivot: Array, stored: Array, deviations: Array, squares: Array
) -> None:
    for i in range(first, last):
        (start, stop), weight = span(rows, i), weights[i]
        for p in range(start, stop):
            j = column(rows, p, start)
            deviation = rows.data[p] - pivot[j]
            stored[j] += weight
            deviations[j] += weight * deviation
            squares[j] += weight * deviation * deviation
