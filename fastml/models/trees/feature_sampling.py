"""Sampling `max_features` columns for each node, and choosing the cheapest way to read them."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.models.trees.binning import BinnedMatrix, bin_at
from fastml.models.trees.radix_sort import signed
from fastml.runtime.arrays import Array
from fastml.runtime.bits import HIGH_SHIFT, ONE
from fastml.runtime.jit import inlined
from fastml.runtime.rng import random_bits
from fastml.runtime.simd import multiply_high, prefetch

# Rough costs, in entries read, of starting on a row, starting on a column, and sorting an entry.
_ROW_COST, _COLUMN_COST, SORT_COST = 12, 24, 6
# Up to this many columns are always sampled exactly. A heuristic: hashing a few would vary their number too much.
_MAX_ALWAYS_LISTED = 64
_HASH_RANGE = uint64(2**32)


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


def feature_sampler(n_columns: int, max_features: int) -> FeatureSampler:
    return FeatureSampler(max_features, np.arange(n_columns, dtype=uint32), np.zeros(max_features + 1, uint32))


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
    return n_rows * (_ROW_COST + len(binned.sparse.bins) / binned.dense.shape[1] * (1 + SORT_COST * fraction))


@inlined
def _cost_by_column(binned: BinnedMatrix, column: uint32) -> float:
    """A dense column costs nothing here, because it is read on its own either way."""
    return (column >= len(binned.dense)) * (_COLUMN_COST + float(binned.starts[column + ONE] - binned.starts[column]))
