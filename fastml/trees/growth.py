"""A tree while it grows: its nodes, the rows that each holds, and the leaves that wait to be split."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.trees.keys import row_of, signed, slot_of
from fastml.trees.slots import SlotTable, slot_at

NO_CUT = -1.0  # As a gain.
_ENTRIES_PER_LOOK_UP = 8  # A binary search in a row takes as long as passing this many entries of a column.

# A node holds the rows order[start:stop]. It is open if it may be split. Its children are `left` and `left + 1`.
_NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "depth", "left")]
    + [("weight", float), ("value", float), ("is_open", bool)],
    align=True,
)
# The slots up to `low` go left. `high` is the node's next slot.
_CUT = np.dtype(
    [("gain", float), ("column", np.int64), ("low", np.int64), ("high", np.int64), ("missing_left", bool)], align=True
)
_PROGRESS = np.dtype([(name, np.int64) for name in ("n_nodes", "n_waiting", "last_split")], align=True)


class TreeLimits(NamedTuple):
    """When a node must stay a leaf. Sizes count rows, whatever they weigh."""

    max_depth: int
    max_leaves: int  # 0 for any number. With a limit, the leaf that gains most is split first.
    least_to_split: int
    least_in_leaf: int
    least_weight: float  # Of a leaf.
    least_gain: float


class TreeGrowth(NamedTuple):
    table: SlotTable
    limits: TreeLimits
    order: Array  # uint32. Rows rise within each node, which keeps reading them close to sequential.
    nodes: Array  # _NODE
    cuts: Array  # _CUT, the best of each node.
    found: Array  # _CUT, the best of each part of the columns for each of the newest nodes.
    waiting: Array  # A heap of the leaves that have a cut.
    progress: Array  # One _PROGRESS
    scratch: Array  # uint32, two for each row of the table.


def new_growth(table: SlotTable, limits: TreeLimits, members: Array, n_parts: int) -> TreeGrowth:
    n_leaves = min(limits.max_leaves or len(members), len(members), 2 ** min(limits.max_depth, 32))
    nodes, cuts = (np.empty(2 * n_leaves - 1, kind) for kind in (_NODE, _CUT))
    found, waiting, progress = np.empty((n_parts, 2), _CUT), np.empty(n_leaves, np.int64), np.zeros(1, _PROGRESS)
    scratch = np.empty((2, table.n_rows), uint32)
    return TreeGrowth(table, limits, members.astype(uint32), nodes, cuts, found, waiting, progress, scratch)


@inlined
def newest(growth: TreeGrowth) -> tuple[int, int]:
    """The range of the nodes whose cuts are wanted: the root, or two children."""
    n_nodes = growth.progress[0].n_nodes
    return max(0, n_nodes - 2), n_nodes


@kernel
def add_nodes(growth: TreeGrowth) -> bool:
    """Make the root, or split the next leaf. False if the tree is finished."""
    progress = growth.progress[0]
    if progress.n_nodes == 0:
        _add_node(growth, 0, len(growth.order), 0)
        return True
    _queue_newest(growth)
    if progress.n_waiting == 0 or progress.n_nodes == len(growth.nodes):
        return False
    progress.last_split = _pop(growth)
    node, cut = growth.nodes[progress.last_split], growth.cuts[progress.last_split]
    middle = node.start + _partition(growth, growth.order[node.start : node.stop], cut)
    node.left = progress.n_nodes
    _add_node(growth, node.start, middle, node.depth + 1)
    _add_node(growth, middle, node.stop, node.depth + 1)
    return True


@inlined
def _add_node(growth: TreeGrowth, start: int, stop: int, depth: int) -> None:
    limits, number = growth.limits, growth.progress[0].n_nodes
    node = growth.nodes[number]
    node.start, node.stop, node.depth, node.left = start, stop, depth, 0
    is_large = stop - start >= max(limits.least_to_split, 2 * limits.least_in_leaf)
    node.is_open = is_large and depth < limits.max_depth and number + 2 < len(growth.nodes)
    growth.progress[0].n_nodes += 1


@inlined
def _queue_newest(growth: TreeGrowth) -> None:
    first, last = newest(growth)
    for number in range(first, last):
        found, best = growth.found[:, number - first], 0
        for part in range(1, len(found)):
            if found[part].gain > found[best].gain:
                best = part
        growth.cuts[number] = found[best]
        if found[best].gain >= growth.limits.least_gain:
            _push(growth, number)


@inlined
def _urgency(growth: TreeGrowth, number: int) -> float:
    """Where the order cannot matter, the newest leaf is first: its rows are still in cache."""
    return growth.cuts[number].gain if growth.limits.max_leaves else float(number)


@inlined
def _push(growth: TreeGrowth, number: int) -> None:
    heap, place = growth.waiting, growth.progress[0].n_waiting
    growth.progress[0].n_waiting += 1
    while place and _urgency(growth, heap[(place - 1) // 2]) < _urgency(growth, number):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = number


@inlined
def _pop(growth: TreeGrowth) -> int:
    growth.progress[0].n_waiting -= 1
    heap, size = growth.waiting, growth.progress[0].n_waiting
    top, number, place = heap[0], heap[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _urgency(growth, heap[child + 1]) > _urgency(growth, heap[child]):
            child += 1
        if _urgency(growth, heap[child]) <= _urgency(growth, number):
            break
        heap[place], place = heap[child], child
    heap[place] = number
    return top


@inlined
def _partition(growth: TreeGrowth, members: Array, cut: Any) -> int:
    """Move the rows that go left to the front, keeping their order, and count them."""
    table, slots, right = growth.table, growth.scratch[0], growth.scratch[1]
    if cut.column < len(table.full):
        slots = table.full[cut.column]
    else:
        _read_thin_column(table, cut.column, members, slots)
    own, first_right = table.ranges[cut.column], uint64(cut.low + 1)
    n_right_slots = (own.missing if cut.missing_left else own.end) - first_right
    n_left, n_right = uint64(0), uint64(0)
    for row in members:  # Writing to both sides saves a branch that cannot be predicted.
        goes_right = uint64(slots[row] - first_right < n_right_slots)  # Lower slots wrap around.
        members[n_left] = right[n_right] = row
        n_left, n_right = n_left + ONE - goes_right, n_right + goes_right
    for i in range(n_right):
        members[n_left + i] = right[i]
    return signed(n_left)


@inlined
def _read_thin_column(table: SlotTable, column: int, members: Array, slots: Array) -> None:
    """Fill `slots` for the members, from the column or from their own rows, whichever is less to read."""
    keys = table.entries[table.starts[column] : table.starts[column + 1]]
    if _ENTRIES_PER_LOOK_UP * len(members) < len(keys):
        for row in members:
            slots[row] = slot_at(table, row, column)
        return
    zero = table.ranges[column].zero
    for row in members:
        slots[row] = zero
    for key in keys:
        slots[row_of(key)] = slot_of(key)
