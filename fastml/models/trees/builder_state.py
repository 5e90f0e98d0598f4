"""The state of a tree under construction: its nodes, their rows, and the frontier of leaves to split."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.models.trees.binning import BinnedMatrix, bin_at
from fastml.models.trees.radix_sort import key_bin, key_row, signed
from fastml.runtime.arrays import Array
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined, kernel

NO_SPLIT = -1.0  # The gain that marks the lack of a valid split.
_LOOKUP_COST = 8  # A binary search in a row takes as long as passing this many entries of a column.

# A node holds the rows samples[start:stop]. Its children are the nodes `left` and `left + 1`.
_NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "depth", "left")]
    + [("weight", float), ("value", float), ("can_split", bool)],
    align=True,
)
# The bins up to `low` go left. `high` is the next bin that is not empty in the node.
_SPLIT = np.dtype(
    [("gain", float), ("column", np.int64), ("low", np.int64), ("high", np.int64), ("missing_left", bool)], align=True
)
_PROGRESS = np.dtype([(name, np.int64) for name in ("n_nodes", "n_frontier", "last_split")], align=True)


class TreeLimits(NamedTuple):
    """When a node must stay a leaf. Sizes count rows, regardless of sample weights."""

    max_depth: int
    max_leaf_nodes: int  # 0 is no limit. With a limit, the tree grows best-first.
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    min_gain: float


class BuilderState(NamedTuple):
    binned: BinnedMatrix
    limits: TreeLimits
    samples: Array  # uint32. Ascending within each node, which keeps memory access close to sequential.
    nodes: Array  # _NODE
    splits: Array  # _SPLIT, the best of each node.
    candidates: Array  # _SPLIT, the best in each part of the columns, for each of the newest nodes.
    frontier: Array  # A max-heap of the leaves that have a valid split.
    progress: Array  # One _PROGRESS
    scratch: Array  # uint32, of the shape (2, rows)


def builder_state(binned: BinnedMatrix, limits: TreeLimits, samples: Array, n_parts: int) -> BuilderState:
    n_leaves = min(limits.max_leaf_nodes or len(samples), len(samples), 2 ** min(limits.max_depth, 32))
    nodes, splits = (np.empty(2 * n_leaves - 1, kind) for kind in (_NODE, _SPLIT))
    candidates, frontier = np.empty((n_parts, 2), _SPLIT), np.empty(n_leaves, np.int64)
    progress, scratch = np.zeros(1, _PROGRESS), np.empty((2, binned.n_rows), uint32)
    return BuilderState(binned, limits, samples.astype(uint32), nodes, splits, candidates, frontier, progress, scratch)


@inlined
def newest_nodes(state: BuilderState) -> tuple[int, int]:
    """The range of the nodes to find splits for: the root, or the last two children."""
    n_nodes = state.progress[0].n_nodes
    return max(0, n_nodes - 2), n_nodes


@kernel
def add_nodes(state: BuilderState) -> bool:
    """Make the root, or split the next leaf. False if the tree is finished."""
    progress = state.progress[0]
    if progress.n_nodes == 0:
        _add_node(state, 0, len(state.samples), 0)
        return True
    _queue_newest(state)
    if progress.n_frontier == 0 or progress.n_nodes == len(state.nodes):
        return False
    progress.last_split = _pop(state)
    node, split = state.nodes[progress.last_split], state.splits[progress.last_split]
    middle = node.start + _partition(state, state.samples[node.start : node.stop], split)
    node.left = progress.n_nodes
    _add_node(state, node.start, middle, node.depth + 1)
    _add_node(state, middle, node.stop, node.depth + 1)
    return True


@inlined
def _add_node(state: BuilderState, start: int, stop: int, depth: int) -> None:
    limits, node_id = state.limits, state.progress[0].n_nodes
    node = state.nodes[node_id]
    node.start, node.stop, node.depth, node.left = start, stop, depth, 0
    is_large = stop - start >= max(limits.min_samples_split, 2 * limits.min_samples_leaf)
    node.can_split = is_large and depth < limits.max_depth and node_id + 2 < len(state.nodes)
    state.progress[0].n_nodes += 1


@inlined
def _queue_newest(state: BuilderState) -> None:
    first, last = newest_nodes(state)
    for node_id in range(first, last):
        candidates, best = state.candidates[:, node_id - first], 0
        for part in range(1, len(candidates)):
            if candidates[part].gain > candidates[best].gain:
                best = part
        state.splits[node_id] = candidates[best]
        if candidates[best].gain >= state.limits.min_gain:
            _push(state, node_id)


@inlined
def _priority(state: BuilderState, node_id: int) -> float:
    """The gain for best-first growth. Otherwise depth-first, since the newest leaf's rows are still in cache."""
    return state.splits[node_id].gain if state.limits.max_leaf_nodes else float(node_id)


@inlined
def _push(state: BuilderState, node_id: int) -> None:
    heap, i = state.frontier, state.progress[0].n_frontier
    state.progress[0].n_frontier += 1
    while i and _priority(state, heap[(i - 1) // 2]) < _priority(state, node_id):
        heap[i] = heap[(i - 1) // 2]
        i = (i - 1) // 2
    heap[i] = node_id


@inlined
def _pop(state: BuilderState) -> int:
    state.progress[0].n_frontier -= 1
    heap, size = state.frontier, state.progress[0].n_frontier
    top, node_id, i = heap[0], heap[size], 0
    while 2 * i + 1 < size:
        child = 2 * i + 1
        if child + 1 < size and _priority(state, heap[child + 1]) > _priority(state, heap[child]):
            child += 1
        if _priority(state, heap[child]) <= _priority(state, node_id):
            break
        heap[i], i = heap[child], child
    heap[i] = node_id
    return top


@inlined
def _partition(state: BuilderState, samples: Array, split: Any) -> int:
    """Stably move the rows that go left to the front, and return their number."""
    binned, bins, right = state.binned, state.scratch[0], state.scratch[1]
    if split.column < len(binned.dense):
        bins = binned.dense[split.column]
    else:
        _read_sparse_column(binned, split.column, samples, bins)
    bin_range, first_right = binned.ranges[split.column], uint64(split.low + 1)
    n_right_bins = (bin_range.missing if split.missing_left else bin_range.end) - first_right
    n_left, n_right = uint64(0), uint64(0)
    for row in samples:  # Writing to both sides saves a branch that cannot be predicted.
        goes_right = uint64(bins[row] - first_right < n_right_bins)  # Lower bins wrap around.
        samples[n_left] = right[n_right] = row
        n_left, n_right = n_left + ONE - goes_right, n_right + goes_right
    for i in range(n_right):
        samples[n_left + i] = right[i]
    return signed(n_left)


@inlined
def _read_sparse_column(binned: BinnedMatrix, column: int, samples: Array, bins: Array) -> None:
    """Set bins[row] for the rows `samples`, by reading the column or searching the rows, whichever is cheaper."""
    keys = binned.entries[binned.starts[column] : binned.starts[column + 1]]
    if _LOOKUP_COST * len(samples) < len(keys):
        for row in samples:
            bins[row] = bin_at(binned, row, column)
        return
    zero = binned.ranges[column].zero
    for row in samples:
        bins[row] = zero
    for key in keys:
        bins[key_row(key)] = key_bin(key)
