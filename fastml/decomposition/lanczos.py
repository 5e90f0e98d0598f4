"""The leading eigenpairs of a positive semidefinite operator, by block Lanczos with thick restarts.

A block is as wide as a cache line, so one pass over sparse rows serves 16 vectors. The basis Q stays orthonormal, and
the eigenpairs of the small matrix T = QᵀAQ approach those of A. When Q is full, it shrinks to the best of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.core.blas import single_threaded_blas
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.memory import Array, check_fits
from fastml.core.threads import parallel_map, summed

WIDTH = 16
_MOST_RESTARTS = 200
_BLOCK_ROWS = 2048
_STEPS_BETWEEN_TESTS = 3
_ROUNDING = 8  # Epsilons of the operator's size that no residual is asked to beat.


def basis_size(n_wanted: int, width: int) -> int:
    """The operator must be well larger than this."""
    return 3 * n_wanted + 12 * width


class Basis:
    """Orthonormal columns. Products run in fixed blocks of rows, so threads do not change their rounding."""

    def __init__(self, size: int, capacity: int, dtype: np.dtype[Any], rng: np.random.Generator, n_threads: int):
        check_fits(size * capacity * dtype.itemsize, "The solver's vectors", "Ask for fewer components.")
        self.columns, self.n_columns = np.empty((size, capacity), dtype), 0
        self._blocks = [slice(first, first + _BLOCK_ROWS) for first in range(0, size, _BLOCK_ROWS)]
        self._rng, self._n_threads = rng, n_threads

    def remove_from(self, vectors: Array, first: int = 0) -> Array:
        """Take the columns from `first` on out of some vectors, in place, and return how much of each there was."""
        columns = self.columns[:, first : self.n_columns]
        overlaps = summed(lambda rows: columns[rows].T @ vectors[rows], self._blocks, self._n_threads)
        narrow = overlaps.astype(vectors.dtype)

        def subtract(rows: slice) -> None:
            vectors[rows] -= columns[rows] @ narrow

        parallel_map(subtract, self._blocks, self._n_threads)
        return overlaps

    def orthonormal(self, vectors: Array) -> Array:
        """New columns that span the vectors. Where those are dependent, random directions fill the gap."""
        dtype, is_clear = vectors.dtype, False
        while True:
            squares, turn = np.linalg.eigh(_gram(vectors))
            is_done = is_clear and squares[0] > 0.5  # Otherwise the rounding of the last removal counts.
            if squares[0] <= 1e-12 * squares[-1]:
                noise = np.finfo(dtype).eps * np.sqrt(squares[-1] / len(vectors)) or 1.0
                vectors = vectors + dtype.type(noise) * self._rng.standard_normal(vectors.shape, dtype)
                squares = np.maximum(squares, 1e-12 * squares[-1] or 1.0)
            vectors = vectors @ (turn / np.sqrt(squares)).astype(dtype)
            if is_done:
                return vectors
            self.remove_from(vectors)
            is_clear = True

    def append(self, vectors: Array) -> None:
        self.columns[:, self.n_columns : self.n_columns + vectors.shape[1]] = vectors
        self.n_columns += vectors.shape[1]

    def shrink_to(self, mixtures: Array) -> None:
        mixtures = mixtures.astype(self.columns.dtype)

        def mix(rows: slice) -> None:
            self.columns[rows, : mixtures.shape[1]] = self.columns[rows, : len(mixtures)] @ mixtures

        parallel_map(mix, self._blocks, self._n_threads)
        self.n_columns = mixtures.shape[1]


def leading_eigenpairs(
    times: Callable[[Array], Array], basis: Basis, start: Array, n_wanted: int, tol: float
) -> tuple[Array, Array, Array]:
    """Falling eigenvalues θ, their vectors v as columns, and the residuals ‖Av - θv‖, which are at most tol·θ."""
    capacity, width = basis.columns.shape[1], start.shape[1]
    projected, epsilon = np.zeros((capacity, capacity)), _ROUNDING * np.finfo(start.dtype).eps
    vectors, coupled, next_test, n_restarts = start, 0, n_wanted + width, 0
    with single_threaded_blas():
        while True:
            block = basis.orthonormal(vectors)
            basis.append(block)
            vectors, n = times(block), basis.n_columns
            projected[n - width : n, coupled:n] = basis.remove_from(vectors, coupled).T
            coupled, is_full = n - width, n + width > capacity
            if n < next_test and not is_full:
                continue
            values, mixtures = np.linalg.eigh(projected[:n, :n])
            values, mixtures = values[::-1], mixtures[:, ::-1]
            last = mixtures[-width:, :n_wanted]
            residuals = np.sqrt(np.abs((last * (_gram(vectors) @ last)).sum(axis=0)))
            if (residuals <= np.maximum(tol * values[:n_wanted], epsilon * values[0])).all():
                break
            if is_full:
                if (n_restarts := n_restarts + 1) > _MOST_RESTARTS:
                    warn(ConvergenceWarning, "The components did not reach tol. Raise it, or pass float64 rows.")
                    break
                n, coupled = n_wanted + (capacity - n_wanted) // 4, 0
                basis.shrink_to(mixtures[:, :n])
                projected.fill(0)
                np.fill_diagonal(projected[:n, :n], values[:n])
            next_test = n + max(_STEPS_BETWEEN_TESTS * width, n_wanted // 2)
        basis.shrink_to(mixtures[:, :n_wanted])
    return values[:n_wanted], basis.columns[:, :n_wanted].copy(), residuals + epsilon * values[0]


def may_hide_copies(values: Array, residuals: Array, width: int) -> bool:
    """A block finds at most `width` vectors of one eigenvalue. If it found so many, there may be more."""
    highs, lows = values + residuals, values - residuals
    n_runs = max(len(values) - width, 0)
    return bool(((lows[:n_runs] <= highs[width - 1 :][:n_runs]) & (lows[:n_runs] > highs[-1])).any())


def _gram(vectors: Array) -> Array:
    wide = vectors.astype(np.float64, copy=False)
    return wide.T @ wide
