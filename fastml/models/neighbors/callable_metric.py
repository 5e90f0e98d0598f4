"""Brute-force search with a callable metric, which is called for every pair."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from fastml.core.rows import Rows
from fastml.linalg.pairwise.full_matrix import matrix_from_callable, split_rows
from fastml.models.neighbors.index import NeighborPairs, Neighbors, k_smallest
from fastml.runtime.arrays import Array


class CallableIndex:
    def __init__(self, rows: Rows, function: Callable[[Any, Any], float]) -> None:
        self.rows, self._function = rows, function

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        for distances in self._distances(left):
            yield k_smallest(distances, np.arange(self.rows.n_rows)[None], k)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        for i, [distances] in enumerate(self._distances(left)):
            rights = np.flatnonzero(distances <= radius)
            yield NeighborPairs(np.full(len(rights), i), rights, distances[rights])

    def _distances(self, left: Rows) -> Iterator[Array]:
        rights = split_rows(self.rows)
        return (matrix_from_callable(self._function, [query], rights) for query in split_rows(left))
