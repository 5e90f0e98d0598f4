"""Awkward tables, and what a tree should make of them, by brute force."""

import numpy as np

from fastml.trees.tree import LEAF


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


def rows_by_node(tree, X, members):
    held = {0: members}
    for node in np.flatnonzero(tree.children_right != LEAF):
        is_left = goes_left(tree, node, X[held[node]])
        held[node + 1], held[tree.children_right[node]] = held[node][is_left], held[node][~is_left]
    return [held[node] for node in range(tree.node_count)]


def leaves(tree, X):
    found = np.empty(len(X), int)
    for node, members in enumerate(rows_by_node(tree, X, np.arange(len(X)))):
        found[members] = node  # Children come later.
    return found


def cost(criterion, y, weights):
    """The impurity times the weight."""
    if criterion == "squared_error":
        return weights @ (y - weights @ y / weights.sum()) ** 2
    totals = np.bincount(y, weights)
    shares = totals[totals > 0] / totals.sum()
    return totals.sum() * (1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares))


def best_gain(X, members, cost_of, least_rows=1):
    """Over every way to cut one column, or None if there is none. `cost_of` takes rows."""
    gains = []
    for values in X[members].T:
        is_missing = np.isnan(values)
        for limit in np.unique(values[~is_missing]):
            for is_left in [values <= limit] + [(values <= limit) | is_missing] * bool(is_missing.any()):
                if min(is_left.sum(), (~is_left).sum()) >= least_rows:
                    gains.append(cost_of(members) - cost_of(members[is_left]) - cost_of(members[~is_left]))
    return max(gains, default=None)


def assert_splits_are_the_best(tree, X, members, cost_of, least_rows=1):
    """Returns the rows of each node."""
    held = rows_by_node(tree, X, members)
    assert list(map(len, held)) == tree.n_node_samples.tolist()
    for node in np.flatnonzero(~tree.is_leaf):
        made = cost_of(held[node]) - cost_of(held[node + 1]) - cost_of(held[tree.children_right[node]])
        best = best_gain(X, held[node], cost_of, least_rows)
        np.testing.assert_allclose([made, tree.gain[node]], best, atol=1e-8)
    return held
