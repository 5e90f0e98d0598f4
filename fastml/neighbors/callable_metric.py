"""Search by a distance that is the user's own function, which is called for every pair."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.neighbors.index import Nearest, Pairs, best_of
from fastml.pairwise.full_matrix import single_rows, table_by_function


class FunctionIndex:
    def __init__(self, rows: Rows, function: Callable[[Any, Any], float]) -> None:
        self.rows, self._function = rows, function

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        for distances in self._distances(left):
            yield best_of(distances, np.arange(self.rows.n_rows)[None], k)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        for i, [distances] in enumerate(self._distances(left)):
            rights = np.flatnonzero(distances <= radius)
            yield Pairs(np.full(len(rights), i), rights, distances[rights])

    def _distances(self, left: Rows) -> Iterator[Array]:
        rights = single_rows(self.rows)
        return (table_by_function(self._function, [query], rights) for query in single_rows(left))
