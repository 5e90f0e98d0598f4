"""The arrays of a fitted tree, and their form in the model file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml.core.labels import entry_rows
from fastml.core.model_file import State
from fastml.runtime.arrays import Array, offsets_of

LEAF, UNDEFINED = -1, -2
# The model file's keys and dtypes, in the order of Tree's fields.
_NODE_ARRAYS: dict[str, Any] = {
    "children_right": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_go_to_left": np.bool_,
    "gain": np.float64,
    "n_node_samples": np.int32,
    "weighted_n_node_samples": np.float64,
    "n_amounts": np.int32,
}
_LEAF_ARRAYS = {"outputs": np.int32, "amounts": np.float64}


class Tree(NamedTuple):
    """Nodes in preorder, so that a left child follows its parent. A row goes left if X[feature] ≤ threshold.

    Leaf values are sparse: a leaf has `n_leaf_values` (output, value) pairs, such as its classes and their proportions.
    """

    children_right: Array  # In a leaf this is LEAF, and the feature and threshold are UNDEFINED.
    feature: Array
    threshold: Array
    missing_go_to_left: Array
    gain: Array  # The split's decrease in impurity × weight.
    n_node_samples: Array
    weighted_n_node_samples: Array
    n_leaf_values: Array
    leaf_outputs: Array
    leaf_values: Array
    n_outputs: int

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def is_leaf(self) -> Array:
        return self.children_right == LEAF

    @property
    def children_left(self) -> Array:
        return np.where(self.is_leaf, LEAF, np.arange(1, self.node_count + 1))

    @property
    def max_depth(self) -> int:
        depths = [0] * self.node_count
        for node, right in enumerate(self.children_right.tolist()):
            if right != LEAF:
                depths[node + 1] = depths[right] = depths[node] + 1
        return max(depths)

    @property
    def value(self) -> Array:
        """Of the shape (nodes, 1, outputs). An inner node has the weighted mean of its children."""
        values, weights = np.zeros((self.node_count, self.n_outputs)), self.weighted_n_node_samples
        nodes = np.repeat(np.arange(self.node_count), self.n_leaf_values)
        np.add.at(values, (nodes, self.leaf_outputs), self.leaf_values)
        for node in np.flatnonzero(~self.is_leaf)[::-1]:
            children = [node + 1, self.children_right[node]]
            values[node] = weights[children] @ values[children] / (weights[children].sum() or 1)
        return values[:, None]

    def with_leaf_values(self, values: Array, outputs: Array | int, n_outputs: int, counts: Array | int = 1) -> "Tree":
        """The same splits, with `counts` new (output, value) pairs in each leaf."""
        n_values = np.zeros(self.node_count, np.int32)
        n_values[self.is_leaf] = counts
        outputs = np.full(len(values), outputs, np.int32)
        return self._replace(n_leaf_values=n_values, leaf_outputs=outputs, leaf_values=values, n_outputs=n_outputs)

    def with_hard_votes(self, weight: float = 1.0) -> "Tree":
        """The same splits, where each leaf gives `weight` to its top output. Ties go to the first."""
        starts = offsets_of(self.n_leaf_values[self.is_leaf])
        greatest = np.lexsort((self.leaf_outputs, -self.leaf_values, entry_rows(starts)))[starts[:-1]]
        return self.with_leaf_values(np.full(self.n_leaves, weight), self.leaf_outputs[greatest], self.n_outputs)


def empty_tree(n_nodes: int) -> Tree:
    """Allocate a tree with one value in each leaf."""
    nodes = (np.zeros(n_nodes, kind) for kind in _NODE_ARRAYS.values())
    pairs = (np.zeros((n_nodes + 1) // 2, kind) for kind in _LEAF_ARRAYS.values())
    return Tree._make((*nodes, *pairs, 1))


def trees_to_state(trees: Sequence[Tree]) -> dict[str, Array]:
    """The trees' arrays, concatenated."""
    arrays = {key: np.concatenate([tree[i] for tree in trees]) for i, key in enumerate(_NODE_ARRAYS | _LEAF_ARRAYS)}
    return arrays | {"node_counts": np.array([tree.node_count for tree in trees], np.int32)}


def trees_from_state(saved: dict[str, Any], n_features: int, n_outputs: int) -> list[Tree]:
    """The inverse of `trees_to_state`. The file is untrusted, and the kernels do not check bounds."""
    state = State(saved)
    node_counts = state.array("node_counts", (None,), np.int32)
    if not len(node_counts) or node_counts.min() < 1:
        raise ValueError("a tree has no nodes")
    node_starts = offsets_of(node_counts)
    nodes = {name: state.array(name, (int(node_starts[-1]),), kind) for name, kind in _NODE_ARRAYS.items()}
    is_leaf = nodes["children_right"] == LEAF
    if (nodes["n_amounts"][is_leaf] < 1).any() or nodes["n_amounts"][~is_leaf].any():
        raise ValueError("a tree's values are not in its leaves")
    if (nodes["feature"][is_leaf] != UNDEFINED).any():
        raise ValueError("a leaf tests a feature")
    value_starts = offsets_of(nodes["n_amounts"])[node_starts]
    pairs = {name: state.array(name, (int(value_starts[-1]),), kind) for name, kind in _LEAF_ARRAYS.items()}
    features = nodes["feature"][~is_leaf]
    for name, indices, limit in ("feature", features, n_features), ("output", pairs["outputs"], n_outputs):
        if ((indices < 0) | (indices >= limit)).any():
            raise ValueError(f"a tree uses a {name} that the model lacks")

    trees = []
    for i in range(len(node_counts)):
        fields = [array[node_starts[i] : node_starts[i + 1]] for array in nodes.values()]
        fields += [array[value_starts[i] : value_starts[i + 1]] for array in pairs.values()]
        trees.append(Tree._make([*fields, n_outputs]))
        _check_links(trees[-1])
    return trees


def _check_links(tree: Tree) -> None:
    """If children follow their parents, and each node but the root has one parent, every path ends in a leaf."""
    parents = np.flatnonzero(~tree.is_leaf)
    rights = tree.children_right[parents]
    if ((rights <= parents + 1) | (rights >= tree.node_count)).any():
        raise ValueError("a tree points outside itself or in a circle")
    if (np.bincount(np.concatenate([[0], parents + 1, rights]), minlength=tree.node_count) != 1).any():
        raise ValueError("a tree has a node with no parent, or with several")
