"""The discretisation of 1-R: each column is divided into buckets of values that predict one class (Holte 1993)."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.trees.binning import BinnedMatrix
from fastml.models.trees.radix_sort import key_bin, key_row
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import parallel_map, split_by_cost

# A column with at most this many distinct values, which repeat, gets a bucket for each. A heuristic: it takes small
# integer codes for categories without letting a continuous column overfit.
_MAX_DISCRETE_VALUES = 32
_WORK_PER_CALL = 2**22
_PREFETCH_DISTANCE = uint64(24)  # Rows are visited in order of value, so each access misses the cache.


class OneRProblem(NamedTuple):
    binned: BinnedMatrix
    codes: Array
    weights: Array
    totals: Array  # Each class's weight.
    min_size: float  # The weight that a bucket's majority class must reach.
    is_nominal: Array  # For each column, whether every value gets its own bucket.


def best_rule(problem: OneRProblem, is_identifier: Array, n_threads: int) -> tuple[int, Array]:
    """The column with the best training accuracy, and the first bin of each bucket. Ties go to the first in X."""
    binned, n_classes = problem.binned, len(problem.totals)
    correct, is_start = np.empty(len(binned.features)), np.zeros(len(binned.bin_min), np.bool_)

    def score_columns(run: range) -> None:
        _fill_buckets(problem, run.start, run.stop, np.empty((3, n_classes)), correct, is_start)

    parallel_map(score_columns, split_by_cost(binned.starts, _WORK_PER_CALL // n_classes + 1), n_threads)
    correct[is_identifier] = 0
    best = np.flatnonzero(correct >= correct.max() - 1e-12 * problem.totals.sum())
    column = int(best[binned.features[best].argmin()])
    first, missing = (int(binned.ranges[column][name]) for name in ("first", "missing"))
    return column, first + np.flatnonzero(is_start[first:missing])


@kernel
def _fill_buckets(problem: OneRProblem, first: int, last: int, scratch: Array, correct: Array, is_start: Array) -> None:
    """A bucket grows until its majority class weighs `min_size`, and then while values favour that class."""
    binned, zeros, value, bucket = problem.binned, scratch[0], scratch[1], scratch[2]
    for c in range(first, last):
        bins, p, stop = binned.ranges[c], binned.starts[c], binned.starts[c + 1]
        stored = _weigh_zeros(problem, p, stop, zeros)
        n_distinct = np.int64(bins.missing) - np.int64(bins.first) - 1
        is_discrete = problem.is_nominal[c] or n_distinct <= min(_MAX_DISCRETE_VALUES, stored / 2)
        min_size = 0.0 if is_discrete else problem.min_size
        correct[c], bucket[:] = 0, 0
        for bin_id in range(bins.first, bins.end):
            for k in range(len(value)):
                value[k] = zeros[k] if bin_id == bins.zero else 0.0
            while p < stop and key_bin(binned.entries[p]) == bin_id:
                ahead = key_row(binned.entries[min(p + _PREFETCH_DISTANCE, stop - uint64(1))])
                prefetch(problem.codes, ahead)
                prefetch(problem.weights, ahead)
                row = key_row(binned.entries[p])
                value[problem.codes[row]] += problem.weights[row]
                p += uint64(1)
            majority, value_majority = _argmax(bucket), _argmax(value)
            if value[value_majority] <= 1e-12 * problem.totals[value_majority]:  # The zero bin may be empty.
                continue
            is_full = bucket[majority] >= min_size and value[majority] < value[value_majority]
            if is_full or bin_id == bins.missing or bucket[majority] == 0:
                correct[c] += bucket[majority]
                is_start[bin_id], bucket[:] = True, 0
            for k in range(len(value)):
                bucket[k] += value[k]
        correct[c] += bucket[_argmax(bucket)]


@inlined
def _weigh_zeros(problem: OneRProblem, start: uint64, stop: uint64, zeros: Array) -> float:
    """Write the class weights of a column's zeros to `zeros`, and return the weight of its non-zeros."""
    stored = 0.0
    for k in range(len(zeros)):
        zeros[k] = problem.totals[k]
    for p in range(start, stop):
        row = key_row(problem.binned.entries[p])
        zeros[problem.codes[row]] -= problem.weights[row]
        stored += problem.weights[row]
    return stored


@inlined
def _argmax(weights: Array) -> int:
    best = 0
    for k in range(1, len(weights)):
        best = k if weights[k] > weights[best] else best
    return best
