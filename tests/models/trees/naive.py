"""Awkward test data, and brute-force references for trees."""

import numpy as np

from fastml.models.trees.tree import LEAF


def awkward_table(seed, n_rows=120, n_columns=8, missing=0.1):
    """Columns of every density and sign, with ties, and missing values in some."""
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.normal(size=n_columns), size=(n_rows, n_columns))
    X[:, ::2] = X[:, ::2].round()
    X *= rng.random(X.shape) < rng.choice([0.05, 0.2, 0.6, 1], n_columns)
    X[rng.random(X.shape) < missing * (np.arange(n_columns) % 3 == 0)] = np.nan
    return X, np.nan_to_num(X, nan=1.5) @ rng.normal(size=n_columns) + rng.normal(size=n_rows)


def goes_left(tree, node, X):
    values = X[:, tree.feature[node]].astype(float)
    return np.where(np.isnan(values), tree.missing_go_to_left[node], values <= tree.threshold[node])


def rows_by_node(tree, X, samples):
    node_rows = {0: samples}
    for node in np.flatnonzero(tree.children_right != LEAF):
        is_left = goes_left(tree, node, X[node_rows[node]])
        node_rows[node + 1], node_rows[tree.children_right[node]] = node_rows[node][is_left], node_rows[node][~is_left]
    return [node_rows[node] for node in range(tree.node_count)]


def apply(tree, X):
    found = np.empty(len(X), int)
    for node, samples in enumerate(rows_by_node(tree, X, np.arange(len(X)))):
        found[samples] = node  # Children come later.
    return found


def cost(criterion, y, weights):
    """The impurity times the weight."""
    if criterion == "squared_error":
        return weights @ (y - weights @ y / weights.sum()) ** 2
    totals = np.bincount(y, weights)
    proportions = totals[totals > 0] / totals.sum()
    return totals.sum() * (
        1 - proportions @ proportions if criterion == "gini" else -proportions @ np.log2(proportions)
    )


def best_gain(X, samples, cost_of, min_leaf=1):
    """The best gain of any split, or None if there is no valid one. `cost_of` takes rows."""
    gains = []
    for values in X[samples].T:
        is_missing = np.isnan(values)
        for limit in np.unique(values[~is_missing]):
            for is_left in [values <= limit] + [(values <= limit) | is_missing] * bool(is_missing.any()):
                if min(is_left.sum(), (~is_left).sum()) >= min_leaf:
                    gains.append(cost_of(samples) - cost_of(samples[is_left]) - cost_of(samples[~is_left]))
    return max(gains, default=None)


def assert_splits_are_the_best(tree, X, samples, cost_of, min_leaf=1):
    """Returns the rows of each node."""
    node_rows = rows_by_node(tree, X, samples)
    assert list(map(len, node_rows)) == tree.n_node_samples.tolist()
    for node in np.flatnonzero(~tree.is_leaf):
        made = cost_of(node_rows[node]) - cost_of(node_rows[node + 1]) - cost_of(node_rows[tree.children_right[node]])
        best = best_gain(X, node_rows[node], cost_of, min_leaf)
        np.testing.assert_allclose([made, tree.gain[node]], best, atol=1e-8)
    return node_rows
