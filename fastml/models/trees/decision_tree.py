"""The decision tree estimators."""

from typing import Any

from fastml.core.model_file import State
from fastml.core.parameters import draw_seed
from fastml.core.rows import Rows
from fastml.core.targets import apply_class_weight
from fastml.models.trees.base import TreeTargets
from fastml.models.trees.binning import BinnedMatrix, bin_matrix
from fastml.models.trees.builder import GrownTree
from fastml.models.trees.cart import BaseCart, CartClassifier, CartRegressor
from fastml.models.trees.tree import Tree
from fastml.runtime.arrays import Array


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

    def _restore_trees(self, state: State, n_outputs: int) -> None:
        super()._restore_trees(state, n_outputs)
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
