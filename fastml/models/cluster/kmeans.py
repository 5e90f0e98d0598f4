"""The `KMeans` estimator."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastml.core.checks import check_rows, column_names
from fastml.core.dask_collections import check_partition_weights, in_partition, predict_lazily
from fastml.core.errors import ConvergenceWarning, counted, warn
from fastml.core.estimator import Transformer
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NON_NEGATIVE, SEED, Rule, Seed, draw_seed, integer, one_of, parameter
from fastml.core.row_indexing import is_dask, refuse_dask
from fastml.core.rows import Rows
from fastml.core.targets import check_weights
from fastml.linalg.dask_rows import dask_rows
from fastml.linalg.pairwise.full_matrix import empty_matrix
from fastml.models.cluster.assignment import Assigner, Points, points_of
from fastml.models.cluster.backend import KMeansBackend, LocalBackend
from fastml.models.cluster.centers import Centers
from fastml.models.cluster.dask_backend import DaskBackend, DaskPoints, mean_variance
from fastml.models.cluster.lloyd import INITS, KMeansResult, convergence_test, lloyd, minibatch_step
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import dask_executor

_MATRIX = Rule("a matrix of centres", lambda x: np.ndim(x) == 2)


class KMeans(RowEstimator, Transformer):
    """Centres that minimise the sum of squared distances from each row to the nearest of them.

    Args:
        n_clusters: The number of centres.
        init: "k-means++", "random" for rows drawn by weight, or a matrix of starting centres.
        n_init: Runs from different starts, of which the best is kept. "auto" is 10 for "random", and else 1.
        max_iter: The maximum number of iterations in a run.
        tol: Stop once the centres' squared shifts in an iteration add up to this share of the columns' mean variance.
        spherical: Scale rows and centres to unit norm, and so cluster by cosine. This suits text.
        random_state: Seeds the starts.
        n_jobs: Threads. None is every core.

    Attributes:
        cluster_centers_: One row for each centre.
        labels_: The nearest centre of each training row.
        inertia_: The weighted sum of their squared distances.
        n_iter_: The iterations of the best run.

    >>> model = KMeans(2).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    n_clusters: int = parameter(8, integer(1), positional=True)
    init: Any = parameter("k-means++", one_of(*INITS) | _MATRIX)
    n_init: int | str = parameter("auto", one_of("auto") | integer(1))
    max_iter: int = parameter(300, integer(1))
    tol: float = parameter(1e-4, NON_NEGATIVE)
    spherical: bool = parameter(False, FLAG)
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. A Dask array is fitted on the current client's workers."""
        if is_dask(X):
            return self._fit_dask(X, sample_weight)
        rows = self._training_rows(X)
        points = points_of(rows, rows.data.dtype, self._n_threads, spherical=self.spherical)
        weights = _weights_of(points, sample_weight, spherical=self.spherical)
        backend = LocalBackend(points, weights, self._n_threads, spherical=self.spherical)
        starts = self._starts(backend, points.rows, rows.data.dtype, weights)
        self._set_result(self._best_run(backend, weights, starts, convergence_test(points, self.tol, self._n_threads)))
        self._keep_columns(rows.n_columns, column_names(X))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add each row of a batch to its nearest centre. The first batch is fitted in full."""
        refuse_dask(X, "partial_fit")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        self._check_params()
        if (self.n_clusters, self.spherical) != (len(self._centers), self._centers.spherical):
            raise ValueError("n_clusters or spherical has changed since the first batch. Call fit to start again.")
        points = self._points(X)
        weights = _weights_of(points, sample_weight, spherical=self.spherical)
        self._set_result(minibatch_step(self._centers, points, weights, self._n_threads))
        return self

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre."""
        if is_dask(X):
            self._check_fitted()
            return predict_lazily(self._without_labels(), "predict", X, np.int32)
        return Assigner(self._points(X), self._centers).labels(self._n_threads)

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre."""
        if is_dask(X):
            names = self.get_feature_names_out()
            dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
            return predict_lazily(self._without_labels(), "transform", X, dtype, names)
        points = self._points(X)
        out = empty_matrix(len(points.sq_norms), len(self._centers), points.rows.data.dtype)
        assigner = Assigner(points, self._centers)
        assigner.map(lambda rows: np.sqrt(assigner.sq_dists(rows), out=out[rows[0] : rows[-1] + 1]), self._n_threads)
        return out

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        refuse_dask(X, "score")
        points = self._points(X)
        _, sq_dists = Assigner(points, self._centers).nearest(self._n_threads)
        return -float(np.sum(sq_dists * _weights_of(points, sample_weight, spherical=self._centers.spherical)))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, and then `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, and then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """kmeans0, kmeans1 and so on, for the columns of `transform`."""
        self._check_fitted()
        return np.array([f"kmeans{c}" for c in range(len(self._centers))], object)

    @property
    def cluster_centers_(self) -> Array:
        self._check_fitted()
        return self._centers.matrix

    def _fit_dask(self, X: Any, sample_weight: Any) -> Self:
        self._check_params()
        with dask_executor() as executor:
            rows = dask_rows(executor, X, sample_weight=sample_weight)
            points = DaskPoints(executor, rows, spherical=self.spherical)
            block_weights = [
                executor.submit(in_partition, number, _block_weights, block, *given, self.spherical)
                for number, block, given in zip(rows.numbers, points.blocks, rows.others, strict=True)
            ]
            backend = DaskBackend(points, block_weights, spherical=self.spherical)
            weights = points.gather(block_weights)
            if not self.spherical:
                check_weights(weights, len(weights))
            limit = self.tol * mean_variance(points) if self.tol else 0.0
            starts = self._starts(backend, points, rows.dtype, weights)
            best = self._best_run(backend, weights, starts, lambda shift: shift <= limit)
        self._set_result(best)
        self._keep_columns(rows.n_columns, rows.names)
        return self

    def _best_run(
        self, backend: KMeansBackend, weights: Array, starts: Iterator[Rows], has_converged: Callable[[float], bool]
    ) -> KMeansResult:
        if len(weights) < self.n_clusters:
            raise ValueError(f"n_clusters is {self.n_clusters:,}, but X has only {counted(len(weights), 'sample')}.")
        if not weights.any():
            raise ValueError("Every row that has a weight is zero, and spherical k-means needs directions.")
        runs = (lloyd(backend, weights, start, int(self.max_iter), has_converged) for start in starts)
        best = min(runs, key=lambda run: run.inertia)
        if (n_found := len(np.unique(best.labels[weights > 0]))) < self.n_clusters:
            reason = "max_iter is too low" if best.n_iter == self.max_iter else "X has too few distinct rows"
            warn(ConvergenceWarning, f"Found only {n_found:,} of {self.n_clusters:,} clusters. Most likely {reason}.")
        return best

    def _starts(
        self, backend: KMeansBackend, rows: Rows | DaskPoints, dtype: np.dtype[Any], weights: Array
    ) -> Iterator[Rows]:
        if not isinstance(self.init, str):
            yield self._given_centers(rows.n_columns, dtype)
            return
        choose, default_n_init = INITS[self.init]
        rng = np.random.default_rng(draw_seed(self.random_state))
        for _ in range(default_n_init if self.n_init == "auto" else int(self.n_init)):
            yield rows.take(choose(backend, weights, int(self.n_clusters), rng))

    def _given_centers(self, n_columns: int, dtype: np.dtype[Any]) -> Rows:
        try:
            centers = points_of(check_rows(self.init), dtype, self._n_threads, spherical=self.spherical)
        except ValueError as error:
            raise ValueError(str(error).replace("X", "init")) from None
        shape, wanted = (centers.rows.n_rows, centers.rows.n_columns), (int(self.n_clusters), n_columns)
        if shape != wanted:
            raise ValueError(f"init must have the shape {wanted}, of n_clusters by the columns of X, not {shape}.")
        if self.spherical and not centers.sq_norms.all():
            row = centers.sq_norms.argmin()
            raise ValueError(f"Row {row} of init is zero, and spherical k-means needs directions.")
        return centers.rows

    def _points(self, X: Any) -> Points:
        rows = self._matching_rows(X)
        return points_of(rows, self._centers.table.dtype, self._n_threads, spherical=self._centers.spherical)

    def _without_labels(self) -> Self:
        """A copy to send to the workers, without the training labels."""
        model = copy.copy(self)
        model.labels_ = self.labels_[:0]
        return model

    def _set_result(self, result: KMeansResult) -> None:
        self._centers, self.labels_, self.inertia_, self.n_iter_ = result

    def _width(self) -> int:
        return len(self._centers.table)

    def _state(self) -> dict[str, Any]:
        results = {"labels": self.labels_, "inertia": self.inertia_, "n_iter": self.n_iter_}
        return super()._state() | self._centers.state() | results

    def _restore(self, state: State) -> None:
        results = state.array("labels", (None,), np.int32), state.value("inertia", float), state.value("n_iter", int)
        self._set_result(KMeansResult(Centers.restored(state), *results))
        self._restore_columns(state, self._width())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.transformer_tags.preserves_dtype = "clusterer", ["float64", "float32"]
        return tags


def _weights_of(points: Points, sample_weight: Any, *, spherical: bool) -> Array:
    return _block_weights(points, check_weights(sample_weight, len(points.sq_norms)), spherical)


def _block_weights(points: Points, sample_weight: Any, spherical: bool) -> Array:
    """A zero row has no direction, so a spherical model gives it no weight."""
    weights = check_partition_weights(sample_weight, len(points.sq_norms))
    if weights.max() > 1e100:
        raise ValueError(f"sample_weight is too large to compute with in row {weights.argmax()}. Scale it down.")
    return weights * (points.sq_norms > 0) if spherical else weights
