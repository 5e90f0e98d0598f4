"""CART decision trees with exact splits (Breiman et al. 1984), and the base classes that random forests share."""

import math
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.estimator import Classifier, Regressor
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, NONE, draw_seed, integer, one_of, parameter, up_to
from fastml.core.rows import Rows
from fastml.core.targets import apply_class_weight
from fastml.models.trees.base import FLOAT_FRACTION, BaseTreeModel, TreeTargets, resolve_size, tree_targets
from fastml.models.trees.binning import BinnedMatrix, bin_matrix
from fastml.models.trees.builder import GrownTree, build_tree
from fastml.models.trees.criteria import ENTROPY, GINI, SQUARED_ERROR, split_criterion
from fastml.models.trees.exact_splitter import exact_splitter
from fastml.models.trees.tree import Tree
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel

MAX_FEATURES = NONE | one_of("sqrt", "log2") | integer(1) | FLOAT_FRACTION
_CRITERIA = {"squared_error": SQUARED_ERROR, "gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}


class BaseCart(BaseTreeModel):
    """The mean of one or more CART trees."""

    max_features: float | str | None = parameter(None, MAX_FEATURES)
    min_weight_fraction_leaf: float = parameter(0.0, up_to(0.5))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A dense X may hold NaN for missing values."""
        rows = self._training_rows(X)
        targets = tree_targets(self, y, sample_weight, rows.n_rows)
        return self._set_fitted(self._fit_trees(rows, targets), targets.classes, rows.n_columns, column_names(X))

    def _fit_trees(self, rows: Rows, targets: TreeTargets) -> list[Tree]:
        raise NotImplementedError

    def _build_tree(self, binned: BinnedMatrix, targets: TreeTargets, seed: int) -> GrownTree:
        """Build one tree on the rows with a positive weight."""
        weights, total = targets.weights, targets.weights.sum()
        kind = _CRITERIA[getattr(self, "criterion", "squared_error")]
        criterion = split_criterion(kind, targets.values, weights, targets.n_outputs)
        splitter = exact_splitter(binned, criterion, self._resolve_max_features(len(binned.features)), seed)
        limits = self._limits(targets.n_rows, total, self.min_weight_fraction_leaf * total)
        grown = build_tree(binned, np.flatnonzero(weights > 0), splitter, limits)
        return grown if targets.classes is None else grown._replace(tree=_with_class_proportions(grown, targets))

    def _resolve_max_features(self, n_columns: int) -> int:
        """`n_columns` excludes all-zero columns, so the width of a hashed feature space changes nothing."""
        setting = self.max_features
        if isinstance(setting, str):
            count = math.isqrt(n_columns) if setting == "sqrt" else n_columns.bit_length() - 1
        else:
            count = n_columns if setting is None else resolve_size(setting, n_columns)
        return min(max(count, 1), n_columns)

    def _mean_output(self, X: Any) -> Array:
        sums = self._sum_trees(X)
        sums /= len(self._trees)
        return sums


def _with_class_proportions(grown: GrownTree, targets: TreeTargets) -> Tree:
    tree, n_classes = grown.tree, targets.n_outputs
    proportions, codes = np.empty(len(grown.samples)), np.empty(len(grown.samples), np.int32)
    counts = np.zeros_like(grown.starts)
    _leaf_proportions(grown, targets.values, targets.weights, np.zeros(n_classes), proportions, codes, counts)
    return tree.with_leaf_values(proportions[: counts[-1]].copy(), codes[: counts[-1]], n_classes, np.diff(counts))


@kernel
def _leaf_proportions(
    grown: GrownTree, targets: Array, weights: Array, totals: Array, proportions: Array, codes: Array, ends: Array
) -> None:
    """Store each leaf's classes and their weighted proportions in CSR form, with `ends` as the index pointer."""
    for leaf in range(len(ends) - 1):
        start, stop, weight = ends[leaf], ends[leaf], 0.0
        for row in grown.samples[grown.starts[leaf] : grown.starts[leaf + 1]]:
            if not totals[targets[row]]:
                codes[stop], stop = targets[row], stop + 1
            totals[targets[row]] += weights[row]
            weight += weights[row]
        for i in range(start, stop):
            proportions[i], totals[codes[i]] = totals[codes[i]] / weight, 0.0
        ends[leaf + 1] = stop


class CartClassifier(BaseCart, Classifier):
    criterion: str = parameter("gini", one_of("gini", "entropy", "log_loss"))
    class_weight: Any = parameter(None, CLASS_WEIGHT)

    def predict_proba(self, X: Any) -> Array:
        """The weighted class proportions in each row's leaf, averaged over the trees, in the order of `classes_`."""
        return self._mean_output(X)

    def predict(self, X: Any) -> Array:
        """The most probable class. Ties go to the first in `classes_`."""
        winners = self._mean_output(X).argmax(axis=1)
        return self.classes_[winners]

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_}


class CartRegressor(BaseCart, Regressor):
    criterion: str = parameter("squared_error", one_of("squared_error"))

    def predict(self, X: Any) -> Array:
        """The weighted mean target in the row's leaf, averaged over the trees."""
        return self._mean_output(X)[:, 0]


class DecisionTree(BaseCart):
    @property
    def tree_(self) -> Tree:
        """The nodes, as arrays."""
        self._check_fitted()
        return self._trees[0]

    def get_depth(self) -> int:
        """The length of the longest path from the root to a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """The index of the leaf that each row reaches."""
        return super().apply(X)[:, 0]

    def _fit_trees(self, rows: Rows, targets: TreeTargets) -> list[Tree]:
        return [self._build_tree(bin_matrix(rows, self._n_threads), targets, draw_seed(self.random_state)).tree]

    def _fit_binned(self, binned: BinnedMatrix, targets: TreeTargets, n_features: int, names: Any) -> GrownTree:
        """`fit` on a matrix that an ensemble has binned once for all its trees."""
        self._check_params()
        if targets.classes is not None:
            class_weight = getattr(self, "class_weight", None)
            weights = apply_class_weight(class_weight, targets.classes, targets.values, targets.weights)
            targets = targets._replace(weights=weights)
        grown = self._build_tree(binned, targets, draw_seed(self.random_state))
        self._set_fitted([grown.tree], targets.classes, n_features, names)
        return grown

    def _restore(self, state: State) -> None:
        super()._restore(state)
        if len(self._trees) != 1:
            raise ValueError("a decision tree must hold exactly one tree")


class DecisionTreeClassifier(DecisionTree, CartClassifier):
    """A CART tree with exact splits, which by default grows until its leaves are pure. `max_depth=1` is a stump.

    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> DecisionTreeClassifier().fit(xor, ["even", "odd", "odd", "even"]).predict(xor).tolist()
    ['even', 'odd', 'odd', 'even']
    """


class DecisionTreeRegressor(DecisionTree, CartRegressor):
    """A CART tree that minimises the squared error. A leaf predicts the weighted mean of its rows' targets.

    >>> DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [10, 20, 70, 90]).predict([[0], [6]]).tolist()
    [15.0, 80.0]
    """


def as_estimator(tree: Tree, ensemble: BaseTreeModel, classes: Array | None, **params: Any) -> DecisionTree:
    """One of an ensemble's trees as a fitted estimator."""
    kind = DecisionTreeRegressor if classes is None else DecisionTreeClassifier
    return kind(**params)._set_fitted([tree], classes, ensemble.n_features_in_, ensemble._column_names)
