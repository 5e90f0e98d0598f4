"""The training rows as the builder reads them, made once for any number of trees.

Values become slots, which are numbered through all columns and rise with the value. A slot is one distinct value or,
after binning, a run of them. Each column has a slot for zero, which no entry refers to, and may end with one for
missing values. From here on, nothing depends on the layout, the precision or the width of X.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, aligned_empty
from fastml.core.rows import BLOCK_ENTRIES, Rows
from fastml.core.threads import cut
from fastml.trees.keys import key_of, row_of, slot_of
from fastml.trees.sorted_columns import SortedColumns, sorted_columns

# Past this many bins in all, a sparse column gets fewer. On text, fine bins for rare words add time and no accuracy.
_MANY_BINS, _ENOUGH_ROWS = 2**14, 64
ONLY_MISSING = float(np.finfo(float).max)  # The threshold that parts missing values from all others.
# A column's values have the slots from `first` up to `missing`, and `end` is one more if any are missing.
_SLOT_RANGE = np.dtype([(name, uint32) for name in ("first", "zero", "missing", "end")], align=True)


class SlotRows(NamedTuple):
    """The entries of some neighbouring columns, row by row, with rising slots."""

    indptr: Array  # uint64
    slots: Array  # uint32
    columns: Array  # uint32


class SlotTable(NamedTuple):
    """Every column can be read from top to bottom. A row's slot is in `full` or, for a thin column, in `thin`."""

    features: Array  # Each column's place in X.
    starts: Array  # uint64. Column c has the entries from starts[c] to starts[c + 1].
    entries: Array  # Keys, sorted.
    ranges: Array  # _SLOT_RANGE
    column_of: Array  # uint32, for each slot.
    full: Array  # uint32, of the shape (full columns, rows)
    thin: SlotRows
    lowest: Array  # Each slot's least value,
    highest: Array  # and its greatest.

    @property
    def n_rows(self) -> int:
        return self.full.shape[1]


@inlined
def threshold(table: SlotTable, low: int, high: int) -> float:
    """A number between two slots: x ≤ threshold holds for the low one's values, and not for the high one's."""
    below, above = table.highest[low], table.lowest[high]
    middle = min(below + (above - below) / 2 if below * above > 0 else (below + above) / 2, ONLY_MISSING)
    return middle if below <= middle < above else below


@inlined
def slot_at(table: SlotTable, row: uint32, column: int) -> uint32:
    if column < len(table.full):
        return table.full[column, row]
    thin = table.thin
    p, n_entries = thin.indptr[row], thin.indptr[row + ONE] - thin.indptr[row]
    while n_entries > ONE:
        half = n_entries >> ONE
        p += half * uint64(thin.columns[p + half] <= column)
        n_entries -= half
    return thin.slots[p] if n_entries and thin.columns[p] == column else table.ranges[column].zero


def slot_table(rows: Rows, n_threads: int, max_bins: int | None = None, least_entries: int = 1) -> SlotTable:
    """Without `max_bins`, each distinct value has a slot. Columns with under `least_entries` non-zeros are left out."""
    columns = sorted_columns(rows, least_entries, n_threads)
    n_columns, n_bins = len(columns.features), columns.n_distinct
    if max_bins is not None:
        n_bins = np.minimum(n_bins, max_bins)
        if n_bins.sum() > _MANY_BINS:
            bin_size = min(rows.n_rows / max_bins, _ENOUGH_ROWS)
            n_bins = np.minimum(n_bins, np.ceil(np.diff(columns.starts) / bin_size).astype(np.int64))
    ranges, lowest = np.zeros(n_columns, _SLOT_RANGE), np.empty(n_bins.sum() + 3 * n_columns)
    highest = lowest if max_bins is None else np.empty_like(lowest)
    full, n_slots = np.empty((columns.n_full, rows.n_rows), uint32), 0
    for run in cut(columns.starts, BLOCK_ENTRIES):
        n_slots = _assign_slots(columns, run.start, run.stop, n_bins, n_slots, ranges, lowest, highest, full)
    features, starts, entries = columns.features, columns.starts, columns.rows
    thin = slot_rows(starts, entries, range(columns.n_full, n_columns), rows.n_rows)
    column_of = np.repeat(np.arange(n_columns, dtype=uint32), ranges["end"] - ranges["first"])
    return SlotTable(features, starts, entries, ranges, column_of, full, thin, lowest[:n_slots], highest[:n_slots])


@kernel
def _assign_slots(
    columns: SortedColumns,
    first: int,
    last: int,
    n_bins: Array,
    n_slots: int,
    ranges: Array,
    lowest: Array,
    highest: Array,
    full: Array,
) -> int:
    """Turn the columns' rows into keys, and return how many slots there then are."""
    for c in range(first, last):
        keys = columns.rows[columns.starts[c] : columns.starts[c + 1]]
        values = columns.values[columns.starts[c] : columns.starts[c + 1]]
        own, start = ranges[c], 0
        own.first, own.zero = n_slots, n_slots
        bins_left, values_left = n_bins[c], columns.n_distinct[c]
        while start < len(values):
            stop, n_values = _end_of_bin(values, start, bins_left, values_left)
            bins_left, values_left = bins_left - 1, values_left - n_values
            is_negative = values[start] < 0
            slot = n_slots + (not is_negative)  # Zero's slot comes between the signs.
            own.zero += is_negative
            lowest[slot], highest[slot] = values[start], values[stop - 1]
            for p in range(start, stop):
                keys[p] = key_of(slot, keys[p])
            start, n_slots = stop, n_slots + 1
        n_slots += 1
        lowest[own.zero] = highest[own.zero] = 0.0
        own.missing, own.end = n_slots - (values[-1] == np.inf), n_slots
        if c < len(full):
            for i in range(full.shape[1]):
                full[c, i] = own.zero
            for key in keys:
                full[c, row_of(key)] = slot_of(key)
    return n_slots


@inlined
def _end_of_bin(values: Array, start: int, bins_left: int, values_left: int) -> tuple[int, int]:
    """Where the bin that begins at `start` ends, and its number of distinct values.

    It takes about an even share of the entries that are left, but never mixes signs, or missing values with others.
    """
    share = (len(values) - start) / max(bins_left, 1)
    stop, n_values = start, 0
    while stop < len(values):
        value, end = values[stop], stop + 1
        while end < len(values) and values[end] == value:
            end += 1
        is_foreign = value == np.inf or values[start] < 0 < value
        if n_values and (is_foreign or (stop + end) / 2 - start > share):
            break
        stop, n_values = end, n_values + 1
        if values_left - n_values < bins_left:  # Each of the others can have a bin to itself.
            break
    return stop, n_values


def slot_rows(starts: Array, entries: Array, columns: range, n_rows: int) -> SlotRows:
    """Some columns of a table, row by row."""
    n_entries = int(starts[columns.stop] - starts[columns.start])
    indptr = np.zeros(n_rows + 2, uint64)  # Row i is counted at i + 2, so that filling it leaves its end at i + 1.
    runs = [columns[run.start : run.stop] for run in cut(starts[columns.start : columns.stop + 1], BLOCK_ENTRIES)]
    for run in runs:
        _count_by_row(entries[starts[run.start] : starts[run.stop]], indptr[2:])
    np.cumsum(indptr, out=indptr)
    rows = SlotRows(indptr[:-1], aligned_empty(n_entries, uint32), aligned_empty(n_entries, uint32))
    for run in runs:
        _fill_rows(starts, entries, run.start, run.stop, rows)
    return rows


@kernel
def _count_by_row(keys: Array, counts: Array) -> None:
    for key in keys:
        counts[row_of(key)] += ONE


@kernel
def _fill_rows(starts: Array, entries: Array, first: int, last: int, rows: SlotRows) -> None:
    for c in range(first, last):
        for key in entries[starts[c] : starts[c + 1]]:
            place = rows.indptr[row_of(key) + ONE]
            rows.slots[place], rows.columns[place] = slot_of(key), c
            rows.indptr[row_of(key) + ONE] = place + ONE
