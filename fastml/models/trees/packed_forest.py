"""Prediction from any number of trees, packed into flat arrays. A sparse row costs its non-zeros plus its paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import Csr, Dense, Rows
from fastml.models.trees.radix_sort import signed
from fastml.models.trees.tree import LEAF, Tree
from fastml.runtime.arrays import Array, check_fits, offsets_of, read_only
from fastml.runtime.jit import GOLDEN_RATIO, HIGH_SHIFT, ONE, inlined, kernel
from fastml.runtime.threads import check_cancelled, parallel_map

# `right` is the offset to the right child. `test` is twice the feature's index in `used`, plus 1 if missing values
# go left. In a leaf both are 0 and the threshold is NaN, so that no row goes left.
_PACKED_NODE = np.dtype([("threshold", float), ("test", uint32), ("right", uint32)], align=True)
_PATHS_PER_BLOCK, _MAX_BLOCK_ROWS = 2**17, 2**12
_MAX_NODES = 2**32 - 1
_MAX_DIRECT_FEATURE = 2**17  # Up to here a direct lookup table is used, three times as fast as hashing.


class ForestArrays(NamedTuple):
    nodes: Array  # _PACKED_NODE
    roots: Array
    used: Array  # The features that any tree tests, sorted, and then a sentinel.
    lookup: Array  # A direct or hashed table from feature to index in `used`. Empty cells point to the sentinel.
    starts: Array  # Node i has the (output, value) pairs from starts[i] to starts[i + 1].
    leaf_outputs: Array
    leaf_values: Array


class PackedForest:
    """It copies the trees' arrays, so that editing `tree_` cannot make a kernel read out of bounds."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        def joined(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        roots = offsets_of(np.array([tree.node_count for tree in trees]))
        if roots[-1] > _MAX_NODES:
            raise ValueError(f"A model may have {_MAX_NODES:,} nodes at most. Grow fewer or smaller trees.")
        tested = joined("feature").view(uint32)
        tested.sort()  # As unsigned, the leaves' UNDEFINED sorts last and becomes the sentinel.
        used, nodes = tested[np.append(tested[1:] != tested[:-1], True)], np.empty(int(roots[-1]), _PACKED_NODE)
        n_cells, highest = 2 ** (4 * len(used) + 1024).bit_length(), int(used[:-1].max(initial=0))
        lookup = np.full(max(n_cells, highest + 2) if highest < _MAX_DIRECT_FEATURE else n_cells, len(used) - 1, uint32)
        _fill_lookup(used, lookup)
        for tree, root in zip(trees, roots, strict=False):
            _pack(tree, used, lookup, nodes[root:])
        leaves = offsets_of(joined("n_leaf_values")), joined("leaf_outputs").astype(uint32), joined("leaf_values")
        self._arrays, self.n_outputs = (nodes, roots[:-1], used, lookup, *leaves), trees[0].n_outputs

    def apply(self, rows: Rows, n_threads: int) -> Array:
        """The leaf that each row reaches in each tree."""
        trees = self._read_only()
        check_fits(8 * rows.n_rows * len(trees.roots), "The leaves of X", "Pass fewer rows at a time.")
        found = np.empty((rows.n_rows, len(trees.roots)), np.intp)

        def store(block: slice, leaves: Array) -> None:
            found[block] = (leaves - trees.roots[:, None]).T

        _traverse(trees, rows, np.arange(rows.n_rows), n_threads, store)
        return found

    def predict_sum(self, rows: Rows, n_threads: int, samples: Array | None = None) -> Array:
        """The sum of the trees' leaf values for each row, or only for the rows `samples`."""
        trees, samples = self._read_only(), np.arange(rows.n_rows) if samples is None else samples
        check_fits(8 * len(samples) * self.n_outputs, "The scores of X", "Pass fewer rows at a time.")
        sums = np.zeros((len(samples), self.n_outputs))
        _traverse(trees, rows, samples, n_threads, lambda block, leaves: _add_leaf_values(trees, leaves, sums[block]))
        return sums

    def _read_only(self) -> ForestArrays:
        return ForestArrays(*map(read_only, self._arrays))  # Copying and pickling lose the flag.


def _traverse(trees: ForestArrays, rows: Rows, samples: Array, n_threads: int, consume: Callable[..., None]) -> None:
    """Call `consume(block, leaves)` for each slice of `samples`. `leaves` has the shape (trees, rows)."""
    size = min(_MAX_BLOCK_ROWS, _PATHS_PER_BLOCK // len(trees.roots) + 1)
    starts = range(0, len(samples), size)

    def traverse_blocks(part: int) -> None:
        values = np.zeros(len(trees.used))
        for start in starts[part::n_threads]:
            check_cancelled()
            block = samples[start : start + size].astype(uint64)
            leaves = np.empty((len(trees.roots), len(block)), uint32)
            if isinstance(rows, Dense):
                _traverse_dense(trees, rows, block, leaves)
            else:
                _traverse_csr(trees, rows, block, values, np.empty(len(values) + 1, uint32), leaves)
            consume(slice(start, start + size), leaves)

    parallel_map(traverse_blocks, range(min(n_threads, len(starts))), n_threads)


@inlined
def _is_direct(used: Array, lookup: Array) -> bool:
    """Whether `lookup` has a cell for every feature up to the highest in use, and one for all others."""
    return len(used) == 1 or used[-2] < len(lookup) - 1


@inlined
def _probe(used: Array, lookup: Array, is_direct: bool, feature: uint32) -> uint64:
    """The feature's cell in `lookup`, or the empty cell where it would go."""
    mask, unused = uint64(len(lookup) - 1), uint32(len(used) - 1)
    if is_direct:
        return min(uint64(feature), mask)
    cell = uint64(feature) * GOLDEN_RATIO >> HIGH_SHIFT & mask
    while (lookup[cell] != unused) & (used[lookup[cell]] != feature):
        cell = cell + ONE & mask
    return cell


@kernel
def _fill_lookup(used: Array, lookup: Array) -> None:
    is_direct = _is_direct(used, lookup)
    for index in range(len(used) - 1):
        lookup[_probe(used, lookup, is_direct, used[index])] = index


@kernel
def _pack(tree: Tree, used: Array, lookup: Array, nodes: Array) -> None:
    is_direct = _is_direct(used, lookup)
    for node, right in enumerate(tree.children_right):
        index, packed = signed(lookup[_probe(used, lookup, is_direct, uint32(tree.feature[node]))]), nodes[node]
        packed.threshold = np.nan if right == LEAF else tree.threshold[node]
        packed.test = (2 * index + tree.missing_go_to_left[node]) * (right != LEAF)
        packed.right = max(right - node, 0)


@kernel
def _traverse_csr(trees: ForestArrays, rows: Csr, samples: Array, values: Array, written: Array, leaves: Array) -> None:
    """Each row is scattered into `values` once for all trees. `values` is zero before and after."""
    nodes, unused, is_direct = trees.nodes, uint32(len(values) - 1), _is_direct(trees.used, trees.lookup)
    for i, row in enumerate(samples):
        n_written = uint64(0)
        for p in range(rows.indptr[row], rows.indptr[row + ONE]):
            index = trees.lookup[_probe(trees.used, trees.lookup, is_direct, rows.indices[p])]
            values[index], written[n_written] = rows.data[p], index
            n_written += uint64(index != unused)
        for tree, node in enumerate(trees.roots):
            while nodes[node].right:
                # Zeros nearly always go left. A loop of its own makes that branch predictable.
                while values[nodes[node].test >> ONE] <= nodes[node].threshold:
                    node += ONE
                node += nodes[node].right
            leaves[tree, i] = node
        for index in written[:n_written]:
            values[index] = 0.0


@kernel
def _traverse_dense(trees: ForestArrays, rows: Dense, samples: Array, leaves: Array) -> None:
    """Tree by tree, so that each stays in cache."""
    for tree, root in enumerate(trees.roots):
        for i, row in enumerate(samples):
            node, start = root, row * uint64(rows.n_columns)
            while trees.nodes[node].right:
                packed = trees.nodes[node]
                value = rows.data[start + trees.used[packed.test >> ONE]]
                if value <= packed.threshold or (np.isnan(value) and packed.test & ONE):
                    node += ONE
                else:
                    node += packed.right
            leaves[tree, i] = node


@kernel
def _add_leaf_values(trees: ForestArrays, leaves: Array, sums: Array) -> None:
    for tree_leaves in leaves:
        for i in range(uint64(len(tree_leaves))):
            for p in range(trees.starts[tree_leaves[i]], trees.starts[tree_leaves[i] + ONE]):
                sums[i, trees.leaf_outputs[p]] += trees.leaf_values[p]
