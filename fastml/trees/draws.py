"""Which columns a node tries, and how it gets at them."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import HALF, ONE
from fastml.core.draws import random_bits
from fastml.core.jit import inlined
from fastml.core.lanes import high_product, prefetch
from fastml.core.memory import Array
from fastml.trees.keys import signed
from fastml.trees.slots import SlotTable, slot_at

# Costs, in entries read: to begin on a row, to begin on a column, and to sort an entry.
_ROW_VISIT, _COLUMN_VISIT, SORT_COST = 12, 24, 6
_ALWAYS_LISTED = 64
_EVERY_LOT = uint64(2**32)


class ColumnUrn(NamedTuple):
    n_wanted: int
    shuffled: Array  # All columns.
    listed: Array  # Those of the last draw.


class ColumnDraw(NamedTuple):
    """The columns are listed, unless that would cost more than the node's non-zeros. Then each has a lot of its own."""

    is_listed: bool
    is_by_rows: bool  # Whether the thin ones are cheapest to fetch together, from the node's rows.
    n_places: int  # To go through: in the list or, without one, in the table.
    factor: uint64  # A lot is a hash of the column with these two numbers,
    offset: uint64
    bar: uint64  # and wins if it is below this.


def column_urn(n_columns: int, n_wanted: int) -> ColumnUrn:
    return ColumnUrn(n_wanted, np.arange(n_columns, dtype=uint32), np.zeros(n_wanted + 1, uint32))


@inlined
def lot_of(seed: uint64 | int, step: uint64 | int) -> uint64:
    """The random number of a node or a column, which count from 0. Negative steps give seeds."""
    return random_bits(seed, uint64(step) + ONE)


@inlined
def wins_lot(draw: ColumnDraw, column: int) -> bool:
    return bool((draw.factor * uint64(column) + draw.offset) >> HALF < draw.bar)


@inlined
def draw_columns(urn: ColumnUrn, table: SlotTable, n_rows: int, seed: uint64) -> ColumnDraw:
    n_columns, n_full = len(table.features), len(table.full)
    share, n_entries = urn.n_wanted / max(n_columns, 1), n_rows * len(table.entries) // table.full.shape[1]
    if urn.n_wanted == n_columns or urn.n_wanted > max(_ALWAYS_LISTED, n_entries // _COLUMN_VISIT):
        cost = (n_columns - n_full) * (1 + share * _COLUMN_VISIT) + share * len(table.thin.slots)
        is_by_rows = _cost_by_rows(table, n_rows, share) < cost
        lots = lot_of(seed, -1), lot_of(seed, -2), uint64(share * _EVERY_LOT)
        return ColumnDraw(False, is_by_rows, n_full if is_by_rows else n_columns, *lots)

    cost, seed = 0.0, lot_of(seed, -1)
    for place in range(uint64(urn.n_wanted)):
        other = place + high_product(lot_of(seed, place), uint64(n_columns) - place)
        column = urn.listed[place] = urn.shuffled[other]
        urn.shuffled[place], urn.shuffled[other] = column, urn.shuffled[place]
        prefetch(table.entries, table.starts[column])
        prefetch(table.ranges, column)
        cost += _cost_by_column(table, column)
    return ColumnDraw(True, _cost_by_rows(table, n_rows, share) < cost, urn.n_wanted, ONE, ONE, _EVERY_LOT)


@inlined
def draw_varying(urn: ColumnUrn, table: SlotTable, members: Array, seed: uint64) -> ColumnDraw:
    """One of the columns in which the members differ, with equal chances. Columns that they all lack are never met."""
    thin, first, n_full, seed = table.thin, members[0], len(table.full), lot_of(seed, -3)
    best, n_found = uint64(0), 0
    for place in range(n_full + signed(thin.indptr[first + ONE] - thin.indptr[first])):
        column = place if place < n_full else signed(thin.columns[thin.indptr[first] + uint64(place - n_full)])
        if lot_of(seed, column) >= best and _varies(table, members, column):
            best, urn.listed[0], n_found = lot_of(seed, column), column, 1
    for row in members[1:]:  # Only the columns that the first row lacks are left.
        for p in range(thin.indptr[row], thin.indptr[row + ONE]):
            column = signed(thin.columns[p])
            if lot_of(seed, column) > best and slot_at(table, first, column) != thin.slots[p]:
                best, urn.listed[0], n_found = lot_of(seed, column), column, 1
    is_by_rows = n_found > 0 and _cost_by_rows(table, len(members), 0.0) < _cost_by_column(table, urn.listed[0])
    return ColumnDraw(True, is_by_rows, n_found, ONE, ONE, _EVERY_LOT)


@inlined
def _varies(table: SlotTable, members: Array, column: int) -> bool:
    slot, i = slot_at(table, members[0], column), 1
    while i < len(members) and slot_at(table, members[i], column) == slot:
        i += 1
    return i < len(members)


@inlined
def _cost_by_rows(table: SlotTable, n_rows: int, share: float) -> float:
    return n_rows * (_ROW_VISIT + len(table.thin.slots) / table.full.shape[1] * (1 + SORT_COST * share))


@inlined
def _cost_by_column(table: SlotTable, column: uint32) -> float:
    """A full column counts for nothing, because it is fetched on its own either way."""
    return (column >= len(table.full)) * (_COLUMN_VISIT + float(table.starts[column + ONE] - table.starts[column]))
