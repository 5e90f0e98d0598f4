"""The leading eigenpairs of a positive semidefinite operator, by block Lanczos with thick restarts.

A block is as wide as a cache line, so one pass over sparse rows serves 16 vectors. The basis Q stays orthonormal, and
the eigenpairs of T = QᵀAQ approach those of A. When Q is full, it restarts from the best Ritz vectors.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import parallel_map, parallel_sum

BLOCK_SIZE = 16
_MAX_RESTARTS = 200
_BLOCK_ROWS = 2048
_STEPS_BETWEEN_TESTS = 3
_ROUNDING_EPSILONS = 8  # No residual need fall below this many epsilons of the operator's norm.


def basis_size(n_wanted: int, block_size: int) -> int:
    """The capacity of the basis: a heuristic that trades memory against restarts. The operator must be much larger."""
    return 3 * n_wanted + 12 * block_size


class KrylovBasis:
    """Orthonormal columns. Products run in fixed blocks of rows, so threads do not change their rounding."""

    def __init__(self, size: int, capacity: int, dtype: np.dtype[Any], rng: np.random.Generator, n_threads: int):
        check_fits(size * capacity * dtype.itemsize, "The solver's vectors", "Ask for fewer components.")
        self.columns, self.n_columns = np.empty((size, capacity), dtype), 0
        self._blocks = [slice(first, first + _BLOCK_ROWS) for first in range(0, size, _BLOCK_ROWS)]
        self._rng, self._n_threads = rng, n_threads

    def orthogonalize(self, vectors: Array, first: int = 0) -> Array:
        """Project the columns from `first` on out of the vectors, in place, and return the inner products."""
        columns = self.columns[:, first : self.n_columns]
        products = parallel_sum(lambda rows: columns[rows].T @ vectors[rows], self._blocks, self._n_threads)
        cast = products.astype(vectors.dtype)

        def subtract(rows: slice) -> None:
            vectors[rows] -= columns[rows] @ cast

        parallel_map(subtract, self._blocks, self._n_threads)
        return products

    def orthonormalize(self, vectors: Array) -> Array:
        """Orthonormal columns that span the vectors. If those are rank-deficient, random directions complete them."""
        dtype, is_orthogonal = vectors.dtype, False
        while True:
            squares, rotation = np.linalg.eigh(_gram(vectors))
            is_done = is_orthogonal and squares[0] > 0.5  # Otherwise orthogonalise again, against rounding.
            if squares[0] <= 1e-12 * squares[-1]:
                noise = np.finfo(dtype).eps * np.sqrt(squares[-1] / len(vectors)) or 1.0
                vectors = vectors + dtype.type(noise) * self._rng.standard_normal(vectors.shape, dtype)
                squares = np.maximum(squares, 1e-12 * squares[-1] or 1.0)
            vectors = vectors @ (rotation / np.sqrt(squares)).astype(dtype)
            if is_done:
                return vectors
            self.orthogonalize(vectors)
            is_orthogonal = True

    def append(self, vectors: Array) -> None:
        self.columns[:, self.n_columns : self.n_columns + vectors.shape[1]] = vectors
        self.n_columns += vectors.shape[1]

    def rotate(self, coefficients: Array) -> None:
        coefficients = coefficients.astype(self.columns.dtype)

        def mix(rows: slice) -> None:
            self.columns[rows, : coefficients.shape[1]] = self.columns[rows, : len(coefficients)] @ coefficients

        parallel_map(mix, self._blocks, self._n_threads)
        self.n_columns = coefficients.shape[1]


def leading_eigenpairs(
    matmul: Callable[[Array], Array], basis: KrylovBasis, start: Array, n_wanted: int, tol: float
) -> tuple[Array, Array, Array]:
    """Descending eigenvalues θ, their vectors v as columns, and the residuals ‖Av - θv‖, which are at most tol·θ."""
    capacity, block_size = basis.columns.shape[1], start.shape[1]
    projected, epsilon = np.zeros((capacity, capacity)), _ROUNDING_EPSILONS * np.finfo(start.dtype).eps
    vectors, coupled, next_test, n_restarts = start, 0, n_wanted + block_size, 0
    with single_threaded_blas():
        while True:
            block = basis.orthonormalize(vectors)
            basis.append(block)
            vectors, n = matmul(block), basis.n_columns
            projected[n - block_size : n, coupled:n] = basis.orthogonalize(vectors, coupled).T
            coupled, is_full = n - block_size, n + block_size > capacity
            if n < next_test and not is_full:
                continue
            values, coefficients = np.linalg.eigh(projected[:n, :n])
            values, coefficients = values[::-1], coefficients[:, ::-1]
            last = coefficients[-block_size:, :n_wanted]
            residuals = np.sqrt(np.abs((last * (_gram(vectors) @ last)).sum(axis=0)))
            if (residuals <= np.maximum(tol * values[:n_wanted], epsilon * values[0])).all():
                break
            if is_full:
                if (n_restarts := n_restarts + 1) > _MAX_RESTARTS:
                    warn(ConvergenceWarning, "The components did not reach tol. Raise it, or pass float64 rows.")
                    break
                n, coupled = n_wanted + (capacity - n_wanted) // 4, 0
                basis.rotate(coefficients[:, :n])
                projected.fill(0)
                np.fill_diagonal(projected[:n, :n], values[:n])
            next_test = n + max(_STEPS_BETWEEN_TESTS * block_size, n_wanted // 2)
        basis.rotate(coefficients[:, :n_wanted])
    return values[:n_wanted], basis.columns[:, :n_wanted].copy(), residuals + epsilon * values[0]


def may_miss_multiplicity(values: Array, residuals: Array, block_size: int) -> bool:
    """A block finds at most `block_size` vectors of one eigenvalue. If it found that many, there may be more."""
    highs, lows = values + residuals, values - residuals
    n_runs = max(len(values) - block_size, 0)
    return bool(((lows[:n_runs] <= highs[block_size - 1 :][:n_runs]) & (lows[:n_runs] > highs[-1])).any())


def _gram(vectors: Array) -> Array:
    wide = vectors.astype(np.float64, copy=False)
    return wide.T @ wide
