"""The exact splitter: it tries every threshold of every sampled column.

A scan needs the node's non-zeros in a column, sorted by value. They are gathered in the cheapest of three ways:

- by filtering the presorted column for the node's rows;
- for a dense column, by looking up each of the node's rows, and sorting;
- for all sparse columns at once, by reading the node's rows, and sorting. This skips the node's all-zero columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.models.trees.binning import BinnedMatrix, bin_at
from fastml.models.trees.builder import NO_SPLIT, BuilderState, newest_nodes
from fastml.models.trees.criteria import GAIN_TOL, NodeStats, SplitCriterion, best_split, clear_node, init_node
from fastml.models.trees.radix_sort import RADIX_SIZE, key_bin, key_row, pack_key, signed, sort_keys
from fastml.runtime.arrays import Array
from fastml.runtime.jit import HIGH_SHIFT, ONE, inlined
from fastml.runtime.rng import random_bits
from fastml.runtime.simd import multiply_high, prefetch

# Rough costs, in entries read, of starting on a row, starting on a column, and sorting an entry.
_ROW_COST, _COLUMN_COST, _SORT_COST = 12, 24, 6
# Up to this many columns are always sampled exactly. A heuristic: hashing a few would vary their number too much.
_MAX_ALWAYS_LISTED = 64
_HASH_RANGE = uint64(2**32)
_MANY_COLUMNS = -1


class FeatureSampler(NamedTuple):
    max_features: int
    shuffled: Array  # A permutation of all columns, for partial Fisher-Yates shuffles.
    chosen: Array  # The latest sample.


class FeatureSubset(NamedTuple):
    """The sampled columns: a list or, if that would cost more than the node's non-zeros, a Bernoulli sample by hash."""

    is_listed: bool
    by_rows: bool  # Whether the sparse columns are cheapest to read together, from the node's rows.
    n_candidates: int  # The columns to loop over, in the list or else in the matrix.
    multiplier: uint64  # A column is sampled if its multiply-add-shift hash is below `cutoff`.
    offset: uint64
    cutoff: uint64


@inlined
def random_at(seed: uint64 | int, step: uint64 | int) -> uint64:
    """The random number of node or column `step`. Negative steps derive further seeds."""
    return random_bits(seed, uint64(step) + ONE)


@inlined
def is_sampled(subset: FeatureSubset, column: int) -> bool:
    return bool((subset.multiplier * uint64(column) + subset.offset) >> HIGH_SHIFT < subset.cutoff)


@inlined
def sample_features(sampler: FeatureSampler, binned: BinnedMatrix, n_rows: int, seed: uint64) -> FeatureSubset:
    n_columns, n_dense = len(binned.features), len(binned.dense)
    fraction = sampler.max_features / max(n_columns, 1)
    n_entries = n_rows * len(binned.entries) // binned.dense.shape[1]
    if sampler.max_features == n_columns or sampler.max_features > max(_MAX_ALWAYS_LISTED, n_entries // _COLUMN_COST):
        cost = (n_columns - n_dense) * (1 + fraction * _COLUMN_COST) + fraction * len(binned.sparse.bins)
        by_rows = _cost_by_rows(binned, n_rows, fraction) < cost
        hashing = random_at(seed, -1), random_at(seed, -2), uint64(fraction * _HASH_RANGE)
        return FeatureSubset(False, by_rows, n_dense if by_rows else n_columns, *hashing)

    cost, seed = 0.0, random_at(seed, -1)
    for i in range(uint64(sampler.max_features)):
        other = i + multiply_high(random_at(seed, i), uint64(n_columns) - i)
        column = sampler.chosen[i] = sampler.shuffled[other]
        sampler.shuffled[i], sampler.shuffled[other] = column, sampler.shuffled[i]
        prefetch(binned.entries, binned.starts[column])
        prefetch(binned.ranges, column)
        cost += _cost_by_column(binned, column)
    by_rows = _cost_by_rows(binned, n_rows, fraction) < cost
    return FeatureSubset(True, by_rows, sampler.max_features, ONE, ONE, _HASH_RANGE)


@inlined
def sample_nonconstant(sampler: FeatureSampler, binned: BinnedMatrix, samples: Array, seed: uint64) -> FeatureSubset:
    """Sample uniformly one column that is not constant in the node, without visiting its all-zero columns."""
    sparse, first, n_dense, seed = binned.sparse, samples[0], len(binned.dense), random_at(seed, -3)
    best, n_found = uint64(0), 0
    for i in range(n_dense + signed(sparse.indptr[first + ONE] - sparse.indptr[first])):
        column = i if i < n_dense else signed(sparse.columns[sparse.indptr[first] + uint64(i - n_dense)])
        if random_at(seed, column) >= best and _is_nonconstant(binned, samples, column):
            best, sampler.chosen[0], n_found = random_at(seed, column), column, 1
    for row in samples[1:]:  # Only the columns that the first row lacks are left.
        for p in range(sparse.indptr[row], sparse.indptr[row + ONE]):
            column = signed(sparse.columns[p])
            if random_at(seed, column) > best and bin_at(binned, first, column) != sparse.bins[p]:
                best, sampler.chosen[0], n_found = random_at(seed, column), column, 1
    by_rows = n_found > 0 and _cost_by_rows(binned, len(samples), 0.0) < _cost_by_column(binned, sampler.chosen[0])
    return FeatureSubset(True, by_rows, n_found, ONE, ONE, _HASH_RANGE)


@inlined
def _is_nonconstant(binned: BinnedMatrix, samples: Array, column: int) -> bool:
    first_bin, i = bin_at(binned, samples[0], column), 1
    while i < len(samples) and bin_at(binned, samples[i], column) == first_bin:
        i += 1
    return i < len(samples)


@inlined
def _cost_by_rows(binned: BinnedMatrix, n_rows: int, fraction: float) -> float:
    return n_rows * (_ROW_COST + len(binned.sparse.bins) / binned.dense.shape[1] * (1 + _SORT_COST * fraction))


@inlined
def _cost_by_column(binned: BinnedMatrix, column: uint32) -> float:
    """A dense column costs nothing here, because it is read on its own either way."""
    return (column >= len(binned.dense)) * (_COLUMN_COST + float(binned.starts[column + ONE] - binned.starts[column]))


class ExactSplitter(NamedTuple):
    criterion: SplitCriterion
    sampler: FeatureSampler
    seed: int
    is_chosen: Array  # For each column.
    node_of: Array  # For each row, the last node that it was marked for, to filter presorted columns.
    keys: Array
    buffer: Array
    buckets: Array
    n_parts: int = 1

    def prepare(self, state: BuilderState) -> int:
        first, last = newest_nodes(state)
        n_rows = state.nodes[last - 1].stop - state.nodes[first].start
        return n_rows * (1 + len(state.binned.entries) // len(self.node_of))

    def find_splits(self, state: BuilderState, part: int) -> None:
        first, last = newest_nodes(state)
        for node_id in range(first, last):
            node, split = state.nodes[node_id], state.candidates[part, node_id - first]
            samples, split.gain = state.samples[node.start : node.stop], NO_SPLIT
            stats = init_node(self.criterion, samples, node, state.limits)
            if node.can_split:
                _split_node(self, state.binned, samples, node_id, stats, split)
                clear_node(self.criterion, samples)


def exact_splitter(binned: BinnedMatrix, criterion: SplitCriterion, max_features: int, seed: int) -> ExactSplitter:
    n_columns = len(binned.features)
    keys, buffer = (np.empty(max(binned.n_rows, len(binned.sparse.bins)) + 1, uint64) for _ in range(2))
    is_chosen, node_of = np.zeros(n_columns, bool), np.full(binned.n_rows, -1, np.int32)
    sampler = FeatureSampler(max_features, np.arange(n_columns, dtype=uint32), np.zeros(max_features + 1, uint32))
    return ExactSplitter(criterion, sampler, seed, is_chosen, node_of, keys, buffer, np.empty(RADIX_SIZE, uint64))


@inlined
def _split_node(
    splitter: ExactSplitter, binned: BinnedMatrix, samples: Array, node_id: int, stats: NodeStats, split: Any
) -> None:
    """If all the sampled columns are constant in the node, sample one more that is not."""
    sampler, seed, found = splitter.sampler, random_at(splitter.seed, node_id), False
    for attempt in range(1 + (sampler.max_features < len(binned.features))):
        if attempt:
            subset = sample_nonconstant(sampler, binned, samples, seed)
        else:
            subset = sample_features(sampler, binned, len(samples), seed)
        for i in range(subset.n_candidates + subset.by_rows):
            column = signed(sampler.chosen[i]) if subset.is_listed else i
            if i == subset.n_candidates:
                keys, column = splitter.keys[: _gather_sparse(splitter, binned, samples, subset)], _MANY_COLUMNS
            elif subset.by_rows and column >= len(binned.dense):
                splitter.is_chosen[column] = True
                continue
            elif not is_sampled(subset, column):
                continue
            elif len(samples) == len(splitter.node_of):
                keys = binned.entries[binned.starts[column] : binned.starts[column + 1]]
            else:
                keys = splitter.keys[: _gather_column(splitter, binned, samples, node_id, column)]
            found |= _evaluate(splitter.criterion, binned, stats, keys, column, seed, split)
        if found:
            break
    if split.gain != NO_SPLIT:
        split.gain *= stats.gain_scale


@inlined
def _evaluate(
    criterion: SplitCriterion, binned: BinnedMatrix, stats: NodeStats, keys: Array, col: int, seed: uint64, split: Any
) -> bool:
    """Update `split` from the keys of column `col`, or of many. Returns whether any of them is not constant."""
    found, start = False, 0
    while start < len(keys):
        column, stop = col, len(keys)
        if col == _MANY_COLUMNS:
            column, stop = signed(binned.bin_column[key_bin(keys[start])]), start + 1
        bins = binned.ranges[column]
        while stop < len(keys) and key_bin(keys[stop]) < bins.end:
            stop += 1
        segment, start = keys[start:stop], stop
        if len(segment) == stats.n_rows and key_bin(segment[0]) == key_bin(segment[-1]):
            continue
        found, best = True, best_split(criterion, stats, segment, bins, split.gain - GAIN_TOL)
        is_better = best.gain > split.gain + GAIN_TOL
        if is_better or (best.gain != NO_SPLIT and _wins_tie(binned, seed, column, split.column)):
            split.column, (split.gain, split.low, split.high, split.missing_left) = column, best
    return found


@inlined
def _wins_tie(binned: BinnedMatrix, seed: uint64, column: int, other: int) -> bool:
    """Break ties by the feature's index in X, so that zero-weight rows, which may add columns, change nothing."""
    return bool(random_at(seed, binned.features[column]) > random_at(seed, binned.features[other]))


@inlined
def _gather_column(splitter: ExactSplitter, binned: BinnedMatrix, samples: Array, node_id: int, column: int) -> uint64:
    """Write the node's sorted keys in one column to `splitter.keys`, and return their number."""
    entries, n_keys = binned.entries[binned.starts[column] : binned.starts[column + 1]], uint64(0)
    if column >= len(binned.dense) or 2 * len(entries) < _SORT_COST * len(samples):
        if splitter.node_of[samples[0]] != node_id:
            for row in samples:
                splitter.node_of[row] = node_id
        for key in entries:
            splitter.keys[n_keys] = key
            n_keys += uint64(splitter.node_of[key_row(key)] == node_id)
        return n_keys
    bins, bin_range = binned.dense[column], binned.ranges[column]
    zero = bin_range.zero
    for row in samples:
        splitter.keys[n_keys] = pack_key(bins[row], row)
        n_keys += uint64(bins[row] != zero)
    if bin_range.end - bin_range.first > 2:  # Otherwise all keys share one bin.
        sort_keys(splitter.keys[:n_keys], splitter.buffer, splitter.buckets)
    return n_keys


@inlined
def _gather_sparse(splitter: ExactSplitter, binned: BinnedMatrix, samples: Array, subset: FeatureSubset) -> uint64:
    """As `_gather_column`, for all the sampled sparse columns, one after another."""
    sparse, n_keys = binned.sparse, uint64(0)
    for row in samples:
        for p in range(sparse.indptr[row], sparse.indptr[row + ONE]):
            if splitter.is_chosen[sparse.columns[p]] if subset.is_listed else is_sampled(subset, sparse.columns[p]):
                splitter.keys[n_keys] = pack_key(sparse.bins[p], row)
                n_keys += ONE
    for column in splitter.sampler.chosen[: subset.n_candidates if subset.is_listed else 0]:
        splitter.is_chosen[column] = False
    sort_keys(splitter.keys[:n_keys], splitter.buffer, splitter.buckets)
    return n_keys
