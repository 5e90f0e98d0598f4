"""`NearestNeighbors`: unsupervised k-nearest and radius queries."""

from contextlib import closing
from typing import Any, Self

import numpy as np

from fastml.core.parameters import NON_NEGATIVE, Rule, parameter
from fastml.models.neighbors.base import MODE, NeighborsModel
from fastml.runtime.arrays import Array, check_fits

_RADIUS = NON_NEGATIVE | Rule("infinity", lambda x: isinstance(x, float) and x == np.inf)
_PAIR_BYTES = 48  # With the copies that joining and sorting make.


class NearestNeighbors(NeighborsModel):
    """Finds the training rows that are nearest to a query, or within a radius of it.

    Args:
        n_neighbors: The default k for `kneighbors`.
        radius: The default for `radius_neighbors`.
        metric: As for `pairwise_distances`.
        algorithm: "brute" compares all pairs, through an inverted index if the rows are sparse. "kd_tree" suits dense
            rows of a few columns. "auto" picks one of those two, so it is always exact. "lsh" is approximate, and
            finds near-duplicates by cosine.
        n_tables: For "lsh". More tables miss fewer neighbours, and take longer.
        random_state: Seeds the hashes of "lsh".
        n_jobs: Threads. None is every core. The result does not depend on it.

    >>> NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [9, 9]]).kneighbors([[3, 0]])
    (array([[3., 4.]]), array([[0, 1]]))
    """

    radius: float = parameter(1.0, _RADIUS)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of the rows."""
        self._fit_rows(X, self._training_rows(X))
        return self

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """For each query, an array of distances and one of indices: in row order, or nearest first if sorted.

        Without X the training rows are the queries, and none is its own neighbour.
        """
        indptr, indices, distances = self._within(X, radius, sort_results)
        pieces = [np.fromiter(np.split(array, indptr[1:-1]), object, len(indptr) - 1) for array in (distances, indices)]
        return tuple(pieces) if return_distance else pieces[1]

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """`radius_neighbors` as a sparse matrix of queries by training rows: of ones, or with `mode="distance"`."""
        MODE.check("mode", mode)
        return self._graph(*self._within(X, radius, sort_results), mode)

    def _within(self, X: Any, radius: float | None, by_distance: bool) -> tuple[Array, Array, Array]:
        left, radius = self._queries(X), self.radius if radius is None else radius
        _RADIUS.check("radius", radius)
        parts, n_pairs = [], 0
        with closing(self._index.within(left, float(radius), self._n_threads)) as blocks:
            for pairs in blocks:
                order = np.lexsort((pairs.distances, pairs.lefts)) if by_distance else np.arange(len(pairs.lefts))
                order = order if X is not None else order[(pairs.lefts != pairs.rights)[order]]
                parts.append([array[order] for array in pairs])
                n_pairs += len(order)
                check_fits(_PAIR_BYTES * n_pairs, f"The first {n_pairs:,} neighbours", "Choose a smaller radius.")
        lefts, rights, distances = map(np.concatenate, zip(*parts, strict=True))
        return np.searchsorted(lefts, np.arange(left.n_rows + 1)), rights, distances.astype(self._result_dtype(left))
