"""Linear classification and regression by stochastic gradient descent."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml.core import losses
from fastml.core import parameters as rules
from fastml.core.checks import column_names
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.losses import Loss, expand_binary_scores, softmax
from fastml.core.metrics import ResidualSums
from fastml.core.model_file import State
from fastml.core.parameters import Rule, Seed, draw_seed, integer, one_of, parameter
from fastml.core.partial_fit import check_partial_fit_classes, encode_batch_labels
from fastml.core.rows import Rows
from fastml.core.stratify import split_for_stopping
from fastml.core.targets import check_numbers, check_two_classes, check_weights
from fastml.linalg.weight_tiles import multiply_subset, read_only_tile
from fastml.models.linear.base import LinearClassifier, LinearModel, LinearRegressor
from fastml.runtime.arrays import Array
from fastml.solvers.output_targets import OneVsRest, Outputs, RegressionOutputs
from fastml.solvers.sgd import SGDConfig, SGDSolver, SGDState, TargetSpread, initial_state, run_epochs

DEFAULT_ALPHA, _DEFAULT_EPSILON = 1e-4, 0.1  # scikit-learn's, which suit targets of unit scale.
REGRESSION_LOSSES: dict[str, Callable[[float], Loss]] = {
    "squared_error": lambda epsilon: losses.SquaredError(),
    "absolute_error": lambda epsilon: losses.EpsilonInsensitive(0.0),
    "huber": losses.Huber,
    "epsilon_insensitive": losses.EpsilonInsensitive,
}
_LOSSES: dict[str, Callable[[float], Loss]] = REGRESSION_LOSSES | {
    "hinge": lambda epsilon: losses.Hinge(),
    "squared_hinge": lambda epsilon: losses.SquaredHinge(),
    "log_loss": lambda epsilon: losses.Logistic(),
    "perceptron": lambda epsilon: losses.Perceptron(),
}
_CLASSIFIER_LOSS = Rule(f"one of {', '.join(_LOSSES)} (the zero-one loss has no gradient)", one_of(*_LOSSES).allows)


class SGDModel(LinearModel):
    """The hyperparameters and the training that both estimators share."""

    loss: str = parameter("hinge", _CLASSIFIER_LOSS, positional=True)
    penalty: str | None = parameter("l2", one_of("l2", "l1", "elasticnet") | rules.NONE)
    alpha: float | None = parameter(DEFAULT_ALPHA, rules.NON_NEGATIVE)
    l1_ratio: float = parameter(0.15, rules.FRACTION)
    epsilon: float | None = parameter(_DEFAULT_EPSILON, rules.NON_NEGATIVE)
    learning_rate: str = parameter("auto", one_of("auto", "invscaling", "constant", "optimal", "adaptive"))
    eta0: float = parameter(0.01, rules.POSITIVE)
    power_t: float = parameter(0.5, rules.FRACTION)
    average: bool | int = parameter(False, rules.FLAG | integer(0))
    max_iter: int = parameter(1000, integer(1))
    tol: float | None = parameter(1e-3, rules.NON_NEGATIVE | rules.NONE)
    n_iter_no_change: int = parameter(5, integer(1))
    early_stopping: bool = parameter(False, rules.FLAG)
    validation_fraction: float = parameter(0.1, rules.PROPER_FRACTION)
    shuffle: bool = parameter(True, rules.FLAG)
    random_state: Seed = parameter(0, rules.SEED)

    def _fit(self, rows: Rows, outputs: Outputs, names: Array | None) -> None:
        rng = np.random.default_rng(draw_seed(self.random_state))
        rows, outputs = _drop_zero_weight(rows, outputs)
        train = np.arange(rows.n_rows)
        if self.early_stopping:
            strata = outputs.codes if isinstance(outputs, OneVsRest) else np.zeros(rows.n_rows, np.intp)
            train, validation = split_for_stopping(strata, self.validation_fraction, rng)
        config, intercepts, state = self._start(outputs)
        solver = SGDSolver(rows, outputs, config, (None, intercepts), state)

        def epoch() -> float:
            objective = solver.epoch(rng.permutation(train) if self.shuffle else train)
            if not self.early_stopping:
                return objective / self._loss_scale(config, state.target_scale)
            weights, intercepts, _ = solver.result()
            scores = multiply_subset(rows, validation, read_only_tile(weights)) + intercepts
            return _validation_error(outputs, validation, scores)

        n_epochs, has_converged = run_epochs(solver, epoch, config, self.tol, self.n_iter_no_change, self.max_iter)
        self._set_result(solver, n_epochs, names)
        if not has_converged:
            warn(ConvergenceWarning, f"{type(self).__name__} was still improving after max_iter={n_epochs} epochs.")

    def _partial_fit(self, rows: Rows, outputs: Outputs, names: Array | None) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit runs a single epoch, so early_stopping must be False.")
        rows, outputs = _drop_zero_weight(rows, outputs)
        if self.__sklearn_is_fitted__():
            weights, intercepts, names = np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_), self._column_names
            sums = self._solver_state.column_sums  # The intercept is the score at zero, which may be far from any row.
            centers = intercepts if sums is None or not self.fit_intercept else intercepts + sums[2] / sums[0] @ weights
            state = self._measure_targets(outputs, centers, self._solver_state)
            solver = SGDSolver(rows, outputs, self._config(state), (weights, intercepts), state)
        else:
            config, intercepts, state = self._start(outputs)
            solver = SGDSolver(rows, outputs, config, (None, intercepts), state)
        rng = np.random.default_rng([draw_seed(self.random_state), state.n_steps])
        solver.epoch(rng.permutation(rows.n_rows) if self.shuffle else np.arange(rows.n_rows))
        self._set_result(solver, 1, names)

    def _start(self, outputs: Outputs) -> tuple[SGDConfig, Array, SGDState]:
        """The settings, intercepts and state of a new fit."""
        intercepts = np.zeros(outputs.n_outputs)
        if isinstance(outputs, RegressionOutputs) and self.fit_intercept and self.learning_rate == "auto":
            intercepts = np.median(outputs.values, axis=0)
        state = self._measure_targets(outputs, intercepts, initial_state(outputs.n_outputs))
        return self._config(state), intercepts, state

    def _measure_targets(self, outputs: Outputs, centers: Array, state: SGDState) -> SGDState:
        if isinstance(outputs, RegressionOutputs) and self.loss != "squared_error" and self.learning_rate == "auto":
            before, n_before = (state.target_spread, state.n_steps) if state.target_spread else (TargetSpread(), 0)
            spread = before.updated(outputs.values[:, 0], n_before)
            return state._replace(target_scale=spread.scale(self.fit_intercept), target_spread=spread)
        return state._replace(target_scale=max(state.target_scale, _target_scale(outputs, centers)))

    def _set_result(self, solver: SGDSolver, n_epochs: int, names: Array | None) -> None:
        weights, intercepts, self._solver_state = solver.result()
        self._set_weights(weights, intercepts, names)
        self.n_iter_ = n_epochs

    def _config(self, state: SGDState) -> SGDConfig:
        """Under "auto", an alpha or epsilon of None follows the targets' unit, so the fit does not depend on it."""
        is_auto, scale = self.learning_rate == "auto", state.target_scale or 1.0
        unit = (state.target_spread.deviation or scale) if is_auto and state.target_spread else 1.0
        loss = _LOSSES[self.loss](_DEFAULT_EPSILON * unit if self.epsilon is None else float(self.epsilon))
        l1 = l2 = alpha = DEFAULT_ALPHA if self.alpha is None else float(self.alpha)
        if self.learning_rate == "optimal" and not alpha:
            raise ValueError('learning_rate="optimal" divides by alpha, which must be above 0.')
        if self.alpha is None and is_auto:  # Weights of the targets' scale meet the same share of a typical gradient.
            l1 = alpha * (loss.slope(scale, 0.0) or 1.0)
            l2 = l1 / scale
        l1_ratio = {"l2": 0.0, "l1": 1.0}.get(self.penalty or "", float(self.l1_ratio))
        return SGDConfig(
            loss,
            alpha,
            l1 * l1_ratio if self.penalty else 0.0,
            l2 * (1 - l1_ratio) if self.penalty else 0.0,
            bool(self.fit_intercept),
            self.learning_rate,
            float(self.eta0),
            float(self.power_t),
            float(self.average) or math.inf,
            self._n_threads,
        )

    def _loss_scale(self, config: SGDConfig, target_scale: float) -> float:
        """The loss that `tol` is relative to."""
        return 1.0

    @property
    def t_(self) -> float:
        """The number of the next step."""
        self._check_fitted()
        return self._solver_state.n_steps + 1.0

    def _state(self) -> dict[str, Any]:
        keys = "n_steps", "gradient_energies", "spread", "column_sums", "latest"
        *values, spread = self._solver_state
        return (
            super()._state()
            | dict(zip(keys, values, strict=True))
            | ({"target_spread": np.array(spread)} if spread else {})
        )

    def _restore(self, state: State) -> None:
        super()._restore(state)
        shape = np.atleast_2d(self.coef_).T.shape
        latest = State(zip("wb", state["latest"], strict=True)) if state["latest"] else None
        self._solver_state = SGDState(
            state.value("n_steps", int),
            state.array("gradient_energies", initial_state(shape[1]).sum_sq_gradients.shape, np.float64),
            state.value("spread", float),
            None if state["column_sums"] is None else state.array("column_sums", (4, shape[0]), np.float64),
            (latest.array("w", shape), latest.array("b", shape[1:])) if latest else None,
            TargetSpread(*state.array("target_spread", (3,), np.float64).tolist())
            if "target_spread" in state
            else None,
        )


def _row_costs(outputs: Outputs) -> Array:
    return outputs.costs + outputs.rest_costs if isinstance(outputs, OneVsRest) else outputs.costs


def _drop_zero_weight(rows: Rows, outputs: Outputs) -> tuple[Rows, Outputs]:
    """Rows of zero weight must not affect the column scales or the schedule either."""
    is_kept = _row_costs(outputs) > 0
    return (rows, outputs) if is_kept.all() else (rows.take(is_kept), outputs.only(is_kept))


def _target_scale(outputs: Outputs, centers: Array) -> float:
    """The mean absolute deviation of the targets from the scores of a typical row."""
    if isinstance(outputs, OneVsRest):
        return 1.0
    return float(np.average(np.abs(outputs.values - centers)[:, 0], weights=outputs.costs))


def _validation_error(outputs: Outputs, validation: Array, scores: Array) -> float:
    """1 - accuracy, or 1 - R² with an unweighted variance. Constant targets give the MSE, which can still fall."""
    weights = _row_costs(outputs)[validation]
    if isinstance(outputs, OneVsRest):
        is_wrong = expand_binary_scores(scores).argmax(axis=1) != outputs.codes[validation]
        return float(np.average(is_wrong, weights=weights))
    targets = outputs.values[validation, 0]
    return float(ResidualSums().add(targets, scores[:, 0], weights).mse() / (targets.var() or 1.0))


class SGDClassifier(SGDModel, LinearClassifier):
    """Minimises mean loss + alpha·penalty by stochastic gradient descent, one-vs-rest.

    Args:
        loss: "hinge", "squared_hinge", "log_loss", "perceptron", or a loss of `SGDRegressor`.
        penalty: "l2" for ½‖w‖², "l1" for ‖w‖₁, "elasticnet" for a mix, or None.
        alpha: The regularisation strength.
        l1_ratio: The fraction of L1 in the elastic net.
        epsilon: The width of the "huber" and "epsilon_insensitive" losses.
        learning_rate: "auto" tunes itself and copes with unscaled columns. "invscaling" is eta0 / t^power_t,
            "constant" is eta0, "optimal" is 1 / (alpha·(t + t0)), and "adaptive" is eta0, divided by 5 on each stall.
        average: Return the mean of the weights over all steps or, given a number, from that step on.
        max_iter: The maximum number of epochs.
        tol: Stop when `n_iter_no_change` epochs in a row improve by less than this. None runs `max_iter` epochs.
        early_stopping: Stop by the score on a `validation_fraction` of the rows, not by the objective.
        shuffle: Visit the rows in a new order in each epoch, seeded by `random_state`.
        class_weight: A dict from labels to weights, or "balanced".
        n_jobs: Threads, which share out the classes when there are over 16. The result does not depend on it.

    >>> SGDClassifier().fit([[0, 1], [1, 0]], ["up", "right"]).predict([[0.2, 3]]).tolist()
    ['up']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from zero weights until convergence."""
        rows = self._training_rows(X)
        classes, outputs = self._encode_classes(rows, y, sample_weight)
        self._fit(rows, outputs, column_names(X))
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch. The first call needs `classes`, all labels that will ever come."""
        rows = self._batch_rows(X)
        classes = check_partial_fit_classes(classes, getattr(self, "classes_", None))
        check_two_classes(classes)
        if isinstance(self.class_weight, str):
            raise ValueError('class_weight="balanced" needs all rows at once. Pass a dict of weights to partial_fit.')
        codes, weights = encode_batch_labels(classes, y, rows.n_rows), check_weights(sample_weight, rows.n_rows)
        self._partial_fit(rows, self._outputs(rows, classes, codes, weights), column_names(X))
        self.classes_ = classes
        return self

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """`predict_proba(X)` gives each class's probability. Only the loss "log_loss" has it."""
        if self.loss != "log_loss":
            raise AttributeError(f'predict_proba needs loss="log_loss", not {self.loss!r}.')
        return self._probabilities

    def _probabilities(self, X: Any) -> Array:
        return one_vs_rest_probabilities(self._scores(X))


class SGDRegressor(SGDModel, LinearRegressor):
    """Minimises mean loss + alpha·penalty by stochastic gradient descent.

    It takes the parameters of `SGDClassifier`, apart from `class_weight`. `loss` is "squared_error",
    "absolute_error", "huber" or "epsilon_insensitive". With `learning_rate="auto"`, the fit does not depend on the
    unit of y: `tol` is relative to a typical loss, and so are these defaults. The other schedules take None as 0.0001
    and 0.1.

    Args:
        alpha: The regularisation strength. None is 0.0001 relative to the scale of y and the loss's slope there.
        epsilon: In the unit of y. None is a tenth of y's median absolute deviation.

    >>> X = np.arange(100.0).reshape(-1, 1)
    >>> SGDRegressor().fit(X, 3 * X[:, 0] + 1000).predict([[50]]).round()
    array([1150.])
    """

    loss: str = parameter("squared_error", one_of(*REGRESSION_LOSSES), positional=True)
    alpha: float | None = parameter(None, rules.NON_NEGATIVE | rules.NONE)
    epsilon: float | None = parameter(None, rules.NON_NEGATIVE | rules.NONE)
    power_t: float = parameter(0.25, rules.FRACTION)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from zero weights until convergence."""
        rows = self._training_rows(X)
        self._fit(rows, _regression_outputs(rows, y, sample_weight), column_names(X))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch."""
        rows = self._batch_rows(X)
        self._partial_fit(rows, _regression_outputs(rows, y, sample_weight), column_names(X))
        return self

    def _set_result(self, solver: SGDSolver, n_epochs: int, names: Array | None) -> None:
        super()._set_result(solver, n_epochs, names)
        self._flatten()

    def _flatten(self) -> None:
        self.coef_ = self.coef_[0]  # As in scikit-learn, the intercept stays an array.

    def _loss_scale(self, config: SGDConfig, target_scale: float) -> float:
        return (config.learning_rate == "auto" and config.loss.value(target_scale, 0.0)) or 1.0


def one_vs_rest_probabilities(scores: Array) -> Array:
    """Each class's own sigmoid, normalised to sum to 1."""
    return softmax(expand_binary_scores(scores) if scores.shape[1] == 1 else -np.logaddexp(0, -scores))


def _regression_outputs(rows: Rows, y: Any, sample_weight: Any) -> RegressionOutputs:
    return RegressionOutputs(check_numbers(y, rows.n_rows).reshape(-1, 1), check_weights(sample_weight, rows.n_rows), 1)
