"""Least squares, with or without an L2 penalty: factorised for dense rows, and iterated for sparse ones."""

from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.losses import SquaredError
from fastml.core.memory import Array
from fastml.core.parameters import NOT_NEGATIVE, parameter
from fastml.core.rows import Csr, Dense
from fastml.core.targets import check_numbers, check_weights
from fastml.core.threads import thread_count
from fastml.core.tiles import multiply, reading_tile, transposed_multiplier
from fastml.linear.base import LinearRegressor, check_size, checked_norms
from fastml.linear.newton import Objective, minimise
from fastml.linear.outputs import Numbers

_TOL = 1e-10
_MAX_NEWTON_STEPS = 20
_MAX_LSQR_STEPS = 10_000


class _LeastSquares(LinearRegressor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the weights that minimise the objective. y may have a column for each of several targets."""
        rows, n_threads = self._training_rows(X), thread_count(self.n_jobs)
        targets, weights = check_numbers(y, rows.n_rows, several=True), check_weights(sample_weight, rows.n_rows)
        table, alpha, centred = targets.reshape(rows.n_rows, -1), self._alpha(), bool(self.fit_intercept)
        check_size(rows, table.shape[1])
        checked_norms(rows, n_threads)
        # Targets of one size keep the iterations clear of overflow and of rounding, whatever their unit and origin.
        origins = np.average(table, axis=0, weights=weights) * centred
        units = np.maximum(np.abs(table - origins).max(axis=0), np.finfo(float).tiny)
        table = (table - origins) / units

        if isinstance(rows, Dense):
            parameters, has_converged = _factorise(rows, table, weights, alpha, centred), True
        elif alpha:
            outputs = Numbers(table, weights / alpha, table.shape[1])
            objective = Objective(rows, outputs, SquaredError(), 0.0 if centred else None, n_threads)
            parameters, _, has_converged = minimise(objective, np.zeros(objective.shape), _TOL, _MAX_NEWTON_STEPS)
        else:
            parameters, has_converged = _shortest_solution(rows, table, weights, centred, n_threads)

        parameters *= units
        dtype = rows.data.dtype
        self._keep(parameters[:-1].astype(dtype), (parameters[-1] + origins).astype(dtype), column_names(X))
        if targets.ndim == 1:
            self._flatten()
        if not has_converged:
            warn(ConvergenceWarning, "The sparse solver stopped short of the optimum. Use Ridge with a larger alpha.")
        return self

    def _alpha(self) -> float:
        return 0.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LinearRegression(_LeastSquares):
    """Ordinary least squares. Of several exact solutions, it finds the shortest.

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

    alpha: float = parameter(1.0, NOT_NEGATIVE, positional=True)

    def _alpha(self) -> float:
        return float(self.alpha)


def _factorise(rows: Dense, targets: Array, weights: Array, alpha: float, centred: bool) -> Array:
    table = rows.data.reshape(rows.n_rows, -1).astype(np.float64)
    means = weights @ table / weights.sum() * centred
    roots = np.sqrt(weights)[:, None]
    table -= means
    table *= roots
    solution = _solve_table(table, targets * roots, alpha)
    return np.vstack([solution, -means @ solution])


def _solve_table(table: Array, targets: Array, alpha: float) -> Array:
    if alpha:
        is_tall = len(table) >= table.shape[1]
        gram = table.T @ table if is_tall else table @ table.T
        # A penalty that is lost in the rounding of the diagonal no longer keeps the system regular.
        if alpha > _TOL * gram.diagonal().max():
            gram[np.diag_indices_from(gram)] += alpha
            return np.linalg.solve(gram, table.T @ targets) if is_tall else table.T @ np.linalg.solve(gram, targets)
    left, sizes, right = np.linalg.svd(table, full_matrices=False)
    is_real = sizes > sizes[0] * np.finfo(float).eps * max(table.shape)
    gains = np.divide(sizes, sizes**2 + alpha, out=np.zeros_like(sizes), where=is_real)
    return right.T @ (gains[:, None] * (left.T @ targets))


def _shortest_solution(rows: Csr, targets: Array, weights: Array, centred: bool, n_threads: int) -> tuple[Array, bool]:
    """LSQR on rows that are centred and weighted on the fly. A preconditioner would lead to another solution."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    sum_rows, roots = transposed_multiplier(rows, 1, n_threads), np.sqrt(weights)
    means = sum_rows(weights[:, None])[:, 0] / weights.sum() * centred
    operator = LinearOperator(
        (rows.n_rows, rows.n_columns),
        matvec=lambda w: roots * (multiply(rows, reading_tile(w[:, None]), n_threads)[:, 0] - means @ w),
        rmatvec=lambda r: sum_rows((roots * r)[:, None])[:, 0] - means * (roots @ r),
        dtype=np.float64,
    )
    limits = {"atol": _TOL / 100, "btol": _TOL / 100, "conlim": 0, "iter_lim": _MAX_LSQR_STEPS}
    results = [lsqr(operator, roots * column, **limits) for column in targets.T]
    solution = np.column_stack([result[0] for result in results])
    return np.vstack([solution, -means @ solution]), all(result[2] < _MAX_LSQR_STEPS for result in results)
