"""A trained tree as flat arrays.

A node's weights lie in a power of two of buckets, by the low bits of their columns. One weight takes 32 bits: the rest
of its column, then 6 for its child and 8 for its code. So a look-up costs two cache misses, and loading builds nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.labels import entry_rows
from fastml.runtime.arrays import Array, aligned_zeros, offsets_of, read_only
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.simd import prefetch, range_mask, trailing_zeros
from fastml.runtime.threads import parallel_map
from fastml.solvers.label_tree.clustering import MAX_CHILDREN, Node
from fastml.solvers.label_tree.weights import LEVELS, NodeWeights

_CHILD_SHIFT, _COLUMN_SHIFT, _COLUMN_BITS = uint32(8), uint32(14), 18
_WEIGHTS_IN_A_BUCKET = 8  # At most, on average.
_LANES = uint64(16)  # So many weights are compared at once, and so many zeros follow the last.
BYTES_FOR_A_WEIGHT = 5  # At most, with its share of the buckets.


class PackedTree(NamedTuple):
    """Node 0 is the root. Each array of starts has one more item than there are nodes, or buckets."""

    child_starts: Array  # uint64
    children: Array  # int32: a label's code, or minus a later node's number.
    intercepts: Array  # float32, one for each child.
    bucket_starts: Array  # uint64
    weight_starts: Array  # uint32, by bucket.
    weights: Array  # uint32

    @classmethod
    def of(cls, root: Node, trained: list[NodeWeights], columns: Array, n_columns: int, n_threads: int) -> "PackedTree":
        """`trained` is in preorder. Its column j becomes `columns[j]`."""
        nodes, sizes = list(root.preorder()), [len(node.codes) for node in trained]
        numbers = {id(node): number for number, node in enumerate(nodes)}
        children = [[-numbers[id(child)] for child in node.children] or node.labels for node in nodes]
        bucket_starts = offsets_of(np.array([n_buckets(size, n_columns) for size in sizes]))
        weight_starts, firsts = aligned_zeros((int(bucket_starts[-1]) + 1,), uint32), offsets_of(np.array(sizes))
        weights = aligned_zeros((sum(sizes) + int(_LANES),), uint32)

        def pack(number: int) -> None:
            ends = weight_starts[bucket_starts[number] + 1 : bucket_starts[number + 1] + 1]
            _pack(trained[number], columns, firsts[number], ends, weights)

        parallel_map(pack, range(len(trained)), n_threads)
        edges = offsets_of(np.array(list(map(len, children)))), np.concatenate(children).astype(np.int32)
        return cls(*edges, np.concatenate([node.intercepts for node in trained]), bucket_starts, weight_starts, weights)

    @property
    def n_labels(self) -> int:
        return len(self.children) - (len(self.child_starts) - 2)  # Every node but the root is a child.

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in self)

    def path_weights(self, label: int, columns: Array) -> Array:
        """For each of `columns`, the sum of its weights along the path to a label."""
        total, item = np.zeros(len(columns), np.float32), label
        while True:
            edge = int((self.children == item).argmax())
            node = int(self.child_starts.searchsorted(uint64(edge), "right")) - 1
            margins = np.zeros((len(columns), MAX_CHILDREN), np.float32)
            _add_weights(self, node, read_only(columns), read_only(np.ones(1, np.float32)), margins)
            total += margins[:, edge - int(self.child_starts[node])]
            if not (item := -node):
                return total

    def check(self, n_labels: int, n_columns: int) -> None:
        """Raise unless it is one tree with each label once, in which no index leaves its array."""
        n_nodes, children = len(self.child_starts) - 1, self.children
        if not (
            len(self.bucket_starts) == n_nodes + 1 > 1
            and len(children) == len(self.intercepts) == n_labels + n_nodes - 1
            and _are_starts(self.child_starts, len(children))
            and _are_starts(self.bucket_starts, len(self.weight_starts) - 1)
            and _are_starts(self.weight_starts, len(self.weights) - int(_LANES))
        ):
            raise ValueError("the arrays of the label tree do not agree")
        sizes, buckets = (np.diff(starts).astype(np.int64) for starts in (self.child_starts, self.bucket_starts))
        if not (
            1 <= sizes.min() <= sizes.max() <= MAX_CHILDREN
            and buckets.min() >= n_buckets(0, n_columns)
            and not (buckets & buckets - 1).any()
            and np.array_equal(np.sort(children), np.arange(1 - n_nodes, n_labels))
            and (-children > entry_rows(self.child_starts))[children < 0].all()
        ):
            raise ValueError("the label tree is no tree over the labels")


def _are_starts(starts: Array, end: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == end and (starts[:-1] <= starts[1:]).all())


def n_buckets(n_weights: int, n_columns: int) -> int:
    return 1 << max(n_weights // _WEIGHTS_IN_A_BUCKET, (n_columns - 1) >> _COLUMN_BITS).bit_length()


@kernel
def _pack(node: NodeWeights, columns: Array, first: uint64, ends: Array, out: Array) -> None:
    """A counting sort into `out[first:]`. It fills `ends`, which are zeros, with the ends of the buckets."""
    mask, shift = uint32(len(ends) - 1), uint32(trailing_zeros(uint64(len(ends))))
    for j in node.columns:
        ends[columns[j] & mask] += 1
    for bucket in range(len(ends)):
        ends[bucket], first = first, uint64(first + ends[bucket])
    for p in range(uint64(len(node.columns))):
        column = columns[node.columns[p]]
        out[ends[column & mask]] = column >> shift << _COLUMN_SHIFT | node.children[p] << _CHILD_SHIFT | node.codes[p]
        ends[column & mask] += 1


@kernel
def _add_weights(tree: PackedTree, node: int, columns: Array, one: Array, out: Array) -> None:
    for p in range(len(columns)):
        add_margins(tree, node, columns[p : p + 1], one, out[p])


@inlined
def add_margins(tree: PackedTree, node: int, columns: Array, values: Array, margins: Array) -> None:
    """Add one row's products with the node's weights to `margins`, which has `MAX_CHILDREN` items."""
    first = tree.bucket_starts[node]
    mask = tree.bucket_starts[node + 1] - first - ONE
    shift = uint64(trailing_zeros(mask + ONE))
    for column in columns:
        prefetch(tree.weight_starts, first + (column & mask))
    for column in columns:
        start = uint64(tree.weight_starts[first + (column & mask)])
        prefetch(tree.weights, start)
        prefetch(tree.weights, start + _LANES - ONE)  # The lanes span two cache lines.
    for p in range(uint64(len(columns))):
        bucket, lowest = first + (columns[p] & mask), columns[p] >> shift << _COLUMN_SHIFT
        stop = uint64(tree.weight_starts[bucket + ONE])
        for q in range(uint64(tree.weight_starts[bucket]), stop, _LANES):
            found = range_mask(tree.weights, q, lowest, ONE << _COLUMN_SHIFT)
            found &= (ONE << min(stop - uint64(q), _LANES)) - ONE
            while found:
                weight, found = tree.weights[uint64(q) + uint64(trailing_zeros(found))], found & (found - ONE)
                margins[weight >> _CHILD_SHIFT & uint32(MAX_CHILDREN - 1)] += values[p] * LEVELS[weight & uint32(255)]
