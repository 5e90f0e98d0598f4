"""The base class of the neighbour estimators: choosing an index, k-nearest queries and saving."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from fastml.core.checks import column_names
from fastml.core.fitted_rows import RowEstimator, restored_rows, saved_rows
from fastml.core.model_file import State
from fastml.core.parameters import SEED, Seed, draw_seed, integer, one_of, parameter
from fastml.core.rows import Dense, Rows
from fastml.linalg.pairwise.distance_metrics import METRIC, METRICS
from fastml.models.neighbors.brute_force import BruteForceIndex, CallableIndex
from fastml.models.neighbors.index import Index, Neighbors
from fastml.models.neighbors.kd_tree import MINKOWSKI_P, KDTreeIndex
from fastml.models.neighbors.lsh import MAX_TABLES, LSHIndex
from fastml.runtime.arrays import Array, check_fits

MODE = one_of("connectivity", "distance")
_ALGORITHM, _N_TABLES = one_of("auto", "brute", "kd_tree", "lsh"), integer(1, MAX_TABLES)
_SAVED_RULES = {"metric": METRIC, "algorithm": _ALGORITHM, "n_tables": _N_TABLES, "seed": integer(0)}  # By file key.
_MIN_ROWS_PER_ORTHANT = 500  # "auto" takes the k-d tree from this many × 2^columns rows. A heuristic, for speed alone.


class _IndexParams(NamedTuple):
    """The parameters at the time of `fit`. With the rows, they rebuild the same index."""

    metric: str | Callable[[Any, Any], float]
    algorithm: str
    n_tables: int
    seed: int

    def build(self, rows: Rows, n_threads: int) -> Index:
        if self.algorithm == "lsh":
            if self.metric != "cosine":
                raise ValueError('algorithm="lsh" finds rows by their angles, so it needs metric="cosine".')
            return LSHIndex(rows, self.n_tables, self.seed, n_threads)
        p = None if callable(self.metric) else MINKOWSKI_P.get(self.metric)
        is_narrow = int(rows.n_rows // _MIN_ROWS_PER_ORTHANT).bit_length() > rows.n_columns
        if isinstance(rows, Dense) and p and {"kd_tree": True, "auto": is_narrow}.get(self.algorithm):
            return KDTreeIndex(rows, p)
        if self.algorithm == "kd_tree":
            raise ValueError('algorithm="kd_tree" needs dense rows, and the metric "euclidean" or "manhattan".')
        if callable(self.metric):
            return CallableIndex(rows, self.metric)
        return BruteForceIndex(rows, METRICS[self.metric], n_threads)


class NeighborsModel(RowEstimator):
    """A copy of the training rows, in an index."""

    n_neighbors: int = parameter(5, integer(1), positional=True)
    metric: str | Callable[[Any, Any], float] = parameter("euclidean", METRIC)
    algorithm: str = parameter("auto", _ALGORITHM)
    n_tables: int = parameter(48, _N_TABLES)
    random_state: Seed = parameter(0, SEED)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and indices of each query's nearest training rows, nearest first.

        Without X the training rows are the queries, and none is its own neighbour.
        """
        left, k = self._queries(X), self._checked_k(n_neighbors, n_excluded=X is None)
        check_fits(16 * left.n_rows * k, f"{k:,} neighbours for {left.n_rows:,} rows", "Pass X in parts.")
        distances, indices = np.empty((left.n_rows, k), self._result_dtype(left)), np.empty((left.n_rows, k), np.intp)
        for rows, found in self._nearest(left, k + (X is None)):
            distances[rows], indices[rows] = found if X is not None else _exclude_self(found, rows.start)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """`kneighbors` as a sparse matrix of queries by training rows: of ones, or with `mode="distance"`."""
        MODE.check("mode", mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        return self._graph(np.arange(len(indices) + 1) * indices.shape[1], indices.ravel(), distances.ravel(), mode)

    def _fit_rows(self, X: Any, rows: Rows) -> None:
        params = _IndexParams(self.metric, self.algorithm, int(self.n_tables), draw_seed(self.random_state))
        self._build(rows.copy(), params)
        self._keep_columns(rows.n_columns, column_names(X))

    def _build(self, rows: Rows, params: _IndexParams) -> None:
        self._index, self._built_with, self.n_samples_fit_ = params.build(rows, self._n_threads), params, rows.n_rows

    def _width(self) -> int:
        return self._index.rows.n_columns

    def _queries(self, X: Any) -> Rows:
        self._check_fitted()
        self._check_params()
        return self._index.rows if X is None else self._matching_rows(X)

    def _result_dtype(self, left: Rows) -> np.dtype[Any]:
        is_callable = callable(self._built_with.metric)
        return np.dtype(float) if is_callable else np.result_type(left.data, self._index.rows.data)

    def _checked_k(self, n_neighbors: int | None = None, n_excluded: int = 0) -> int:
        k, n_rows = self.n_neighbors if n_neighbors is None else n_neighbors, self._index.rows.n_rows
        integer(1).check("n_neighbors", k)
        if k > n_rows - n_excluded:
            others = ", and none is its own neighbour" * n_excluded
            raise ValueError(f"n_neighbors is {k}, but the model was fitted on n_samples = {n_rows} rows{others}.")
        return int(k)

    def _nearest(self, left: Rows, k: int) -> Iterator[tuple[slice, Neighbors]]:
        first = 0
        with closing(self._index.nearest(left, k, self._n_threads)) as blocks:
            for found in blocks:
                yield slice(first, first := first + len(found.indices)), found

    def _graph(self, indptr: Array, indices: Array, distances: Array, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        data = distances if mode == "distance" else np.ones_like(distances)
        return csr_matrix((data, indices, indptr), (len(indptr) - 1, self._index.rows.n_rows))

    def _state(self) -> dict[str, Any]:
        params = dict(zip(_SAVED_RULES, self._built_with, strict=True))
        return super()._state() | params | {"rows": saved_rows(self._index.rows)}

    def _restore(self, state: State) -> None:
        for name, rule in _SAVED_RULES.items():
            rule.check(name, state[name])
        params = _IndexParams._make(state[name] for name in _SAVED_RULES)
        self._build(restored_rows(state.value("rows", dict)), params)
        self._restore_columns(state, self._width())


def _exclude_self(found: Neighbors, first: int) -> Neighbors:
    """Drop each query from its own neighbours. If duplicates have crowded it out, drop the farthest instead."""
    is_self = found.indices == np.arange(first, first + len(found.indices))[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)
    return Neighbors._make(array[~is_self].reshape(len(array), -1) for array in found)
