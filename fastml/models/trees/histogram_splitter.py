"""The histogram splitter for gradient boosting, with second-order gains (Chen and Guestrin 2016; Ke et al. 2017).

A leaf whose negative gradients sum to G and whose Hessians sum to H takes the Newton step G / (H + λ), which lowers the
loss by about ½·G² / (H + λ). Only the smaller child's histogram is built. The larger's is found by subtraction.

A histogram covers only its active columns: those with at least `min_samples_leaf` non-zeros in the node. A node thus
costs its non-zeros, not the number of features.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import CHUNK
from fastml.models.trees.binning import BinnedMatrix, to_binned_csr
from fastml.models.trees.builder import NO_SPLIT, BuilderState, TreeLimits, newest_nodes
from fastml.models.trees.radix_sort import signed
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import ONE, inlined
from fastml.runtime.simd import add_scaled, load, prefetch, store, zeros
from fastml.runtime.threads import parallel_map, split_by_cost

# The statistics of a row, and their sums in a bin, are one SIMD vector. Its last element is padding.
NEG_GRAD, HESSIAN, COUNT = range(3)
_VECTOR, _WIDTH = (0, 0, 0, 0), uint64(4)
_MAX_POOL_BYTES, _MAX_HISTOGRAMS = 2**28, 256
_MIN_PART_ENTRIES, _MIN_PART_ENTRIES_PER_ROW = 2**19, 4
_CACHED_ENTRIES, _ROWS_AHEAD, _LINES_AHEAD = 2**20, uint64(8), 3
_BIN_COST = 8  # The rough cost of clearing, subtracting and scanning a bin, in entries accumulated.
_ALMOST_ONE, _TINY = 1 - 1e-12, 1e-300
_NONE = -1  # No histogram, node or side.
_Sums: TypeAlias = tuple[float, float, float]


class ColumnParts(NamedTuple):
    """The matrix divided into column ranges for threads, each in CSR form."""

    bounds: Array  # Part k has the columns from bounds[k] to bounds[k + 1].
    indptr: Array  # One for each part, all into `bins`.
    bins: Array


def partition_columns(binned: BinnedMatrix, n_threads: int) -> ColumnParts:
    """Each bin is summed in row order, so the number of parts changes no result."""
    max_parts = len(binned.entries) // max(_MIN_PART_ENTRIES, _MIN_PART_ENTRIES_PER_ROW * binned.n_rows)
    # A typical split accumulates a small fraction of the rows, but scans most of the bins.
    work = binned.starts.astype(np.int64) // 8 + _BIN_COST * np.append(binned.ranges["first"], len(binned.bin_min))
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


@inlined
def fill_histogram(pool: HistogramPool, hist: int, parent: int, part: int, ranges: Array, samples: Array) -> None:
    """Accumulate `samples` into histogram `hist`. Its active columns are those of `parent`, or all if it is _NONE."""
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


class HistogramSplitter(NamedTuple):
    """One splitter is reused for many trees. A node's weight is H, and its value the Newton step."""

    pool: HistogramPool
    l2: float  # λ
    owners: Array  # The node that each histogram belongs to.
    assigned: Array  # The histograms of the two newest nodes, and then the side that reuses its parent's.
    n_parts: int

    def set_gradients(self, gradients: Array, hessians: Array) -> None:
        np.negative(gradients, out=self.pool.stats[:, NEG_GRAD])
        self.pool.stats[:, HESSIAN] = hessians

    def prepare(self, state: BuilderState) -> int:
        first, last = newest_nodes(state)
        pool, nodes = self.pool, state.nodes
        n_rows = nodes[last - 1].stop - nodes[first].start
        _init_newest(self, state)
        if not (nodes[first].can_split or nodes[last - 1].can_split):
            return n_rows // _BIN_COST
        reused, n_bins = _assign_histograms(self, state), pool.sums.shape[1]
        if reused != _NONE:
            n_rows, n_bins = n_rows - (nodes[first + reused].stop - nodes[first + reused].start), 0
            for count in pool.n_active_bins[self.assigned[reused]]:
                n_bins += count
        return n_rows * len(pool.parts.bins) // len(pool.stats) + _BIN_COST * n_bins

    def find_splits(self, state: BuilderState, part: int) -> None:
        first, last = newest_nodes(state)
        nodes, reused, ranges = state.nodes[first:last], self.assigned[2], state.binned.ranges
        state.candidates[part, 0].gain = state.candidates[part, 1].gain = NO_SPLIT
        if not (nodes[0].can_split or nodes[-1].can_split):
            return
        parent = _NONE if reused == _NONE else self.assigned[reused]
        for side in range(len(nodes)):
            if side != reused:
                samples = state.samples[nodes[side].start : nodes[side].stop]
                fill_histogram(self.pool, self.assigned[side], parent, part, ranges, samples)
        if reused != _NONE:
            subtract_sibling(self.pool, parent, self.assigned[1 - reused], part, ranges)
        for side in range(len(nodes)):
            if nodes[side].can_split:
                _scan(self, state, nodes[side], self.assigned[side], part, state.candidates[part, side])


def histogram_splitter(binned: BinnedMatrix, parts: ColumnParts, max_leaf_nodes: int, l2: float) -> HistogramSplitter:
    """Allocate a histogram for each leaf, up to the memory limit."""
    n_bins, n_parts = len(binned.bin_min), len(parts.indptr)
    affordable = _MAX_POOL_BYTES // (8 * len(_VECTOR) * max(n_bins, 1))
    size = max(2, min(max_leaf_nodes or _MAX_HISTOGRAMS, _MAX_HISTOGRAMS, affordable))
    stats = aligned_zeros((binned.n_rows, len(_VECTOR)), float)
    sums = aligned_zeros((size, n_bins, len(_VECTOR)), float)
    stats[:, COUNT] = 1
    active, counts = np.empty((size, len(binned.features)), uint32), np.zeros((2, size, n_parts), np.int64)
    pool = HistogramPool(parts, stats, sums, active, *counts)
    return HistogramSplitter(pool, float(l2), np.empty(size, np.int64), np.zeros(3, np.int64), n_parts)


@inlined
def _init_newest(splitter: HistogramSplitter, state: BuilderState) -> None:
    """Set the new nodes' weights and values. One whose rows all have equal gradients and Hessians becomes a leaf."""
    first, last = newest_nodes(state)
    stats, nodes, larger = splitter.pool.stats, state.nodes, _larger_side(state)
    g = h = 0.0
    for turn in range(last - first):
        node = nodes[first + (larger if turn else 1 - larger)] if first else nodes[0]
        samples = state.samples[node.start : node.stop]
        if turn:
            parent = nodes[state.progress[0].last_split]
            g, h = parent.value * (parent.weight + splitter.l2) - g, parent.weight - h
        else:
            for row in samples:
                g, h = g + stats[row, NEG_GRAD], h + stats[row, HESSIAN]
        node.weight, node.value = h, g / max(h + splitter.l2, _TINY)
        node.can_split &= _gradients_differ(stats, samples)


@inlined
def _gradients_differ(stats: Array, samples: Array) -> bool:
    g, h, i = stats[samples[0], NEG_GRAD], stats[samples[0], HESSIAN], 1
    while i < len(samples) and stats[samples[i], NEG_GRAD] == g and stats[samples[i], HESSIAN] == h:
        i += 1
    return i < len(samples)


@inlined
def _larger_side(state: BuilderState) -> int:
    first, last = newest_nodes(state)
    left, right = state.nodes[first], state.nodes[last - 1]
    return signed(left.stop - left.start < right.stop - right.start)


@inlined
def _assign_histograms(splitter: HistogramSplitter, state: BuilderState) -> int:
    """Fill `assigned`. A full pool evicts the leaf that gains least, whose children must then both be built."""
    first, last = newest_nodes(state)
    nodes, owners, reused = state.nodes, splitter.owners, _NONE
    for hist in range(len(owners)):
        if first == 0:
            owners[hist] = _NONE
        elif owners[hist] == state.progress[0].last_split:
            reused = _larger_side(state)
            owners[hist], splitter.assigned[reused] = first + reused, hist
    for side in range(last - first):
        if side == reused:
            continue
        victim, min_score = 0, np.inf
        for hist, owner in enumerate(owners):
            if owner < first:
                score = NO_SPLIT if owner == _NONE or nodes[owner].left else state.splits[owner].gain
                if score < min_score:
                    victim, min_score = hist, score
        owners[victim], splitter.assigned[side] = first + side, victim
    splitter.assigned[2] = reused
    return reused


@inlined
def _scan(splitter: HistogramSplitter, state: BuilderState, node: Any, hist: int, part: int, split: Any) -> None:
    """Write the best split among a part's active columns to `split`, and drop the columns that became inactive."""
    pool, limits = splitter.pool, state.limits
    sums, active = pool.sums[hist], pool.active[hist, pool.parts.bounds[part] :]
    total = node.value * (node.weight + splitter.l2), node.weight, float(node.stop - node.start)
    parent_score = total[NEG_GRAD] * node.value
    n_active, n_active_bins = 0, 0
    for column in active[: pool.n_active[hist, part]]:
        bins = state.binned.ranges[column]
        if total[COUNT] - _fill_zero_bin(sums, bins, total) < limits.min_samples_leaf:
            continue
        active[n_active], n_active, n_active_bins = column, n_active + 1, n_active_bins + signed(bins.end - bins.first)
        has_missing = bins.missing < bins.end and sums[bins.missing, COUNT] > 0
        for missing_left in range(1 + has_missing):
            # This bound only saves work. Gains alone decide, as between parts, so threads change nothing.
            to_beat = (parent_score + max(split.gain, 0.0)) * _ALMOST_ONE - _TINY
            score, low, n_left = _best_threshold(sums, bins, total, missing_left, splitter.l2, limits, to_beat)
            if n_left and max(score - parent_score, 0.0) > split.gain:
                split.gain, split.column, split.low = max(score - parent_score, 0.0), column, low
                split.missing_left = missing_left if has_missing else 2 * n_left > total[COUNT]
                split.high = low + ONE
                while sums[split.high, COUNT] == 0:
                    split.high += 1
    pool.n_active[hist, part], pool.n_active_bins[hist, part] = n_active, n_active_bins


@inlined
def _fill_zero_bin(sums: Array, bins: Any, total: _Sums) -> float:
    """Give the zero bin what the other bins leave of the node's total, and return its count."""
    g, h, count = total
    for bin_id in range(bins.first, bins.end):
        g, h, count = g - sums[bin_id, NEG_GRAD], h - sums[bin_id, HESSIAN], count - sums[bin_id, COUNT]
    sums[bins.zero, NEG_GRAD] += g
    sums[bins.zero, HESSIAN] += h
    sums[bins.zero, COUNT] += count
    return sums[bins.zero, COUNT]


@inlined
def _best_threshold(
    sums: Array, bins: Any, total: _Sums, missing_left: int, l2: float, limits: TreeLimits, to_beat: float
) -> tuple[float, uint64, float]:
    """The best Σ G² / (H + λ) over both sides, the last left bin, and the left count: 0 if none beats `to_beat`."""
    g = h = count = 0.0
    if missing_left:
        g, h, count = sums[bins.missing, NEG_GRAD], sums[bins.missing, HESSIAN], sums[bins.missing, COUNT]
    best, best_bin, best_count = to_beat, uint64(0), 0.0
    for bin_id in range(bins.first, bins.missing):
        g, h, count = g + sums[bin_id, NEG_GRAD], h + sums[bin_id, HESSIAN], count + sums[bin_id, COUNT]
        g_right, h_right = total[NEG_GRAD] - g, total[HESSIAN] - h
        left, right = h + l2, h_right + l2
        score = g * g * right + g_right * g_right * left  # The division is put off until it is needed.
        is_large = min(count, total[COUNT] - count) >= limits.min_samples_leaf
        if not (is_large & (score > _ALMOST_ONE * best * left * right)):
            continue
        score /= left * right
        if score > best and sums[bin_id, COUNT] and min(h, h_right) >= limits.min_weight_leaf:
            best, best_bin, best_count = score, uint64(bin_id), count
    return best, best_bin, best_count
