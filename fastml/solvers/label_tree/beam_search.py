"""A row's best labels in a tree, by beam search.

A path costs the squared hinge loss of each step, where those to inner nodes count less. A label's margin is 1 less the
root of its cost, plus what its own SVM's margin has above 1. After a perfect path, it is that SVM's margin.
"""

import math

import numpy as np
from numpy import float32

from fastml.core.rows import Csr
from fastml.linalg.top_k import heap_replace
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.solvers.label_tree.clustering import MAX_CHILDREN
from fastml.solvers.label_tree.packed_tree import PackedTree, add_margins

SHORTLIST = np.dtype([("code", np.int32), ("margin", np.float64)])
MAX_LISTED = 100
MIN_MARGIN = -3.0  # That of a label which the search has not reached.
# On validation splits of tibsid and of a product catalogue, a beam of 20 or 30 gained at most 0.2 points at the top. A
# weight of 1 for inner nodes lost up to 3 points, and 0.2 to 0.4 were equal.
_BEAM_WIDTH, _INNER_WEIGHT = 10, 0.3


def shortlists(tree: PackedTree, rows: Csr, n_listed: int) -> Array:
    """A table of `SHORTLIST` with distinct labels in each row, by falling margin and then by code."""
    costs, codes = np.full((rows.n_rows, n_listed), -MIN_MARGIN), np.full((rows.n_rows, n_listed), -1, np.int32)
    beams = np.empty((2, _BEAM_WIDTH)), np.empty((2, _BEAM_WIDTH), np.int32)
    _search(tree, rows, *beams, np.empty(MAX_CHILDREN, float32), costs, codes)
    table = np.empty(codes.shape, SHORTLIST)
    table["code"], table["margin"] = with_fillers(codes), -costs
    return table


def with_fillers(codes: Array) -> Array:
    """Replace each -1, which must end its row, by the lowest code that the row lacks."""
    if not (is_missing := codes < 0).any():
        return codes
    width = codes.shape[1]
    is_listed = np.zeros((len(codes), width + 1), bool)
    np.put_along_axis(is_listed, np.minimum(codes, width), True, axis=1)
    unlisted = np.argsort(is_listed[:, :width], axis=1, kind="stable")
    return np.where(is_missing, np.take_along_axis(unlisted, is_missing.cumsum(axis=1) - 1, axis=1), codes)


@kernel
def _search(
    tree: PackedTree, rows: Csr, paths: Array, nodes: Array, margins: Array, costs: Array, codes: Array
) -> None:
    """`paths` and `nodes` are heaps of this level's beam and the next. `costs` are negated margins."""
    for i in range(rows.n_rows):
        entries, now, has_nodes = slice(rows.indptr[i], rows.indptr[i + 1]), 0, True
        paths[now, :] = np.inf
        paths[now, 0] = nodes[now, 0] = 0
        while has_nodes:
            paths[1 - now, :], nodes[1 - now, :], has_nodes = np.inf, 0, False
            for b in range(paths.shape[1]):
                if paths[now, b] < np.inf:
                    margins[:] = 0
                    add_margins(tree, nodes[now, b], rows.indices[entries], rows.data[entries], margins)
                    heaps = paths[1 - now], nodes[1 - now], costs[i], codes[i]
                    has_nodes |= _push_children(tree, nodes[now, b], paths[now, b], margins, heaps)
            now = 1 - now
        for last in range(costs.shape[1] - 1, 0, -1):  # Heapsort.
            worst = costs[i, 0], codes[i, 0]
            heap_replace(costs[i, :last], codes[i, :last], costs[i, last], codes[i, last], False)
            costs[i, last], codes[i, last] = worst


@inlined
def _push_children(tree: PackedTree, node: int, path: float, margins: Array, heaps: tuple[Array, ...]) -> bool:
    """Return whether a node has entered the next beam."""
    paths, nodes, costs, codes = heaps
    first, has_nodes = np.int64(tree.child_starts[node]), False
    for k in range(np.int64(tree.child_starts[node + 1]) - first):
        child, slack = tree.children[first + k], 1 - margins[k] - tree.intercepts[first + k]
        loss = max(slack, 0.0) ** 2
        cost = path + _INNER_WEIGHT * loss if child < 0 else math.sqrt(path + loss) + min(slack, 0.0) - 1
        if child >= 0 and cost < costs[0]:
            heap_replace(costs, codes, cost, child, False)
        if child < 0 and cost < paths[0]:
            heap_replace(paths, nodes, cost, -child, False)
            has_nodes = True
    return has_nodes
