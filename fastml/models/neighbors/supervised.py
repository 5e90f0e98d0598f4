"""k-nearest-neighbour classification and regression."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastml.core.estimator import Classifier, Regressor
from fastml.core.model_file import State
from fastml.core.parameters import FUNCTION, one_of, parameter
from fastml.core.rows import Rows
from fastml.core.targets import check_labels, check_numbers, encode_labels
from fastml.models.neighbors.base import NeighborsModel
from fastml.runtime.arrays import Array

_TIE_TOLERANCE, _TIE_BREAK = 1e-12, 1e-9  # Votes within rounding tie. The winner gets enough to be the argmax.
_BLOCK_VALUES = 2**20


class _KNeighborsPredictor(NeighborsModel):
    weights: str | Callable[[Array], Array] = parameter("uniform", one_of("uniform", "distance") | FUNCTION)

    def _votes(self, left: Rows, step: int) -> Iterator[tuple[Array, Array]]:
        """For batches of at most `step` queries, their neighbours' indices, and weights that sum to 1."""
        for _, (distances, indices) in self._nearest(left, self._checked_k()):
            weights = self._weights(distances)
            weights /= weights.sum(axis=1, keepdims=True)
            for first in range(0, len(indices), step):
                yield indices[first : first + step], weights[first : first + step]

    def _rows_to_predict(self, X: Any) -> Rows:
        return self._queries([] if X is None else X)

    def _weights(self, distances: Array) -> Array:
        if self.weights == "uniform":
            return np.ones(distances.shape)
        if not callable(self.weights):
            nearest = distances[:, :1]  # Neighbours at distance 0, if there are any, get all the weight.
            weights = np.divide(nearest, distances, out=np.ones(distances.shape), where=distances != nearest)
        else:
            weights = np.array(self.weights(distances), np.float64)
        is_valid = weights.shape == distances.shape and np.isfinite(weights).all() and weights.min() >= 0
        if not (is_valid and weights.any(axis=1).all()):
            raise ValueError("The weights must be one finite number of at least 0 for each distance, and not all 0.")
        return weights


class KNeighborsClassifier(_KNeighborsPredictor, Classifier):
    """The class that most of the nearest training rows have. In a tie, the nearer neighbour wins.

    It takes the parameters of `NearestNeighbors`, apart from `radius`.

    Args:
        weights: "uniform", "distance" for 1 / distance, or a function from an array of distances to their weights.

    >>> KNeighborsClassifier(n_neighbors=2).fit([[0], [1], [5]], ["low", "mid", "high"]).predict([[0.9]]).tolist()
    ['mid']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of the rows and their labels."""
        rows = self._training_rows(X)
        classes, codes = encode_labels(check_labels(y, rows.n_rows))
        self._fit_rows(X, rows)
        self.classes_, self._codes = classes, codes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote, in the order of `classes_`. The winner of a tie gets a billionth more."""
        return np.concatenate(list(self._probabilities(X)))

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        winners = np.concatenate([probabilities.argmax(axis=1) for probabilities in self._probabilities(X)])
        return self.classes_[winners]

    def _probabilities(self, X: Any) -> Iterator[Array]:
        left, n_classes = self._rows_to_predict(X), len(self.classes_)
        for indices, weights in self._votes(left, _BLOCK_VALUES // n_classes + 1):
            queries, codes = np.arange(len(indices)), self._codes[indices]
            probabilities = np.zeros((len(indices), n_classes))
            np.add.at(probabilities, (queries[:, None], codes), weights)
            is_leading = probabilities >= probabilities.max(axis=1, keepdims=True) - _TIE_TOLERANCE
            winners = codes[queries, is_leading[queries[:, None], codes].argmax(axis=1)]
            tie_breaks = _TIE_BREAK * (is_leading.sum(axis=1) > 1)
            probabilities[queries, winners] += tie_breaks
            yield probabilities / (1 + tie_breaks[:, None])

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_, "codes": self._codes.astype(np.uint32)}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.classes_ = state.array("classes", (None,))
        self._codes = state.array("codes", (self.n_samples_fit_,), np.uint32).astype(np.intp)
        if self._codes.max() >= len(self.classes_):
            raise ValueError("a row has a class that is not listed")


class KNeighborsRegressor(_KNeighborsPredictor, Regressor):
    """The mean target of the nearest training rows. It takes the parameters of `KNeighborsClassifier`.

    >>> KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.9]]).tolist()
    [15.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of the rows and their targets, of which a row may have several."""
        rows = self._training_rows(X)
        targets = check_numbers(y, rows.n_rows, multi_output=True)
        self._fit_rows(X, rows)
        self._targets = targets
        return self

    def predict(self, X: Any) -> Array:
        """The weighted mean of the neighbours' targets."""
        votes = self._votes(self._rows_to_predict(X), _BLOCK_VALUES // (self._targets[0].size * self.n_neighbors) + 1)
        return np.concatenate([np.einsum("ik,ik...->i...", weights, self._targets[rows]) for rows, weights in votes])

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"targets": self._targets}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        targets = state.value("targets", np.ndarray)
        self._targets = check_numbers(targets, self.n_samples_fit_, multi_output=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
