"""Exact brute-force search: over tiles of the blocked product, or by calling a metric for every pair.

Nearly all rows of a tile are far from the query, so SIMD passes reject 64 at a time.
"""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
from numpy import uint64

from fastml.core.rows import CHUNK, Rows, span
from fastml.linalg.pairwise import stable_distances
from fastml.linalg.pairwise.blocked_product import ProductTile
from fastml.linalg.pairwise.distance_metrics import DistanceMetric, reduced_distance
from fastml.linalg.pairwise.full_matrix import callable_rows
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.linalg.pairwise.stable_distances import PairContext, direct_distance, direct_work, is_inaccurate
from fastml.linalg.top_k import heap_replace
from fastml.models.neighbors.index import NeighborPairs, Neighbors, k_smallest, rerank, verify_pairs
from fastml.models.neighbors.prefix_filter import prefix_filter
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import prefetch, trailing_zeros

_EXTRA_CANDIDATES = 2  # Beyond k, so that few queries need the second, direct search. It affects only speed.
_MASK_BITS, _PREFETCH_DISTANCE = uint64(64), uint64(1024)
_EXTRA_ROUNDINGS = 8


class BruteForceIndex:
    def __init__(self, rows: Rows, metric: DistanceMetric, n_threads: int) -> None:
        self.rows, self.prepared = rows, PreparedRows(rows, metric, n_threads)

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        return self.prepared.map(left, lambda block: _nearest(block, k), n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        prefixes = prefix_filter(self.prepared.matching_layout(left), left.n_rows, radius, n_threads)

        def search(block: QueryBlock) -> NeighborPairs:
            candidates = prefixes.candidates(block) if prefixes else None
            return verify_pairs(block, _scan(block, radius) if candidates is None else candidates, radius)

        return self.prepared.map(left, search, n_threads)


def _nearest(block: QueryBlock, k: int) -> Neighbors:
    """Pick candidates by the product and rerank them in float64. Redo queries whose rounding may hide a neighbour."""
    prepared, context = block.prepared, block.context
    n_candidates = min(k + _EXTRA_CANDIDATES, prepared.rows.n_rows)
    reduced, candidates = _candidates(block, n_candidates, prepared.dtype)
    last = np.partition(reduced, k - 1)[:, k - 1]
    found = rerank(block, candidates, k, reduced <= (last + 2 * _rounding_errors(context, last))[:, None])
    # The rows that are not candidates came out at `cutoffs` or more. Counts of binary features are exact.
    farthest, cutoffs = prepared.metric.to_reduced(found.distances[:, -1]), reduced[:, 0]
    members = np.flatnonzero((farthest > cutoffs - _rounding_errors(context, cutoffs)) & (farthest > 0))
    if len(members) and n_candidates < prepared.rows.n_rows and prepared.metric.preprocessing != "binarize":
        direct = block.all_direct(members)
        again = rerank(direct, _candidates(direct, k, np.dtype(np.float64))[1], k)
        found.distances[members], found.indices[members] = again
    return found


def _rounding_errors(context: PairContext, reduced: Array) -> Array:
    """The likely error of reduced distances of this size. Errors grow as a random walk, with √(entries)."""
    left, bound = context.left, context.bound
    norm_sum = np.minimum(3 * left.norms64 + 2 * reduced, reduced / bound.relative)
    return bound.epsilon * (8 + np.sqrt(np.diff(left.rows.work()))) * norm_sum


def _candidates(block: QueryBlock, n_candidates: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """For each query, a max-heap of the smallest reduced distances, and their row indices."""
    shape = block.context.left.rows.n_rows, n_candidates
    reduced, indices = np.full(shape, np.inf, dtype), np.zeros(shape, np.intp)
    for tile in block.tiles():
        stable_distances.run_interruptibly(_keep_nearest, block.context, tile, reduced, indices)
    return reduced, indices


def _scan(block: QueryBlock, radius: float) -> Iterator[Array]:
    dtype = block.prepared.dtype
    max_reduced = dtype.type(min(block.prepared.metric.to_reduced(radius), float(np.finfo(dtype).max)))
    for tile in block.tiles():
        found = np.empty(tile.values.size, np.int64)
        yield found[: _list_within(block.context, tile, max_reduced, found)].copy()


class CallableIndex:
    def __init__(self, rows: Rows, function: Callable[[Any, Any], float]) -> None:
        self.rows, self._function = rows, function

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        for distances in callable_rows(self._function, left, self.rows):
            yield k_smallest(distances[None], np.arange(self.rows.n_rows)[None], k)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        for i, distances in enumerate(callable_rows(self._function, left, self.rows)):
            rights = np.flatnonzero(distances <= radius)
            yield NeighborPairs(np.full(len(rights), i), rights, distances[rights])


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
def _keep_nearest(context: PairContext, top: int, tile: ProductTile, reduced: Array, indices: Array) -> int:
    """Update each query's max-heap of reduced distances, which starts filled with infinity."""
    norms, work = context.right.norms[tile.first : tile.last], 0
    for i in range(top, len(reduced)):
        if work > stable_distances.MAX_WORK_PER_CALL:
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
def _list_within(context: PairContext, tile: ProductTile, max_reduced: float, out: Array) -> int:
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
