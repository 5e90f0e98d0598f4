"""Multiclass AdaBoost: SAMME (Zhu, Zou, Rosset and Hastie 2009).

An estimator with weighted error ε among K classes gets the weight alpha = ln((1 - ε) / ε) + ln(K - 1), and the sample
weights of its mistakes grow by exp(alpha). For two classes this is classic AdaBoost, whose α is alpha / 2.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.estimator import Classifier, supports_sample_weight
from fastml.core.losses import softmax
from fastml.core.model_file import State
from fastml.core.parameters import POSITIVE, integer, parameter
from fastml.core.rows import Rows
from fastml.core.targets import check_two_classes
from fastml.models.ensemble.base import BaseEnsemble, EnsembleInput, is_tree, predicted_codes, seeded_clone
from fastml.models.ensemble.sampling import MAX_ESTIMATORS, bootstrap_counts, member_seeds, with_two_classes
from fastml.models.trees.base import TreeTargets, tree_targets
from fastml.models.trees.binning import BinnedMatrix, bin_matrix
from fastml.models.trees.decision_tree import DecisionTreeClassifier
from fastml.models.trees.packed_forest import PackedForest
from fastml.runtime.arrays import Array
from fastml.runtime.threads import check_cancelled

_MAX_RESAMPLES = 10  # Tries before boosting ends. A heuristic: one unlucky resample says little about an estimator.
# Guards against rounding: the error in the logarithm, and the margin by which an estimator must beat chance.
_MIN_ERROR, _MIN_EDGE = 1e-300, 1e-12
_MIN_WEIGHT = 1e-100  # Keeps the sample weight of a row that is always right from underflowing.


class AdaBoostClassifier(BaseEnsemble, Classifier):
    """A weighted vote of estimators, each fitted with more weight on the rows that the earlier ones got wrong.

    The default estimator is a stump. One whose `fit` takes no `sample_weight` gets a weighted resample of the rows.

    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["out", "out", "in", "in", "out", "out"]
    >>> AdaBoostClassifier(n_estimators=3).fit(X, y).predict(X).tolist() == y
    True
    """

    n_estimators: int = parameter(50, integer(1, MAX_ESTIMATORS))
    learning_rate: float = parameter(1.0, POSITIVE)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add members until there are `n_estimators`, or one makes no mistake, or one is no better than chance."""
        inputs = self._training_input(X)
        codes, weights, classes, _ = targets = tree_targets(self, y, sample_weight, len(inputs))
        check_two_classes(classes)
        estimator = DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator
        is_builtin_tree = type(estimator) is DecisionTreeClassifier
        binned = bin_matrix(inputs.rows, self._n_threads) if inputs.rows and is_builtin_tree else None
        names, n_classes = column_names(X), len(np.unique(codes[weights > 0]))
        chance, n_tries = 1 - 1 / max(n_classes, 2), 1 if supports_sample_weight(estimator) else _MAX_RESAMPLES

        alphas: list[float] = []
        members, errors, dist = [], [], weights / weights.sum()
        for seed in member_seeds(self.random_state, self.n_estimators):
            rng = np.random.default_rng(seed)
            for _ in range(n_tries):
                check_cancelled()
                member = seeded_clone(estimator, seed)
                # The weights keep their total, since the strength of an estimator's regularisation depends on it.
                reweighted = targets._replace(weights=dist * weights.sum())
                if inputs.rows and binned:
                    is_wrong = self._fit_tree(member, inputs.rows, binned, reweighted, names) != codes
                else:
                    is_wrong = _fit_member(member, inputs, reweighted, rng) != codes
                if (error := float(dist[is_wrong].sum())) < chance - _MIN_EDGE:
                    break
            else:
                break
            alpha = self.learning_rate * math.log((1 - error) / max(error, _MIN_ERROR) * chance / (1 - chance))
            members.append(member)
            errors.append(error)
            alphas.append(alpha if error else 1.0 + max(alphas, default=0))  # Zero error may be overfitting.
            if not error:
                break
            dist = np.where(is_wrong, dist, dist * math.exp(-alpha))
            dist = np.maximum(dist / dist.sum(), _MIN_WEIGHT * (weights > 0))
        if not members:
            raise ValueError(
                f"{estimator!r} does no better than chance on these rows, so boosting cannot begin. "
                "Pass a stronger estimator, such as DecisionTreeClassifier(max_depth=3)."
            )
        self._set_fitted(members, np.array(alphas), np.array(errors), classes)
        self._set_input(X, inputs)
        return self

    def decision_function(self, X: Any) -> Array:
        """Each class's fraction of the votes, minus the mean of the others'. Two classes give one score per row."""
        margins = self._margins(X)
        return margins[:, 1] - margins[:, 0] if self.n_classes_ == 2 else margins

    def predict_proba(self, X: Any) -> Array:
        """The softmax of the scores, as in scikit-learn. It ranks the classes, but is not calibrated."""
        return softmax(self._margins(X) / (self.n_classes_ - 1))

    def predict(self, X: Any) -> Array:
        """The class with the most votes."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        for votes in self._staged_votes(self._matching_input(X)):
            yield self.classes_[votes.argmax(axis=1)]

    @property
    def feature_importances_(self) -> Array:
        """The members' importances, averaged with `estimator_weights_`."""
        self._check_fitted()
        totals = np.zeros(self.n_features_in_)
        for member, alpha in zip(self.estimators_, self.estimator_weights_, strict=True):
            totals += alpha * member.feature_importances_
        return totals / self.estimator_weights_.sum()

    def _fit_tree(self, member: Any, rows: Rows, binned: BinnedMatrix, targets: TreeTargets, names: Any) -> Array:
        """As `_fit_member`, on the binned matrix that fastml's trees share."""
        tree, samples, starts = member._fit_binned(binned, targets, rows.n_columns, names)
        codes = np.full(rows.n_rows, -1)
        codes[samples] = np.repeat(tree.with_hard_votes().leaf_outputs, np.diff(starts))
        zero_weight = np.flatnonzero(codes < 0)
        codes[zero_weight] = member._packed.predict_sum(rows, self._n_threads, zero_weight).argmax(axis=1)
        return codes

    def _set_fitted(self, members: list[Any], alphas: Array, errors: Array, classes: Array) -> None:
        self.estimators_, self.estimator_weights_, self.estimator_errors_ = members, alphas, errors
        votes = (member.tree_.with_hard_votes(alpha) for member, alpha in zip(members, alphas, strict=True))
        self._packed = PackedForest(list(votes)) if all(type(m) is DecisionTreeClassifier for m in members) else None
        self.classes_, self.n_classes_ = classes, len(classes)

    def _staged_votes(self, inputs: EnsembleInput) -> Iterator[Array]:
        votes = np.zeros((len(inputs), self.n_classes_))
        for member, alpha in zip(self.estimators_, self.estimator_weights_, strict=True):
            votes[np.arange(len(votes)), predicted_codes(member, inputs.subset(), self.classes_)] += alpha
            yield votes

    def _margins(self, X: Any) -> Array:
        inputs = self._matching_input(X)
        if self._packed is None or inputs.rows is None:
            *_, votes = self._staged_votes(inputs)
        else:
            votes = self._packed.predict_sum(inputs.rows, self._n_threads)
        return (self.n_classes_ * votes / self.estimator_weights_.sum() - 1) / (self.n_classes_ - 1)

    def _state(self) -> dict[str, Any]:
        members = {"members": self.estimators_, "says": self.estimator_weights_, "errors": self.estimator_errors_}
        return super()._state() | members | {"classes": self.classes_}

    def _restore(self, state: State) -> None:
        members, classes = self._restored_members(state), state.array("classes", (None,))
        alphas, errors = (state.array(name, (len(members),), np.float64) for name in ("says", "errors"))
        if len(classes) < 2 or alphas.min() <= 0:
            raise ValueError("it needs two classes and positive estimator weights")
        for tree in filter(is_tree, members):
            if tree.n_features_in_ != state["n_columns"] or not np.array_equal(tree.classes_, classes):
                raise ValueError("a tree has other features or classes than the model")
        self._set_fitted(members, alphas, errors, classes)
        self._restore_input(state)


def _fit_member(member: Any, inputs: EnsembleInput, targets: TreeTargets, rng: np.random.Generator) -> Array:
    """Fit with sample weights or on a weighted resample, and return the predicted class indices of all rows."""
    labels, weights = targets.decoded(), targets.weights
    if supports_sample_weight(member):
        member.fit(inputs.subset(), labels, sample_weight=weights)
    else:
        counts = with_two_classes(bootstrap_counts(weights, len(weights), rng), targets.values, weights)
        inputs.fit_sample(member, labels, counts, rng)
    return predicted_codes(member, inputs.subset(), targets.classes)
