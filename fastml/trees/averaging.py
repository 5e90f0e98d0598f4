"""Models that average exact trees: a lone tree, and a forest."""

import math
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.estimator import Classifier, Regressor
from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, NONE, one_of, parameter, up_to, whole
from fastml.core.rows import Rows
from fastml.trees.base import FRACTION, TreeModel, TreeTargets, class_targets, regression_targets, sample_size
from fastml.trees.builder import GrownTree, grow
from fastml.trees.criteria import ENTROPY, GINI, SQUARED_ERROR, new_tally
from fastml.trees.exact import exact_search
from fastml.trees.slots import SlotTable
from fastml.trees.tree import Tree

MAX_FEATURES = NONE | one_of("sqrt", "log2") | whole(1) | FRACTION


class TreeAverage(TreeModel):
    max_features: float | str | None = parameter(None, MAX_FEATURES)
    min_weight_fraction_leaf: float = parameter(0.0, up_to(0.5))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the model anew. A dense X may have missing cells, as NaN."""
        rows = self._training_rows(X)
        targets = self._targets(y, sample_weight, rows.n_rows)
        return self._keep(self._fit_trees(rows, targets), targets.classes, rows.n_columns, column_names(X))

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> TreeTargets:
        raise NotImplementedError

    def _criterion(self) -> int:
        return SQUARED_ERROR

    def _fit_trees(self, rows: Rows, targets: TreeTargets) -> list[Tree]:
        raise NotImplementedError

    def _keep(self, trees: list[Tree], classes: Array | None, width: int, names: Array | None) -> Self:
        self._keep_trees(trees, width, names)
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def _grow(self, table: SlotTable, targets: TreeTargets, seed: int) -> GrownTree:
        """One tree on the rows that have weight."""
        weights, total = targets.weights, targets.weights.sum()
        tally = new_tally(self._criterion(), targets.values, weights, targets.n_outputs)
        search = exact_search(table, tally, self._n_drawn(len(table.features)), seed)
        limits = self._limits(targets.n_rows, total, self.min_weight_fraction_leaf * total)
        grown = grow(table, np.flatnonzero(weights > 0), search, limits)
        return grown if targets.classes is None else grown._replace(tree=_with_class_shares(grown, targets))

    def _n_drawn(self, n_columns: int) -> int:
        """Columns of zeros do not count, so a wider table of hashes changes nothing."""
        wanted = self.max_features
        if isinstance(wanted, str):
            count = math.isqrt(n_columns) if wanted == "sqrt" else n_columns.bit_length() - 1
        else:
            count = n_columns if wanted is None else sample_size(wanted, n_columns)
        return min(max(count, 1), n_columns)

    def _means(self, X: Any) -> Array:
        sums = self._sums(X)
        sums /= len(self._trees)
        return sums


def _with_class_shares(grown: GrownTree, targets: TreeTargets) -> Tree:
    tree, n_classes = grown.tree, targets.n_outputs
    shares, codes, counts = (
        np.empty(len(grown.members)),
        np.empty(len(grown.members), np.int32),
        np.zeros_like(grown.starts),
    )
    _share_leaves(grown, targets.values, targets.weights, np.zeros(n_classes), shares, codes, counts)
    return tree.holding(shares[: counts[-1]].copy(), codes[: counts[-1]], n_classes, np.diff(counts))


@kernel
def _share_leaves(
    grown: GrownTree, targets: Array, weights: Array, totals: Array, shares: Array, codes: Array, ends: Array
) -> None:
    """List each leaf's classes with their shares of its weight."""
    for leaf in range(len(ends) - 1):
        start, stop, weight = ends[leaf], ends[leaf], 0.0
        for row in grown.members[grown.starts[leaf] : grown.starts[leaf + 1]]:
            if not totals[targets[row]]:
                codes[stop], stop = targets[row], stop + 1
            totals[targets[row]] += weights[row]
            weight += weights[row]
        for place in range(start, stop):
            shares[place], totals[codes[place]] = totals[codes[place]] / weight, 0.0
        ends[leaf + 1] = stop


class AverageClassifier(TreeAverage, Classifier):
    criterion: str = parameter("gini", one_of("gini", "entropy", "log_loss"))
    class_weight: Any = parameter(None, CLASS_WEIGHT)

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the weight in the row's leaf, averaged over the trees, in the order of `classes_`."""
        return self._means(X)

    def predict(self, X: Any) -> Array:
        """The most probable class, the first of equals."""
        winners = self._means(X).argmax(axis=1)
        return self.classes_[winners]

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> TreeTargets:
        return class_targets(y, sample_weight, n_rows, self.class_weight)

    def _criterion(self) -> int:
        return GINI if self.criterion == "gini" else ENTROPY

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_}

    def _restore(self, state: State) -> None:
        self.classes_ = state.array("classes", (None,))
        self.n_classes_ = len(self.classes_)
        self._restore_trees(state, self.n_classes_)


class AverageRegressor(TreeAverage, Regressor):
    criterion: str = parameter("squared_error", one_of("squared_error"))

    def predict(self, X: Any) -> Array:
        """The weighted mean target in the row's leaf, averaged over the trees."""
        return self._means(X)[:, 0]

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> TreeTargets:
        return regression_targets(y, sample_weight, n_rows)

    def _restore(self, state: State) -> None:
        self._restore_trees(state, 1)
