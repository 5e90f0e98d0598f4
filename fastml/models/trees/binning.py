"""The binned training matrix, which is built once for any number of trees.

A bin holds one distinct value or, with `max_bins`, a range of them. Bins are numbered across all columns and ascend
with the value. Each column has a bin for zero, which no entry refers to, and may end with one for missing values. After
binning, nothing depends on the sparse or dense format, the dtype or the width of X.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import BLOCK_ENTRIES, Csr, Rows, column, csr_rows, row_blocks, span
from fastml.models.trees.radix_sort import RADIX_SIZE, key_bin, key_row, pack_key, sort_keys
from fastml.runtime.arrays import Array, aligned_empty, check_fits, offsets_of
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.threads import parallel_map, split_by_cost

# A column with at least this fraction of non-zeros is stored densely. A heuristic that trades memory for fast lookups.
_MIN_DENSE_FRACTION = 0.25
_MAX_ENTRIES = 2**30  # With two extra bins for each column, bin numbers then fit in 32 bits.
_BYTES_PER_ENTRY = 40
_SIGN = uint64(2**63)
# Above this many bins in all, sparse columns get bins of about this many rows. Both are heuristics: on text, fine bins
# for rare words add time and no accuracy.
_BIN_BUDGET, _SPARSE_BIN_SIZE = 2**14, 64
MISSING_THRESHOLD = float(np.finfo(float).max)  # It splits missing values from all others.
# A column's values have the bins from `first` up to `missing`, and `end` is one more if any value is missing.
_BIN_RANGE = np.dtype([(name, uint32) for name in ("first", "zero", "missing", "end")], align=True)


class SortedColumns(NamedTuple):
    """Column c is the feature `features[c]`, and has the entries from `starts[c]` to `starts[c + 1]`."""

    features: Array
    n_dense: int  # The dense columns come first.
    starts: Array  # uint64
    rows: Array  # uint64
    values: Array  # float64. A missing value is infinite, so it comes last.
    n_distinct: Array


def _presort(rows: Rows, min_entries: int, n_threads: int) -> SortedColumns:
    """The columns that have at least `min_entries` non-zeros, in CSC form and each sorted by value."""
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

    features = (kept if features is None else features[kept]).astype(np.int32)
    entries = aligned_empty(n_entries, uint64), aligned_empty(n_entries, np.float64)
    columns = SortedColumns(features, int(is_dense.sum()), starts, *entries, np.empty(len(kept), np.int64))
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


class BinnedCsr(NamedTuple):
    """The non-zeros of a range of columns in CSR form, with ascending bins in each row."""

    indptr: Array  # uint64
    bins: Array  # uint32
    columns: Array  # uint32


class BinnedMatrix(NamedTuple):
    """All columns in CSC form, and again for access by row: in `dense` or, for the sparse columns, in `sparse`."""

    features: Array  # Each column's index in X.
    starts: Array  # uint64. Column c has the entries from starts[c] to starts[c + 1].
    entries: Array  # Sorted (bin, row) keys.
    ranges: Array  # _BIN_RANGE, for each column.
    bin_column: Array  # uint32, for each bin.
    dense: Array  # uint32 bins, of the shape (dense columns, rows)
    sparse: BinnedCsr
    bin_min: Array  # The smallest and largest value in each bin.
    bin_max: Array

    @property
    def n_rows(self) -> int:
        return self.dense.shape[1]


@inlined
def split_threshold(binned: BinnedMatrix, low: int, high: int) -> float:
    """A threshold between two bins: x ≤ threshold holds for all values of `low`, and for none of `high`."""
    below, above = binned.bin_max[low], binned.bin_min[high]
    middle = min(below + (above - below) / 2 if below * above > 0 else (below + above) / 2, MISSING_THRESHOLD)
    return middle if below <= middle < above else below


@inlined
def bin_at(binned: BinnedMatrix, row: uint32, column: int) -> uint32:
    if column < len(binned.dense):
        return binned.dense[column, row]
    sparse = binned.sparse
    p, n_entries = sparse.indptr[row], sparse.indptr[row + ONE] - sparse.indptr[row]
    while n_entries > ONE:
        half = n_entries >> ONE
        p += half * uint64(sparse.columns[p + half] <= column)
        n_entries -= half
    return sparse.bins[p] if n_entries and sparse.columns[p] == column else binned.ranges[column].zero


def bin_matrix(rows: Rows, n_threads: int, max_bins: int | None = None, min_entries: int = 1) -> BinnedMatrix:
    """Without `max_bins`, each distinct value gets a bin. Columns with under `min_entries` non-zeros are dropped."""
    columns = _presort(rows, min_entries, n_threads)
    n_columns, n_bins = len(columns.features), columns.n_distinct
    if max_bins is not None:
        n_bins = np.minimum(n_bins, max_bins)
        if n_bins.sum() > _BIN_BUDGET:
            bin_size = min(rows.n_rows / max_bins, _SPARSE_BIN_SIZE)
            n_bins = np.minimum(n_bins, np.ceil(np.diff(columns.starts) / bin_size).astype(np.int64))
    ranges, bin_min = np.zeros(n_columns, _BIN_RANGE), np.empty(n_bins.sum() + 3 * n_columns)
    bin_max = bin_min if max_bins is None else np.empty_like(bin_min)
    dense, n_total = np.empty((columns.n_dense, rows.n_rows), uint32), 0
    for run in split_by_cost(columns.starts, BLOCK_ENTRIES):
        n_total = _assign_bins(columns, run.start, run.stop, n_bins, n_total, ranges, bin_min, bin_max, dense)
    features, starts, entries = columns.features, columns.starts, columns.rows
    sparse = to_binned_csr(starts, entries, range(columns.n_dense, n_columns), rows.n_rows)
    bin_column = np.repeat(np.arange(n_columns, dtype=uint32), ranges["end"] - ranges["first"])
    bin_min, bin_max = bin_min[:n_total], bin_max[:n_total]
    return BinnedMatrix(features, starts, entries, ranges, bin_column, dense, sparse, bin_min, bin_max)


@kernel
def _assign_bins(
    columns: SortedColumns,
    first: int,
    last: int,
    n_bins: Array,
    n_total: int,
    ranges: Array,
    bin_min: Array,
    bin_max: Array,
    dense: Array,
) -> int:
    """Replace the columns' row indices by (bin, row) keys, and return the new total number of bins."""
    for c in range(first, last):
        keys = columns.rows[columns.starts[c] : columns.starts[c + 1]]
        values = columns.values[columns.starts[c] : columns.starts[c + 1]]
        bin_range, start = ranges[c], 0
        bin_range.first, bin_range.zero = n_total, n_total
        bins_left, values_left = n_bins[c], columns.n_distinct[c]
        while start < len(values):
            stop, n_values = _end_of_bin(values, start, bins_left, values_left)
            bins_left, values_left = bins_left - 1, values_left - n_values
            is_negative = values[start] < 0
            bin_id = n_total + (not is_negative)  # The zero bin lies between the negative and the positive ones.
            bin_range.zero += is_negative
            bin_min[bin_id], bin_max[bin_id] = values[start], values[stop - 1]
            for p in range(start, stop):
                keys[p] = pack_key(bin_id, keys[p])
            start, n_total = stop, n_total + 1
        n_total += 1
        bin_min[bin_range.zero] = bin_max[bin_range.zero] = 0.0
        bin_range.missing, bin_range.end = n_total - (values[-1] == np.inf), n_total
        if c < len(dense):
            for i in range(dense.shape[1]):
                dense[c, i] = bin_range.zero
            for key in keys:
                dense[c, key_row(key)] = key_bin(key)
    return n_total


@inlined
def _end_of_bin(values: Array, start: int, bins_left: int, values_left: int) -> tuple[int, int]:
    """The end of the equal-frequency bin from `start`, and its distinct values. It never mixes signs, or NaN."""
    target_size = (len(values) - start) / max(bins_left, 1)
    stop, n_values = start, 0
    while stop < len(values):
        value, end = values[stop], stop + 1
        while end < len(values) and values[end] == value:
            end += 1
        must_break = value == np.inf or values[start] < 0 < value
        if n_values and (must_break or (stop + end) / 2 - start > target_size):
            break
        stop, n_values = end, n_values + 1
        if values_left - n_values < bins_left:  # Each remaining value can have its own bin.
            break
    return stop, n_values


def to_binned_csr(starts: Array, entries: Array, columns: range, n_rows: int) -> BinnedCsr:
    """Transpose a range of columns from CSC to CSR."""
    n_entries = int(starts[columns.stop] - starts[columns.start])
    indptr = np.zeros(n_rows + 2, uint64)  # Row i is counted at i + 2, so that filling it leaves its end at i + 1.
    own_starts = starts[columns.start : columns.stop + 1]
    runs = [columns[run.start : run.stop] for run in split_by_cost(own_starts, BLOCK_ENTRIES)]
    for run in runs:
        _count_by_row(entries[starts[run.start] : starts[run.stop]], indptr[2:])
    np.cumsum(indptr, out=indptr)
    rows = BinnedCsr(indptr[:-1], aligned_empty(n_entries, uint32), aligned_empty(n_entries, uint32))
    for run in runs:
        _fill_rows(starts, entries, run.start, run.stop, rows)
    return rows


@kernel
def _count_by_row(keys: Array, counts: Array) -> None:
    for key in keys:
        counts[key_row(key)] += ONE


@kernel
def _fill_rows(starts: Array, entries: Array, first: int, last: int, rows: BinnedCsr) -> None:
    for c in range(first, last):
        for key in entries[starts[c] : starts[c + 1]]:
            p = rows.indptr[key_row(key) + ONE]
            rows.bins[p], rows.columns[p] = key_bin(key), c
            rows.indptr[key_row(key) + ONE] = p + ONE
