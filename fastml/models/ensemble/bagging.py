"""Bagging (Breiman 1996): the mean of clones of any estimator, each fitted on a random sample of the rows."""

from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.estimator import Classifier, Regressor, with_threads
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, integer, parameter
from fastml.core.targets import look_up_codes
from fastml.models.ensemble.base import BaseEnsemble, EnsembleInput, is_tree, predicted_codes, seeded_clone
from fastml.models.ensemble.out_of_bag import BaggedFit, fit_bagged, oob_state, restore_oob
from fastml.models.ensemble.sampling import MAX_ESTIMATORS, bootstrap_counts, subset_counts, with_two_classes
from fastml.models.trees.base import SAMPLE_SIZE, TreeTargets, resolve_size, tree_targets
from fastml.models.trees.binning import bin_matrix
from fastml.models.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_sum


class _Bagging(BaseEnsemble):
    n_estimators: int = parameter(10, integer(1, MAX_ESTIMATORS), positional=True)
    max_samples: float = parameter(1.0, SAMPLE_SIZE)
    max_features: float = parameter(1.0, SAMPLE_SIZE)
    bootstrap: bool = parameter(True, FLAG)
    oob_score: bool = parameter(False, FLAG)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the members. Rows are sampled with probability proportional to `sample_weight`."""
        inputs = self._training_input(X, needs_rows=self._samples_features)
        is_classifier, estimator = isinstance(self, Classifier), self.estimator
        targets = tree_targets(self, y, sample_weight, len(inputs))
        if estimator is None:
            estimator = DecisionTreeClassifier() if is_classifier else DecisionTreeRegressor()
        if is_tree(estimator) and isinstance(estimator, Classifier) != is_classifier:
            raise ValueError(f"A {type(estimator).__name__} cannot be a member of a {type(self).__name__}.")
        shares_bins = is_tree(estimator) and not self._samples_features
        binned = bin_matrix(inputs.rows, self._n_threads) if inputs.rows and shares_bins else None
        names, labels, classes = column_names(X), targets.decoded(), targets.classes

        def train(seed: int) -> BaggedFit[tuple[Any, Array | None]]:
            member, rng = with_threads(seeded_clone(estimator, seed), 1), np.random.default_rng(seed)
            counts, columns = self._sample_rows(targets, rng), self._sample_features(inputs, rng)
            if inputs.rows and binned:  # fastml's trees take the draw counts as sample weights.
                member._fit_binned(binned, targets._replace(weights=1.0 * counts), inputs.rows.n_columns, names)
            else:
                inputs.fit_sample(member, labels, counts, rng, columns)
            return (member, columns), counts, lambda oob: _outputs(member, inputs.subset(oob, columns), classes)

        members, subsets = map(list, zip(*fit_bagged(self, train, targets, self._n_threads), strict=True))
        self._set_fitted(members, subsets, classes)
        self._set_input(X, inputs)
        return self

    @property
    def _samples_features(self) -> bool:
        return not (isinstance(self.max_features, float) and self.max_features == 1)

    def _sample_rows(self, targets: TreeTargets, rng: np.random.Generator) -> Array:
        weights, size = targets.weights, resolve_size(self.max_samples, targets.n_rows)
        if not self.bootstrap and np.ptp(weights[weights > 0]):
            raise ValueError("Rows are drawn by their sample_weight, which needs bootstrap=True.")
        counts = (bootstrap_counts if self.bootstrap else subset_counts)(weights, size, rng)
        return counts if targets.classes is None else with_two_classes(counts, targets.values, weights)

    def _sample_features(self, inputs: EnsembleInput, rng: np.random.Generator) -> Array | None:
        if inputs.rows is None or not self._samples_features:
            return None
        n = inputs.rows.n_columns
        return np.sort(rng.choice(n, min(resolve_size(self.max_features, n), n), replace=False))

    def _mean(self, X: Any) -> Array:
        inputs, classes = self._matching_input(X), getattr(self, "classes_", None)

        def predict(k: int) -> Array:
            return _outputs(self.estimators_[k], inputs.subset(columns=self.estimators_features_[k]), classes)

        return parallel_sum(predict, range(len(self.estimators_)), self._n_threads) / len(self.estimators_)

    def _set_fitted(self, members: list[Any], subsets: list[Array | None], classes: Array | None) -> None:
        self.estimators_: list[Any] = members
        self.estimators_features_: list[Array | None] = subsets
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)

    def _state(self) -> dict[str, Any]:
        members = {"members": self.estimators_, "columns": self.estimators_features_}
        return super()._state() | oob_state(self) | members | {"classes": getattr(self, "classes_", None)}

    def _restore(self, state: State) -> None:
        members, subsets = self._restored_members(state), state["columns"]
        for _, columns in zip(members, subsets, strict=True):
            if columns is not None:
                columns = State(columns=columns).array("columns", (None,), np.int64)
                if not 0 <= columns.min() <= columns.max() < state["n_columns"]:
                    raise ValueError("a member uses a column that the model lacks")
        self._set_fitted(members, subsets, state.array("classes", (None,)) if isinstance(self, Classifier) else None)
        restore_oob(self, state)
        self._restore_input(state)


class BaggingClassifier(_Bagging, Classifier):
    """Averages the probabilities, or else the votes, of clones of any classifier. The default is an unpruned tree.

    >>> X, y = [[x] for x in (1, 2, 3, 4, 11, 12, 13, 14)], ["low"] * 4 + ["high"] * 4
    >>> model = BaggingClassifier(n_estimators=30, oob_score=True).fit(X, y)
    >>> model.predict([[0], [20]]).tolist(), model.oob_score_
    (['low', 'high'], 1.0)
    """

    def predict_proba(self, X: Any) -> Array:
        """The members' mean probabilities, or the fractions of their votes, in the order of `classes_`."""
        return self._mean(X)

    def predict(self, X: Any) -> Array:
        """The most probable class. Ties go to the first in `classes_`."""
        winners = self._mean(X).argmax(axis=1)
        return self.classes_[winners]


class BaggingRegressor(_Bagging, Regressor):
    """Averages the predictions of clones of any regressor. The default is an unpruned tree.

    >>> X = np.arange(100).reshape(-1, 1)
    >>> BaggingRegressor().fit(X, 2 * X[:, 0]).predict([[50]]).round(-1).tolist()
    [100.0]
    """

    def predict(self, X: Any) -> Array:
        """The members' mean prediction."""
        return self._mean(X)[:, 0]


def _outputs(member: Any, X: Any, classes: Array | None) -> Array:
    """A member's probabilities or one-hot votes, of the shape (rows, classes), or its predictions as one column."""
    if classes is None:
        return np.array(member.predict(X), np.float64).reshape(-1, 1)
    if not (hasattr(member, "predict_proba") and hasattr(member, "classes_")):
        return 1.0 * (predicted_codes(member, X, classes)[:, None] == np.arange(len(classes)))
    scores = member.predict_proba(X)  # Its sample may have lacked some classes.
    probabilities = np.zeros((len(scores), len(classes)))
    probabilities[:, look_up_codes(classes, np.asarray(member.classes_))] = scores
    return probabilities
