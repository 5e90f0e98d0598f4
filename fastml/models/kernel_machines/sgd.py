"""Kernel classification and regression by stochastic gradient descent, with any loss."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.model_file import State
from fastml.core.parameters import Seed, draw_seed, parameter
from fastml.core.rows import Rows
from fastml.core.targets import apply_class_weight, check_numbers, check_weights
from fastml.linalg.centering import weighted_moments
from fastml.models.kernel_machines.base import KernelClassifier, KernelMachine, KernelRegressor, classes_and_codes
from fastml.models.kernel_machines.basis import Basis, RowBasis
from fastml.models.kernel_machines.sgd_solver import KernelSGDSolver
from fastml.models.linear.sgd import SGDClassifier, SGDRegressor, one_vs_rest_probabilities
from fastml.models.linear.sgd_base import SGDModel
from fastml.runtime.arrays import Array
from fastml.solvers.outputs import Outputs, RegressionOutputs, one_vs_rest
from fastml.solvers.sgd import run_epochs

_MAX_VARIANCE_RATIO = 1e4  # Between columns: a hundredfold in standard deviation. It only sets off a warning.


def _parameter_of(linear: type[SGDModel], name: str) -> Any:
    """A parameter with the default and the rule that it has in a linear model."""
    [field] = (field for field in dataclasses.fields(linear) if field.name == name)
    return parameter(field.default, field.metadata["rule"], positional=not field.kw_only)


def _warn_if_unscaled(rows: Rows, n_threads: int) -> None:
    """SGD then stalls long before the small columns are learnt, and the objective does not show it."""
    if 2 * np.count_nonzero(rows.data) > rows.n_rows * rows.n_columns:
        squares = weighted_moments(rows, np.ones(rows.n_rows), n_threads)[1]
        if squares.max() > _MAX_VARIANCE_RATIO * squares.min(where=squares > 0, initial=np.inf):
            warn(ConvergenceWarning, f"Column {squares.argmax()} dwarfs others, which descent will miss. Scale them.")


class KernelSGD(KernelMachine):
    alpha: float = _parameter_of(SGDModel, "alpha")
    fit_intercept: bool = _parameter_of(SGDModel, "fit_intercept")
    epsilon: float = _parameter_of(SGDModel, "epsilon")
    learning_rate: str = _parameter_of(SGDModel, "learning_rate")
    eta0: float = _parameter_of(SGDModel, "eta0")
    max_iter: int = _parameter_of(SGDModel, "max_iter")
    tol: float | None = _parameter_of(SGDModel, "tol")
    n_iter_no_change: int = _parameter_of(SGDModel, "n_iter_no_change")
    shuffle: bool = _parameter_of(SGDModel, "shuffle")
    random_state: Seed = _parameter_of(SGDModel, "random_state")

    def _fit(self, X: Any, basis: Basis, outputs: Outputs, has_weight: Array, linear: SGDModel) -> None:
        """`linear` is the matching linear estimator, which interprets the hyperparameters."""
        own = self.get_params()
        config = linear.set_params(**{name: own[name] for name in own.keys() & linear.get_params().keys()})._config()
        rng, indices = np.random.default_rng(draw_seed(self.random_state)), np.flatnonzero(has_weight)
        weighted = basis if has_weight.all() else basis.take(indices)
        solver = KernelSGDSolver(weighted, outputs.only(has_weight), config, self._cache_bytes)

        def epoch() -> float:
            order = rng.permutation(len(indices)) if self.shuffle else np.arange(len(indices))
            return solver.epoch(order) / linear._loss_scale(config, solver.target_scale)

        n_epochs, has_converged = run_epochs(solver, epoch, config, self.tol, self.n_iter_no_change, self.max_iter)
        solver.check_positive_semidefinite()
        if isinstance(basis, RowBasis) and basis.kernel.name == "linear":
            _warn_if_unscaled(basis.items, self._n_threads)
        if not has_converged:
            warn(ConvergenceWarning, f"{type(self).__name__} had not converged after max_iter={n_epochs} epochs.")
        is_support = solver.coefficients.any(axis=0)
        self._set_support(X, basis, indices[is_support], solver.coefficients[:, is_support], solver.intercepts)
        self.n_iter_ = n_epochs

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"n_iter": self.n_iter_}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.n_iter_ = state.value("n_iter", int)


class KernelSGDClassifier(KernelSGD, KernelClassifier):
    """`SGDClassifier` in the space of a kernel, with one coefficient for each training item in place of the weights.

    The penalty is alpha·½‖w‖². The kernel's parameters are those of `SVC`, and the others those of `SGDClassifier`.

    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [0, 1, 1, 0]
    >>> KernelSGDClassifier(kernel="poly", degree=2).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    loss: str = _parameter_of(SGDClassifier, "loss")
    power_t: float = _parameter_of(SGDClassifier, "power_t")
    class_weight: Mapping[Any, float] | str | None = _parameter_of(SGDClassifier, "class_weight")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from zero coefficients until convergence, one-vs-rest."""
        basis = self._training_basis(X)
        classes, codes = classes_and_codes(y, len(basis))
        weights = check_weights(sample_weight, len(basis))
        outputs = one_vs_rest(
            codes, len(classes), apply_class_weight(self.class_weight, classes, codes, weights), weights
        )
        self._fit(X, basis, outputs, outputs.costs + outputs.rest_costs > 0, SGDClassifier())
        self.classes_ = classes
        return self

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """`predict_proba(X)` gives each class's probability, if the loss is "log_loss"."""
        if self.loss == "log_loss":
            return self._probabilities
        raise AttributeError(f'The loss {self.loss!r} gives no probabilities. predict_proba needs "log_loss".')

    def _probabilities(self, X: Any) -> Array:
        return one_vs_rest_probabilities(self._scores(X))


class KernelSGDRegressor(KernelSGD, KernelRegressor):
    """`SGDRegressor` in the space of a kernel, with one coefficient for each training item in place of the weights.

    The penalty is alpha·½‖w‖². The kernel's parameters are those of `SVC`, and the others those of `SGDRegressor`.

    >>> X = np.linspace(0, 6, 200).reshape(-1, 1)
    >>> KernelSGDRegressor(gamma=1).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    loss: str = _parameter_of(SGDRegressor, "loss")
    power_t: float = _parameter_of(SGDRegressor, "power_t")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from zero coefficients until convergence."""
        basis = self._training_basis(X)
        targets, weights = check_numbers(y, len(basis)), check_weights(sample_weight, len(basis))
        self._fit(X, basis, RegressionOutputs(targets[:, None], weights, 1), weights > 0, SGDRegressor())
        return self
