"""Presorting: the non-zeros of a matrix in CSC form, with each column in ascending order of value."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.memory import check_fits
from fastml.core.rows import BLOCK_ENTRIES, Csr, Rows, column, csr_rows, row_blocks, span
from fastml.models.trees.radix_sort import RADIX_SIZE, key_bin, key_row, pack_key, sort_keys
from fastml.runtime.arrays import Array, aligned_empty, offsets_of
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.threads import parallel_map, split_by_cost

# A column with at least this fraction of non-zeros is stored densely. A heuristic that trades memory for fast lookups.
_MIN_DENSE_FRACTION = 0.25
_MAX_ENTRIES = 2**30  # With two extra bins for each column, bin numbers then fit in 32 bits.
_BYTES_PER_ENTRY = 40
_SIGN = uint64(2**63)


class SortedColumns(NamedTuple):
    """Column c is the feature `features[c]`, and has the entries from `starts[c]` to `starts[c + 1]`."""

    features: Array
    n_dense: int  # The dense columns come first.
    starts: Array  # uint64
    rows: Array  # uint64
    values: Array  # float64. A missing value is infinite, so it comes last.
    n_distinct: Array


def sorted_columns(rows: Rows, min_entries: int, n_threads: int) -> SortedColumns:
    """The columns that have at least `min_entries` non-zeros."""
    features = None
    if isinstance(rows, Csr) and rows.n_columns > len(rows.data):  # Avoid arrays as wide as a hashed X.
        features, indices = np.unique(rows.indices, return_inverse=True)
        rows = csr_rows(rows.indptr, indices.astype(np.uint32), rows.data, len(features))
    blocks, counts = row_blocks(rows), np.zeros(rows.n_columns, np.int64)
    for block in blocks:
        _count_entries(rows, block.start, block.stop, counts)
    kept = np.flatnonzero(counts >= min_entries)
    is_dense = counts[kept] >= _MIN_DENSE_FRACTION * rows.n_rows
    kept = np.concatenate([kept[is_dense], kept[~is_dense]])
    starts = offsets_of(counts[kept])
    n_entries = int(starts[-1])
    if max(n_entries, rows.n_rows) > _MAX_ENTRIES:
        raise ValueError(f"Trees take at most {_MAX_ENTRIES:,} rows and as many non-zeros. Fit on a sample of X.")
    check_fits(n_entries * _BYTES_PER_ENTRY, "Sorting the columns of X", "Fit on a sample of the rows.")

    columns = SortedColumns(
        (kept if features is None else features[kept]).astype(np.int32),
        int(is_dense.sum()),
        starts,
        aligned_empty(n_entries, uint64),
        aligned_empty(n_entries, np.float64),
        np.empty(len(kept), np.int64),
    )
    cursors = np.full(rows.n_columns, n_entries, uint64)
    cursors[kept] = starts[:-1]
    for block in blocks:
        _transpose(rows, block.start, block.stop, cursors, columns)

    def sort(run: range) -> None:
        scratch = np.empty((3, counts[kept[run.start : run.stop]].max(initial=0)), uint64)
        _sort_columns(columns, run.start, run.stop, columns.values.view(uint64), scratch, np.empty(RADIX_SIZE, uint64))

    parallel_map(sort, split_by_cost(starts, BLOCK_ENTRIES // 4), n_threads)
    return columns


@kernel
def _count_entries(rows: Rows, first: int, last: int, counts: Array) -> None:
    for i in range(first, last):
        start, stop = span(rows, i)
        for p in range(start, stop):
            counts[column(rows, p, start)] += rows.data[p] != 0


@kernel
def _transpose(rows: Rows, first: int, last: int, cursors: Array, columns: SortedColumns) -> None:
    """`cursors` has the position of each column's next entry, which is out of range for a dropped column."""
    for i in range(first, last):
        start, stop = span(rows, i)
        for p in range(start, stop):
            value, j = rows.data[p], column(rows, p, start)
            if value != 0 and cursors[j] < uint64(len(columns.rows)):
                columns.rows[cursors[j]] = i
                columns.values[cursors[j]] = np.inf if np.isnan(value) else value
                cursors[j] += ONE


@inlined
def _sortable_bits(bits: uint64) -> uint64:
    """Map the bits of a float to an unsigned integer with the same order."""
    return uint64(0) - bits if bits & _SIGN else bits | _SIGN


@kernel
def _sort_columns(columns: SortedColumns, first: int, last: int, bits: Array, scratch: Array, buckets: Array) -> None:
    """Sort each column in two stable passes: by the low 32 bits of its values, and then by the high 32."""
    for c in range(first, last):
        start, n_entries = columns.starts[c], columns.starts[c + 1] - columns.starts[c]
        by_low, by_high, buffer = scratch[0, :n_entries], scratch[1, :n_entries], scratch[2]
        for i in range(n_entries):
            by_low[i] = pack_key(key_row(_sortable_bits(bits[start + i])), i)
        sort_keys(by_low, buffer, buckets)
        for i in range(n_entries):
            by_high[i] = pack_key(key_bin(_sortable_bits(bits[start + key_row(by_low[i])])), i)
        sort_keys(by_high, buffer, buckets)
        for i in range(n_entries):
            source = start + key_row(by_low[key_row(by_high[i])])
            by_high[i], buffer[i] = columns.rows[source], bits[source]
        n_distinct, previous = 0, uint64(0)
        for i in range(n_entries):
            columns.rows[start + i], bits[start + i] = by_high[i], buffer[i]
            n_distinct += buffer[i] != previous
            previous = buffer[i]
        columns.n_distinct[c] = n_distinct
