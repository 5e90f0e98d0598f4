"""Random forests (Breiman 2001): CART trees on bootstrap samples, with features sampled at each split."""

from typing import Any

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NONE, integer, parameter
from fastml.core.rows import Rows
from fastml.models.ensemble.out_of_bag import BaggedFit, fit_bagged, oob_state, restore_oob
from fastml.models.ensemble.sampling import MAX_ESTIMATORS, bootstrap_counts
from fastml.models.trees.base import SAMPLE_SIZE, TreeTargets, resolve_size
from fastml.models.trees.binning import bin_matrix
from fastml.models.trees.decision_tree import MAX_FEATURES, BaseCart, CartClassifier, CartRegressor, as_estimator
from fastml.models.trees.packed_forest import PackedForest
from fastml.models.trees.tree import Tree
from fastml.runtime.arrays import check_fits

_BYTES_PER_NODE = 100  # In its tree, and packed for prediction.
_FOREST_PARAMETERS = ("n_estimators", "bootstrap", "max_samples", "oob_score")  # A tree has all the others.


class _Forest(BaseCart):
    n_estimators: int = parameter(100, integer(1, MAX_ESTIMATORS), positional=True)
    bootstrap: bool = parameter(True, FLAG)
    max_samples: float | None = parameter(None, NONE | SAMPLE_SIZE)
    oob_score: bool = parameter(False, FLAG)
    _normalizes_gains = True

    @property
    def estimators_(self) -> list[BaseCart]:
        """The trees as separate estimators, created on each access."""
        self._check_fitted()
        params = {name: value for name, value in self.get_params().items() if name not in _FOREST_PARAMETERS}
        return [as_estimator(tree, self, getattr(self, "classes_", None), **params) for tree in self._trees]

    def _check_params(self) -> None:
        super()._check_params()
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError("oob_score and max_samples need bootstrap=True: without it, every tree sees every row.")

    def _fit_trees(self, rows: Rows, targets: TreeTargets) -> list[Tree]:
        binned, size = bin_matrix(rows, self._n_threads), resolve_size(self.max_samples or 1.0, targets.n_rows)

        def fit_one(seed: int) -> BaggedFit[Tree]:
            weights = targets.weights
            if self.bootstrap:
                weights = bootstrap_counts(weights, size, np.random.default_rng(seed)).astype(float)
            tree = self._build_tree(binned, targets._replace(weights=weights), seed).tree
            n_bytes = _BYTES_PER_NODE * tree.node_count * self.n_estimators
            check_fits(n_bytes, "The forest", "Lower n_estimators, or raise min_samples_leaf.")
            return tree, weights, lambda oob_rows: PackedForest([tree]).predict_sum(rows, 1, oob_rows)

        return fit_bagged(self, fit_one, targets, self._n_threads)

    def _state(self) -> dict[str, Any]:
        return super()._state() | oob_state(self)

    def _restore(self, state: State) -> None:
        super()._restore(state)
        restore_oob(self, state)


class RandomForestClassifier(_Forest, CartClassifier):
    """The mean of many trees' probabilities. `oob_score=True` scores each row by the trees that did not sample it.

    >>> X, y = [[x] for x in (1, 2, 3, 4, 11, 12, 13, 14)], ["low"] * 4 + ["high"] * 4
    >>> forest = RandomForestClassifier(oob_score=True).fit(X, y)
    >>> forest.predict([[0], [20]]).tolist(), forest.oob_score_
    (['low', 'high'], 1.0)
    """

    max_features: float | str | None = parameter("sqrt", MAX_FEATURES)


class RandomForestRegressor(_Forest, CartRegressor):
    """The mean of many regression trees. By default, each split may use any feature.

    >>> X = np.arange(100).reshape(-1, 1)
    >>> RandomForestRegressor().fit(X, 2 * X[:, 0]).predict([[50]]).round(-1).tolist()
    [100.0]
    """

    max_features: float | str | None = parameter(1.0, MAX_FEATURES)
