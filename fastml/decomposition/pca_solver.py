"""The principal axes of some rows: choosing the solver, its precision, and how many to find."""

from typing import Any

import numpy as np

from fastml.core.blas import single_threaded_blas
from fastml.core.jit import kernel
from fastml.core.memory import Array, check_fits
from fastml.core.rows import BLOCK_ENTRIES, Rows
from fastml.core.scatter import Scatter
from fastml.core.threads import parallel_map
from fastml.decomposition.lanczos import WIDTH, Basis, basis_size, leading_eigenpairs, may_hide_copies

_ALWAYS_EXACT = 1000
_FLOAT32_SPREAD = 1e4  # Eigenvalues further apart keep under three digits.
_FLOAT32_RANGE = 1e25
_ROUNDING = 64  # Epsilons of the largest eigenvalue, under which another counts as 0.
_FIRST_GUESS = 32
_BYTES_FOR_A_COLUMN = 100  # Sums, means and offsets.


def check_components_fit(rows: Rows, n_components: int) -> None:
    n_bytes = rows.n_columns * (n_components * rows.data.itemsize + _BYTES_FOR_A_COLUMN)
    what = f"{n_components:,} components of {rows.n_columns:,} columns"
    check_fits(n_bytes, what, "Lower n_components, or use fewer columns.")


class Axes:
    """`total` is the sum of all the scatter's eigenvalues."""

    def __init__(self, scatter: Scatter, total: float, tol: float, seed: int) -> None:
        self._scatter, self._total, self._tol, self._rng = scatter, total, tol, np.random.default_rng(seed)

    def leading(self, n_wanted: int) -> tuple[Array, Array]:
        """Falling eigenvalues, and the unit axes as columns, in the rows' precision."""
        values, vectors = self._at_least(n_wanted)
        return values[:n_wanted], self._finished(values[:n_wanted], vectors[:, :n_wanted])

    def explaining(self, share: float) -> tuple[Array, Array]:
        """The same, for the fewest axes that explain more than a share of the total."""
        size, n_tried = self._scatter.size, _FIRST_GUESS
        while True:
            values, vectors = self._at_least(min(n_tried, size))
            missing = share * self._total - values.sum()
            if missing < 0 or len(values) == size or values[-1] == 0:
                break
            n_needed = int(min(len(values) + missing / values[-1], size))  # No later value is larger.
            check_components_fit(self._scatter.rows, n_needed)
            n_tried = max(2 * n_tried, n_needed + n_needed // 2)
        n_short = np.searchsorted(values.cumsum(), share * self._total, "right")
        n_wanted = max(min(int(n_short) + 1, int(np.count_nonzero(values))), 1)
        check_components_fit(self._scatter.rows, n_wanted)
        return values[:n_wanted], self._finished(values[:n_wanted], vectors[:, :n_wanted])

    def _at_least(self, n_wanted: int) -> tuple[Array, Array]:
        """Eigenpairs on the short side. float32 is faster, and is kept if it leaves the last one enough digits."""
        scatter = self._scatter
        is_in_range = 1 / _FLOAT32_RANGE < self._total + scatter.mean_energy < _FLOAT32_RANGE
        is_worth_trying = n_wanted < scatter.size and (scatter.lines is None or not self._is_exact(n_wanted, WIDTH))
        if scatter.rows.data.dtype == np.float32 and is_in_range and is_worth_trying:
            values, vectors = self._solve(n_wanted, np.dtype(np.float32))
            n_sound = np.count_nonzero(_FLOAT32_SPREAD * values > values[0] + scatter.mean_energy)
            if n_sound >= n_wanted:
                return values[:n_sound], vectors[:, :n_sound]
        return self._solve(n_wanted, np.dtype(np.float64))

    def _is_exact(self, n_wanted: int, width: int) -> bool:
        return self._scatter.size <= max(_ALWAYS_EXACT, 2 * basis_size(n_wanted, width))

    def _solve(self, n_wanted: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        scatter, width = self._scatter, WIDTH
        unit = self._total + scatter.mean_energy or 1.0  # It keeps the squares of products in range.
        while not self._is_exact(n_wanted, width):
            basis = Basis(scatter.size, basis_size(n_wanted, width), dtype, self._rng, scatter.n_threads)
            start = self._rng.standard_normal((scatter.size, width), dtype)
            values, vectors, residuals = leading_eigenpairs(
                lambda block: scatter.times(block) / unit, basis, start, n_wanted, self._tol
            )
            if not may_hide_copies(values, residuals, width):
                noise = _ROUNDING * np.finfo(dtype).eps * (values[0] + scatter.mean_energy / unit)
                return unit * values * (values > noise), vectors
            width *= 4
        return scatter.spectrum(dtype)

    def _finished(self, values: Array, vectors: Array) -> Array:
        scatter, dtype = self._scatter, self._scatter.rows.data.dtype
        if scatter.is_wide:
            # The axis of the vector u is Aᵀu / √value. A wide spread of values needs float64 here too.
            n_real = int(np.count_nonzero(values))
            is_narrow = values[0] + scatter.mean_energy < _FLOAT32_SPREAD * values[max(n_real - 1, 0)]
            factors = np.divide(vectors, np.sqrt(values), out=np.zeros(vectors.shape), where=values > 0)
            vectors = scatter.to_columns(factors.astype(dtype if is_narrow else np.float64))
            self._complete(vectors, n_real)
        axes = np.ascontiguousarray(vectors, dtype)
        _point_up(axes, scatter.n_threads)
        return axes

    def _complete(self, axes: Array, n_real: int) -> None:
        """Axes without variance may be any that are orthonormal. These use only the first few columns of X."""
        if n_real < axes.shape[1]:
            with single_threaded_blas():
                rotation, _ = np.linalg.qr(axes[: axes.shape[1], :n_real].astype(np.float64), "complete")
            axes[: axes.shape[1], n_real:] = rotation[:, n_real:]


def _point_up(axes: Array, n_threads: int) -> None:
    """Make each axis's largest entry positive, as scikit-learn does."""
    step = BLOCK_ENTRIES // axes.shape[1] + 1
    blocks = [axes[first : first + step] for first in range(0, len(axes), step)]

    def peaks_of(block: Array) -> Array:
        peaks = np.zeros(block.shape[1], block.dtype)
        _raise_peaks(block, peaks)
        return peaks

    signs = np.copysign(1, peaks_of(np.stack(parallel_map(peaks_of, blocks, n_threads))))
    parallel_map(lambda block: np.multiply(block, signs, out=block), blocks, n_threads)


@kernel
def _raise_peaks(table: Array, peaks: Array) -> None:
    for i in range(len(table)):
        for k in range(len(peaks)):
            peaks[k] = table[i, k] if abs(table[i, k]) > abs(peaks[k]) else peaks[k]
