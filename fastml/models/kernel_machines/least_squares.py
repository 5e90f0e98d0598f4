"""Base classes of the machines that fit a few basis functions by least squares. Classes are targets of ±1."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.parameters import SEED, Seed, parameter
from fastml.core.targets import check_numbers
from fastml.models.kernel_machines.base import KernelClassifier, KernelMachine, KernelRegressor, classes_and_codes
from fastml.models.kernel_machines.basis import Basis
from fastml.models.kernel_machines.streaming_moments import check_covariance_fits, moments_of
from fastml.runtime.arrays import Array


class TargetTable(NamedTuple):
    """The targets, items by outputs, made one block at a time."""

    rows: Callable[[slice], Array]
    n_outputs: int


class NormalEquations(NamedTuple):
    """Of centred features F and centred targets Y."""

    gram: Array  # FᵀF
    products: Array  # FᵀY
    feature_means: Array
    target_means: Array

    def intercepts(self, features: Array | slice, weights: Array) -> Array:
        return self.target_means - np.einsum("j,jk->k", self.feature_means[features], weights)


class LeastSquaresMachine(KernelMachine):
    random_state: Seed = parameter(0, SEED)

    def _fit(self, X: Any, basis: Basis, targets: TargetTable) -> None:
        raise NotImplementedError

    def _equations(self, functions: Basis, training: Basis, targets: TargetTable, limit: str) -> NormalEquations:
        """From one pass over the training items. `limit` names the parameter that sets the number of functions."""
        n, width = len(functions), len(functions) + targets.n_outputs
        check_covariance_fits(width, limit)
        blocks = functions.blocks(training.items, self._block_rows(2 * width), self._n_threads)
        joined = (np.hstack([values, targets.rows(indices)]) for indices, values in blocks)
        _, means, scatter = moments_of(joined, width, self._n_threads)
        return NormalEquations(scatter[:n, :n], scatter[:n, n:], means[:n], means[n:])


class LeastSquaresClassifier(LeastSquaresMachine, KernelClassifier):
    def fit(self, X: Any, y: Any) -> Self:
        """Fit +1 for each class and -1 for the rest. All classes share the basis functions."""
        basis = self._training_basis(X)
        classes, codes = classes_and_codes(y, len(basis))
        outputs = np.arange(len(classes) == 2, len(classes))
        self._fit(X, basis, TargetTable(lambda run: np.where(codes[run, None] == outputs, 1.0, -1.0), len(outputs)))
        self.classes_ = classes
        return self


class LeastSquaresRegressor(LeastSquaresMachine, KernelRegressor):
    def fit(self, X: Any, y: Any) -> Self:
        """Choose the basis functions, and fit their weights."""
        basis = self._training_basis(X)
        targets = check_numbers(y, len(basis))
        self._fit(X, basis, TargetTable(lambda run: targets[run, None], 1))
        return self
