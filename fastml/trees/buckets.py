"""Cutting each column into runs of values that name one class, as 1-R does (Holte 1993)."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.lanes import prefetch
from fastml.core.memory import Array
from fastml.core.threads import cut, parallel_map
from fastml.trees.keys import row_of, slot_of
from fastml.trees.slots import SlotTable

_MOST_KINDS = 32  # A column with no more values than this, which repeat, has a rule for each.
_WORK_IN_A_CALL = 2**22
_AHEAD = uint64(24)  # In the order of a column's values, each of many rows misses the cache.


class BucketProblem(NamedTuple):
    table: SlotTable
    codes: Array
    weights: Array
    totals: Array  # Each class's weight.
    least: float  # The weight that a bucket's commonest class must reach.
    is_nominal: Array  # For each column, whether it must have a rule for each value.


def best_rule(problem: BucketProblem, is_last_resort: Array, n_threads: int) -> tuple[int, Array]:
    """The column whose rule is right on the most weight, the first in X of equals, and its buckets' first slots."""
    table, n_classes = problem.table, len(problem.totals)
    hits, opens = np.empty(len(table.features)), np.zeros(len(table.lowest), np.bool_)

    def judge(run: range) -> None:
        _fill_buckets(problem, run.start, run.stop, np.empty((3, n_classes)), hits, opens)

    parallel_map(judge, cut(table.starts, _WORK_IN_A_CALL // n_classes + 1), n_threads)
    hits[is_last_resort] = 0
    best = np.flatnonzero(hits >= hits.max() - 1e-12 * problem.totals.sum())
    column = int(best[table.features[best].argmin()])
    first, missing = (int(table.ranges[column][name]) for name in ("first", "missing"))
    return column, first + np.flatnonzero(opens[first:missing])


@kernel
def _fill_buckets(problem: BucketProblem, first: int, last: int, scratch: Array, hits: Array, opens: Array) -> None:
    """A bucket takes values until its commonest class has `least`, and then for as long as they favour that class."""
    table, zeros, value, bucket = problem.table, scratch[0], scratch[1], scratch[2]
    for c in range(first, last):
        own, p, stop = table.ranges[c], table.starts[c], table.starts[c + 1]
        stored = _subtract_entries(problem, p, stop, zeros)
        n_kinds = np.int64(own.missing) - np.int64(own.first) - 1
        least = 0.0 if problem.is_nominal[c] or n_kinds <= min(_MOST_KINDS, stored / 2) else problem.least
        hits[c], bucket[:] = 0, 0
        for slot in range(own.first, own.end):
            for k in range(len(value)):
                value[k] = zeros[k] if slot == own.zero else 0.0
            while p < stop and slot_of(table.entries[p]) == slot:
                coming = row_of(table.entries[min(p + _AHEAD, stop - uint64(1))])
                prefetch(problem.codes, coming)
                prefetch(problem.weights, coming)
                row = row_of(table.entries[p])
                value[problem.codes[row]] += problem.weights[row]
                p += uint64(1)
            leader, favourite = _greatest(bucket), _greatest(value)
            if value[favourite] <= 1e-12 * problem.totals[favourite]:  # No row is zero here.
                continue
            is_full = bucket[leader] >= least and value[leader] < value[favourite]
            if is_full or slot == own.missing or bucket[leader] == 0:
                hits[c] += bucket[leader]
                opens[slot], bucket[:] = True, 0
            for k in range(len(value)):
                bucket[k] += value[k]
        hits[c] += bucket[_greatest(bucket)]


@inlined
def _subtract_entries(problem: BucketProblem, start: uint64, stop: uint64, zeros: Array) -> float:
    """Leave each class's weight among the zeros of a column, and return the weight of its other rows."""
    stored = 0.0
    for k in range(len(zeros)):
        zeros[k] = problem.totals[k]
    for p in range(start, stop):
        row = row_of(problem.table.entries[p])
        zeros[problem.codes[row]] -= problem.weights[row]
        stored += problem.weights[row]
    return stored


@inlined
def _greatest(amounts: Array) -> int:
    best = 0
    for k in range(1, len(amounts)):
        best = k if amounts[k] > amounts[best] else best
    return best
