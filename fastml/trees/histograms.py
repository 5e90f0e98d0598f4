"""Sums of the rows' terms by slot, for the leaves of a growing tree.

A histogram covers only its live columns: those with enough non-zeros in the node to fill a leaf. So a node costs its
non-zeros, and not the table's width.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined
from fastml.core.lanes import add_scaled, load, prefetch, store, zeros
from fastml.core.memory import Array, aligned_zeros
from fastml.core.rows import CHUNK
from fastml.core.threads import cut, parallel_map
from fastml.trees.keys import signed
from fastml.trees.slots import SlotTable, slot_rows

# A row's terms, and a slot's sums, are one vector. Its last lane is unused.
PULL, CURVATURE, COUNT = range(3)
_LANES, _WIDTH = (0, 0, 0, 0), uint64(4)
_MOST_BYTES, _MOST_HISTOGRAMS = 2**28, 256
_LEAST_PART_ENTRIES, _LEAST_PART_ENTRIES_PER_ROW = 2**19, 4
_CACHED_ENTRIES, _ROWS_AHEAD, _LINES_AHEAD = 2**20, uint64(8), 3
SLOT_COST = 8  # Clearing, subtracting and scanning a slot, in entries added.


class ColumnParts(NamedTuple):
    """The table cut into runs of columns for threads, each stored row by row."""

    bounds: Array  # Part k has the columns from bounds[k] to bounds[k + 1].
    indptr: Array  # One for each part, all into `slots`.
    slots: Array


def column_parts(table: SlotTable, n_threads: int) -> ColumnParts:
    """Each slot is summed in the order of the rows, so the number of parts changes no result."""
    most_parts = len(table.entries) // max(_LEAST_PART_ENTRIES, _LEAST_PART_ENTRIES_PER_ROW * table.n_rows)
    # A typical split sums a small share of the rows, but scans most of the slots.
    work = table.starts.astype(np.int64) // 8 + SLOT_COST * np.append(table.ranges["first"], len(table.lowest))
    runs = cut(work, int(work[-1]) // max(min(n_threads, most_parts), 1) + 1)
    parts = parallel_map(lambda run: slot_rows(table.starts, table.entries, run, table.n_rows)[:2], runs, n_threads)
    indptr = np.stack([own + table.starts[run.start] for run, (own, _) in zip(runs, parts, strict=True)])
    bounds = np.array([0, *(run.stop for run in runs)])
    return ColumnParts(bounds, indptr, np.concatenate([slots for _, slots in parts]))


class HistogramStore(NamedTuple):
    parts: ColumnParts
    terms: Array  # Of the shape (rows, lanes).
    sums: Array  # (histograms, slots, lanes)
    live: Array  # (histograms, columns). Each part's list begins at its first column.
    n_live: Array  # (histograms, parts)
    n_live_slots: Array  # The same.


def histogram_store(table: SlotTable, parts: ColumnParts, max_leaves: int) -> HistogramStore:
    """Room for a histogram for each leaf, within reason."""
    n_slots, n_parts = len(table.lowest), len(parts.indptr)
    affordable = _MOST_BYTES // (8 * len(_LANES) * max(n_slots, 1))
    size = max(2, min(max_leaves or _MOST_HISTOGRAMS, _MOST_HISTOGRAMS, affordable))
    terms, sums = aligned_zeros((table.n_rows, len(_LANES)), float), aligned_zeros((size, n_slots, len(_LANES)), float)
    terms[:, COUNT] = 1
    live, counts = np.empty((size, len(table.features)), uint32), np.zeros((2, size, n_parts), np.int64)
    return HistogramStore(parts, terms, sums, live, *counts)


@inlined
def fill(histograms: HistogramStore, own: int, parent: int, part: int, ranges: Array, members: Array) -> None:
    """Sum some rows into the histogram `own`. Its live columns are those of the histogram `parent`, or all if -1."""
    parts, sums = histograms.parts, histograms.sums[own]
    first = parts.bounds[part]
    histograms.n_live[own, part] = histograms.n_live[parent, part] if parent >= 0 else parts.bounds[part + 1] - first
    for place in range(first, first + histograms.n_live[own, part]):
        column = histograms.live[own, place] = histograms.live[parent, place] if parent >= 0 else uint32(place)
        for slot in range(ranges[column].first, ranges[column].end):
            store(sums, slot * _WIDTH, zeros(sums, _LANES))

    indptr, is_scattered = (
        parts.indptr[part],
        len(parts.slots) > _CACHED_ENTRIES and len(members) < len(histograms.terms),
    )
    n_prefetched = uint64(max(0, len(members) - 2 * signed(_ROWS_AHEAD)) * is_scattered)
    for i in range(uint64(len(members))):
        if i < n_prefetched:
            later = uint64(members[i + _ROWS_AHEAD])
            prefetch(indptr, members[i + _ROWS_AHEAD + _ROWS_AHEAD])
            prefetch(histograms.terms, later * _WIDTH)
            for line in range(_LINES_AHEAD):
                prefetch(parts.slots, min(indptr[later] + uint64(line) * CHUNK, indptr[later + ONE]))
        row = uint64(members[i])
        terms = load(histograms.terms, row * _WIDTH, _LANES)
        for p in range(indptr[row], indptr[row + ONE]):
            place = parts.slots[p] * _WIDTH
            store(sums, place, add_scaled(load(sums, place, _LANES), 1.0, terms))


@inlined
def subtract(histograms: HistogramStore, own: int, other: int, part: int, ranges: Array) -> None:
    """Turn a parent's histogram, `own`, into that of the child whose sibling's is `other`."""
    sums, taken, first = histograms.sums[own], histograms.sums[other], histograms.parts.bounds[part]
    for column in histograms.live[own, first : first + histograms.n_live[own, part]]:
        for slot in range(ranges[column].first, ranges[column].end):
            place = slot * _WIDTH
            store(sums, place, add_scaled(load(sums, place, _LANES), -1.0, load(taken, place, _LANES)))
