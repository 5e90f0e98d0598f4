"""Ordinary least squares and ridge regression."""

from typing import Any, Self

import numpy as np

from fastml.core.checks import checked_squared_norms, column_names
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.parameters import NON_NEGATIVE, parameter
from fastml.core.rows import Dense
from fastml.core.targets import check_numbers, check_weights
from fastml.models.linear.base import LinearRegressor, check_size
from fastml.solvers.least_squares import solve_dense, solve_sparse


class _LeastSquares(LinearRegressor):
    _is_multi_output = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the weights that minimise the objective. y may have a column for each of several targets."""
        rows, n_threads = self._training_rows(X), self._n_threads
        targets, weights = check_numbers(y, rows.n_rows, multi_output=True), check_weights(sample_weight, rows.n_rows)
        table, alpha, with_intercept = targets.reshape(rows.n_rows, -1), self._alpha(), bool(self.fit_intercept)
        check_size(rows, table.shape[1])
        checked_squared_norms(rows, n_threads)
        # Normalised targets keep the solvers clear of overflow and rounding, whatever the scale and offset of y.
        offsets = np.average(table, axis=0, weights=weights) * with_intercept
        scales = np.maximum(np.abs(table - offsets).max(axis=0), np.finfo(float).tiny)
        table = (table - offsets) / scales

        if isinstance(rows, Dense):
            parameters, has_converged = solve_dense(rows, table, weights, alpha, with_intercept), True
        else:
            parameters, has_converged = solve_sparse(rows, table, weights, alpha, with_intercept, n_threads)

        parameters *= scales
        dtype = rows.data.dtype
        self._set_weights(parameters[:-1].astype(dtype), (parameters[-1] + offsets).astype(dtype), column_names(X))
        if targets.ndim == 1:
            self._flatten()
        if not has_converged:
            warn(ConvergenceWarning, "The sparse solver stopped short of the optimum. Use Ridge with a larger alpha.")
        return self

    def _alpha(self) -> float:
        return 0.0


class LinearRegression(_LeastSquares):
    """Ordinary least squares. Of several exact solutions, it finds the one of minimum norm.

    Args:
        fit_intercept: Add an intercept.
        n_jobs: Threads for sparse rows. None is every core. Dense rows use the threads of NumPy's BLAS.

    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
    array([21.])
    """


class Ridge(_LeastSquares):
    """Least squares with a penalty: Σ (y - w·x - b)² + alpha·‖w‖².

    It also takes `fit_intercept` and `n_jobs`, as `LinearRegression` does.

    >>> Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([1.])
    """

    alpha: float = parameter(1.0, NON_NEGATIVE, positional=True)

    def _alpha(self) -> float:
        return float(self.alpha)
