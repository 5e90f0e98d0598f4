"""Kernel matching pursuit with pre-fitting (Vincent and Bengio 2002)."""

from typing import Any

import numpy as np

from fastml.core.parameters import NON_NEGATIVE, NONE, draw_seed, integer, parameter
from fastml.models.kernel_machines import least_squares
from fastml.models.kernel_machines.basis import Basis, subsample
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas

# Bounds on a tenth of the items, which is the default of scikit-learn's OMP for features.
_DEFAULT_SIZE_RANGE = (10, 500)
_MIN_RELATIVE_PENALTY, _MIN_RELATIVE_RESIDUAL, _MIN_RELATIVE_GAIN = 1e-10, 1e-8, 1e-7  # Guards against rounding error.


class MatchingPursuit(least_squares.LeastSquaresMachine):
    n_nonzero_coefs: int | None = parameter(None, NONE | integer(1))
    n_candidates: int = parameter(2000, integer(1))
    alpha: float = parameter(1e-2, NON_NEGATIVE)

    def _fit(self, X: Any, basis: Basis, targets: least_squares.TargetTable) -> None:
        if self.n_nonzero_coefs and self.n_nonzero_coefs > self.n_candidates:
            raise ValueError(f"n_nonzero_coefs is over n_candidates={self.n_candidates}. Raise n_candidates.")
        size = self.n_nonzero_coefs or int(np.clip(len(basis) // 10, *_DEFAULT_SIZE_RANGE))
        candidates = subsample(len(basis), self.n_candidates, np.random.default_rng(draw_seed(self.random_state)))
        equations = self._equations(basis.take(candidates), basis, targets, "n_candidates")
        # A function's residual must be well above the rounding error of its values.
        squares = equations.gram.diagonal()
        rounding = (16 * np.finfo(basis.dtype).eps.item()) ** 2 * (squares + len(basis) * equations.feature_means**2)
        # Without any penalty, nearly collinear functions would let the factorisation's errors grow without bound.
        floors = self.alpha + _MIN_RELATIVE_RESIDUAL * squares + rounding
        np.fill_diagonal(equations.gram, (1 + _MIN_RELATIVE_PENALTY) * squares + self.alpha)
        with single_threaded_blas():
            chosen, weights = forward_selection(equations.gram, equations.products, size, floors)
        self._set_support(X, basis, candidates[chosen], weights.T, equations.intercepts(chosen, weights))


def forward_selection(gram: Array, products: Array, size: int, floors: Array) -> tuple[Array, Array]:
    """Greedily choose up to `size` features, each the one that leaves the least squared error, and their weights.

    This is a pivoted Cholesky factorisation of FᵀF. With the chosen features projected out, `residual_norms` holds each
    feature's squared norm and `correlations` its inner product with the residual, so that adding it gains
    ‖correlation‖² / residual norm. A feature whose residual norm is down to its floor is excluded.
    """
    from scipy.linalg import solve_triangular

    size, chosen, min_gain = min(size, len(gram)), list[int](), 0.0
    residual_norms, correlations = gram.diagonal().copy(), products.copy()
    factor, projections = np.zeros((size, len(gram))), np.zeros((size, products.shape[1]))
    for t in range(size):
        directions = correlations / np.sqrt(np.where(residual_norms > floors, residual_norms, np.inf))[:, None]
        gains = np.einsum("jk,jk->j", directions, directions)
        best = int(gains.argmax())
        if not gains[best] > min_gain:
            break
        factor[t] = (gram[best] - factor[:t, best] @ factor[:t]) / np.sqrt(residual_norms[best])
        projections[t], min_gain = directions[best], max(min_gain, _MIN_RELATIVE_GAIN * gains[best])
        correlations -= np.outer(factor[t], projections[t])
        residual_norms -= factor[t] ** 2
        residual_norms[best] = -np.inf
        chosen.append(best)
    weights = projections[: len(chosen)]
    return np.array(chosen, np.intp), solve_triangular(factor[: len(chosen), chosen], weights) if chosen else weights


class KernelMatchingPursuitClassifier(MatchingPursuit, least_squares.LeastSquaresClassifier):
    """A small model, built by adding the function k(item, ·) that best fits what the others leave unexplained.

    The kernel's parameters are those of `SVC`. `support_` lists the chosen items, in the order of their choice.

    Args:
        n_nonzero_coefs: The maximum number of items to choose. None is a tenth of them, but from 10 to 500.
        n_candidates: The size of the dictionary, a sample drawn by `random_state`. The fit uses all items.
        alpha: The penalty on the coefficients, as in `Ridge`.

    >>> X, y = [[-3], [-2], [0], [0.5], [2], [3]], ["out", "out", "in", "in", "out", "out"]
    >>> model = KernelMatchingPursuitClassifier(n_nonzero_coefs=1).fit(X, y)
    >>> model.support_vectors_.tolist(), model.predict([[0.2], [4]]).tolist()
    ([[0.0]], ['in', 'out'])
    """


class KernelMatchingPursuitRegressor(MatchingPursuit, least_squares.LeastSquaresRegressor):
    """`KernelMatchingPursuitClassifier` for a numeric target, with the same parameters.

    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> KernelMatchingPursuitRegressor(gamma=1, alpha=0).fit(X, 5 * np.exp(-((X[:, 0] - 3) ** 2))).support_.tolist()
    [3]
    """
