"""Base classes of the linear models: fitted weights, input validation and prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.estimator import Classifier, Regressor
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, FLAG, parameter
from fastml.core.rows import Rows
from fastml.core.targets import apply_class_weight, check_labels, check_two_classes, check_weights, encode_labels
from fastml.linalg.weight_tiles import multiply, read_only_tile
from fastml.runtime.arrays import Array
from fastml.solvers.output_targets import OneVsRest, one_vs_rest

MAX_WEIGHTS = 2**32


def finite_scores(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise ValueError("The scores overflow: X holds values far larger than the model can take.")
    return scores


def check_size(rows: Rows, n_outputs: int) -> None:
    if rows.n_columns * n_outputs > MAX_WEIGHTS:
        raise ValueError(
            f"{rows.n_columns:,} columns times {n_outputs:,} outputs is past the limit of {MAX_WEIGHTS:,} weights."
        )


class LinearScorer(RowEstimator):
    """Scores are X @ coef_.T + intercept_. `coef_` is a transposed view of the weights, columns by outputs."""

    def _set_weights(self, weights: Array, intercepts: Array, names: Array | None) -> None:
        self.coef_: Array = weights.T
        self.intercept_: Any = intercepts
        self._keep_columns(len(weights), names)

    def _width(self) -> int:
        return np.shape(self.coef_)[-1]

    def _scores(self, X: Any) -> Array:
        rows, weights = self._matching_rows(X), np.atleast_2d(self.coef_).T
        if weights.ndim != 2 or not weights.size or weights.dtype.kind not in "iuf":
            raise ValueError("coef_ must be a table of numbers, outputs by columns.")
        dtype = np.float32 if weights.dtype == rows.data.dtype == np.float32 else np.float64
        scores = multiply(rows, read_only_tile(weights.astype(dtype, copy=False)), self._n_threads)
        scores += self.intercept_
        return finite_scores(scores)

    def _state(self) -> dict[str, Any]:
        weights = np.atleast_2d(self.coef_).T
        weights = weights if weights.dtype == np.float32 else weights.astype(np.float64, copy=False)
        return super()._state() | {
            "weights": weights,
            "intercepts": np.full(weights.shape[1], self.intercept_, weights.dtype),
            "n_iter": getattr(self, "n_iter_", None),
        }

    def _restore(self, state: State) -> None:
        weights = state.array("weights", (None, None), np.float32, np.float64)
        self._set_weights(weights, state.array("intercepts", weights.shape[1:], weights.dtype), None)
        self._restore_columns(state, len(weights))
        if state["n_iter"] is not None:
            self.n_iter_: Any = state.value("n_iter", int | np.ndarray)


class LinearModel(LinearScorer):
    """A scorer with the `fit_intercept` parameter."""

    fit_intercept: bool = parameter(True, FLAG)


class LinearClassifier(LinearModel, Classifier):
    """One output for each class, or a single one for the positive class of a binary problem."""

    class_weight: Mapping[Any, float] | str | None = parameter(None, CLASS_WEIGHT)

    def decision_function(self, X: Any) -> Array:
        """Each class's score. With two classes there is one score, which is positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)]

    def _encode_classes(self, rows: Rows, y: Any, sample_weight: Any, scale: float = 1.0) -> tuple[Array, OneVsRest]:
        classes, codes = encode_labels(check_labels(y, rows.n_rows))
        check_two_classes(classes)
        return classes, self._outputs(rows, classes, codes, scale * check_weights(sample_weight, rows.n_rows))

    def _outputs(self, rows: Rows, classes: Array, codes: Array, weights: Array) -> OneVsRest:
        # As in scikit-learn, a class weight applies only in that class's own one-vs-rest problem.
        own_weights = apply_class_weight(self.class_weight, classes, codes, weights)
        outputs = one_vs_rest(codes, len(classes), own_weights, weights)
        check_size(rows, outputs.n_outputs)
        return outputs

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.classes_: Array = state.array("classes", (max(2, len(self.coef_)),))


class LinearRegressor(LinearModel, Regressor):
    """One output for each target. After a fit on a 1-D y, `coef_` and the predictions are 1-D too."""

    def predict(self, X: Any) -> Array:
        """X @ coef_.T + intercept_"""
        scores = self._scores(X)
        return scores[:, 0] if np.ndim(self.coef_) == 1 else scores

    def _flatten(self) -> None:
        self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"is_flat": np.ndim(self.coef_) == 1}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        if state.value("is_flat", bool):
            self._flatten()
