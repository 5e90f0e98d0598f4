"""The exact splitter: it tries every threshold of every sampled column.

A scan needs the node's non-zeros in a column, sorted by value. They are gathered in the cheapest of three ways:

- by filtering the presorted column for the node's rows;
- for a dense column, by looking up each of the node's rows, and sorting;
- for all sparse columns at once, by reading the node's rows, and sorting. This skips the node's all-zero columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.trees.binning import BinnedMatrix
from fastml.models.trees.builder_state import NO_SPLIT, BuilderState, newest_nodes
from fastml.models.trees.criteria import GAIN_TOL, NodeStats, SplitCriterion, best_split, clear_node, init_node
from fastml.models.trees.feature_sampling import (
    SORT_COST,
    FeatureSampler,
    FeatureSubset,
    feature_sampler,
    is_sampled,
    random_at,
    sample_features,
    sample_nonconstant,
)
from fastml.models.trees.radix_sort import RADIX_SIZE, key_bin, key_row, pack_key, signed, sort_keys
from fastml.runtime.arrays import Array
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined

_MANY_COLUMNS = -1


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
    sampler = feature_sampler(n_columns, max_features)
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
    if column >= len(binned.dense) or 2 * len(entries) < SORT_COST * len(samples):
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
