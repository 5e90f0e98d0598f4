"""The minimax probability machine (Lanckriet et al. 2002).

Over all distributions with the two classes' means μ and covariances Σ, the chance that a point falls on the wrong side
of the best hyperplane is at most 1 / (1 + κ²), where

    1 / κ = min √(wᵀΣ₊w) + √(wᵀΣ₋w)  over all w with w·(μ₊ - μ₋) = 1.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import POSITIVE, SEED, Seed, draw_seed, integer, parameter
from fastml.models.kernel_machines.base import KERNEL, KernelClassifier, classes_and_codes
from fastml.models.kernel_machines.basis import Basis, RowBasis, subsample
from fastml.models.kernel_machines.streaming_moments import FeatureMoments, check_covariance_fits, moments_of
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import check_cancelled, parallel_stream

# A relative ridge against rounding, and the squared Mahalanobis distance under which two means are equal.
_ROUNDING, _MIN_SEPARATION = 1e-10, 1e-24
_LOG_RATIOS = (-30.0, 30.0)  # The bracket for log r. The ridge keeps the root well inside.


class Hyperplane(NamedTuple):
    weights: Array
    intercept: float
    error_bound: float


class MinimaxProbabilityMachine(KernelClassifier):
    """Minimises the worst-case error probability, over all distributions with the classes' means and covariances.

    `error_bound_` is that probability. With more than two classes, each one-vs-rest problem has a bound of its own.
    The kernel's parameters are those of `SVC`, but its default is "linear".

    Args:
        alpha: A ridge added to the variance in every direction, to allow for the error of the estimates.
        n_components: At most this many items, drawn by `random_state`, span the hyperplane (Nyström's method). The
            means and covariances always come from all. The linear kernel on at most so many columns is exact.

    >>> model = MinimaxProbabilityMachine().fit([[-2], [0], [0], [2]], ["low", "low", "high", "high"])
    >>> round(model.error_bound_, 3), model.predict([[0.1]]).tolist()
    (0.5, ['high'])
    """

    kernel: str | Callable[..., Any] = parameter("linear", KERNEL)
    alpha: float = parameter(1e-4, POSITIVE)
    n_components: int = parameter(1000, integer(1))
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate each class's mean and covariance in the kernel's space, and find the best hyperplane."""
        basis, n_threads = self._training_basis(X), self._n_threads
        classes, codes = classes_and_codes(y, len(basis))
        span = self._span(basis)
        with single_threaded_blas():
            axes = _orthonormal_axes(span.gram(n_threads))

            def moments(part: Basis) -> FeatureMoments:
                blocks = span.blocks(part.items, self._block_rows(2 * len(span)), n_threads)
                return moments_of((values @ axes for _, values in blocks), axes.shape[1], n_threads)

            overall = moments(basis)
            owns = (moments(basis.take(np.flatnonzero(codes == k))) for k in range(len(classes) == 2, len(classes)))
            planes = list(parallel_stream(lambda own: _separate(own, overall, self.alpha), owns, n_threads, n_threads))
            weights, intercepts, bounds = map(np.array, zip(*planes, strict=True))
            self._set_model(X, span, weights @ axes.T, intercepts)
        self.classes_ = classes
        self._set_bounds(bounds)
        return self

    def _span(self, basis: Basis) -> Basis:
        """The items that span w. For the linear kernel on few columns, those are the unit vectors."""
        size = min(self.n_components, len(basis))
        if isinstance(basis, RowBasis) and basis.kernel.name == "linear" and basis.items.n_columns <= size:
            check_covariance_fits(basis.items.n_columns, "n_components")
            return basis.at(np.eye(basis.items.n_columns, dtype=basis.dtype))
        check_covariance_fits(size, "n_components")
        return basis.take(subsample(len(basis), size, np.random.default_rng(draw_seed(self.random_state))))

    def _set_bounds(self, bounds: Array) -> None:
        self.error_bound_: Any = bounds.item() if len(bounds) == 1 else bounds

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"error_bounds": np.atleast_1d(self.error_bound_)}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self._set_bounds(state.array("error_bounds", self.intercept_.shape, np.float64))


def _orthonormal_axes(gram: Array) -> Array:
    """Columns of coefficients on the items, each a unit vector in the kernel's feature space."""
    squares, axes = np.linalg.eigh(gram.astype(np.float64))
    is_nonzero = squares > 8 * np.finfo(gram.dtype).eps.item() * max(squares[-1], -squares[0])
    return axes[:, is_nonzero] / np.sqrt(squares[is_nonzero]) if is_nonzero.any() else np.zeros((len(gram), 1))


def _separate(own: FeatureMoments, overall: FeatureMoments, alpha: float) -> Hyperplane:
    """One class from the rest. The best w is (Σ₊ + r·Σ₋)⁻¹(μ₊ - μ₋) for some r, up to scale."""
    from scipy.optimize import brentq

    n_others = overall.n_rows - own.n_rows
    delta = (own.means - overall.means) * overall.n_rows / n_others
    others = overall.scatter - own.scatter - np.outer(delta, delta * own.n_rows * n_others / overall.n_rows)
    ridge = np.diag(alpha + _ROUNDING * overall.scatter.diagonal() / min(own.n_rows, n_others))
    positive, negative = own.scatter / own.n_rows + ridge, others / n_others + ridge

    if not delta @ np.linalg.solve(positive + negative, delta) > _MIN_SEPARATION:  # Equal means give no bound.
        return Hyperplane(np.zeros(len(delta)), 0.0, 1.0)

    @functools.cache
    def solution(log_ratio: float) -> tuple[Array, Array]:
        check_cancelled()
        w = np.linalg.solve(positive + np.exp(log_ratio) * negative, delta)
        w /= w @ delta
        return w, np.sqrt([w @ positive @ w, w @ negative @ w])

    def mismatch(log_ratio: float) -> float:
        """At the minimum, r is the ratio of the two classes' standard deviations along w."""
        return log_ratio + np.diff(np.log(solution(log_ratio)[1])).item()

    w, stds = solution(brentq(mismatch, *_LOG_RATIOS, xtol=1e-9))
    positive = negative = delta  # brentq leaves the closure in a reference cycle, which must not keep the matrices.
    total_std = stds.sum()
    return Hyperplane(w, stds[0] / total_std - w @ own.means, total_std**2 / (1 + total_std**2))
