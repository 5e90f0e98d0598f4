"""Minimising Σ weight·(target - w·x - b)² + alpha·‖w‖², by factorising dense rows or iterating on sparse ones.

Targets are centred if there is an intercept. A result has a row for each column, and a last row of intercepts.
"""

import math

import numpy as np

from fastml.core.losses import SquaredError
from fastml.core.memory import Array
from fastml.core.rows import Csr, Dense, squared_entries
from fastml.core.tiles import multiply, reading_tile, transposed_multiplier
from fastml.linear.newton import Objective, minimise
from fastml.linear.outputs import Numbers

_TOL = 1e-10
_MAX_NEWTON_STEPS, _MAX_LSQR_STEPS = 20, 20_000
_LSQR_SOLVED = 0, 1, 2, 4, 5  # Its other reasons to stop are a condition that is too bad, and the limit of steps.
_BLOCK_ROWS = 4096  # LAPACK cannot be interrupted, so it gets the rows in blocks.
_MOST_COLUMNS_TO_FACTORISE = 2000
_WORST_CONDITION = 1e7  # For the normal equations, which lose that many digits.
_DOMINANCE = 1e4  # A column this many times as long as the median one hides the others from LSQR.


def solve_dense(rows: Dense, targets: Array, weights: Array, alpha: float, centred: bool) -> Array:
    table = rows.table().astype(np.float64)
    origins = table[weights.argmax()] * centred  # Taking a row away first leaves a constant column exactly zero.
    table -= origins
    means, roots = weights @ table / weights.sum() * centred, np.sqrt(weights)[:, None]
    table -= means
    table *= roots
    is_wide = rows.n_columns > max(rows.n_rows, _MOST_COLUMNS_TO_FACTORISE)
    solution = (_solve_by_rows if is_wide else _solve_by_columns)(table, targets * roots, alpha)
    return np.vstack([solution, -(origins + means) @ solution])


def _solve_by_columns(table: Array, targets: Array, alpha: float) -> Array:
    """Every column is scaled to length 1, so that a timestamp cannot make the others look like rounding."""
    n_columns, blocks = table.shape[1], [slice(at, at + _BLOCK_ROWS) for at in range(0, len(table), _BLOCK_ROWS)]
    gram = sum((table[block].T @ table[block] for block in blocks), alpha * np.eye(n_columns))
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    gram /= lengths * lengths.T
    spectrum = np.linalg.eigvalsh(gram)
    if spectrum[0] * _WORST_CONDITION > spectrum[-1]:
        return np.linalg.solve(gram, table.T @ targets / lengths) / lengths

    reduced = math.sqrt(alpha) * np.eye(n_columns, n_columns + targets.shape[1])
    for block in blocks:
        reduced = np.asarray(np.linalg.qr(np.block([[reduced], [table[block], targets[block]]]), "r"))[:n_columns]
    left, sizes, right = np.linalg.svd(reduced[:, :n_columns] / lengths.T)
    is_real = _is_above_rounding(sizes, table)
    solution = right[is_real].T @ (left[:, is_real].T @ reduced[:, n_columns:] / sizes[is_real, None]) / lengths
    idle, _ = np.linalg.qr(right[~is_real].T / lengths)  # Directions that change no score.
    return solution - idle @ (idle.T @ solution)


def _solve_by_rows(table: Array, targets: Array, alpha: float) -> Array:
    gram = table @ table.T
    if alpha * _WORST_CONDITION > gram.trace():
        return table.T @ np.linalg.solve(gram + alpha * np.eye(len(gram)), targets)
    left, sizes, right = np.linalg.svd(table, full_matrices=False)
    gains = np.divide(sizes, sizes**2 + alpha, out=np.zeros_like(sizes), where=_is_above_rounding(sizes, table))
    return right.T @ (gains[:, None] * (left.T @ targets))


def _is_above_rounding(singular_values: Array, table: Array) -> Array:
    return singular_values > singular_values[0] * np.finfo(float).eps * max(table.shape)


def solve_sparse(
    rows: Csr, targets: Array, weights: Array, alpha: float, centred: bool, n_threads: int
) -> tuple[Array, bool]:
    """The parameters, and whether the iterations converged."""
    lengths = np.sqrt(transposed_multiplier(squared_entries(rows), 1, n_threads)(weights[:, None])[:, 0])
    limit = _DOMINANCE * np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    factors = limit / np.maximum(lengths, limit)
    # Newton's preconditioner helps tall or unscaled rows, but without a penalty it would miss the shortest solution.
    if alpha and (rows.n_rows > rows.n_columns or factors.min() < 1):
        outputs = Numbers(targets, weights / alpha, targets.shape[1])
        objective = Objective(rows, outputs, SquaredError(), 0.0 if centred else None, n_threads)
        parameters, _, has_converged = minimise(objective, np.zeros(objective.shape), _TOL, _MAX_NEWTON_STEPS)
        return parameters, has_converged

    from scipy.sparse.linalg import LinearOperator, lsqr

    sum_rows, roots = transposed_multiplier(rows, 1, n_threads), np.sqrt(weights)
    means = sum_rows(weights[:, None])[:, 0] / weights.sum() * centred

    def forward(scaled: Array) -> Array:
        w = factors * scaled
        return roots * (multiply(rows, reading_tile(w[:, None]), n_threads)[:, 0] - means @ w)

    def backward(residuals: Array) -> Array:
        return factors * (sum_rows((roots * residuals)[:, None])[:, 0] - means * (roots @ residuals))

    operator = LinearOperator((rows.n_rows, rows.n_columns), forward, backward, dtype=np.float64)
    tol = _TOL if alpha else _TOL / 1000
    limits = {"damp": math.sqrt(alpha), "atol": tol, "btol": tol, "conlim": 0, "iter_lim": _MAX_LSQR_STEPS}
    results = [lsqr(operator, roots * column, **limits) for column in targets.T]
    solution = np.column_stack([factors * result[0] for result in results])
    return np.vstack([solution, -means @ solution]), all(result[1] in _LSQR_SOLVED for result in results)
