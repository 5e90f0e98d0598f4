"""The covariance Σ = (alpha·AᵀA + lambda·I)⁻¹ of a linear model's weights, without forming it.

With the scatter's eigenvalues e and vectors V, tall rows have Σ = FFᵀ for F = V / √(alpha·e + lambda). Wide ones have
Σ = I / lambda - FFᵀ for F = AᵀV·√(alpha / lambda / (alpha·e + lambda)). If A is sparse, that product stays implicit.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.fitted_rows import restored_rows, saved_rows
from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE
from fastml.core.rows import Csr, Rows, dense_rows, in_precision, squared_norms
from fastml.linalg.centering import Centering, centered_product, restored_centering, shift_rows
from fastml.linalg.column_stats import scale_columns
from fastml.linalg.scatter import Scatter
from fastml.linalg.sparse_products import sparse_product
from fastml.linalg.weight_tiles import multiply, read_only_tile
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import parallel_map

_CELLS_PER_BLOCK = 2**20
_ROUNDING, _MAX_ROUNDING = 1e-14, 1e-7  # Relative error for each unit of the condition number, and its cap.


class Posterior(NamedTuple):
    centering: Centering
    prior_variance: float  # 1 / lambda for wide rows, and 0 for tall ones.
    factor: Array
    residual_ratios: Array  # For wide rows: along each column of F, the remaining variance over the explained one.
    tall: Csr | None  # If given, F is tall @ factor.
    column_factors: Array | None = None  # If given, the other fields describe the columns times these.

    def variances(self, rows: Rows, n_threads: int) -> Array:
        """xᵀΣx for each centred row x."""
        offsets = 0.0
        if self.tall is not None:
            remainder = self.centering.means * ~self.centering.is_far
            offsets = sparse_product(dense_rows(remainder[None]).sparse(), self.tall, 1)[0]

        def of_block(first: int) -> Array:
            block = in_precision(rows.between(first, min(first + step, rows.n_rows)), np.float64)
            if self.column_factors is not None:
                block = scale_columns(block, self.column_factors)
            if self.tall is None:
                scores = centered_product(block, self.centering, self.factor, 1)
            else:
                block = block.sparse()
                shifted = shift_rows(block, self.centering.split(block)[0])
                scores = (sparse_product(shifted, self.tall, 1) - offsets) @ self.factor
            explained = np.einsum("ij,ij->i", scores, scores)
            if not self.prior_variance:
                return explained
            # The variance outside the span of the training rows is a difference, which cancels for rows within it.
            prior = self.prior_variance * _squared_distances(block, self.centering)
            inside = scores**2 @ self.residual_ratios
            outside = prior - explained - inside
            return inside + np.where(outside > self._rounding() * prior, outside, 0)

        step = _CELLS_PER_BLOCK // (self.factor.shape[1] if isinstance(rows, Csr) else rows.n_columns) + 1
        with single_threaded_blas():
            return np.concatenate(parallel_map(of_block, range(0, rows.n_rows, step), n_threads))

    def _rounding(self) -> float:
        if self.column_factors is not None:  # A capped column makes up nearly all of the prior, and cancels cleanly.
            return _ROUNDING
        nonzero = self.residual_ratios[self.residual_ratios > 0]
        return min(_ROUNDING * nonzero.max() / nonzero.min(), _MAX_ROUNDING) if len(nonzero) else 0.0

    def covariance(self, n_threads: int) -> Array:
        n_columns = len(self.centering.means)
        what = f"The covariance of {n_columns:,} weights"
        check_fits(16 * n_columns**2, what, "predict(X, return_std=True) does not need it.")
        factor = self.factor if self.tall is None else multiply(self.tall, read_only_tile(self.factor), n_threads)
        table = factor @ factor.T
        if self.prior_variance:
            np.negative(table, out=table)
            table.flat[:: n_columns + 1] += self.prior_variance
        if self.column_factors is not None:
            table *= self.column_factors
            table *= self.column_factors[:, None]
        return table

    def saved(self) -> dict[str, Any]:
        tall = None if self.tall is None else saved_rows(self.tall)
        state = {"prior_variance": self.prior_variance, "factor": self.factor, "leftovers": self.residual_ratios}
        capping = {} if self.column_factors is None else {"column_factors": self.column_factors}
        return self.centering.saved() | state | {"lines": tall} | capping


def posterior_of(
    scatter: Scatter, centering: Centering, values: Array, vectors: Array, alpha: float, lam: float
) -> Posterior:
    precisions = alpha * values + lam
    if not scatter.is_wide:
        return Posterior(centering, 0.0, vectors / np.sqrt(precisions), np.zeros(len(values)), None)
    factor = scatter.project_out_mean(vectors * np.sqrt(alpha / lam / precisions * (values > 0)))
    residual_ratios = np.divide(lam / alpha, values, out=np.zeros(len(values)), where=values > 0)
    if scatter.tall is None:
        return Posterior(centering, 1 / lam, scatter.rmatmul(factor), residual_ratios, None)
    return Posterior(centering, 1 / lam, factor, residual_ratios, scatter.tall)


def restored_posterior(state: State, n_columns: int) -> Posterior:
    """The result of `Posterior.saved`, from a file that may have been altered."""
    tall = None if state["lines"] is None else restored_rows(state.value("lines", dict)).sparse()
    factor = state.array("factor", (n_columns if tall is None else tall.n_columns, None), np.float64)
    NON_NEGATIVE.check("prior_variance", state["prior_variance"])
    if not factor.size or (tall is not None and tall.n_rows != n_columns):
        raise ValueError("the covariance does not fit the weights")
    residual_ratios = state.array("leftovers", factor.shape[1:], np.float64)
    factors = state.array("column_factors", (n_columns,), np.float64) if "column_factors" in state else None
    if factors is not None and not 0 < factors.min() <= factors.max() <= 1:
        raise ValueError("the column factors must be above 0 and at most 1")
    centering = restored_centering(state, n_columns)
    return Posterior(centering, state["prior_variance"], factor, residual_ratios, tall, factors)


def _squared_distances(rows: Rows, centering: Centering) -> Array:
    """From the means, for float64 rows."""
    if not isinstance(rows, Csr):
        return np.square(rows.table() - centering.means).sum(axis=1)
    origin, remainder = centering.split(rows)
    rows = shift_rows(rows, origin)
    return squared_norms(rows, 1) - 2 * multiply(rows, read_only_tile(remainder[:, None]))[:, 0] + remainder @ remainder
