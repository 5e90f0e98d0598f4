"""Exact brute-force search, over tiles of the blocked product."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fastml.core.rows import Rows
from fastml.linalg.pairwise.distance_metrics import DistanceMetric
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.linalg.pairwise.stable_distances import run_interruptibly
from fastml.models.neighbors.index import (
    NeighborPairs,
    Neighbors,
    may_have_missed,
    rerank,
    rounding_errors,
    verify_pairs,
)
from fastml.models.neighbors.prefix_filter import prefix_filter
from fastml.models.neighbors.tile_selection import keep_nearest, list_within
from fastml.runtime.arrays import Array

_EXTRA_CANDIDATES = 2  # Beyond k, so that few queries need the second, direct search. It affects only speed.


class BruteForceIndex:
    def __init__(self, rows: Rows, metric: DistanceMetric, n_threads: int) -> None:
        self.prepared = PreparedRows(rows, metric, n_threads)

    @property
    def rows(self) -> Rows:
        return self.prepared.rows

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
    prepared, left = block.prepared, block.context.left
    n_candidates = min(k + _EXTRA_CANDIDATES, prepared.rows.n_rows)
    reduced, candidates = _candidates(block, n_candidates, prepared.dtype)
    last = np.partition(reduced, k - 1)[:, k - 1]
    found = rerank(block, candidates, k, reduced <= (last + 2 * rounding_errors(left, last))[:, None])
    members = np.flatnonzero(may_have_missed(left, prepared.metric, found, reduced[:, 0]))
    if len(members) and n_candidates < prepared.rows.n_rows:
        direct = block.all_direct(members)
        again = rerank(direct, _candidates(direct, k, np.dtype(np.float64))[1], k)
        found.distances[members], found.indices[members] = again
    return found


def _candidates(block: QueryBlock, n_candidates: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """For each query, a max-heap of the smallest reduced distances, and their row indices."""
    shape = block.context.left.rows.n_rows, n_candidates
    reduced, indices = np.full(shape, np.inf, dtype), np.zeros(shape, np.intp)
    for tile in block.tiles():
        run_interruptibly(keep_nearest, block.context, tile, reduced, indices)
    return reduced, indices


def _scan(block: QueryBlock, radius: float) -> Iterator[Array]:
    dtype = block.prepared.dtype
    max_reduced = dtype.type(min(block.prepared.metric.to_reduced(radius), float(np.finfo(dtype).max)))
    for tile in block.tiles():
        found = np.empty(tile.values.size, np.int64)
        yield found[: list_within(block.context, tile, max_reduced, found)].copy()
