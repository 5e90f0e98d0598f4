"""The one tree builder.

It splits leaves until the limits stop it, and leaves finding their cuts to a search: a named tuple with `n_parts`, the
number of parts of the columns that threads can search at once, and two methods.

- `plan(growth)` does what the parts share, and returns about how many entries they will read.
- `find_cuts(growth, part)` fills `growth.found[part]` for the newest nodes.

Between them, they set those nodes' `weight` and `value`.
"""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from fastml.core.jit import generic, kernel
from fastml.core.memory import Array, offsets_of
from fastml.core.threads import checkpoint
from fastml.trees.growth import TreeGrowth, TreeLimits, add_nodes, new_growth
from fastml.trees.slots import SlotTable
from fastml.trees.tree import LEAF, UNDEFINED, Tree

plan, find_cuts = generic("plan"), generic("find_cuts")

_FINISHED, _PAUSED, _WANTS_THREADS = range(3)
_WORK_IN_A_CALL = 2**24
_WORK_FOR_THREADS = 2**17  # Less is done before another thread wakes.


class GrownTree(NamedTuple):
    """A tree, and the training rows in its leaves, from left to right: leaf i has members[starts[i]:starts[i + 1]]."""

    tree: Tree  # Each leaf holds its node's value, for output 0.
    members: Array
    starts: Array

    def by_member(self, leaf_values: Array) -> Array:
        """Each member's leaf's value."""
        return np.repeat(leaf_values, np.diff(self.starts).astype(np.intp))


def grow(table: SlotTable, members: Array, search: Any, limits: TreeLimits, pool: Executor | None = None) -> GrownTree:
    """A tree on the rows `members`, which rise. `pool` has a thread for each of the search's parts but the first."""
    growth = new_growth(table, limits, members, search.n_parts)
    while (status := _advance(growth, search, search.n_parts > 1 and pool is not None)) != _FINISHED:
        checkpoint()
        if pool is not None and status == _WANTS_THREADS:
            others = [pool.submit(_find_part, growth, search, part) for part in range(1, search.n_parts)]
            _find_part(growth, search, 0)
            for other in others:
                other.result()
    return _finished(growth)


@kernel
def _advance(growth: TreeGrowth, search: Any, has_threads: bool) -> int:
    work = 0
    while work < _WORK_IN_A_CALL:
        if not add_nodes(growth):
            return _FINISHED
        cost = plan(search, growth)
        if has_threads and cost >= _WORK_FOR_THREADS:
            return _WANTS_THREADS
        for part in range(search.n_parts):
            _find_part(growth, search, part)
        work += cost
    return _PAUSED


@kernel
def _find_part(growth: TreeGrowth, search: Any, part: int) -> None:
    find_cuts(search, growth, part)


def _finished(growth: TreeGrowth) -> GrownTree:
    n_nodes = growth.progress["n_nodes"][0]
    numbers, rights = np.empty(n_nodes, np.int64), np.full(n_nodes, LEAF, np.int32)
    _list_in_preorder(growth.nodes, numbers, rights, np.empty(n_nodes, np.int64))
    nodes, is_leaf = growth.nodes.take(numbers), rights == LEAF
    cuts = growth.cuts.take(numbers[~is_leaf])

    def by_node(of_splits: Array, of_leaves: float) -> Array:
        values = np.full(n_nodes, of_leaves, of_splits.dtype)
        values[~is_leaf] = of_splits
        return values

    sizes, values = nodes["stop"] - nodes["start"], nodes["value"][is_leaf]
    tree = Tree(
        children_right=rights,
        feature=by_node(growth.table.features[cuts["column"]], UNDEFINED),
        threshold=by_node(growth.table.thresholds(cuts["low"], cuts["high"]), UNDEFINED),
        missing_go_to_left=by_node(cuts["missing_left"], False),
        gain=by_node(cuts["gain"], 0),
        n_node_samples=sizes.astype(np.int32),
        weighted_n_node_samples=nodes["weight"].copy(),
        n_amounts=is_leaf.astype(np.int32),
        outputs=np.zeros(len(values), np.int32),
        amounts=values,
        n_outputs=1,
    )
    return GrownTree(tree, growth.order, offsets_of(sizes[is_leaf]))


@kernel
def _list_in_preorder(nodes: Array, numbers: Array, rights: Array, unfinished: Array) -> None:
    """`unfinished` is a stack of the places whose right child is yet to come."""
    number, height = 0, 0
    for place in range(len(numbers)):
        numbers[place] = number
        if nodes[number].left:
            unfinished[height], height = place, height + 1
            number = nodes[number].left
        elif height:
            height -= 1
            rights[unfinished[height]] = place + 1
            number = nodes[numbers[unfinished[height]]].left + 1
