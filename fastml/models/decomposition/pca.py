"""Principal component analysis, for dense and sparse rows."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from fastml.core.checks import check_rows, checked_squared_norms, column_names
from fastml.core.estimator import Transformer
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, FRACTION, NONE, PROPER_FRACTION, SEED, Seed, draw_seed, integer, parameter
from fastml.core.rows import BLOCK_ENTRIES, Rows
from fastml.linalg.centering import Centering, centered_product, no_centering, restored_centering, weighted_moments
from fastml.linalg.scatter import Scatter
from fastml.models.decomposition import lanczos
from fastml.models.decomposition.lanczos import BLOCK_SIZE, KrylovBasis
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map

_MAX_EXACT_SIZE = 1000  # Up to this side, a full eigendecomposition is cheap. A heuristic.
_MAX_FLOAT32_CONDITION = 1e4  # Eigenvalues further apart keep under three digits.
_FLOAT32_RANGE = 1e25  # Total scatter beyond this or its inverse risks overflow or underflow.
_ROUNDING_EPSILONS = 64  # An eigenvalue below this many epsilons of the largest counts as 0.
_FIRST_GUESS = 32  # Components to try first for a fraction of the variance. It at least doubles from there.
_BYTES_PER_COLUMN = 100  # Sums, means and offsets.


class PCA(RowEstimator, Transformer):
    """Principal component analysis: the directions in which centred rows vary most. Sparse rows stay sparse.

    Args:
        n_components: How many to keep. None is all, and a number between 0 and 1 is the variance ratio to explain.
        whiten: Scale each output to a variance of 1.
        tol: Large problems are solved by iteration, until the relative error of each variance is within this.
        random_state: Seeds the start of the iteration.
        n_jobs: Threads. None is every core.

    >>> pca = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_.round(6), pca.transform([[9, 12]]).round(6)
    (array([[0.6, 0.8]]), array([[10.]]))
    """

    _preserves_dtype = True

    n_components: float | None = parameter(None, NONE | integer(1) | PROPER_FRACTION, positional=True)
    whiten: bool = parameter(False, FLAG)
    tol: float = parameter(1e-3, FRACTION)
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. y is ignored."""
        return self._fit(self._training_rows(X), column_names(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, then `transform`."""
        rows = self._training_rows(X)
        return self._fit(rows, column_names(X)).transform(rows)

    def transform(self, X: Any) -> Array:
        """The rows' coordinates along the components: (X - mean_) @ components_.T"""
        rows, axes = self._matching_rows(X), np.transpose(self.components_)
        axes = axes.astype(np.result_type(np.float32, axes, rows.data), copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = _product(rows, Centering(self.mean_, self._is_far), axes, self._n_threads)
            if self.whiten:
                stds = self._stds()
                scores *= np.divide(1, stds, out=np.zeros(axes.shape[1], axes.dtype), where=stds > 0)
        return _finite(scores)

    def inverse_transform(self, X: Any) -> Array:
        """The dense rows that have these coordinates: X @ components_ + mean_"""
        self._check_fitted()
        rows, components = check_rows(X, self._n_threads), np.asarray(self.components_)
        if rows.n_columns != len(components):
            raise ValueError(f"X has {rows.n_columns} columns, but there are {len(components)} components.")
        components = components.astype(np.result_type(np.float32, components, rows.data), copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            components = components * self._stds()[:, None] if self.whiten else components
            table = _product(rows, no_centering(rows.n_columns), components, self._n_threads)
            table += self.mean_
        return _finite(table)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """pca0, pca1 and so on. The names of the inputs play no part."""
        self._check_fitted()
        return np.array([f"pca{k}" for k in range(self.n_components_)], object)

    def _fit(self, rows: Rows, names: Array | None) -> Self:
        n_threads, max_components = self._n_threads, min(rows.n_rows, rows.n_columns)
        wanted = max_components if self.n_components is None else self.n_components
        if rows.n_rows < 2:
            raise ValueError("X has 1 sample, and a variance needs at least 2.")
        if wanted > max_components:
            raise ValueError(
                f"n_components={wanted} is more than the {max_components} that X has: the lesser of "
                f"n_samples={rows.n_rows} and n_features={rows.n_columns}."
            )
        _check_components_fit(rows, max(int(wanted), 1))
        checked_squared_norms(rows, n_threads)
        weights = np.ones(rows.n_rows)
        centering, squares = weighted_moments(rows, weights, n_threads)
        total = float(squares.sum())
        scatter = Scatter(rows, centering, weights, True, n_threads)
        solver = PCASolver(scatter, total, self.tol, draw_seed(self.random_state))
        values, axes = solver.leading(int(wanted)) if isinstance(wanted, Integral) else solver.explaining(wanted)
        self._set_result(centering, axes, values, total, rows.n_rows)
        self._keep_columns(rows.n_columns, names)
        return self

    def _set_result(self, centering: Centering, axes: Array, values: Array, total: float, n_rows: int) -> None:
        """`values` and `total` are sums of squares: along each axis, and in all."""
        n_left_out = min(n_rows, len(axes)) - len(values)
        self._values, self._total, self._is_far = values, total, centering.is_far
        self.mean_, self.components_ = centering.means, axes.T
        self.n_samples_, self.n_components_ = n_rows, len(values)
        self.singular_values_ = np.sqrt(values).astype(axes.dtype)
        self.explained_variance_ = (values / (n_rows - 1)).astype(axes.dtype)
        self.explained_variance_ratio_ = (values / (total or 1)).astype(axes.dtype)
        self.noise_variance_ = max(total - float(values.sum()), 0) / (n_rows - 1) / n_left_out if n_left_out else 0.0

    def _stds(self) -> Array:
        return self.singular_values_ / (self.n_samples_ - 1) ** 0.5

    def _width(self) -> int:
        return np.shape(self.components_)[-1]

    def _state(self) -> dict[str, Any]:
        state = {"axes": self.components_.T, "values": self._values, "total": self._total, "n_rows": self.n_samples_}
        return super()._state() | Centering(self.mean_, self._is_far).saved() | state

    def _restore(self, state: State) -> None:
        axes, total = state.array("axes", (None, None), np.float32, np.float64), state.value("total", float)
        values, n_rows = state.array("values", axes.shape[1:], np.float64), state.value("n_rows", int)
        if not (1 <= len(values) <= min(n_rows, len(axes)) and n_rows > 1 and min(values.min(), total) >= 0):
            raise ValueError("the variances do not fit the components")
        self._set_result(restored_centering(state, len(axes)), axes, values, total, n_rows)
        self._restore_columns(state, len(axes))


def _product(rows: Rows, centering: Centering, factors: Array, n_threads: int) -> Array:
    if factors.ndim != 2 or not factors.size or np.shape(centering.means) != factors.shape[:1]:
        raise ValueError("components_ must be a table of numbers, with a column for each entry of mean_.")
    what = f"A result of {rows.n_rows:,} by {factors.shape[1]:,} numbers"
    check_fits(rows.n_rows * factors.shape[1] * factors.itemsize, what, "Pass X in parts.")
    return centered_product(rows, centering, factors, n_threads)


def _finite(table: Array) -> Array:
    if not (np.isfinite(table.min()) and np.isfinite(table.max())):
        raise ValueError("The result overflows: X holds values too large to compute with.")
    return table


def _check_components_fit(rows: Rows, n_components: int) -> None:
    n_bytes = rows.n_columns * (n_components * rows.data.itemsize + _BYTES_PER_COLUMN)
    what = f"{n_components:,} components of {rows.n_columns:,} columns"
    check_fits(n_bytes, what, "Lower n_components, or use fewer columns.")


class PCASolver:
    """Chooses a full eigendecomposition or Lanczos, in float32 or float64. `total` is the scatter's trace."""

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
            _check_components_fit(self._scatter.rows, n_needed)
            n_tried = max(2 * n_tried, n_needed + n_needed // 2)
        n_short = np.searchsorted(values.cumsum(), ratio * self._total, "right")
        n_wanted = max(min(int(n_short) + 1, int(np.count_nonzero(values))), 1)
        _check_components_fit(self._scatter.rows, n_wanted)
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
        return self._scatter.size <= max(_MAX_EXACT_SIZE, 2 * lanczos.basis_size(n_wanted, block_size))

    def _solve(self, n_wanted: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        scatter, block_size = self._scatter, BLOCK_SIZE
        scale = self._total + scatter.mean_sq_norm or 1.0  # It keeps the squares of products in range.
        while not self._is_exact(n_wanted, block_size):
            capacity = lanczos.basis_size(n_wanted, block_size)
            basis = KrylovBasis(scatter.size, capacity, dtype, self._rng, scatter.n_threads)
            start = self._rng.standard_normal((scatter.size, block_size), dtype)
            values, vectors, residuals = lanczos.leading_eigenpairs(
                lambda block: scatter.matmul(block) / scale, basis, start, n_wanted, self._tol
            )
            if not lanczos.may_miss_multiplicity(values, residuals, block_size):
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
