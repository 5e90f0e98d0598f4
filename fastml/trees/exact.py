"""The exact search: every cut of every column, or of some columns drawn for each node.

A column is judged on the node's non-zeros in it, in order. They are fetched in the cheapest of three ways:

- from the column, which is sorted already, by picking out the node's rows;
- for a full column, by looking up each of the node's rows, and sorting;
- for all thin columns at once, by reading the node's rows, and sorting. This never meets a column that the node lacks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined
from fastml.core.memory import Array
from fastml.trees.criteria import TIE, NodeFacts, NodeTally, best_cut, clear_node, count_node
from fastml.trees.draws import (
    SORT_COST,
    ColumnDraw,
    ColumnUrn,
    column_urn,
    draw_columns,
    draw_varying,
    lot_of,
    wins_lot,
)
from fastml.trees.growth import NO_CUT, TreeGrowth, newest
from fastml.trees.keys import N_BUCKETS, key_of, row_of, signed, slot_of, sort_keys
from fastml.trees.slots import SlotTable

_SEVERAL = -1


class ExactSearch(NamedTuple):
    tally: NodeTally
    urn: ColumnUrn
    seed: int
    is_drawn: Array  # For each column.
    node_of: Array  # For each row, the last node that held it when a whole column was read.
    keys: Array
    spare: Array
    buckets: Array
    n_parts: int = 1

    def plan(self, growth: TreeGrowth) -> int:
        first, last = newest(growth)
        n_rows = growth.nodes[last - 1].stop - growth.nodes[first].start
        return n_rows * (1 + len(growth.table.entries) // len(self.node_of))

    def find_cuts(self, growth: TreeGrowth, part: int) -> None:
        first, last = newest(growth)
        for number in range(first, last):
            node, cut = growth.nodes[number], growth.found[part, number - first]
            members, cut.gain = growth.order[node.start : node.stop], NO_CUT
            facts = count_node(self.tally, members, node, growth.limits)
            if node.is_open:
                _search_node(self, growth.table, members, number, facts, cut)
                clear_node(self.tally, members)


def exact_search(table: SlotTable, tally: NodeTally, n_drawn: int, seed: int) -> ExactSearch:
    n_columns = len(table.features)
    keys, spare = (np.empty(max(table.n_rows, len(table.thin.slots)) + 1, uint64) for _ in range(2))
    is_drawn, node_of = np.zeros(n_columns, bool), np.full(table.n_rows, -1, np.int32)
    urn = column_urn(n_columns, n_drawn)
    return ExactSearch(tally, urn, seed, is_drawn, node_of, keys, spare, np.empty(N_BUCKETS, uint64))


@inlined
def _search_node(
    search: ExactSearch, table: SlotTable, members: Array, number: int, facts: NodeFacts, cut: Any
) -> None:
    """If every column drawn is constant in the node, one that varies is drawn in their place."""
    urn, seed, has_varied = search.urn, lot_of(search.seed, number), False
    for attempt in range(1 + (urn.n_wanted < len(table.features))):
        draw = draw_varying(urn, table, members, seed) if attempt else draw_columns(urn, table, len(members), seed)
        for place in range(draw.n_places + draw.is_by_rows):
            column = signed(urn.listed[place]) if draw.is_listed else place
            if place == draw.n_places:
                keys, column = search.keys[: _fetch_thin_columns(search, table, members, draw)], _SEVERAL
            elif draw.is_by_rows and column >= len(table.full):
                search.is_drawn[column] = True
                continue
            elif not wins_lot(draw, column):
                continue
            elif len(members) == len(search.node_of):
                keys = table.entries[table.starts[column] : table.starts[column + 1]]
            else:
                keys = search.keys[: _fetch_column(search, table, members, number, column)]
            has_varied |= _judge(search.tally, table, facts, keys, column, seed, cut)
        if has_varied:
            break
    if cut.gain != NO_CUT:
        cut.gain *= facts.unit


@inlined
def _judge(
    tally: NodeTally, table: SlotTable, facts: NodeFacts, keys: Array, source: int, seed: uint64, cut: Any
) -> bool:
    """Improve `cut` by the keys of the column `source`, or of several, and say whether any of those columns varies."""
    has_varied, start = False, 0
    while start < len(keys):
        column, stop = source, len(keys)
        if source == _SEVERAL:
            column, stop = signed(table.column_of[slot_of(keys[start])]), start + 1
        slots = table.ranges[column]
        while stop < len(keys) and slot_of(keys[stop]) < slots.end:
            stop += 1
        own, start = keys[start:stop], stop
        if len(own) == facts.n_rows and slot_of(own[0]) == slot_of(own[-1]):
            continue
        has_varied, best = True, best_cut(tally, facts, own, slots, cut.gain - TIE)
        if best.gain > cut.gain + TIE or (best.gain != NO_CUT and _wins_tie(table, seed, column, cut.column)):
            cut.column, (cut.gain, cut.low, cut.high, cut.missing_left) = column, best
    return has_varied


@inlined
def _wins_tie(table: SlotTable, seed: uint64, column: int, other: int) -> bool:
    """Ties go by the features' places in X, so that rows of weight 0, which may add columns, change nothing."""
    return bool(lot_of(seed, table.features[column]) > lot_of(seed, table.features[other]))


@inlined
def _fetch_column(search: ExactSearch, table: SlotTable, members: Array, number: int, column: int) -> uint64:
    """Put the node's keys in one column into `search.keys`, and count them."""
    entries, n_keys = table.entries[table.starts[column] : table.starts[column + 1]], uint64(0)
    if column >= len(table.full) or 2 * len(entries) < SORT_COST * len(members):
        if search.node_of[members[0]] != number:
            for row in members:
                search.node_of[row] = number
        for key in entries:
            search.keys[n_keys] = key
            n_keys += uint64(search.node_of[row_of(key)] == number)
        return n_keys
    slots, own = table.full[column], table.ranges[column]
    zero = own.zero
    for row in members:
        search.keys[n_keys] = key_of(slots[row], row)
        n_keys += uint64(slots[row] != zero)
    if own.end - own.first > 2:  # Or the keys have one slot.
        sort_keys(search.keys[:n_keys], search.spare, search.buckets)
    return n_keys


@inlined
def _fetch_thin_columns(search: ExactSearch, table: SlotTable, members: Array, draw: ColumnDraw) -> uint64:
    """The same for all the thin columns that were drawn, one after the other."""
    thin, n_keys = table.thin, uint64(0)
    for row in members:
        for p in range(thin.indptr[row], thin.indptr[row + ONE]):
            if search.is_drawn[thin.columns[p]] if draw.is_listed else wins_lot(draw, thin.columns[p]):
                search.keys[n_keys] = key_of(thin.slots[p], row)
                n_keys += ONE
    for column in search.urn.listed[: draw.n_places if draw.is_listed else 0]:
        search.is_drawn[column] = False
    sort_keys(search.keys[:n_keys], search.spare, search.buckets)
    return n_keys
