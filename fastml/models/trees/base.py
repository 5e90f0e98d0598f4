"""What all tree models share: the growth hyperparameters, target validation and the fitted trees."""

import math
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.estimator import Classifier, Estimator
from fastml.core.fitted_rows import RowEstimator, restored_width
from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE, NONE, POSITIVE, SEED, Rule, Seed, integer, parameter
from fastml.core.targets import apply_class_weight, check_labels, check_numbers, check_weights, encode_labels
from fastml.models.trees.builder import TreeLimits
from fastml.models.trees.packed_forest import PackedForest
from fastml.models.trees.tree import Tree, trees_from_state, trees_to_state
from fastml.runtime.arrays import Array

# The integer 1 is a count and the float 1.0 a fraction, as in scikit-learn.
FLOAT_FRACTION = Rule(
    "a float above 0 and at most 1", lambda x: POSITIVE.allows(x) and not isinstance(x, Integral) and x <= 1
)
SAMPLE_SIZE = integer(1, 2**30) | FLOAT_FRACTION
_UNLIMITED = 2**31
_MAX_MAGNITUDE = 1e70  # Sums of weight × target are squared, and must stay finite.


def resolve_size(size: float, total: int) -> int:
    """A count as it is, or a fraction of `total` rounded down, as scikit-learn reads `max_samples`."""
    return int(size) if isinstance(size, Integral) else max(int(size * total), 1)


def _resolve_limit(size: float, total: int) -> int:
    """A count as it is, or a fraction of `total` rounded up, as scikit-learn reads `min_samples_leaf`."""
    return min(int(size), _UNLIMITED) if isinstance(size, Integral) else math.ceil(size * total)


def _check_magnitude(values: Array, name: str) -> Array:
    if np.abs(values).max() > _MAX_MAGNITUDE:
        raise ValueError(f"{name} holds values too large to compute with, above {_MAX_MAGNITUDE}. Scale it down.")
    return values


class TreeTargets(NamedTuple):
    values: Array  # Regression targets, or indices into `classes`.
    weights: Array
    classes: Any  # None in regression.
    n_rows: int  # Rows with a positive weight in `fit`. It stays the same when an ensemble replaces `weights`.

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def decoded(self) -> Array:
        return self.values if self.classes is None else self.classes[self.values]


def tree_targets(model: Estimator, y: Any, sample_weight: Any, n_rows: int) -> TreeTargets:
    """Validate y as labels or as numbers, as `model` needs, and apply its `class_weight` if it has one."""
    if isinstance(model, Classifier):
        classes, values = encode_labels(check_labels(y, n_rows))
        weights = check_weights(sample_weight, n_rows)
        weights = apply_class_weight(getattr(model, "class_weight", None), classes, values, weights)
    else:
        classes, values = None, _check_magnitude(check_numbers(y, n_rows), "y")
        weights = check_weights(sample_weight, n_rows)
    return TreeTargets(values, _check_magnitude(weights, "sample_weight"), classes, int(np.count_nonzero(weights)))


class BaseTreeModel(RowEstimator):
    """A model that predicts from the sum of its trees' leaf values."""

    max_depth: int | None = parameter(None, NONE | integer(1))
    max_leaf_nodes: int | None = parameter(None, NONE | integer(2))
    min_samples_split: float = parameter(2, integer(2) | FLOAT_FRACTION)
    min_samples_leaf: float | str = parameter(1, integer(1) | FLOAT_FRACTION)
    min_impurity_decrease: float = parameter(0.0, NON_NEGATIVE)
    random_state: Seed = parameter(0, SEED)
    _allows_nan = True
    _normalizes_gains = False  # Whether each tree counts equally in `feature_importances_`.

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total split gain. All are zero if no split gained anything."""
        self._check_fitted()
        gains = [tree.gain[~tree.is_leaf] for tree in self._trees]
        if self._normalizes_gains:
            gains = [gain / (gain.sum() or 1) for gain in gains]
        features = np.concatenate([tree.feature[~tree.is_leaf] for tree in self._trees])
        totals = np.bincount(features, np.concatenate(gains), self.n_features_in_)
        return totals / (totals.sum() or 1)

    def apply(self, X: Any) -> Array:
        """The index of the leaf that each row reaches in each tree."""
        rows = self._matching_rows(X)
        return self._packed.apply(rows, self._n_threads)

    def _limits(self, n_rows: int, total_weight: float, min_weight: float, auto_leaf: int = 1) -> TreeLimits:
        return TreeLimits(
            _resolve_limit(self.max_depth or _UNLIMITED, n_rows),
            _resolve_limit(self.max_leaf_nodes or 0, n_rows),
            _resolve_limit(self.min_samples_split, n_rows),
            auto_leaf if isinstance(self.min_samples_leaf, str) else _resolve_limit(self.min_samples_leaf, n_rows),
            float(min_weight),
            float(self.min_impurity_decrease * total_weight),
        )

    def _set_fitted(self, trees: list[Tree], classes: Array | None, n_features: int, names: Array | None) -> Self:
        self._trees, self._packed = trees, PackedForest(trees)
        self._keep_columns(n_features, names)
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def _sum_trees(self, X: Any) -> Array:
        rows = self._matching_rows(X)
        return self._packed.predict_sum(rows, self._n_threads)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"n_columns": self.n_features_in_, "trees": trees_to_state(self._trees)}

    def _restore(self, state: State) -> None:
        classes = state.array("classes", (None,)) if isinstance(self, Classifier) else None
        n_outputs, n_features = 1 if classes is None else self._n_outputs(classes), restored_width(state)
        self._set_fitted(trees_from_state(state.value("trees", dict), n_features, n_outputs), classes, n_features, None)
        self._restore_columns(state, n_features)

    def _n_outputs(self, classes: Array) -> int:
        return len(classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
