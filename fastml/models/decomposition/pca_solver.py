"""Finds the principal axes: chooses between a full eigendecomposition and Lanczos, and between float32 and float64."""

from typing import Any

import numpy as np

from fastml.core.memory import check_fits
from fastml.core.rows import BLOCK_ENTRIES, Rows
from fastml.linalg.scatter import Scatter
from fastml.models.decomposition.lanczos import (
    BLOCK_SIZE,
    KrylovBasis,
    basis_size,
    leading_eigenpairs,
    may_miss_multiplicity,
)
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map

_MAX_EXACT_SIZE = 1000  # Up to this side, a full eigendecomposition is cheap. A heuristic.
_MAX_FLOAT32_CONDITION = 1e4  # Eigenvalues further apart keep under three digits.
_FLOAT32_RANGE = 1e25  # Total scatter beyond this or its inverse risks overflow or underflow.
_ROUNDING_EPSILONS = 64  # An eigenvalue below this many epsilons of the largest counts as 0.
_FIRST_GUESS = 32  # Components to try first for a fraction of the variance. It at least doubles from there.
_BYTES_PER_COLUMN = 100  # Sums, means and offsets.


def check_components_fit(rows: Rows, n_components: int) -> None:
    n_bytes = rows.n_columns * (n_components * rows.data.itemsize + _BYTES_PER_COLUMN)
    what = f"{n_components:,} components of {rows.n_columns:,} columns"
    check_fits(n_bytes, what, "Lower n_components, or use fewer columns.")


class PCASolver:
    """`total` is the sum of all the scatter's eigenvalues."""

    def __init__(self, scatter: Scatter, total: float, tol: float, seed: int) -> None:
        self._scatter, self._total, self._tol, self._rng = scatter, total, tol, np.random.default_rng(seed)

    def leading(self, n_wanted: int) -> tuple[Array, Array]:
        """Eigenvalues in descending order, and the unit axes as columns, in the rows' precision."""
        values, vectors = self._eigenpairs(n_wanted)
        return values[:n_wanted], self._to_components(values[:n_wanted], vectors[:, :n_wanted])

    def explaining(self, ratio: float) -> tuple[Array, Array]:
        """The same, for the fewest axes that explain more than a fraction of the total."""
        size, n_tried = self._scatter.size, _FIRST_GUESS
        while True:
            values, vectors = self._eigenpairs(min(n_tried, size))
            missing = ratio * self._total - values.sum()
            if missing < 0 or len(values) == size or values[-1] == 0:
                break
            n_needed = int(min(len(values) + missing / values[-1], size))  # No later value is larger.
            check_components_fit(self._scatter.rows, n_needed)
            n_tried = max(2 * n_tried, n_needed + n_needed // 2)
        n_short = np.searchsorted(values.cumsum(), ratio * self._total, "right")
        n_wanted = max(min(int(n_short) + 1, int(np.count_nonzero(values))), 1)
        check_components_fit(self._scatter.rows, n_wanted)
        return values[:n_wanted], self._to_components(values[:n_wanted], vectors[:, :n_wanted])

    def _eigenpairs(self, n_wanted: int) -> tuple[Array, Array]:
        """Eigenpairs on the short side. float32 is faster, and is kept if it leaves the last one enough digits."""
        scatter = self._scatter
        is_in_range = 1 / _FLOAT32_RANGE < self._total + scatter.mean_sq_norm < _FLOAT32_RANGE
        is_worth_trying = n_wanted < scatter.size and (scatter.tall is None or not self._is_exact(n_wanted, BLOCK_SIZE))
        if scatter.rows.data.dtype == np.float32 and is_in_range and is_worth_trying:
            values, vectors = self._solve(n_wanted, np.dtype(np.float32))
            n_accurate = np.count_nonzero(_MAX_FLOAT32_CONDITION * values > values[0] + scatter.mean_sq_norm)
            if n_accurate >= n_wanted:
                return values[:n_accurate], vectors[:, :n_accurate]
        return self._solve(n_wanted, np.dtype(np.float64))

    def _is_exact(self, n_wanted: int, block_size: int) -> bool:
        return self._scatter.size <= max(_MAX_EXACT_SIZE, 2 * basis_size(n_wanted, block_size))

    def _solve(self, n_wanted: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        scatter, block_size = self._scatter, BLOCK_SIZE
        scale = self._total + scatter.mean_sq_norm or 1.0  # It keeps the squares of products in range.
        while not self._is_exact(n_wanted, block_size):
            basis = KrylovBasis(scatter.size, basis_size(n_wanted, block_size), dtype, self._rng, scatter.n_threads)
            start = self._rng.standard_normal((scatter.size, block_size), dtype)
            values, vectors, residuals = leading_eigenpairs(
                lambda block: scatter.matmul(block) / scale, basis, start, n_wanted, self._tol
            )
            if not may_miss_multiplicity(values, residuals, block_size):
                noise = _ROUNDING_EPSILONS * np.finfo(dtype).eps * (values[0] + scatter.mean_sq_norm / scale)
                return scale * values * (values > noise), vectors
            block_size *= 4
        return scatter.eigh(dtype)

    def _to_components(self, values: Array, vectors: Array) -> Array:
        scatter, dtype = self._scatter, self._scatter.rows.data.dtype
        if scatter.is_wide:
            # The axis of the vector u is Aᵀu / √value. A wide range of values needs float64 here too.
            rank = int(np.count_nonzero(values))
            is_well_conditioned = values[0] + scatter.mean_sq_norm < _MAX_FLOAT32_CONDITION * values[max(rank - 1, 0)]
            factors = np.divide(vectors, np.sqrt(values), out=np.zeros(vectors.shape), where=values > 0)
            vectors = scatter.rmatmul(factors.astype(dtype if is_well_conditioned else np.float64))
            self._complete_basis(vectors, rank)
        axes = np.ascontiguousarray(vectors, dtype)
        _flip_signs(axes, scatter.n_threads)
        return axes

    def _complete_basis(self, axes: Array, rank: int) -> None:
        """Axes without variance may be any that are orthonormal. These use only the first few columns of X."""
        if rank < axes.shape[1]:
            with single_threaded_blas():
                rotation, _ = np.linalg.qr(axes[: axes.shape[1], :rank].astype(np.float64), "complete")
            axes[: axes.shape[1], rank:] = rotation[:, rank:]


def _flip_signs(axes: Array, n_threads: int) -> None:
    """Make each axis's largest entry positive, as scikit-learn does."""
    step = BLOCK_ENTRIES // axes.shape[1] + 1
    blocks = [axes[first : first + step] for first in range(0, len(axes), step)]

    def peaks_of(block: Array) -> Array:
        peaks = np.zeros(block.shape[1], block.dtype)
        _update_peaks(block, peaks)
        return peaks

    signs = np.copysign(1, peaks_of(np.stack(parallel_map(peaks_of, blocks, n_threads))))
    parallel_map(lambda block: np.multiply(block, signs, out=block), blocks, n_threads)


@kernel
def _update_peaks(table: Array, peaks: Array) -> None:
    for i in range(len(table)):
        for k in range(len(peaks)):
            peaks[k] = table[i, k] if abs(table[i, k]) > abs(peaks[k]) else peaks[k]
