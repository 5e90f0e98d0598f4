"""Minimises Σ weight·(target - w·x - b)² + alpha·‖w‖²: dense rows by factorisation, sparse ones by Newton-CG or LSQR.

Targets are centred if there is an intercept. A result has a row for each column, and a last row of intercepts.
"""

import math

import numpy as np

from fastml.core.losses import SquaredError
from fastml.core.rows import Csr, Dense
from fastml.linalg.centering import no_centering, weighted_moments
from fastml.linalg.column_stats import ColumnScaler, capping_factors, smallest_relevant
from fastml.linalg.weight_tiles import multiply, read_only_tile, transposed_multiplier
from fastml.runtime.arrays import Array
from fastml.solvers.newton import Objective, minimize
from fastml.solvers.output_targets import RegressionOutputs

_TOL = 1e-10  # Tight, so that the iterative solvers agree with a factorisation.
_MAX_NEWTON_STEPS, _MAX_LSQR_STEPS = 20, 20_000
_LSQR_SOLVED = 0, 1, 2, 4, 5  # SciPy's other `istop` codes mean ill-conditioning or the iteration limit.
_BLOCK_ROWS = 4096  # LAPACK cannot be interrupted, so it gets the rows in blocks.
_MAX_CONDITION = 1e7  # The normal equations lose 7 of float64's 16 digits here. Beyond it, the SVD is used.
# Columns are capped at these multiples of the smallest relevant norm. The penalty on a capped column is then within
# 1 / ratio² of none, while rounding grows with the ratio. LSQR, whose tolerance is relative too, can afford less.
_MAX_DENSE_RATIO, _MAX_SPARSE_RATIO = 1e6, 1e4


def solve_dense(rows: Dense, targets: Array, weights: Array, alpha: float, with_intercept: bool) -> Array:
    table = rows.table().astype(np.float64)
    offsets = table[weights.argmax()] * with_intercept  # Subtracting a row makes constant columns exactly zero.
    table -= offsets
    means, sqrt_weights = weights @ table / weights.sum() * with_intercept, np.sqrt(weights)[:, None]
    table -= means
    if (weights != 1).any():
        table *= sqrt_weights
    factors = _column_factors(np.einsum("ij,ij->j", table, table), weights, alpha, _MAX_DENSE_RATIO)
    if factors.min() < 1:
        table *= factors
    solve = _solve_dual if rows.n_columns > rows.n_rows else _solve_primal
    solution = factors[:, None] * solve(table, targets * sqrt_weights, alpha)
    return np.vstack([solution, -(offsets + means) @ solution])


def _column_factors(squares: Array, weights: Array, alpha: float, max_ratio: float) -> Array:
    norms = np.sqrt(squares)
    return capping_factors(norms, max_ratio * max(smallest_relevant(norms, int(np.count_nonzero(weights))), alpha**0.5))


def _solve_primal(table: Array, targets: Array, alpha: float) -> Array:
    """By XᵀX. Columns are scaled to unit norm, so that the condition number reflects collinearity alone."""
    n_columns, blocks = table.shape[1], [slice(at, at + _BLOCK_ROWS) for at in range(0, len(table), _BLOCK_ROWS)]
    gram = sum((table[block].T @ table[block] for block in blocks), alpha * np.eye(n_columns))
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    gram /= norms * norms.T
    spectrum = np.linalg.eigvalsh(gram)
    if spectrum[0] * _MAX_CONDITION > spectrum[-1]:
        return np.linalg.solve(gram, table.T @ targets / norms) / norms

    reduced = math.sqrt(alpha) * np.eye(n_columns, n_columns + targets.shape[1])
    for block in blocks:
        reduced = np.asarray(np.linalg.qr(np.block([[reduced], [table[block], targets[block]]]), "r"))[:n_columns]
    left, sigmas, right = np.linalg.svd(reduced[:, :n_columns] / norms.T)
    is_nonzero = _is_above_rounding(sigmas, table)
    solution = right[is_nonzero].T @ (left[:, is_nonzero].T @ reduced[:, n_columns:] / sigmas[is_nonzero, None]) / norms
    null_space, _ = np.linalg.qr(right[~is_nonzero].T / norms)
    return solution - null_space @ (null_space.T @ solution)


def _solve_dual(table: Array, targets: Array, alpha: float) -> Array:
    gram = table @ table.T
    if alpha and (alpha * _MAX_CONDITION > gram.trace() or alpha * _MAX_CONDITION > np.linalg.eigvalsh(gram)[-1]):
        return table.T @ np.linalg.solve(gram + alpha * np.eye(len(gram)), targets)
    left, sigmas, right = np.linalg.svd(table, full_matrices=False)
    gains = np.divide(sigmas, sigmas**2 + alpha, out=np.zeros_like(sigmas), where=_is_above_rounding(sigmas, table))
    return right.T @ (gains[:, None] * (left.T @ targets))


def _is_above_rounding(singular_values: Array, table: Array) -> Array:
    return singular_values > singular_values[0] * np.finfo(float).eps * max(table.shape)


def solve_sparse(
    rows: Csr, targets: Array, weights: Array, alpha: float, with_intercept: bool, n_threads: int
) -> tuple[Array, bool]:
    """The parameters, and whether the iterations converged."""
    centering, squares = weighted_moments(rows, weights, n_threads)
    if not with_intercept:
        centering, squares = no_centering(rows.n_columns), squares + weights.sum() * centering.means**2
    scaler = ColumnScaler(centering.split(rows)[0], _column_factors(squares, weights, alpha, _MAX_SPARSE_RATIO))
    is_capped = scaler.factors.min() < 1
    if is_capped or scaler.offsets.any():
        rows = scaler.transform(rows).sparse()
    parameters, has_converged = _iterate(rows, targets, weights, alpha, with_intercept, is_capped, n_threads)
    scaler.unscale_model(parameters[:-1], parameters[-1])
    return parameters, has_converged


def _iterate(
    rows: Csr, targets: Array, weights: Array, alpha: float, with_intercept: bool, is_unscaled: bool, n_threads: int
) -> tuple[Array, bool]:
    # Newton's preconditioner helps tall or unscaled rows, but with alpha = 0 it misses the minimum-norm solution.
    if alpha and (rows.n_rows > rows.n_columns or is_unscaled):
        outputs = RegressionOutputs(targets, weights / alpha, targets.shape[1])
        objective = Objective(rows, outputs, SquaredError(), 0.0 if with_intercept else None, n_threads)
        parameters, _, has_converged = minimize(objective, np.zeros(objective.shape), _TOL, _MAX_NEWTON_STEPS)
        return parameters, has_converged

    from scipy.sparse.linalg import LinearOperator, lsqr

    sum_rows, sqrt_weights = transposed_multiplier(rows, 1, n_threads), np.sqrt(weights)
    means = sum_rows(weights[:, None])[:, 0] / weights.sum() * with_intercept

    def forward(w: Array) -> Array:
        return sqrt_weights * (multiply(rows, read_only_tile(w[:, None]), n_threads)[:, 0] - means @ w)

    def backward(residuals: Array) -> Array:
        return sum_rows((sqrt_weights * residuals)[:, None])[:, 0] - means * (sqrt_weights @ residuals)

    operator = LinearOperator((rows.n_rows, rows.n_columns), forward, backward, dtype=np.float64)
    tol = _TOL if alpha else _TOL / 1000
    limits = {"damp": math.sqrt(alpha), "atol": tol, "btol": tol, "conlim": 0, "iter_lim": _MAX_LSQR_STEPS}
    results = [lsqr(operator, sqrt_weights * column, **limits) for column in targets.T]
    solution = np.column_stack([result[0] for result in results])
    return np.vstack([solution, -means @ solution]), all(result[1] in _LSQR_SOLVED for result in results)
