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
from fastml.trees.growth import TreeGrowth, TreeLimits, add_nodes, new_growth
from fastml.trees.slots import SlotTable, threshold
from fastml.trees.tree import LEAF, UNDEFINED, Tree, blank_tree

plan, find_cuts = generic("plan"), generic("find_cuts")

_FINISHED, _PAUSED, _WANTS_THREADS = range(3)
_ALL_PARTS = -1
_WORK_IN_A_CALL = 2**23
_WORK_FOR_THREADS = 2**17  # Less is done before another thread wakes.


class GrownTree(NamedTuple):
    """A tree, and the training rows in its leaves, from left to right: leaf i has members[starts[i]:starts[i + 1]]."""

    tree: Tree  # Each leaf holds its node's value, for output 0.
    members: Array
    starts: Array

    def by_member(self, leaf_values: Array) -> Array:
        """Each member's leaf's value."""
        return np.repeat(leaf_values, self.starts[1:] - self.starts[:-1])


def grow(table: SlotTable, members: Array, search: Any, limits: TreeLimits, crew: Crew | None = None) -> GrownTree:
    """A tree on the rows `members`, which rise. A `crew` shares the search's parts among its threads."""
    growth = new_growth(table, limits, members, search.n_parts)
    advance = functools.partial(_advance, growth, search, search.n_parts > 1 and crew is not None)
    while (status := advance(_ALL_PARTS)) != _FINISHED:
        checkpoint()
        if crew is not None and status == _WANTS_THREADS:
            crew.run([functools.partial(advance, part) for part in range(search.n_parts)])
    tree = blank_tree(growth.progress["n_nodes"][0])
    starts = np.zeros(tree.n_leaves + 1, np.intp)
    _write_tree(growth, tree, starts, np.empty((tree.n_leaves, 2), np.int64))
    return GrownTree(tree, growth.order, starts)


@kernel
def _advance(growth: TreeGrowth, search: Any, has_threads: bool, part: int) -> int:
    """Grow for a while or, given a part, only search that. One kernel does both, as two might round differently."""
    work = 0
    while work < _WORK_IN_A_CALL:
        first, last, cost = part, part + 1, _WORK_IN_A_CALL
        if part == _ALL_PARTS:
            if not add_nodes(growth):
                return _FINISHED
            first, last, cost = 0, search.n_parts, plan(search, growth)
            if has_threads and cost >= _WORK_FOR_THREADS:
                return _WANTS_THREADS
        for own in range(first, last):
            find_cuts(search, growth, own)
        work += cost
    return _PAUSED


@kernel
def _write_tree(growth: TreeGrowth, tree: Tree, starts: Array, unfinished: Array) -> None:
    """List the nodes in preorder. `unfinished` stacks the places and numbers whose right child is yet to come."""
    table, number, height, n_leaves = growth.table, 0, 0, 0
    for place in range(len(tree.feature)):
        node, cut = growth.nodes[number], growth.cuts[number]
        tree.n_node_samples[place], tree.weighted_n_node_samples[place] = node.stop - node.start, node.weight
        if node.left:
            tree.feature[place], tree.threshold[place] = table.features[cut.column], threshold(table, cut.low, cut.high)
            tree.missing_go_to_left[place], tree.gain[place] = cut.missing_left, cut.gain
            unfinished[height, 0], unfinished[height, 1] = place, number
            number, height = node.left, height + 1
            continue
        tree.children_right[place], tree.feature[place], tree.threshold[place] = LEAF, UNDEFINED, UNDEFINED
        tree.n_amounts[place], tree.amounts[n_leaves], starts[n_leaves + 1] = 1, node.value, node.stop
        n_leaves, height = n_leaves + 1, height - 1
        if height >= 0:
            tree.children_right[unfinished[height, 0]] = place + 1
            number = growth.nodes[unfinished[height, 1]].left + 1
