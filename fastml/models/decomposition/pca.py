"""Principal component analysis, for dense and sparse rows."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from fastml.core.checks import check_rows, checked_squared_norms, column_names
from fastml.core.estimator import Transformer
from fastml.core.fitted_rows import RowEstimator
from fastml.core.memory import check_fits
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, FRACTION, NONE, PROPER_FRACTION, SEED, Seed, draw_seed, integer, parameter
from fastml.core.rows import Rows
from fastml.linalg.centering import Centering, centered_product, no_centering, restored_centering, weighted_moments
from fastml.linalg.scatter import Scatter
from fastml.models.decomposition.pca_solver import PCASolver, check_components_fit
from fastml.runtime.arrays import Array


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
        check_components_fit(rows, max(int(wanted), 1))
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
        own = {"axes": self.components_.T, "values": self._values, "total": self._total, "n_rows": self.n_samples_}
        return super()._state() | Centering(self.mean_, self._is_far).saved() | own

    def _restore(self, state: State) -> None:
        axes, total = state.array("axes", (None, None), np.float32, np.float64), state.value("total", float)
        values, n_rows = state.array("values", axes.shape[1:], np.float64), state.value("n_rows", int)
        if not (1 <= len(values) <= min(n_rows, len(axes)) and n_rows > 1 and min(values.min(), total) >= 0):
            raise ValueError("the variances do not fit the components")
        self._set_result(restored_centering(state, len(axes)), axes, values, total, n_rows)
        self._restore_columns(state, len(axes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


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
