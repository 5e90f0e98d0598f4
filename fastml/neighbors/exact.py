"""Exact search: every query meets every row, in tiles of the blocked product."""

from collections.abc import Generator, Iterator

import numpy as np

from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.neighbors.index import Nearest, Pairs, checked_nearest, checked_pairs
from fastml.neighbors.prefixes import prefix_filter
from fastml.neighbors.scan import keep_nearest, list_within
from fastml.pairwise.metrics import Metric
from fastml.pairwise.reference import Block, Reference

_SPARE_CANDIDATES = 2  # In case the product's rounding has swapped the last neighbour with the next.


class ExactIndex:
    def __init__(self, rows: Rows, metric: Metric, n_threads: int) -> None:
        self.reference = Reference(rows, metric, n_threads)

    @property
    def rows(self) -> Rows:
        return self.reference.rows

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        def search(block: Block) -> Nearest:
            shape = len(block.members), min(k + _SPARE_CANDIDATES, self.rows.n_rows)
            ranks, indices = np.full(shape, np.inf, self.reference.dtype), np.zeros(shape, np.intp)
            for tile in block.tiles():
                keep_nearest(block.pairing, tile, ranks, indices)
            return checked_nearest(block, indices, k)

        return self.reference.map(left, search, n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        prefixes = prefix_filter(self.reference.facing(left), left.n_rows, radius, n_threads)

        def search(block: Block) -> Pairs:
            candidates = prefixes.candidates(block) if prefixes else None
            return checked_pairs(block, _scan(block, radius) if candidates is None else candidates, radius)

        return self.reference.map(left, search, n_threads)


def _scan(block: Block, radius: float) -> Iterator[Array]:
    dtype = block.reference.dtype
    most = dtype.type(min(block.reference.metric.to_rank(radius), float(np.finfo(dtype).max)))
    for tile in block.tiles():
        found = np.empty(tile.values.size, np.int64)
        yield found[: list_within(block.pairing, tile, most, found)].copy()
