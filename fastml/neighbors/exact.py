"""Exact search: every query meets every row, in tiles of the blocked product."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.neighbors.index import Nearest, Pairs, checked_nearest, checked_pairs
from fastml.neighbors.prefixes import prefix_filter
from fastml.neighbors.scan import keep_nearest, list_within
from fastml.pairwise.gaps import Measured, doubt_for, for_all_rows
from fastml.pairwise.metrics import Metric
from fastml.pairwise.reference import Block, Reference

_SPARE_CANDIDATES = 2  # With these, few queries are unsure of their last neighbour.


class ExactIndex:
    def __init__(self, rows: Rows, metric: Metric, n_threads: int) -> None:
        self.reference = Reference(rows, metric, n_threads)

    @property
    def rows(self) -> Rows:
        return self.reference.rows

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        def search(block: Block) -> Nearest:
            n_candidates = min(k + _SPARE_CANDIDATES, self.rows.n_rows)
            cutoffs, candidates = _candidates(block, n_candidates, self.reference.dtype)
            found = checked_nearest(block, candidates, k)
            members = np.flatnonzero(is_unsure(block.pairing.left, self.reference.metric, found, cutoffs))
            if len(members) and n_candidates < self.rows.n_rows:
                strict = block.in_full_precision(members)
                found.distances[members], found.indices[members] = checked_nearest(
                    strict, _candidates(strict, k, np.dtype(np.float64))[1], k
                )
            return found

        return self.reference.map(left, search, n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        prefixes = prefix_filter(self.reference.facing(left), left.n_rows, radius, n_threads)

        def search(block: Block) -> Pairs:
            candidates = prefixes.candidates(block) if prefixes else None
            return checked_pairs(block, _scan(block, radius) if candidates is None else candidates, radius)

        return self.reference.map(left, search, n_threads)


def _candidates(block: Block, n_candidates: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """For each query, the rank that all other rows seem to reach, and the candidates."""
    shape = block.pairing.left.rows.n_rows, n_candidates
    ranks, indices = np.full(shape, np.inf, dtype), np.zeros(shape, np.intp)
    for tile in block.tiles():
        for_all_rows(keep_nearest, block.pairing, tile, ranks, indices)
    return ranks[:, 0], indices


def is_unsure(left: Measured, metric: Metric, found: Nearest, cutoffs: Array) -> Array:
    """Whether the product's rounding may have hidden a nearer row, as it can when a query is far from all of them."""
    doubt, farthest = doubt_for(left.sizes.dtype), metric.to_rank(found.distances[:, -1])
    sizes = np.minimum(3 * left.full_sizes + 2 * cutoffs, cutoffs / doubt.share)  # With any row that could matter.
    errors = doubt.epsilon * (8 + np.sqrt(np.diff(left.rows.work()))) * sizes
    return (farthest > cutoffs - errors) & (farthest > 0) & (metric.form != "binary")


def _scan(block: Block, radius: float) -> Iterator[Array]:
    dtype = block.reference.dtype
    most = dtype.type(min(block.reference.metric.to_rank(radius), float(np.finfo(dtype).max)))
    for tile in block.tiles():
        found = np.empty(tile.values.size, np.int64)
        yield found[: list_within(block.pairing, tile, most, found)].copy()
