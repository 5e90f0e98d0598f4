"""The covariance Σ = (alpha·AᵀA + lambda·I)⁻¹ of a linear model's weights, without a table of columns by columns.

With the scatter's eigenvalues e and vectors V, tall rows have Σ = FFᵀ for F = V / √(alpha·e + lambda). Wide ones have
Σ = I / lambda - FFᵀ for F = AᵀV·√(alpha / lambda / (alpha·e + lambda)). If A is sparse, that product is left undone.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.blas import single_threaded_blas
from fastml.core.centring import Centre, centred_product, moved, restored_centre
from fastml.core.fitted_rows import restored_rows, saved_rows
from fastml.core.memory import Array, check_fits
from fastml.core.model_file import State
from fastml.core.parameters import NOT_NEGATIVE
from fastml.core.rows import Csr, Rows, dense_rows, in_precision, squared_norms
from fastml.core.scatter import Scatter
from fastml.core.sparse_products import sparse_product
from fastml.core.threads import parallel_map
from fastml.core.tiles import multiply, reading_tile

_CELLS_IN_A_BLOCK = 2**20
_ROUNDING, _MOST_ROUNDING = 1e-14, 1e-7


class Posterior(NamedTuple):
    centre: Centre
    prior_variance: float  # 1 / lambda for wide rows, and 0 for tall ones.
    factor: Array
    leftovers: Array  # For wide rows: along each column of F, the variance that is left for each unit explained.
    lines: Csr | None  # If there are any, F is lines @ factor.

    def variances(self, rows: Rows, n_threads: int) -> Array:
        """xᵀΣx for each centred row x."""
        offsets = 0.0
        if self.lines is not None:
            remainder = self.centre.means * ~self.centre.is_far
            offsets = sparse_product(dense_rows(remainder[None]).sparse(), self.lines, 1)[0]

        def of_block(first: int) -> Array:
            block = in_precision(rows.between(first, min(first + step, rows.n_rows)), np.float64)
            if self.lines is None:
                scores = centred_product(block, self.centre, self.factor, 1)
            else:
                block = block.sparse()
                scores = (
                    sparse_product(moved(block, self.centre.split(block)[0]), self.lines, 1) - offsets
                ) @ self.factor
            explained = np.einsum("ij,ij->i", scores, scores)
            if not self.prior_variance:
                return explained
            # What lies outside the span of the training rows is a difference, which cancels for rows within it.
            whole, inside = self.prior_variance * _squared_distances(block, self.centre), scores**2 @ self.leftovers
            outside = whole - explained - inside
            return inside + np.where(outside > self._rounding() * whole, outside, 0)

        step = _CELLS_IN_A_BLOCK // (self.factor.shape[1] if isinstance(rows, Csr) else rows.n_columns) + 1
        with single_threaded_blas():
            return np.concatenate(parallel_map(of_block, range(0, rows.n_rows, step), n_threads))

    def _rounding(self) -> float:
        used = self.leftovers[self.leftovers > 0]
        return min(_ROUNDING * used.max() / used.min(), _MOST_ROUNDING) if len(used) else 0.0

    def covariance(self, n_threads: int) -> Array:
        n_columns = len(self.centre.means)
        what = f"The covariance of {n_columns:,} weights"
        check_fits(16 * n_columns**2, what, "predict(X, return_std=True) does not need it.")
        factor = self.factor if self.lines is None else multiply(self.lines, reading_tile(self.factor), n_threads)
        table = factor @ factor.T
        if self.prior_variance:
            np.negative(table, out=table)
            table.flat[:: n_columns + 1] += self.prior_variance
        return table

    def saved(self) -> dict[str, Any]:
        lines = None if self.lines is None else saved_rows(self.lines)
        own = {"prior_variance": self.prior_variance, "factor": self.factor, "leftovers": self.leftovers}
        return self.centre.saved() | own | {"lines": lines}


def posterior_of(
    scatter: Scatter, centre: Centre, values: Array, vectors: Array, alpha: float, lam: float
) -> Posterior:
    precisions = alpha * values + lam
    if not scatter.is_wide:
        return Posterior(centre, 0.0, vectors / np.sqrt(precisions), np.zeros(len(values)), None)
    factor = scatter.across_means(vectors * np.sqrt(alpha / lam / precisions * (values > 0)))
    leftovers = np.divide(lam / alpha, values, out=np.zeros(len(values)), where=values > 0)
    if scatter.lines is None:
        return Posterior(centre, 1 / lam, scatter.to_columns(factor), leftovers, None)
    return Posterior(centre, 1 / lam, factor, leftovers, scatter.lines)


def restored_posterior(state: State, n_columns: int) -> Posterior:
    """The result of `Posterior.saved`, from a file that may have been altered."""
    lines = None if state["lines"] is None else restored_rows(state.value("lines", dict)).sparse()
    factor = state.array("factor", (n_columns if lines is None else lines.n_columns, None), np.float64)
    NOT_NEGATIVE.check("prior_variance", state["prior_variance"])
    if not factor.size or (lines is not None and lines.n_rows != n_columns):
        raise ValueError("the covariance does not fit the weights")
    leftovers = state.array("leftovers", factor.shape[1:], np.float64)
    return Posterior(restored_centre(state, n_columns), state["prior_variance"], factor, leftovers, lines)


def _squared_distances(rows: Rows, centre: Centre) -> Array:
    """From the means, for float64 rows."""
    if not isinstance(rows, Csr):
        return np.square(rows.table() - centre.means).sum(axis=1)
    origin, remainder = centre.split(rows)
    rows = moved(rows, origin)
    return squared_norms(rows, 1) - 2 * multiply(rows, reading_tile(remainder[:, None]))[:, 0] + remainder @ remainder
