"""SciPy's k-d tree, which is exact, and the quickest for dense rows of a few columns."""

from collections.abc import Callable, Generator
from itertools import chain
from typing import TypeVar

import numpy as np

from fastml.core.checks import checked_squared_norms
from fastml.core.rows import Dense, Rows
from fastml.models.neighbors.index import NeighborPairs, Neighbors, check_pairs_fit, is_within, k_smallest
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_stream

R = TypeVar("R")

MINKOWSKI_P = {"euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "cityblock": 1}  # The metrics that it supports.
_LEAF_SIZE, _BLOCK_ROWS, _MAX_VALUES_PER_BLOCK = 32, 512, 2**27


class KDTreeIndex:
    def __init__(self, rows: Dense, p: int) -> None:
        from scipy.spatial import KDTree

        checked_squared_norms(rows, 1)
        self.rows, self._p = rows, p
        self._tree = KDTree(rows.table(), leafsize=_LEAF_SIZE, balanced_tree=False)

    def __reduce__(self) -> tuple[type, tuple[Dense, int]]:
        return KDTreeIndex, (self.rows, self._p)

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        def search(_: int, points: Array) -> Neighbors:
            distances, indices = self._tree.query(points, k, p=self._p)
            return k_smallest(distances.reshape(-1, k), indices.reshape(-1, k), k)

        return self._map(search, left, n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        dtype = np.result_type(left.data, self.rows.data)
        wider = radius * (1 + 2 * float(np.finfo(dtype).eps))

        def search(first: int, points: Array) -> NeighborPairs:
            check_pairs_fit(int(self._tree.query_ball_point(points, wider, p=self._p, return_length=True).sum()))
            found = self._tree.query_ball_point(points, wider, p=self._p, return_sorted=True)
            lefts = np.repeat(np.arange(len(points)), list(map(len, found)))
            rights = np.fromiter(chain.from_iterable(found), np.intp, len(lefts))
            distances = np.linalg.norm(points[lefts] - self._tree.data[rights], self._p, axis=1)
            is_kept = is_within(distances, radius, dtype)
            return NeighborPairs(first + lefts[is_kept], rights[is_kept], distances[is_kept])

        return self._map(search, left, n_threads)

    def _map(self, search: Callable[[int, Array], R], left: Rows, n_threads: int) -> Generator[R, None, None]:
        def run(first: int) -> R:
            block = left.between(first, min(first + step, left.n_rows))
            return search(first, block.table() if isinstance(block, Dense) else block.matrix().toarray())

        checked_squared_norms(left, n_threads)
        # A query visits about 2^columns leaves. Bound the work in a block, so that Ctrl-C stays responsive.
        n_visited = min(self.rows.n_rows, _LEAF_SIZE << min(self.rows.n_columns, 32))
        step = min(_MAX_VALUES_PER_BLOCK // (n_visited * self.rows.n_columns) + 1, _BLOCK_ROWS)
        firsts = range(0, left.n_rows, step)
        return parallel_stream(run, firsts, min(n_threads, len(firsts)))
