"""The tree builder.

It splits leaves until `TreeLimits` stops it. A splitter finds the splits: a named tuple with `n_parts`, the number of
column ranges that threads can search at once, and two methods, which also set the new nodes' `weight` and `value`.

- `prepare(state)` does the work that the parts share, and estimates how many entries they will read.
- `find_splits(state, part)` fills `state.candidates[part]` for the newest nodes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.models.trees.binning import BinnedMatrix, bin_at, split_threshold
from fastml.models.trees.radix_sort import key_bin, key_row, signed
from fastml.models.trees.tree import LEAF, UNDEFINED, Tree, empty_tree
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, generic, inlined, kernel
from fastml.runtime.threads import check_cancelled
from fastml.runtime.worker_pool import WorkerPool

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
prepare, find_splits = generic("prepare"), generic("find_splits")

_FINISHED, _PAUSED, _NEEDS_THREADS = range(3)
_ALL_PARTS = -1
_WORK_PER_CALL = 2**23
_MIN_PARALLEL_WORK = 2**17  # Less work is finished before another thread wakes up.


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


def _initial_state(binned: BinnedMatrix, limits: TreeLimits, samples: Array, n_parts: int) -> BuilderState:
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
def _grow(state: BuilderState) -> bool:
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


class GrownTree(NamedTuple):
    """A tree and its training rows: leaf i, counted from the left, has samples[starts[i]:starts[i + 1]]."""

    tree: Tree  # Each leaf holds its node's value, for output 0.
    samples: Array
    starts: Array


def build_tree(
    binned: BinnedMatrix, samples: Array, splitter: Any, limits: TreeLimits, workers: WorkerPool | None = None
) -> GrownTree:
    """Build a tree on the ascending row indices `samples`. Given workers, large nodes are searched in parallel."""
    state = _initial_state(binned, limits, samples, splitter.n_parts)
    advance = functools.partial(_advance, state, splitter, splitter.n_parts > 1 and workers is not None)
    while (status := advance(_ALL_PARTS)) != _FINISHED:
        check_cancelled()
        if workers is not None and status == _NEEDS_THREADS:
            workers.run([functools.partial(advance, part) for part in range(splitter.n_parts)])
    tree = empty_tree(state.progress["n_nodes"][0])
    starts = np.zeros(tree.n_leaves + 1, np.intp)
    _write_tree(state, tree, starts, np.empty((tree.n_leaves, 2), np.int64))
    return GrownTree(tree, state.samples, starts)


@kernel
def _advance(state: BuilderState, splitter: Any, has_threads: bool, part: int) -> int:
    """Do a bounded amount of building, or search only `part`. Two separate kernels might round differently."""
    work = 0
    while work < _WORK_PER_CALL:
        first, last, cost = part, part + 1, _WORK_PER_CALL
        if part == _ALL_PARTS:
            if not _grow(state):
                return _FINISHED
            first, last, cost = 0, splitter.n_parts, prepare(splitter, state)
            if has_threads and cost >= _MIN_PARALLEL_WORK:
                return _NEEDS_THREADS
        for p in range(first, last):
            find_splits(splitter, state, p)
        work += cost
    return _PAUSED


@kernel
def _write_tree(state: BuilderState, tree: Tree, starts: Array, stack: Array) -> None:
    """Write the nodes in preorder. `stack` has the (position, id) of the nodes whose right child is pending."""
    binned, node_id, height, n_leaves = state.binned, 0, 0, 0
    for i in range(len(tree.feature)):
        node, split = state.nodes[node_id], state.splits[node_id]
        tree.n_node_samples[i], tree.weighted_n_node_samples[i] = node.stop - node.start, node.weight
        if node.left:
            tree.feature[i] = binned.features[split.column]
            tree.threshold[i] = split_threshold(binned, split.low, split.high)
            tree.missing_go_to_left[i], tree.gain[i] = split.missing_left, split.gain
            stack[height, 0], stack[height, 1] = i, node_id
            node_id, height = node.left, height + 1
            continue
        tree.children_right[i], tree.feature[i], tree.threshold[i] = LEAF, UNDEFINED, UNDEFINED
        tree.n_leaf_values[i], tree.leaf_values[n_leaves], starts[n_leaves + 1] = 1, node.value, node.stop
        n_leaves, height = n_leaves + 1, height - 1
        if height >= 0:
            tree.children_right[stack[height, 0]] = i + 1
            node_id = state.nodes[stack[height, 1]].left + 1
