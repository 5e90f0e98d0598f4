"""The base of the naive Bayes classifiers: class priors, incremental fitting and Bayes' rule."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.dask_collections import predict_lazily
from fastml.core.estimator import Classifier
from fastml.core.losses import softmax
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NON_NEGATIVE, NONE, Rule, parameter
from fastml.core.partial_fit import check_partial_fit_classes, encode_batch_labels
from fastml.core.row_indexing import is_dask, refuse_dask
from fastml.core.targets import check_labels, check_weights, encode_labels
from fastml.models.bayes.counting import MAX_COUNT, logs, normalized
from fastml.runtime.arrays import Array

# The floor for `alpha`, as in scikit-learn with force_alpha=False. At 0, one row could rule out every class.
MIN_SMOOTHING = 1e-10
PRIORS = NONE | Rule(
    "a list of probabilities that sum to 1",
    lambda x: (
        isinstance(x, list | tuple | np.ndarray)
        and np.iterable(x)
        and all(map(NON_NEGATIVE.allows, x))
        and abs(sum(x) - 1) < 1e-5
    ),
)


class LabelBatch(NamedTuple):
    """The encoded labels and sample weights of one batch."""

    classes: Array
    codes: Array
    weights: Array
    is_first: bool  # Whether the batch starts a new model.

    @property
    def class_counts(self) -> Array:
        return np.bincount(self.codes, self.weights, len(self.classes))

    def rows_by_class(self) -> list[Array]:
        """For each class, the indices of its rows with a positive weight."""
        rows = np.flatnonzero(self.weights)
        sizes = np.bincount(self.codes[rows], minlength=len(self.classes))
        return np.split(rows[self.codes[rows].argsort(kind="stable")], sizes.cumsum()[:-1])


class NaiveBayes(Classifier):
    """p(class, row) = p(class) · Π p(feature | class)"""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A sample weight of 2 counts a row twice."""
        rows, n_rows = self._check_batch(X, is_first=True)
        batch = self._label_batch(*encode_labels(check_labels(y, n_rows)), sample_weight, is_first=True)
        self._fit_batch(X, rows, batch)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch, with the result of one `fit` on all rows so far. The first call needs `classes`: all labels."""
        refuse_dask(X, "partial_fit")
        known = getattr(self, "classes_", None)
        rows, n_rows = self._check_batch(X, is_first=known is None)
        classes = check_partial_fit_classes(classes, known)
        batch = self._label_batch(classes, encode_batch_labels(classes, y, n_rows), sample_weight, known is None)
        self._fit_batch(X, rows, batch)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's most probable class."""
        if is_dask(X):
            self._check_fitted()
            return predict_lazily(self, "predict", X, self.classes_.dtype)
        codes = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Array:
        """p(class | row), in the order of `classes_`."""
        if is_dask(X):
            return self._lazy_scores("predict_proba", X)
        return softmax(self.predict_joint_log_proba(X))

    def predict_log_proba(self, X: Any) -> Array:
        """log p(class | row), which stays finite where `predict_proba` underflows to 0."""
        if is_dask(X):
            return self._lazy_scores("predict_log_proba", X)
        joint = self.predict_joint_log_proba(X)
        joint -= joint.max(axis=1, keepdims=True)
        return joint - np.log(np.exp(joint).sum(axis=1, keepdims=True))

    def predict_joint_log_proba(self, X: Any) -> Array:
        """log p(class, row)"""
        if is_dask(X):
            return self._lazy_scores("predict_joint_log_proba", X)
        self._check_fitted()
        scores = self._log_likelihoods(X)
        if not np.isfinite(scores).all():
            raise ValueError("X holds values too large to compute with. Scale its columns down.")
        return scores + self.class_log_prior_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        refuse_dask(X, "score")
        return super().score(X, y, sample_weight)

    @property
    def class_log_prior_(self) -> Array:
        self._check_fitted()
        return logs(self._priors)

    def _lazy_scores(self, method: str, X: Any) -> Any:
        self._check_fitted()
        return predict_lazily(self, method, X, np.float64, self.classes_)

    def _check_batch(self, X: Any, is_first: bool) -> tuple[Any, int]:
        """The validated X, and its number of rows."""
        raise NotImplementedError

    def _fit_batch(self, X: Any, rows: Any, batch: LabelBatch) -> None:
        """Update the statistics, and then call `_set_classes`."""
        raise NotImplementedError

    def _log_likelihoods(self, X: Any) -> Array:
        """log p(row | class)"""
        raise NotImplementedError

    def _fixed_priors(self, n_classes: int) -> Any:
        """The given priors, or None if they are estimated from the class counts."""
        raise NotImplementedError

    def _label_batch(self, classes: Array, codes: Array, sample_weight: Any, is_first: bool) -> LabelBatch:
        if (priors := self._fixed_priors(len(classes))) is not None and len(priors) != len(classes):
            raise ValueError(f"There are {len(priors)} priors, but the number of classes is {len(classes)}.")
        weights = check_weights(sample_weight, len(codes))
        if weights.max() > MAX_COUNT:
            raise ValueError("sample_weight is too large to compute with. Scale it down.")
        return LabelBatch(classes, codes, weights, is_first)

    def _priors_from(self, class_counts: Array) -> Array:
        fixed = self._fixed_priors(len(class_counts))
        return normalized(class_counts if fixed is None else np.array(fixed), 0)

    def _set_classes(self, batch: LabelBatch, expected_counts: Array | float = 0) -> None:
        counts = batch.class_counts + expected_counts + (0 if batch.is_first else self.class_count_)
        self.classes_: Array = batch.classes
        self.class_count_: Array = counts
        self._priors = self._priors_from(counts)

    def _class_state(self) -> dict[str, Any]:
        return {"classes": self.classes_, "class_counts": self.class_count_, "priors": self._priors}

    def _restore_classes(self, state: State) -> None:
        self.classes_ = state.array("classes", (None,))
        self.class_count_ = restored_counts(state, "class_counts", self.classes_.shape)
        self._priors = restored_counts(state, "priors", self.classes_.shape)
        if not (self.class_count_.any() and PRIORS.allows(self._priors)):
            raise ValueError("the classes have no rows, or their priors do not sum to 1")


class DiscreteNaiveBayes(NaiveBayes):
    """p(feature | class) is estimated from counts with additive smoothing by `alpha`."""

    alpha: float = parameter(1.0, NON_NEGATIVE)
    fit_prior: bool = parameter(True, FLAG)
    class_prior: Sequence[float] | None = parameter(None, PRIORS)

    @property
    def _smoothing(self) -> float:
        return min(max(float(self.alpha), MIN_SMOOTHING), MAX_COUNT)

    def _fixed_priors(self, n_classes: int) -> Any:
        return np.ones(n_classes) if self.class_prior is None and not self.fit_prior else self.class_prior


def restored_counts(state: State, name: str, shape: tuple[int | None, ...]) -> Array:
    counts = state.array(name, shape, np.float64)
    if (counts < 0).any():
        raise ValueError(f"{name} is negative")
    return counts


def restored_smoothing(state: State) -> float:
    if not MIN_SMOOTHING <= state.value("smoothing", float) <= MAX_COUNT:
        raise ValueError("smoothing is out of range")
    return state["smoothing"]
