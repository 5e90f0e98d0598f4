"""Linear classification and regression by stochastic gradient descent."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.losses import expand_binary_scores, softmax
from fastml.core.parameters import FRACTION, one_of, parameter
from fastml.core.partial_fit import check_partial_fit_classes, encode_batch_labels
from fastml.core.rows import Rows
from fastml.core.targets import check_numbers, check_two_classes, check_weights
from fastml.models.linear.base import LinearClassifier, LinearRegressor
from fastml.models.linear.sgd_base import REGRESSION_LOSSES, SGDModel
from fastml.runtime.arrays import Array
from fastml.solvers.outputs import RegressionOutputs
from fastml.solvers.sgd import SGDConfig, SGDSolver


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
    "absolute_error", "huber" or "epsilon_insensitive". With `learning_rate="auto"`, `tol` is relative to a typical
    loss, so that the scale of y does not matter.

    >>> X = np.arange(100.0).reshape(-1, 1)
    >>> SGDRegressor().fit(X, 3 * X[:, 0] + 1000).predict([[50]]).round()
    array([1150.])
    """

    loss: str = parameter("squared_error", one_of(*REGRESSION_LOSSES), positional=True)
    power_t: float = parameter(0.25, FRACTION)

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
