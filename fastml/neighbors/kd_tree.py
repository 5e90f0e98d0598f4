"""SciPy's k-d tree, which is exact, and the quickest for dense rows of a few columns."""

from collections.abc import Callable, Generator
from itertools import chain
from typing import TypeVar

import numpy as np

from fastml.core.checks import checked_norms
from fastml.core.memory import Array
from fastml.core.rows import Dense, Rows
from fastml.core.threads import parallel_stream
from fastml.neighbors.index import Nearest, Pairs, best_of, check_pairs_fit, is_within
from fastml.pairwise.metrics import EUCLIDEAN, MANHATTAN, Metric

R = TypeVar("R")

_LEAF_ROWS, _BLOCK_ROWS, _MOST_VALUES_MET = 32, 512, 2**27


def tree_power(metric: Metric) -> int | None:
    """The p of the Minkowski distance that `metric` is."""
    return 2 if metric is EUCLIDEAN else 1 if metric is MANHATTAN else None


class TreeIndex:
    def __init__(self, rows: Dense, power: int) -> None:
        from scipy.spatial import KDTree

        checked_norms(rows, 1)
        self.rows, self._power = rows, power
        self._tree = KDTree(rows.table(), leafsize=_LEAF_ROWS, balanced_tree=False)

    def __reduce__(self) -> tuple[type, tuple[Dense, int]]:
        return TreeIndex, (self.rows, self._power)

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        def search(_: int, points: Array) -> Nearest:
            distances, indices = self._tree.query(points, k, p=self._power)
            return best_of(distances.reshape(-1, k), indices.reshape(-1, k), k)

        return self._map(search, left, n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        dtype = np.result_type(left.data, self.rows.data)
        wider = radius * (1 + 2 * float(np.finfo(dtype).eps))

        def search(first: int, points: Array) -> Pairs:
            check_pairs_fit(int(self._tree.query_ball_point(points, wider, p=self._power, return_length=True).sum()))
            found = self._tree.query_ball_point(points, wider, p=self._power, return_sorted=True)
            lefts = np.repeat(np.arange(len(points)), list(map(len, found)))
            rights = np.fromiter(chain.from_iterable(found), np.intp, len(lefts))
            distances = np.linalg.norm(points[lefts] - self._tree.data[rights], self._power, axis=1)
            is_kept = is_within(distances, radius, dtype)
            return Pairs(first + lefts[is_kept], rights[is_kept], distances[is_kept])

        return self._map(search, left, n_threads)

    def _map(self, search: Callable[[int, Array], R], left: Rows, n_threads: int) -> Generator[R, None, None]:
        def run(first: int) -> R:
            block = left.between(first, min(first + step, left.n_rows))
            return search(first, block.table() if isinstance(block, Dense) else block.matrix().toarray())

        checked_norms(left, n_threads)
        # A query meets about a leaf for each corner of the space, which with many columns is every row.
        n_met = min(self.rows.n_rows, _LEAF_ROWS << min(self.rows.n_columns, 32))
        step = min(_MOST_VALUES_MET // (n_met * self.rows.n_columns) + 1, _BLOCK_ROWS)
        firsts = range(0, left.n_rows, step)
        return parallel_stream(run, firsts, min(n_threads, len(firsts)))
