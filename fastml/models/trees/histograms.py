"""Histograms of gradients, Hessians and counts for the leaves of a growing tree.

A histogram covers only its active columns: those with at least `min_samples_leaf` non-zeros in the node. A node thus
costs its non-zeros, not the number of features.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import CHUNK
from fastml.models.trees.binning import BinnedMatrix, to_binned_csr
from fastml.models.trees.radix_sort import signed
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined
from fastml.runtime.simd import add_scaled, load, prefetch, store, zeros
from fastml.runtime.threads import parallel_map, split_by_cost

# The statistics of a row, and their sums in a bin, are one SIMD vector. Its last element is padding.
NEG_GRAD, HESSIAN, COUNT = range(3)
_VECTOR, _WIDTH = (0, 0, 0, 0), uint64(4)
_MAX_POOL_BYTES, _MAX_HISTOGRAMS = 2**28, 256
_MIN_PART_ENTRIES, _MIN_PART_ENTRIES_PER_ROW = 2**19, 4
_CACHED_ENTRIES, _ROWS_AHEAD, _LINES_AHEAD = 2**20, uint64(8), 3
BIN_COST = 8  # The rough cost of clearing, subtracting and scanning a bin, in entries accumulated.


class ColumnParts(NamedTuple):
    """The matrix divided into column ranges for threads, each in CSR form."""

    bounds: Array  # Part k has the columns from bounds[k] to bounds[k + 1].
    indptr: Array  # One for each part, all into `bins`.
    bins: Array


def partition_columns(binned: BinnedMatrix, n_threads: int) -> ColumnParts:
    """Each bin is summed in row order, so the number of parts changes no result."""
    max_parts = len(binned.entries) // max(_MIN_PART_ENTRIES, _MIN_PART_ENTRIES_PER_ROW * binned.n_rows)
    # A typical split accumulates a small fraction of the rows, but scans most of the bins.
    work = binned.starts.astype(np.int64) // 8 + BIN_COST * np.append(binned.ranges["first"], len(binned.bin_min))
    runs = split_by_cost(work, int(work[-1]) // max(min(n_threads, max_parts), 1) + 1)
    starts, entries = binned.starts, binned.entries
    parts = parallel_map(lambda run: to_binned_csr(starts, entries, run, binned.n_rows)[:2], runs, n_threads)
    indptr = np.stack([offsets + starts[run.start] for run, (offsets, _) in zip(runs, parts, strict=True)])
    bounds = np.array([0, *(run.stop for run in runs)])
    return ColumnParts(bounds, indptr, np.concatenate([bins for _, bins in parts]))


class HistogramPool(NamedTuple):
    parts: ColumnParts
    stats: Array  # (rows, 4)
    sums: Array  # (histograms, bins, 4)
    active: Array  # (histograms, columns). Each part's list begins at its first column.
    n_active: Array  # (histograms, parts)
    n_active_bins: Array  # (histograms, parts)


def histogram_pool(binned: BinnedMatrix, parts: ColumnParts, max_leaf_nodes: int) -> HistogramPool:
    """Allocate a histogram for each leaf, up to the memory limit."""
    n_bins, n_parts = len(binned.bin_min), len(parts.indptr)
    affordable = _MAX_POOL_BYTES // (8 * len(_VECTOR) * max(n_bins, 1))
    size = max(2, min(max_leaf_nodes or _MAX_HISTOGRAMS, _MAX_HISTOGRAMS, affordable))
    stats = aligned_zeros((binned.n_rows, len(_VECTOR)), float)
    sums = aligned_zeros((size, n_bins, len(_VECTOR)), float)
    stats[:, COUNT] = 1
    active, counts = np.empty((size, len(binned.features)), uint32), np.zeros((2, size, n_parts), np.int64)
    return HistogramPool(parts, stats, sums, active, *counts)


@inlined
def fill_histogram(pool: HistogramPool, hist: int, parent: int, part: int, ranges: Array, samples: Array) -> None:
    """Accumulate `samples` into histogram `hist`. Its active columns are those of `parent`, or all if that is -1."""
    parts, sums = pool.parts, pool.sums[hist]
    first = parts.bounds[part]
    pool.n_active[hist, part] = pool.n_active[parent, part] if parent >= 0 else parts.bounds[part + 1] - first
    for at in range(first, first + pool.n_active[hist, part]):
        column = pool.active[hist, at] = pool.active[parent, at] if parent >= 0 else uint32(at)
        for bin_id in range(ranges[column].first, ranges[column].end):
            store(sums, bin_id * _WIDTH, zeros(sums, _VECTOR))

    indptr, is_scattered = parts.indptr[part], len(parts.bins) > _CACHED_ENTRIES and len(samples) < len(pool.stats)
    n_prefetched = uint64(max(0, len(samples) - 2 * signed(_ROWS_AHEAD)) * is_scattered)
    for i in range(uint64(len(samples))):
        if i < n_prefetched:
            later = uint64(samples[i + _ROWS_AHEAD])
            prefetch(indptr, samples[i + _ROWS_AHEAD + _ROWS_AHEAD])
            prefetch(pool.stats, later * _WIDTH)
            for line in range(_LINES_AHEAD):
                prefetch(parts.bins, min(indptr[later] + uint64(line) * CHUNK, indptr[later + ONE]))
        row = uint64(samples[i])
        stats = load(pool.stats, row * _WIDTH, _VECTOR)
        for p in range(indptr[row], indptr[row + ONE]):
            at = parts.bins[p] * _WIDTH
            store(sums, at, add_scaled(load(sums, at, _VECTOR), 1.0, stats))


@inlined
def subtract_sibling(pool: HistogramPool, hist: int, sibling: int, part: int, ranges: Array) -> None:
    """Turn the parent's histogram `hist` into one child's, by subtracting the other child's."""
    sums, sibling_sums, first = pool.sums[hist], pool.sums[sibling], pool.parts.bounds[part]
    for column in pool.active[hist, first : first + pool.n_active[hist, part]]:
        for bin_id in range(ranges[column].first, ranges[column].end):
            i = bin_id * _WIDTH
            store(sums, i, add_scaled(load(sums, i, _VECTOR), -1.0, load(sibling_sums, i, _VECTOR)))
