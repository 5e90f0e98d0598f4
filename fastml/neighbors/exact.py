"""Exact search: every query meets every row, in tiles of the blocked product."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.neighbors.index import Nearest, Pairs, checked_nearest, checked_pairs, is_unsure, likely_errors
from fastml.neighbors.prefix_filter import prefix_filter
from fastml.neighbors.tile_selection import keep_nearest, list_within
from fastml.pairwise.metrics import Metric
from fastml.pairwise.reference import Block, Reference
from fastml.pairwise.stable_distances import for_all_rows

_SPARE_CANDIDATES = 2  # With these, few queries are unsure of their last neighbour.


class ExactIndex:
    def __init__(self, rows: Rows, metric: Metric, n_threads: int) -> None:
        self.reference = Reference(rows, metric, n_threads)

    @property
    def rows(self) -> Rows:
        return self.reference.rows

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        return self.reference.map(left, lambda block: _nearest(block, k), n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        prefixes = prefix_filter(self.reference.facing(left), left.n_rows, radius, n_threads)

        def search(block: Block) -> Pairs:
            candidates = prefixes.candidates(block) if prefixes else None
            return checked_pairs(block, _scan(block, radius) if candidates is None else candidates, radius)

        return self.reference.map(left, search, n_threads)


def _nearest(block: Block, k: int) -> Nearest:
    """The product picks candidates, and direct sums rank them. A query searches again if that may have hidden a row."""
    reference, left = block.reference, block.pairing.left
    n_candidates = min(k + _SPARE_CANDIDATES, reference.rows.n_rows)
    ranks, candidates = _candidates(block, n_candidates, reference.dtype)
    last = np.partition(ranks, k - 1)[:, k - 1]
    found = checked_nearest(block, candidates, k, ranks <= (last + 2 * likely_errors(left, last))[:, None])
    members = np.flatnonzero(is_unsure(left, reference.metric, found, ranks[:, 0]))
    if len(members) and n_candidates < reference.rows.n_rows:
        strict = block.in_full_precision(members)
        again = checked_nearest(strict, _candidates(strict, k, np.dtype(np.float64))[1], k)
        found.distances[members], found.indices[members] = again
    return found


def _candidates(block: Block, n_candidates: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """For each query, a heap of ranks with the highest first, and their rows."""
    shape = block.pairing.left.rows.n_rows, n_candidates
    ranks, indices = np.full(shape, np.inf, dtype), np.zeros(shape, np.intp)
    for tile in block.tiles():
        for_all_rows(keep_nearest, block.pairing, tile, ranks, indices)
    return ranks, indices


def _scan(block: Block, radius: float) -> Iterator[Array]:
    dtype = block.reference.dtype
    most = dtype.type(min(block.reference.metric.to_rank(radius), float(np.finfo(dtype).max)))
    for tile in block.tiles():
        found = np.empty(tile.values.size, np.int64)
        yield found[: list_within(block.pairing, tile, most, found)].copy()
