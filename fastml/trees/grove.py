"""Prediction: any number of trees, packed for walking. A sparse row costs its non-zeros and its paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import GOLDEN_RATIO, HALF, ONE
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, check_fits, offsets_of, read_only
from fastml.core.rows import Csr, Dense, Rows
from fastml.core.threads import checkpoint, parallel_map
from fastml.trees.keys import signed
from fastml.trees.tree import LEAF, Tree

# `right` counts from the node itself. `test` is twice the feature's place among those in use, plus 1 if missing values
# go left. In a leaf both are 0, and the threshold is NaN, so that nothing goes left.
_STEP = np.dtype([("threshold", float), ("test", uint32), ("right", uint32)], align=True)
_WALKS_IN_A_BLOCK, _MOST_BLOCK_ROWS = 2**17, 2**12
_MOST_NODES = 2**32 - 1
_MOST_DIRECT = 2**17  # Features below this may have a cell each, which is three times as fast as hashing.


class PackedTrees(NamedTuple):
    steps: Array  # _STEP
    roots: Array
    used: Array  # The features that some tree tests, and then a number that is no feature.
    places: Array  # A table of places in `used`. Its free cells name the last.
    starts: Array  # Node i holds the pairs from starts[i] to starts[i + 1].
    outputs: Array
    amounts: Array


class Grove:
    """It has copies of the trees' arrays, so nothing done to those later can make a kernel stray."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        def joined(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        roots = offsets_of(np.array([tree.node_count for tree in trees]))
        if roots[-1] > _MOST_NODES:
            raise ValueError(f"A model may have {_MOST_NODES:,} nodes at most. Grow fewer or smaller trees.")
        tested = joined("feature").view(uint32)
        tested.sort()  # The leaves' mark comes last.
        used, steps = tested[np.append(tested[1:] != tested[:-1], True)], np.empty(int(roots[-1]), _STEP)
        n_cells, highest = 2 ** (4 * len(used) + 1024).bit_length(), int(used[:-1].max(initial=0))
        places = np.full(max(n_cells, highest + 2) if highest < _MOST_DIRECT else n_cells, len(used) - 1, uint32)
        _fill_places(used, places)
        for tree, root in zip(trees, roots, strict=False):
            _pack(tree, used, places, steps[root:])
        leaves = offsets_of(joined("n_amounts")), joined("outputs").astype(uint32), joined("amounts")
        self._arrays, self.n_outputs = (steps, roots[:-1], used, places, *leaves), trees[0].n_outputs

    def leaves(self, rows: Rows, n_threads: int) -> Array:
        """For each row and each tree, the node where the row ends."""
        trees = self._packed()
        check_fits(8 * rows.n_rows * len(trees.roots), "The leaves of X", "Pass fewer rows at a time.")
        found = np.empty((rows.n_rows, len(trees.roots)), np.intp)

        def keep(block: slice, leaves: Array) -> None:
            found[block] = (leaves - trees.roots[:, None]).T

        _walk(trees, rows, np.arange(rows.n_rows), n_threads, keep)
        return found

    def sums(self, rows: Rows, n_threads: int, members: Array | None = None) -> Array:
        """For each row, or each of some `members`, the sum over the trees of what its leaves hold."""
        trees, members = self._packed(), np.arange(rows.n_rows) if members is None else members
        check_fits(8 * len(members) * self.n_outputs, "The scores of X", "Pass fewer rows at a time.")
        sums = np.zeros((len(members), self.n_outputs))
        _walk(trees, rows, members, n_threads, lambda block, leaves: _add_amounts(trees, leaves, sums[block]))
        return sums

    def _packed(self) -> PackedTrees:
        return PackedTrees(*map(read_only, self._arrays))  # Here, because copying and pickling lose the flag.


def _walk(trees: PackedTrees, rows: Rows, members: Array, n_threads: int, use: Callable[[slice, Array], None]) -> None:
    """Call `use` with each block of the members and its leaves, which have the shape (trees, rows)."""
    size = min(_MOST_BLOCK_ROWS, _WALKS_IN_A_BLOCK // len(trees.roots) + 1)
    starts = range(0, len(members), size)

    def walk_blocks(part: int) -> None:
        values = np.zeros(len(trees.used))
        for start in starts[part::n_threads]:
            checkpoint()
            block = members[start : start + size].astype(uint64)
            leaves = np.empty((len(trees.roots), len(block)), uint32)
            if isinstance(rows, Dense):
                _walk_table(trees, rows, block, leaves)
            else:
                _walk_sparse(trees, rows, block, values, np.empty(len(values) + 1, uint32), leaves)
            use(slice(start, start + size), leaves)

    parallel_map(walk_blocks, range(min(n_threads, len(starts))), n_threads)


@inlined
def _is_direct(used: Array, places: Array) -> bool:
    """Whether the table has a cell for every feature up to the highest in use, and one for the rest."""
    return len(used) == 1 or used[-2] < len(places) - 1


@inlined
def _cell_of(used: Array, places: Array, is_direct: bool, feature: uint32) -> uint64:
    """The cell that has the feature, or the free one where it would go."""
    mask, nowhere = uint64(len(places) - 1), uint32(len(used) - 1)
    if is_direct:
        return min(uint64(feature), mask)
    cell = uint64(feature) * GOLDEN_RATIO >> HALF & mask
    while (places[cell] != nowhere) & (used[places[cell]] != feature):
        cell = cell + ONE & mask
    return cell


@kernel
def _fill_places(used: Array, places: Array) -> None:
    is_direct = _is_direct(used, places)
    for place in range(len(used) - 1):
        places[_cell_of(used, places, is_direct, used[place])] = place


@kernel
def _pack(tree: Tree, used: Array, places: Array, steps: Array) -> None:
    is_direct = _is_direct(used, places)
    for node, right in enumerate(tree.children_right):
        place, step = signed(places[_cell_of(used, places, is_direct, uint32(tree.feature[node]))]), steps[node]
        step.threshold = np.nan if right == LEAF else tree.threshold[node]
        step.test = (2 * place + tree.missing_go_to_left[node]) * (right != LEAF)
        step.right = max(right - node, 0)


@kernel
def _walk_sparse(trees: PackedTrees, rows: Csr, members: Array, values: Array, written: Array, leaves: Array) -> None:
    """Each row is spread out over `values`, which are zero before and after, once for all trees."""
    steps, nowhere, is_direct = trees.steps, uint32(len(values) - 1), _is_direct(trees.used, trees.places)
    for i, row in enumerate(members):
        n_written = uint64(0)
        for p in range(rows.indptr[row], rows.indptr[row + ONE]):
            place = trees.places[_cell_of(trees.used, trees.places, is_direct, rows.indices[p])]
            values[place], written[n_written] = rows.data[p], place
            n_written += uint64(place != nowhere)
        for tree, node in enumerate(trees.roots):
            while steps[node].right:
                # Zeros nearly always go left. This inner loop lets the CPU guess so, and run ahead.
                while values[steps[node].test >> ONE] <= steps[node].threshold:
                    node += ONE
                node += steps[node].right
            leaves[tree, i] = node
        for place in written[:n_written]:
            values[place] = 0.0


@kernel
def _walk_table(trees: PackedTrees, rows: Dense, members: Array, leaves: Array) -> None:
    """Tree by tree, so that each stays in cache."""
    for tree, root in enumerate(trees.roots):
        for i, row in enumerate(members):
            node, start = root, row * uint64(rows.n_columns)
            while trees.steps[node].right:
                step = trees.steps[node]
                value = rows.data[start + trees.used[step.test >> ONE]]
                if value <= step.threshold or (np.isnan(value) and step.test & ONE):
                    node += ONE
                else:
                    node += step.right
            leaves[tree, i] = node


@kernel
def _add_amounts(trees: PackedTrees, leaves: Array, sums: Array) -> None:
    for own in leaves:
        for i in range(uint64(len(own))):
            for p in range(trees.starts[own[i]], trees.starts[own[i] + ONE]):
                sums[i, trees.outputs[p]] += trees.amounts[p]
