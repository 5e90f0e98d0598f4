"""The majority-class baseline."""

from typing import Any, Self

import numpy as np

from fastml.core.estimator import Classifier
from fastml.core.model_file import State
from fastml.core.row_indexing import count_rows
from fastml.core.targets import check_labels, check_weights, encode_labels
from fastml.models.bayes.counting import normalized
from fastml.models.bayes.naive_base import restored_counts
from fastml.runtime.arrays import Array


class MajorityClassifier(Classifier):
    """Predicts the most frequent class, with ties going to the first. Of X, only the number of rows is used.

    Attributes:
        classes_: The labels, sorted.
        class_prior_: Each class's fraction of the total sample weight.

    >>> MajorityClassifier().fit(["any", "texts", "at all"], ["ham", "spam", "ham"]).predict(["win now"]).tolist()
    ['ham']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the labels."""
        self.classes_, _, _, self.class_prior_ = count_labels(count_rows({"X": X}), y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The most frequent class, for each row."""
        self._check_fitted()
        return self.classes_[np.full(count_rows({"X": X}), self.class_prior_.argmax())]

    def predict_proba(self, X: Any) -> Array:
        """The class priors, for each row."""
        self._check_fitted()
        return np.tile(self.class_prior_, (count_rows({"X": X}), 1))

    def _state(self) -> dict[str, Any]:
        return {"classes": self.classes_, "priors": self.class_prior_}

    def _restore(self, state: State) -> None:
        self.classes_, self.class_prior_ = restored_labels(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = tags.classifier_tags.poor_score = True
        return tags


def count_labels(n_rows: int, y: Any, sample_weight: Any) -> tuple[Array, Array, Array, Array]:
    """The sorted classes, each row's class index and weight, and the class priors."""
    if not n_rows:
        raise ValueError("X has 0 rows, while a minimum of 1 is required.")
    (classes, codes), weights = encode_labels(check_labels(y, n_rows)), check_weights(sample_weight, n_rows)
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # Exact, so that ties stay ties, and no sum overflows.
    return classes, codes, weights, normalized(np.bincount(codes, weights), 0)


def restored_labels(state: State) -> tuple[Array, Array]:
    classes = state.array("classes", (None,))
    priors = restored_counts(state, "priors", classes.shape)
    if not np.isclose(priors.sum(), 1):
        raise ValueError("priors must sum to 1")
    return classes, priors
