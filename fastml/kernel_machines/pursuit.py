"""Kernel matching pursuit with pre-fitting (Vincent and Bengio 2002)."""

from typing import Any

import numpy as np

from fastml.core.blas import single_threaded_blas
from fastml.core.memory import Array
from fastml.core.parameters import NONE, NOT_NEGATIVE, draw_seed, parameter, whole
from fastml.kernel_machines.basis import Basis
from fastml.kernel_machines.items import sample_of
from fastml.kernel_machines.least_squares import (
    LeastSquaresClassifier,
    LeastSquaresMachine,
    LeastSquaresRegressor,
    TargetTable,
)

_USUAL_SIZES = (10, 500)
_LEAST_PENALTY, _LEAST_NOVELTY, _LEAST_GAIN = 1e-10, 1e-8, 1e-7


class MatchingPursuit(LeastSquaresMachine):
    n_nonzero_coefs: int | None = parameter(None, NONE | whole(1))
    n_candidates: int = parameter(2000, whole(1))
    alpha: float = parameter(1e-2, NOT_NEGATIVE)

    def _fit(self, X: Any, basis: Basis, targets: TargetTable) -> None:
        if self.n_nonzero_coefs and self.n_nonzero_coefs > self.n_candidates:
            raise ValueError(f"n_nonzero_coefs is over n_candidates={self.n_candidates}. Raise n_candidates.")
        size = self.n_nonzero_coefs or int(np.clip(len(basis) // 10, *_USUAL_SIZES))
        candidates = sample_of(len(basis), self.n_candidates, np.random.default_rng(draw_seed(self.random_state)))
        equations = self._equations(basis.take(candidates), basis, targets, "n_candidates")
        # What is left of a function must stand well clear of the rounding of its values.
        squares = equations.squares.diagonal()
        rounding = (16 * np.finfo(basis.dtype).eps.item()) ** 2 * (squares + len(basis) * equations.feature_means**2)
        # Without any penalty, a run of nearly equal functions would let the factorisation's errors grow without bound.
        floors = self.alpha + _LEAST_NOVELTY * squares + rounding
        np.fill_diagonal(equations.squares, (1 + _LEAST_PENALTY) * squares + self.alpha)
        with single_threaded_blas():
            chosen, weights = pursue(equations.squares, equations.products, size, floors)
        self._keep_support(X, basis, candidates[chosen], weights.T, equations.intercepts(chosen, weights))


def pursue(squares: Array, products: Array, size: int, floors: Array) -> tuple[Array, Array]:
    """Choose up to `size` features in turn, each the one that leaves the least squared error. Also give their weights.

    This is a Cholesky factorisation of FᵀF that picks its own pivots. With the chosen features projected out,
    `novelties` holds each feature's squared length and `overlaps` its product with the residual, so that adding it
    gains ‖overlap‖² / novelty. A feature whose novelty is down to its floor is out.
    """
    from scipy.linalg import solve_triangular

    size, chosen, least_gain = min(size, len(squares)), list[int](), 0.0
    novelties, overlaps = squares.diagonal().copy(), products.copy()
    factor, projections = np.zeros((size, len(squares))), np.zeros((size, products.shape[1]))
    for t in range(size):
        directions = overlaps / np.sqrt(np.where(novelties > floors, novelties, np.inf))[:, None]
        gains = np.einsum("jk,jk->j", directions, directions)
        best = int(gains.argmax())
        if not gains[best] > least_gain:
            break
        factor[t] = (squares[best] - factor[:t, best] @ factor[:t]) / np.sqrt(novelties[best])
        projections[t], least_gain = directions[best], max(least_gain, _LEAST_GAIN * gains[best])
        overlaps -= np.outer(factor[t], projections[t])
        novelties -= factor[t] ** 2
        novelties[best] = -np.inf
        chosen.append(best)
    weights = projections[: len(chosen)]
    return np.array(chosen, np.intp), solve_triangular(factor[: len(chosen), chosen], weights) if chosen else weights


class KernelMatchingPursuitClassifier(MatchingPursuit, LeastSquaresClassifier):
    """A small model, built by adding the function k(item, ·) that best fits what the others leave unexplained.

    The kernel's parameters are those of `SVC`. `support_` lists the chosen items, in the order of their choice.

    Args:
        n_nonzero_coefs: The most items to choose. None is a tenth of them, but from 10 to 500.
        n_candidates: Of more items than this, only so many may be chosen, drawn by `random_state`. All are fitted.
        alpha: The penalty on the coefficients, as in `Ridge`.

    >>> X, y = [[-3], [-2], [0], [0.5], [2], [3]], ["out", "out", "in", "in", "out", "out"]
    >>> model = KernelMatchingPursuitClassifier(n_nonzero_coefs=1).fit(X, y)
    >>> model.support_vectors_.tolist(), model.predict([[0.2], [4]]).tolist()
    ([[0.0]], ['in', 'out'])
    """


class KernelMatchingPursuitRegressor(MatchingPursuit, LeastSquaresRegressor):
    """`KernelMatchingPursuitClassifier` for a numeric target, with the same parameters.

    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> KernelMatchingPursuitRegressor(gamma=1, alpha=0).fit(X, 5 * np.exp(-((X[:, 0] - 3) ** 2))).support_.tolist()
    [3]
    """
