"""The exact search: every cut of every column, or of some columns drawn for each node.

A column is judged on the node's non-zeros in it, in order. They are fetched in the cheapest of three ways:

- from the column, which is sorted already, by picking out the node's rows;
- for a full column, by looking up each of the node's rows, and sorting;
- for all thin columns at once, by reading the node's rows, and sorting. This never meets a column that the node lacks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.jit import inlined
from fastml.core.lanes import high_product
from fastml.core.memory import Array
from fastml.trees.criteria import TIE, NodeFacts, NodeTally, best_cut, clear_node, count_node, weigh_node
from fastml.trees.growth import NO_CUT, TreeGrowth, newest
from fastml.trees.keys import N_BUCKETS, key_of, row_of, slot_of, sort_keys
from fastml.trees.slots import SlotTable

# Costs, in entries read: to begin on a row or a column, and to sort an entry.
_VISIT, _SORT = 8, 6
_ALWAYS_LISTED = 64
_ONE, _HALF, _EVERY_LOT = uint64(1), uint64(32), uint64(2**32)


class ExactSearch(NamedTuple):
    tally: NodeTally
    n_drawn: int
    seed: int
    shuffled: Array  # The columns. A node's draw comes first.
    is_drawn: Array
    node_of: Array  # For each row, the last node that held it when it was searched.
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
            _search_node(self, growth, number, growth.found[part, number - first])


def exact_search(table: SlotTable, tally: NodeTally, n_drawn: int, seed: int) -> ExactSearch:
    n_columns = len(table.features)
    keys, spare = (np.empty(max(table.n_rows, len(table.thin.slots)) + 1, uint64) for _ in range(2))
    shuffled, is_drawn = np.arange(n_columns, dtype=uint32), np.zeros(n_columns, bool)
    node_of, buckets = np.full(table.n_rows, -1, np.int32), np.empty(N_BUCKETS, uint64)
    return ExactSearch(tally, n_drawn, seed, shuffled, is_drawn, node_of, keys, spare, buckets)


@inlined
def _random(seed: uint64 | int, count: uint64 | int) -> uint64:
    """SplitMix64's output at any step."""
    bits = uint64(seed) + (uint64(count) + _ONE) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


@inlined
def _search_node(search: ExactSearch, growth: TreeGrowth, number: int, cut: Any) -> None:
    table, node = growth.table, growth.nodes[number]
    members, cut.gain = growth.order[node.start : node.stop], NO_CUT
    spread = weigh_node(search.tally, members, node)
    if not (node.is_open and spread):
        return
    facts = count_node(search.tally, members, node, spread, growth.limits)
    n_thin = uint64(0)
    for row in members:
        search.node_of[row] = number
        n_thin += table.thin.indptr[row + _ONE] - table.thin.indptr[row]

    # If every column drawn is constant in the node, one of the others is taken by lot, whatever it gains.
    n_columns = len(table.features)
    for is_by_lot in (False, True):
        n_wanted = n_columns if is_by_lot else search.n_drawn
        has_varied = _search_columns(search, table, members, number, facts, np.int64(n_thin), n_wanted, is_by_lot, cut)
        if has_varied or n_wanted == n_columns:
            break
    clear_node(search.tally, members)
    if cut.gain != NO_CUT:
        cut.gain *= facts.unit


@inlined
def _search_columns(
    search: ExactSearch,
    table: SlotTable,
    members: Array,
    number: int,
    facts: NodeFacts,
    n_thin: int,
    n_wanted: int,
    is_by_lot: bool,
    cut: Any,
) -> bool:
    """Put the best cut among `n_wanted` random columns into `cut`, and say whether any of them varies."""
    n_columns, n_full, seed = len(table.features), len(table.full), _random(search.seed, number)
    share = n_wanted / max(n_columns, 1)
    # Listing a large draw would cost more than a small node. Then each column is drawn if its lot is under a bar.
    is_listed = n_wanted < n_columns and n_wanted <= max(_ALWAYS_LISTED, (n_thin + n_full * len(members)) // _VISIT)
    lots = _random(seed, -1), _random(seed, -2), _EVERY_LOT if is_listed else uint64(share * _EVERY_LOT)
    if is_listed:
        column_cost = _draw(search.shuffled, n_wanted, _random(seed, -3), table)
    else:
        column_cost = n_columns - n_full + share * (len(table.thin.slots) + _VISIT * (n_columns - n_full))
    is_by_rows = _VISIT * len(members) + n_thin * (1 + _SORT * share) < column_cost

    has_varied = False
    for place in range(n_wanted if is_listed else n_full if is_by_rows else n_columns):
        column = np.int64(search.shuffled[place]) if is_listed else place
        if is_by_rows and column >= n_full:
            search.is_drawn[column] = True
        elif _wins_lot(lots, column) and not (is_by_lot and _loses_tie(table, seed, column, cut)):
            n_keys = _fetch_column(search, table, members, number, column)
            has_varied |= _judge(search.tally, table, facts, search.keys[:n_keys], column, seed, is_by_lot, cut)
    if not is_by_rows:
        return has_varied

    keys, start = search.keys[: _fetch_thin_columns(search, table, members, is_listed, lots)], 0
    while start < len(keys):
        column, stop = np.int64(table.column_of[slot_of(keys[start])]), start + 1
        while stop < len(keys) and slot_of(keys[stop]) < table.ranges[column].end:
            stop += 1
        if not (is_by_lot and _loses_tie(table, seed, column, cut)):
            has_varied |= _judge(search.tally, table, facts, keys[start:stop], column, seed, is_by_lot, cut)
        start = stop
    for drawn in search.shuffled[: n_wanted if is_listed else 0]:
        search.is_drawn[drawn] = False
    return has_varied


@inlined
def _draw(shuffled: Array, n_wanted: int, seed: uint64, table: SlotTable) -> float:
    """Shuffle random columns to the front, and return the cost of reading the thin ones among them."""
    cost = 0.0
    for place in range(uint64(n_wanted)):
        other = place + high_product(_random(seed, place), uint64(len(shuffled)) - place)
        column = shuffled[other]
        shuffled[place], shuffled[other] = column, shuffled[place]
        cost += (column >= len(table.full)) * (_VISIT + float(table.starts[column + _ONE] - table.starts[column]))
    return cost


@inlined
def _wins_lot(lots: tuple[uint64, uint64, uint64], column: int) -> bool:
    factor, offset, bar = lots
    return (factor * uint64(column) + offset) >> _HALF < bar


@inlined
def _loses_tie(table: SlotTable, seed: uint64, column: int, cut: Any) -> bool:
    """Ties go by the features' places in X, so that rows of weight 0, which may add columns, change nothing."""
    return cut.gain != NO_CUT and _random(seed, table.features[column]) < _random(seed, table.features[cut.column])


@inlined
def _judge(
    tally: NodeTally,
    table: SlotTable,
    facts: NodeFacts,
    keys: Array,
    column: int,
    seed: uint64,
    is_by_lot: bool,
    cut: Any,
) -> bool:
    """Take the column's best cut if it beats `cut`, and say whether the column varies."""
    if not len(keys) or (len(keys) == facts.n_rows and slot_of(keys[0]) == slot_of(keys[-1])):
        return False
    gain, low, high, missing_left = best_cut(tally, facts, keys, table.ranges[column])
    if gain == NO_CUT:
        return True
    if is_by_lot or gain > cut.gain + TIE or (gain >= cut.gain - TIE and not _loses_tie(table, seed, column, cut)):
        cut.gain, cut.column, cut.low, cut.high, cut.missing_left = gain, column, low, high, missing_left
    return True


@inlined
def _fetch_column(search: ExactSearch, table: SlotTable, members: Array, number: int, column: int) -> uint64:
    """Put the node's keys in one column into `search.keys`, and count them."""
    entries, n_keys = table.entries[table.starts[column] : table.starts[column + 1]], uint64(0)
    if column >= len(table.full) or len(entries) < _SORT * len(members) // 2:
        for key in entries:
            search.keys[n_keys] = key
            n_keys += uint64(search.node_of[row_of(key)] == number)
        return n_keys
    slots, zero = table.full[column], table.ranges[column].zero
    for row in members:
        search.keys[n_keys] = key_of(slots[row], row)
        n_keys += uint64(slots[row] != zero)
    sort_keys(search.keys[:n_keys], search.spare, search.buckets)
    return n_keys


@inlined
def _fetch_thin_columns(search: ExactSearch, table: SlotTable, members: Array, is_listed: bool, lots: Any) -> uint64:
    """The same for all the thin columns that were drawn, one after the other."""
    thin, n_keys = table.thin, uint64(0)
    for row in members:
        for p in range(thin.indptr[row], thin.indptr[row + _ONE]):
            if search.is_drawn[thin.columns[p]] if is_listed else _wins_lot(lots, thin.columns[p]):
                search.keys[n_keys] = key_of(thin.slots[p], row)
                n_keys += _ONE
    sort_keys(search.keys[:n_keys], search.spare, search.buckets)
    return n_keys
