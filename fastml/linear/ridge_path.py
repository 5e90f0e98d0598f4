"""Ridge regression for any penalty, from one factorisation, as maximising the evidence needs it.

With A = U·√e·Vᵀ and t = Uᵀy, the penalty p gives the weights V·(√e·t / (e + p)). They leave the error
Σ (p·t / (e + p))², beside the part of y that no weights reach.
"""

import numpy as np

from fastml.core.centring import Centre, centred_product
from fastml.core.memory import Array
from fastml.core.scatter import Scatter

_N_PENALTIES_TRIED = 200


class RidgePath:
    """`targets` are centred like the rows, and not yet weighted."""

    def __init__(self, scatter: Scatter, centre: Centre, targets: Array, weights: Array) -> None:
        self._scatter, (self.values, self.vectors) = scatter, scatter.spectrum()
        is_real = self.values > 0
        if scatter.is_wide:
            loads = (np.sqrt(weights) * targets) @ self.vectors
            self._loads, self._squares = loads * is_real, loads**2 * is_real
            self._unreached = float(np.square(loads[~is_real]).sum())
            return
        self._loads = scatter.correlations(np.sqrt(weights) * targets) @ self.vectors * is_real
        best = np.divide(self._loads, self.values, out=np.zeros(len(is_real)), where=is_real)
        self._squares = best * self._loads
        # Summed from the rows, because ‖y‖² - Σt² cancels when the fit is close.
        predicted = centred_product(scatter.rows, centre, (self.vectors @ best)[:, None], scatter.n_threads)[:, 0]
        self._unreached = float(weights @ np.square(targets - predicted))

    def weights(self, penalty: float) -> Array:
        solution = self.vectors @ (self._loads / (self.values + penalty))
        return self._scatter.to_columns(solution[:, None])[:, 0] if self._scatter.is_wide else solution

    def squared_error(self, penalty: float) -> float:
        return self._unreached + float(self._squares @ np.square(penalty / (self.values + penalty)))

    def likeliest(self, n_free: float) -> tuple[float, float]:
        """About the penalty that has the most evidence, and the noise's variance there, for `n_free` rows' worth."""
        values = self.values[self.values > 0]
        if not len(values):
            return 1.0, self._unreached / n_free
        penalties = np.geomspace(1e-6 * values.min(), 1e3 * values.max(), _N_PENALTIES_TRIED)[:, None]
        noises = (self._unreached + (penalties / (self.values + penalties)) @ self._squares) / n_free
        best = (n_free * np.log(noises) + np.log1p(values / penalties).sum(axis=1)).argmin()
        return penalties[best, 0], noises[best]

    def degrees_of_freedom(self, penalty: float) -> float:
        return float(np.sum(self.values / (self.values + penalty)))
