"""Bayesian ridge regression, with hyperparameters that maximise the evidence (MacKay 1992)."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.checks import checked_squared_norms, column_names
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NON_NEGATIVE, NONE, POSITIVE, integer, parameter
from fastml.core.rows import Rows
from fastml.core.targets import check_numbers, check_weights
from fastml.linalg.centering import Centering, centered_product, no_centering, weighted_moments
from fastml.linalg.column_stats import capping_factors, scale_columns, smallest_relevant
from fastml.linalg.scatter import Scatter
from fastml.models.linear.base import LinearRegressor, finite_scores
from fastml.models.linear.posterior import Posterior, posterior_of, restored_posterior
from fastml.runtime.arrays import Array, check_fits

_GRID_SIZE = 200  # Penalties, log-spaced around the eigenvalues. The best is only a starting point.
MAX_SHORT_SIDE = 10_000  # The eigendecomposition is cubic in it.
_BYTES_PER_COLUMN = 100  # A rough allowance for means and weights.
# scikit-learn's absolute defaults are 1e-6 and 1e-3. These are relative to a first estimate.
_RELATIVE_PRIOR_RATE, _TOL = 1e-6, 1e-4
# Columns are capped at these multiples of the smallest relevant norm, which leaves it half of float64's digits.
# XXᵀ squares the ratio, whereas XᵀX can be equilibrated.
_MAX_WIDE_RATIO, _MAX_TALL_RATIO = 1e4, 1e8
_MAX_CAPPED_NORM = 0.1  # Of their weights, relative to the others'. Capping then changes lambda by at most 1%.


class EvidenceFit(NamedTuple):
    alpha: float
    lam: float
    coef: Array
    n_updates: int
    scores: list[float]


class RidgePath:
    """The ridge solution for any penalty, from one eigendecomposition. `targets` are centred, and not yet weighted.

    With A = U·√e·Vᵀ and t = Uᵀy, the penalty p gives the weights V·(√e·t / (e + p)). Their squared error is
    Σ (p·t / (e + p))², plus that of the least squares fit.
    """

    def __init__(self, scatter: Scatter, centering: Centering, targets: Array, weights: Array) -> None:
        self._scatter, (self.values, self.vectors) = scatter, scatter.eigh()
        is_nonzero = self.values > 0
        if scatter.is_wide:
            projections = (np.sqrt(weights) * targets) @ self.vectors
            self._projections, self._squares = projections * is_nonzero, projections**2 * is_nonzero
            self._min_error = float(np.square(projections[~is_nonzero]).sum())
            return
        self._projections = scatter.rmatvec(np.sqrt(weights) * targets) @ self.vectors * is_nonzero
        best = np.divide(self._projections, self.values, out=np.zeros(len(is_nonzero)), where=is_nonzero)
        self._squares = best * self._projections
        # Summed from the rows, because ‖y‖² - Σt² cancels when the fit is close.
        predicted = centered_product(scatter.rows, centering, (self.vectors @ best)[:, None], scatter.n_threads)[:, 0]
        self._min_error = float(weights @ np.square(targets - predicted))

    def weights(self, penalty: float) -> Array:
        solution = self.vectors @ (self._projections / (self.values + penalty))
        return self._scatter.rmatmul(solution[:, None])[:, 0] if self._scatter.is_wide else solution

    def squared_error(self, penalty: float) -> float:
        return self._min_error + float(self._squares @ np.square(penalty / (self.values + penalty)))

    def grid_search(self, n_dof: float) -> tuple[float, float]:
        """The penalty with the highest evidence on a grid, and its noise variance, for `n_dof` degrees of freedom."""
        values = self.values[self.values > 0]
        if not len(values):
            return 1.0, self._min_error / n_dof
        penalties = np.geomspace(1e-6 * values.min(), 1e3 * values.max(), _GRID_SIZE)[:, None]
        noises = (self._min_error + (penalties / (self.values + penalties)) @ self._squares) / n_dof
        best = (n_dof * np.log(noises) + np.log1p(values / penalties).sum(axis=1)).argmin()
        return penalties[best, 0], noises[best]

    def degrees_of_freedom(self, penalty: float) -> float:
        return float(np.sum(self.values / (self.values + penalty)))


class BayesianRidge(LinearRegressor):
    """Ridge regression that estimates its own regularisation, and gives predictive standard deviations.

    The noise has the precision `alpha_`, and the weights have a normal prior with the precision `lambda_`. Both
    maximise the evidence, by MacKay's updates. X may have at most 10,000 rows or at most 10,000 columns.

    Args:
        max_iter: The maximum number of updates.
        tol: Stop once the weights change by less than this, in the sum of their absolute values. None is a
            ten-thousandth of that sum.
        alpha_1, alpha_2: The shape and the rate of a gamma prior on `alpha_`. None is a millionth of the noise's
            variance.
        lambda_1, lambda_2: The same for `lambda_`. None is a millionth of the weights' squared norm.
        alpha_init, lambda_init: Initial values. None is 1 / the variance of y, and the best of a coarse grid search.
        compute_score: Keep the log evidence of each update in `scores_`.
        fit_intercept: Add an intercept.
        n_jobs: Threads. None is every core. The factorisation uses the threads of NumPy's BLAS.

    >>> model = BayesianRidge().fit([[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9])
    >>> np.round(model.predict([[1.5], [30]], return_std=True), 1)
    array([[ 1.5, 28.8],
           [ 0.1,  1.3]])
    """

    max_iter: int = parameter(300, integer(1))
    tol: float | None = parameter(None, NONE | POSITIVE)
    alpha_1: float = parameter(1e-6, NON_NEGATIVE)
    alpha_2: float | None = parameter(None, NONE | NON_NEGATIVE)
    lambda_1: float = parameter(1e-6, NON_NEGATIVE)
    lambda_2: float | None = parameter(None, NONE | NON_NEGATIVE)
    alpha_init: float | None = parameter(None, NONE | POSITIVE)
    lambda_init: float | None = parameter(None, NONE | POSITIVE)
    compute_score: bool = parameter(False, FLAG)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the two precisions, and the posterior of the weights."""
        rows, n_threads = self._training_rows(X), self._n_threads
        targets, weights = check_numbers(y, rows.n_rows), check_weights(sample_weight, rows.n_rows)
        _check_size(rows)
        checked_squared_norms(rows, n_threads)
        centering, squares = weighted_moments(rows, weights, n_threads)
        if not self.fit_intercept:
            centering, squares = no_centering(rows.n_columns), squares + weights.sum() * centering.means**2
        norms, max_ratio = np.sqrt(squares), _MAX_WIDE_RATIO if rows.n_columns > rows.n_rows else _MAX_TALL_RATIO
        limit = max_ratio * smallest_relevant(norms, int(np.count_nonzero(weights)))
        while True:
            factors = capping_factors(norms, limit)
            fit, intercept, posterior = self._fit_capped(rows, centering, factors, targets, weights)
            # If the fit rests on capped columns, their scale matters to the prior, and the smallest columns do not.
            capped, allowed = (
                np.linalg.norm(fit.coef[factors < 1]),
                _MAX_CAPPED_NORM * np.linalg.norm(fit.coef[factors == 1]),
            )
            if not capped > allowed:
                break
            limit *= _MAX_WIDE_RATIO if capped > allowed * _MAX_WIDE_RATIO else 2 * capped / allowed
        coef = fit.coef * factors
        if max(abs(intercept), np.abs(coef).max()) > float(np.finfo(rows.data.dtype).max):
            raise ValueError(f"The weights are too large for {rows.data.dtype}. Scale y down.")
        self._set_posterior(posterior, fit.alpha, fit.lam, np.array(fit.scores, float), rows.data.dtype)
        self.n_iter_, dtype = fit.n_updates, rows.data.dtype
        self._set_weights(coef[:, None].astype(dtype), np.array([intercept], dtype), column_names(X))
        self._flatten()
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean or, with `return_std`, a pair of that and the standard deviation, noise included."""
        rows = self._matching_rows(X)
        means = super().predict(rows)
        if not return_std:
            return means
        if rows.n_columns != len(self._posterior.centering.means):
            raise ValueError("coef_ was replaced by one of another length, so the covariance no longer fits it.")
        with np.errstate(over="ignore", invalid="ignore"):
            stds = np.sqrt(self._posterior.variances(rows, self._n_threads) + 1 / self.alpha_).astype(means.dtype)
        return means, finite_scores(stds)

    @property
    def sigma_(self) -> Array:
        """The posterior covariance of the weights. It is computed on each use, and refused if it is too large."""
        self._check_fitted()
        return self._posterior.covariance(self._n_threads)

    def _fit_capped(
        self, rows: Rows, centering: Centering, factors: Array, targets: Array, weights: Array
    ) -> tuple[EvidenceFit, float, Posterior]:
        """The fit on the columns times `factors`, with its intercept and its posterior."""
        if is_capped := factors.min() < 1:
            rows, centering = scale_columns(rows, factors), centering._replace(means=centering.means * factors)
        scatter = Scatter(rows, centering, weights, bool(self.fit_intercept), self._n_threads)
        with np.errstate(all="ignore"):  # The precisions are checked instead.
            mean = np.average(targets, weights=weights)
            origin, variance = mean * self.fit_intercept, np.average((targets - mean) ** 2, weights=weights)
            path = RidgePath(scatter, centering, targets - origin, weights)
            fit = self._maximize_evidence(path, variance, weights.sum())
        posterior = posterior_of(scatter, centering, path.values, path.vectors, fit.alpha, fit.lam)
        return (
            fit,
            origin - centering.means @ fit.coef,
            posterior._replace(column_factors=factors if is_capped else None),
        )

    def _maximize_evidence(self, path: RidgePath, variance: float, total_weight: float) -> EvidenceFit:
        """MacKay's fixed-point updates."""
        # A fixed start, prior rate or tolerance would depend on the scale of X and y, so a first estimate sets them.
        penalty, noise = path.grid_search(max(total_weight - self.fit_intercept, total_weight / 2))
        first = np.abs(path.weights(penalty))
        alpha_2 = _RELATIVE_PRIOR_RATE * (noise or 1.0) if self.alpha_2 is None else self.alpha_2
        lambda_2 = _RELATIVE_PRIOR_RATE * (np.square(first).sum() or 1.0) if self.lambda_2 is None else self.lambda_2
        tol = self.tol or _TOL * (first.sum() or 1.0)
        alpha = self.alpha_init or 1 / (variance or 1.0)
        lam = self.lambda_init or penalty * alpha
        scores, previous, n_updates, is_last = [], None, 0, False
        while True:
            if not (alpha > 0 and 0 < lam / alpha < math.inf):
                raise ValueError("A precision left the range of numbers. Scale y, or use priors above 0.")
            coef, error = path.weights(lam / alpha), path.squared_error(lam / alpha)
            squared_norm = np.square(coef).sum()
            if self.compute_score:
                log_prior = self.lambda_1 * math.log(lam) - lambda_2 * lam
                log_prior += self.alpha_1 * math.log(alpha) - alpha_2 * alpha
                log_normalizer = total_weight * math.log(alpha / math.tau) - np.log1p(alpha / lam * path.values).sum()
                scores.append(log_prior + (log_normalizer - alpha * error - lam * squared_norm) / 2)
            if is_last:
                return EvidenceFit(float(alpha), float(lam), coef, n_updates, scores)
            gamma = path.degrees_of_freedom(lam / alpha)
            lam = (gamma + 2 * self.lambda_1) / (squared_norm + 2 * lambda_2)
            alpha = (total_weight - gamma + 2 * self.alpha_1) / (error + 2 * alpha_2)
            n_updates += 1
            is_last = n_updates == self.max_iter or (previous is not None and np.abs(coef - previous).sum() < tol)
            previous = coef

    def _set_posterior(self, posterior: Posterior, alpha: float, lam: float, scores: Array, dtype: Any) -> None:
        self._posterior, self.alpha_, self.lambda_, self.scores_ = posterior, alpha, lam, scores
        means = posterior.centering.means / (1 if posterior.column_factors is None else posterior.column_factors)
        self.X_offset_, self.X_scale_ = means.astype(dtype), np.ones(len(means), dtype)

    def _state(self) -> dict[str, Any]:
        fitted = {"alpha": self.alpha_, "lambda": self.lambda_, "scores": self.scores_}
        return super()._state() | self._posterior.saved() | fitted

    def _restore(self, state: State) -> None:
        super()._restore(state)
        for name in "alpha", "lambda":
            POSITIVE.check(name, state[name])
        if self.coef_.ndim != 1:
            raise ValueError("there must be one target")
        posterior, scores = restored_posterior(state, len(self.coef_)), state.array("scores", (None,), np.float64)
        self._set_posterior(posterior, state["alpha"], state["lambda"], scores, self.coef_.dtype)


def _check_size(rows: Rows) -> None:
    if min(rows.n_rows, rows.n_columns) > MAX_SHORT_SIDE:
        raise ValueError(
            f"X is {rows.n_rows:,} by {rows.n_columns:,}, and BayesianRidge needs one side of at most "
            f"{MAX_SHORT_SIDE:,}. Use Ridge, fewer rows, or fewer columns, as from PCA."
        )
    check_fits(rows.n_columns * _BYTES_PER_COLUMN, f"A model of {rows.n_columns:,} columns", "Use fewer columns.")
