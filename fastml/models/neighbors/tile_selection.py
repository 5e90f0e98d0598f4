"""Selecting neighbours from a tile of products. Nearly all rows are far, so SIMD passes reject 64 at a time."""

from typing import Any

import numpy as np
from numpy import uint64

from fastml.core.rows import CHUNK, span
from fastml.linalg.pairwise.blocked_product import ProductTile
from fastml.linalg.pairwise.distance_metrics import reduced_distance
from fastml.linalg.pairwise.stable_distances import (
    MAX_WORK_PER_CALL,
    PairContext,
    direct_distance,
    direct_work,
    is_inaccurate,
)
from fastml.linalg.top_k import heap_replace
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import prefetch, trailing_zeros

_MASK_BITS, _PREFETCH_DISTANCE = uint64(64), uint64(1024)
_EXTRA_ROUNDINGS = 8


@inlined
def _relative_error(context: PairContext, i: int) -> Any:
    """The worst-case error of a distance from left row i, relative to the sum of the norms."""
    start, stop = span(context.left.rows, i)
    return context.bound.epsilon * np.float32(stop - start + _EXTRA_ROUNDINGS)


@inlined
def _estimate(context: PairContext, product: float, norm_sum: float, rel_error: float) -> float:
    """The reduced distance or, if that is inaccurate, a lower bound on it."""
    dist = norm_sum - (product + product)
    lower = max(dist - rel_error * norm_sum - context.bound.absolute, np.float32(0))
    needs_direct = is_inaccurate(context.bound, dist, norm_sum)
    return reduced_distance(context.normalizer, lower if needs_direct else dist, norm_sum)


@kernel
def keep_nearest(context: PairContext, top: int, tile: ProductTile, reduced: Array, indices: Array) -> int:
    """Update each query's max-heap of reduced distances, which starts filled with infinity."""
    norms, work = context.right.norms[tile.first : tile.last], 0
    for i in range(top, len(reduced)):
        if work > MAX_WORK_PER_CALL:
            return i
        row, left_norm, rel_error = tile.values[i], context.left.norms[i], _relative_error(context, i)
        for start in range(uint64(0), uint64(len(norms)), _MASK_BITS):
            for line in range(uint64(0), _MASK_BITS, CHUNK):  # The tile has left the cache by now.
                prefetch(row, uint64(start) + _PREFETCH_DISTANCE + uint64(line))
            worst, stop, any_candidate = reduced[i, 0], min(uint64(start) + _MASK_BITS, uint64(len(norms))), False
            for j in range(uint64(start), stop):
                any_candidate |= _estimate(context, row[j], left_norm + norms[j], rel_error) < worst
            candidates = uint64(0)
            for j in range(uint64(start), stop * uint64(any_candidate)):
                is_candidate = _estimate(context, row[j], left_norm + norms[j], rel_error) < worst
                candidates |= uint64(is_candidate) << uint64(j) - uint64(start)
            while candidates:
                j, candidates = uint64(start) + trailing_zeros(candidates), candidates & candidates - uint64(1)
                norm_sum = left_norm + norms[j]
                found = _estimate(context, row[j], norm_sum, rel_error)
                if found < reduced[i, 0] and is_inaccurate(context.bound, norm_sum - (row[j] + row[j]), norm_sum):
                    found, work = direct_distance(context, i, tile.first + j, row[j]), work + direct_work(context, i)
                found = reduced.dtype.type(found)  # Round to the heap's dtype, so that ties stay ties.
                if found < reduced[i, 0]:
                    heap_replace(reduced[i], indices[i], found, tile.first + j, True)
    return len(reduced)


@inlined
def _lower_bound(context: PairContext, product: float, norm_sum: float, rel_error: float) -> float:
    lower = norm_sum - (product + product) - rel_error * norm_sum - context.bound.absolute
    return reduced_distance(context.normalizer, lower, norm_sum)


@kernel
def list_within(context: PairContext, tile: ProductTile, max_reduced: float, out: Array) -> int:
    """Write `query << 32 | row` for each pair that may be within `max_reduced`, and return their number."""
    norms, n = context.right.norms[tile.first : tile.last], 0
    for i in range(len(tile.values)):
        row, left_norm, rel_error = tile.values[i], context.left.norms[i], _relative_error(context, i)
        for start in range(uint64(0), uint64(len(norms)), _MASK_BITS):
            stop, any_candidate = min(uint64(start) + _MASK_BITS, uint64(len(norms))), False
            for j in range(uint64(start), stop):
                any_candidate |= _lower_bound(context, row[j], left_norm + norms[j], rel_error) <= max_reduced
            for j in range(uint64(start), stop * uint64(any_candidate)):
                if _lower_bound(context, row[j], left_norm + norms[j], rel_error) <= max_reduced:
                    out[n] = i << 32 | tile.first + j
                    n += 1
    return n
