"""Multi-layer perceptrons for classification and regression."""

from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.estimator import Classifier, Regressor
from fastml.core.labels import from_indicators
from fastml.core.losses import expand_binary_scores
from fastml.core.model_file import State
from fastml.core.partial_fit import check_partial_fit_classes, encode_batch_labels
from fastml.core.rows import Rows, dense_rows
from fastml.core.targets import check_labels, check_numbers, check_two_classes, check_weights, encode_labels
from fastml.models.neural.backprop import NetworkData
from fastml.models.neural.base import NetworkModel
from fastml.models.neural.targets import NumericTargets, SigmoidTargets, Targets, class_targets, label_targets
from fastml.runtime.arrays import Array

_MAX_TARGETS = {"float32": 1e15, "float64": 1e45}  # Sums of their squares must not overflow.


class MLPClassifier(NetworkModel, Classifier):
    """A multi-layer perceptron, trained by Adam on the log loss. On sparse rows, a step costs only their non-zeros.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer.
        activation: "relu", "tanh", "logistic" (the sigmoid) or "identity".
        alpha: The strength of the penalty ½‖weights‖², relative to the sum of a batch's losses.
        batch_size: Rows in each step. "auto" is 200.
        learning_rate_init: Adam's step size.
        max_iter: The maximum number of epochs. "auto" is 200, or as many as make 1,000 steps if that is more.
        tol: Stop when over `n_iter_no_change` epochs in a row improve by less than this. None runs `max_iter`.
        early_stopping: Stop by a `validation_fraction` of the rows, and keep the epoch that scores best on it.
        standardize: Rescale the columns if X is over half full or holds values beyond ±1. Rescale a numeric y too.
        shuffle: Visit the rows in a new order in each epoch.
        random_state: Seeds the initial weights, the order of the rows and the validation split.
        n_jobs: Threads. None is every core. The result does not depend on it.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> MLPClassifier().fit(X, y).predict(X).tolist()
    ['same', 'differ', 'differ', 'same']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one label for each row, or from a table of 0 and 1 with a column for each label."""
        rows = self._training_rows(X)
        if _is_indicator_matrix(y):
            targets: Targets = _multilabel_targets(rows, y)
            classes = np.arange(targets.n_outputs)
        else:
            classes, codes = encode_labels(check_labels(y, rows.n_rows))
            check_two_classes(classes)
            targets = class_targets(codes, len(classes))
        self._fit(NetworkData(rows, targets, check_weights(sample_weight, rows.n_rows)), column_names(X))
        self.classes_, self._is_multilabel = classes, _is_indicator_matrix(y)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch. Unless y is a table, the first call needs `classes`, a list of all labels."""
        rows, known = self._batch_rows(X), getattr(self, "classes_", None)
        if known is not None and _is_indicator_matrix(y) != self._is_multilabel:
            raise ValueError("y must be a table of 0 and 1 in every call, or in none.")
        if _is_indicator_matrix(y):
            targets: Targets = _multilabel_targets(rows, y)
            classes = check_partial_fit_classes(np.arange(targets.n_outputs), known)
        else:
            classes = check_partial_fit_classes(classes, known)
            check_two_classes(classes)
            targets = class_targets(encode_batch_labels(classes, y, rows.n_rows), len(classes))
        self._partial_fit(NetworkData(rows, targets, check_weights(sample_weight, rows.n_rows)), column_names(X))
        self.classes_, self._is_multilabel = classes, _is_indicator_matrix(y)
        return self

    def decision_function(self, X: Any) -> Array:
        """Each class's score before the softmax. With two classes there is one, which is positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability. For a table of labels, each label's own."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that rounds to zero."""
        from scipy.special import log_expit, log_softmax

        scores = self._scores(X)
        return log_expit(scores) if self._is_multilabel else log_softmax(expand_binary_scores(scores), axis=1)

    def predict(self, X: Any) -> Array:
        """The most probable class, or a table with 1 for each label that is more probable than not."""
        scores = self._scores(X)
        if self._is_multilabel:
            return (scores > 0).astype(np.intp)
        return self.classes_[expand_binary_scores(scores).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or, for a table of labels, subset accuracy."""
        rows = self._matching_rows(X)
        if not self._is_multilabel:
            return super().score(rows, y, sample_weight)
        if not _is_indicator_matrix(y) or (targets := _multilabel_targets(rows, y)).n_outputs != self.n_outputs_:
            raise ValueError(f"y must be a table of 0 and 1 with {self.n_outputs_} columns, as it was in fit.")
        are_correct = targets.are_correct(np.arange(rows.n_rows), self._scores(rows))
        return float(np.average(are_correct, weights=check_weights(sample_weight, rows.n_rows)))

    def _scores(self, X: Any) -> Array:
        return self._fitted_network().outputs(self._matching_rows(X), self._n_threads)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_, "is_multilabel": self._is_multilabel}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        classes, is_multilabel = state.array("classes", (max(2, self.n_outputs_),)), state.value("is_multilabel", bool)
        if self._network.output_scaler is not None or (len(classes) == 2 and self.n_outputs_ != 1 + is_multilabel):
            raise ValueError("the outputs do not fit the classes")
        self.classes_, self._is_multilabel = classes, is_multilabel

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLPRegressor(NetworkModel, Regressor):
    """A multi-layer perceptron, trained by Adam on the squared error of one output or several.

    It takes the parameters of `MLPClassifier`. `tol` is relative to the targets' variance.

    >>> X = np.linspace(-3, 3, 100).reshape(-1, 1)
    >>> MLPRegressor().fit(X, 1000 * np.abs(X[:, 0])).predict([[-2], [1]]).round(-2)
    array([2000., 1000.])
    """

    _is_multi_output = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one number for each row, or from a table of them."""
        self._fit(_regression_data(self._training_rows(X), y, sample_weight), column_names(X))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch."""
        raw = _regression_data(self._batch_rows(X), y, sample_weight)
        if raw.targets.n_outputs != getattr(self, "n_outputs_", raw.targets.n_outputs):
            raise ValueError(f"y has {raw.targets.n_outputs} columns, but it had {self.n_outputs_} before.")
        self._partial_fit(raw, column_names(X))
        return self

    def predict(self, X: Any) -> Array:
        """One number for each row or, with several outputs, a row of them."""
        outputs = self._fitted_network().outputs(self._matching_rows(X), self._n_threads)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def _is_indicator_matrix(y: Any) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | np.ndarray) and np.size(y[0]) > 1
    shape = y.shape if hasattr(y, "shape") else np.shape(np.asarray(y))
    return len(shape) == 2 and shape[1] > 1


def _multilabel_targets(rows: Rows, y: Any) -> SigmoidTargets:
    labels = from_indicators(y)
    if labels.n_rows != rows.n_rows:
        raise ValueError(f"There are {rows.n_rows} rows, but y has {labels.n_rows}.")
    assert labels.offsets is not None
    return label_targets(labels.offsets, labels.codes, len(labels.names))


def _regression_data(rows: Rows, y: Any, sample_weight: Any) -> NetworkData:
    table = check_numbers(y, rows.n_rows, multi_output=True).reshape(rows.n_rows, -1)
    if np.abs(table).max() > _MAX_TARGETS[rows.data.dtype.name]:
        raise ValueError(f"y holds values too large to compute with in {rows.data.dtype}. Scale it down.")
    return NetworkData(rows, NumericTargets(dense_rows(table)), check_weights(sample_weight, rows.n_rows))
