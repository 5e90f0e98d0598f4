"""Training a node's SVMs, one for each child, by dual coordinate descent.

Intercepts stay near -1, so a child is rejected unless a row's features speak for it. That makes the margins of
different nodes comparable, though each node has seen only its own rows.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.losses import SquaredHinge
from fastml.core.rows import Csr, take_spans
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, kernel
from fastml.runtime.simd import trailing_zeros
from fastml.solvers.dual import DualSolver
from fastml.solvers.label_tree.clustering import Node
from fastml.solvers.label_tree.compact_rows import CompactRows
from fastml.solvers.label_tree.weights import NodeWeights
from fastml.solvers.output_targets import MultilabelOutputs

# These were chosen on validation splits of tibsid and of a product catalogue. An intercept that starts at 0 and is free
# lost 2 to 5 points. Pruning at 0.05 gained half a point on tibsid for twice the size, and lost on the catalogue.
_INITIAL_INTERCEPT, _INTERCEPT_SCALING, _MIN_WEIGHT, _LEAF_C_FACTOR = -1.0, 0.1, 0.1, 3
_MIN_WIDTH = 16  # Narrower tiles would each compile the kernels again.


class NodeParams(NamedTuple):
    C: float
    leaf_epochs: int
    inner_epochs: int
    centroid_weight: float  # A label's weights get this multiple of the mean of its rows, which helps rare labels.


class NodeRows(NamedTuple):
    """Rows with their labels, each as its position among the node's labels. Others lie outside that range."""

    compact: CompactRows
    offsets: Array
    positions: Array
    costs: Array
    norms: Array  # Squared.

    def take(self, members: Array, first: int) -> "NodeRows":
        """For the child whose labels start at the position `first`."""
        offsets, positions = take_spans(self.offsets, members, self.positions)
        return NodeRows(
            self.compact.take(members), offsets, positions - first, self.costs[members], self.norms[members]
        )

    def child_bits(self, node: Node) -> Array:
        """For each row, bit k says whether it has a label below child k."""
        bits, sizes = np.zeros(len(self.costs), np.int64), node.sizes
        _set_child_bits(self.offsets, self.positions, np.arange(len(sizes)).repeat(sizes), bits)
        return bits


class DenseWeights(NamedTuple):
    """A node's weights while it trains."""

    values: Array  # Columns by children, padded.
    intercepts: Array

    def pruned(self, columns: Array) -> NodeWeights:
        return NodeWeights.of(self.values, self.intercepts, columns, _MIN_WEIGHT)


def train_node(
    node: Node, rows: NodeRows, params: NodeParams, rng: np.random.Generator, start: DenseWeights | None = None
) -> DenseWeights:
    """With `start`, the weights of other rows, this is a step of block coordinate descent. It adds no centroids."""
    csr, bits, n_children = rows.compact.rows, rows.child_bits(node), len(node.sizes)
    outputs = MultilabelOutputs(bits, rows.costs * (params.C * (1 if node.children else _LEAF_C_FACTOR)), n_children)
    padded = outputs._replace(n_outputs=max(n_children, _MIN_WIDTH))
    solver = DualSolver(csr, padded, SquaredHinge(), _INTERCEPT_SCALING**2)
    solver.outputs, solver.intercepts[:] = outputs, _INITIAL_INTERCEPT
    if start:
        solver.tile.values[:], solver.intercepts[:] = start
    if csr.n_rows:  # A fold may lack all rows of a node.
        n_epochs = params.inner_epochs if node.children else params.leaf_epochs
        order = rng.permuted(np.tile(np.arange(csr.n_rows), (n_epochs, 1)), axis=1)
        solver.epoch(csr, rows.norms, order.ravel())
    if not (node.children or start):
        _add_centroids(csr, outputs, params.centroid_weight, np.zeros(n_children), solver.tile.values)
    return DenseWeights(solver.tile.values, solver.intercepts[:n_children])


@kernel
def _add_centroids(rows: Csr, outputs: MultilabelOutputs, weight: float, totals: Array, values: Array) -> None:
    """`totals` are zeros, one for each child."""
    for is_adding in False, True:
        for i in range(rows.n_rows):
            bits = uint64(outputs.bits[i]) if outputs.costs[i] > 0 else uint64(0)
            while bits:
                k, bits = trailing_zeros(bits), bits & (bits - ONE)
                if not is_adding:
                    totals[k] += outputs.costs[i]
                    continue
                share = np.float32(weight * outputs.costs[i] / totals[k])
                for p in range(rows.indptr[i], rows.indptr[i + 1]):
                    values[rows.indices[p], k] += share * rows.data[p]


def train_subtree(node: Node, rows: NodeRows, params: NodeParams, rng: np.random.Generator) -> list[NodeWeights]:
    """The weights of all its nodes, in preorder."""
    trained = [train_node(node, rows, params, rng).pruned(rows.compact.columns)]
    if not node.children:
        return trained
    bits, first = rows.child_bits(node), 0
    for k, child in enumerate(node.children):
        trained += train_subtree(child, rows.take(np.flatnonzero(bits >> k & 1), first), params, rng)
        first += len(child.labels)
    return trained


@kernel
def _set_child_bits(offsets: Array, positions: Array, children: Array, out: Array) -> None:
    for i in range(len(out)):
        for p in range(offsets[i], offsets[i + 1]):
            if 0 <= positions[p] < len(children):
                out[i] |= 1 << children[positions[p]]
