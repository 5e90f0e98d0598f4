"""The ridge solution for any penalty, from one eigendecomposition.

With A = U·√e·Vᵀ and t = Uᵀy, the penalty p gives the weights V·(√e·t / (e + p)). Their squared error is
Σ (p·t / (e + p))², plus that of the least squares fit.
"""

import numpy as np

from fastml.linalg.centering import Centering, centered_product
from fastml.linalg.scatter import Scatter
from fastml.runtime.arrays import Array

_GRID_SIZE = 200  # Penalties, log-spaced around the eigenvalues. The best is only a starting point.


class RidgePath:
    """`targets` are centred like the rows, and not yet weighted."""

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
