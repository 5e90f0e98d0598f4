"""The tree builder.

It splits leaves until `TreeLimits` stops it. A splitter finds the splits: a named tuple with `n_parts`, the number of
column ranges that threads can search at once, and two methods, which also set the new nodes' `weight` and `value`.

- `prepare(state)` does the work that the parts share, and estimates how many entries they will read.
- `find_splits(state, part)` fills `state.candidates[part]` for the newest nodes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml.models.trees.binning import BinnedMatrix, split_threshold
from fastml.models.trees.builder_state import BuilderState, TreeLimits, add_nodes, builder_state
from fastml.models.trees.tree import LEAF, UNDEFINED, Tree, empty_tree
from fastml.runtime.arrays import Array
from fastml.runtime.jit import generic, kernel
from fastml.runtime.threads import check_cancelled
from fastml.runtime.worker_pool import WorkerPool

prepare, find_splits = generic("prepare"), generic("find_splits")

_FINISHED, _PAUSED, _NEEDS_THREADS = range(3)
_ALL_PARTS = -1
_WORK_PER_CALL = 2**23
_MIN_PARALLEL_WORK = 2**17  # Less work is finished before another thread wakes up.


class GrownTree(NamedTuple):
    """A tree and its training rows: leaf i, counted from the left, has samples[starts[i]:starts[i + 1]]."""

    tree: Tree  # Each leaf holds its node's value, for output 0.
    samples: Array
    starts: Array

    def per_sample(self, leaf_values: Array) -> Array:
        """The leaf value of each of `samples`."""
        return np.repeat(leaf_values, self.starts[1:] - self.starts[:-1])


def build_tree(
    binned: BinnedMatrix, samples: Array, splitter: Any, limits: TreeLimits, crew: WorkerPool | None = None
) -> GrownTree:
    """Build a tree on the ascending row indices `samples`. Given workers, large nodes are searched in parallel."""
    state = builder_state(binned, limits, samples, splitter.n_parts)
    advance = functools.partial(_advance, state, splitter, splitter.n_parts > 1 and crew is not None)
    while (status := advance(_ALL_PARTS)) != _FINISHED:
        check_cancelled()
        if crew is not None and status == _NEEDS_THREADS:
            crew.run([functools.partial(advance, part) for part in range(splitter.n_parts)])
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
            if not add_nodes(state):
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
