"""The one tree builder.

It splits leaves until the limits stop it, and leaves finding their cuts to a search: a named tuple with `n_parts`, the
number of parts of the columns that threads can search at once, and two methods.

- `plan(growth)` does what the parts share, and returns about how many entries they will read.
- `find_cuts(growth, part)` fills `growth.found[part]` for the newest nodes.

Between them, they set those nodes' `weight` and `value`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml.core.crew import Crew
from fastml.core.jit import generic, kernel
from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.trees.binning import BinnedMatrix, split_threshold
from fastml.trees.builder_state import BuilderState, TreeLimits, add_nodes, builder_state
from fastml.trees.tree import LEAF, UNDEFINED, Tree, empty_tree

prepare, find_splits = generic("prepare"), generic("find_splits")

_FINISHED, _PAUSED, _NEEDS_THREADS = range(3)
_ALL_PARTS = -1
_WORK_PER_CALL = 2**23
_MIN_PARALLEL_WORK = 2**17  # Less is done before another thread wakes.


class GrownTree(NamedTuple):
    """A tree, and the training rows in its leaves, from left to right: leaf i has members[starts[i]:starts[i + 1]]."""

    tree: Tree  # Each leaf holds its node's value, for output 0.
    samples: Array
    starts: Array

    def per_sample(self, leaf_values: Array) -> Array:
        """Each member's leaf's value."""
        return np.repeat(leaf_values, self.starts[1:] - self.starts[:-1])


def build_tree(
    binned: BinnedMatrix, samples: Array, splitter: Any, limits: TreeLimits, crew: Crew | None = None
) -> GrownTree:
    """A tree on the rows `members`, which rise. A `crew` shares the search's parts among its threads."""
    state = builder_state(binned, limits, samples, splitter.n_parts)
    advance = functools.partial(_advance, state, splitter, splitter.n_parts > 1 and crew is not None)
    while (status := advance(_ALL_PARTS)) != _FINISHED:
        checkpoint()
        if crew is not None and status == _NEEDS_THREADS:
            crew.run([functools.partial(advance, part) for part in range(splitter.n_parts)])
    tree = empty_tree(state.progress["n_nodes"][0])
    starts = np.zeros(tree.n_leaves + 1, np.intp)
    _write_tree(state, tree, starts, np.empty((tree.n_leaves, 2), np.int64))
    return GrownTree(tree, state.samples, starts)


@kernel
def _advance(state: BuilderState, splitter: Any, has_threads: bool, part: int) -> int:
    """Grow for a while or, given a part, only search that. One kernel does both, as two might round differently."""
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
    """List the nodes in preorder. `unfinished` stacks the places and numbers whose right child is yet to come."""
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
