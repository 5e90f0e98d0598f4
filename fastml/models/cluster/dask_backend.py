"""k-means on Dask: each partition labels its rows, and the cluster sums are added by a tree reduction."""

import copy
from typing import Any

import numpy as np

from fastml.core.checks import check_rows
from fastml.core.rows import Csr, Rows
from fastml.linalg.dask_rows import DaskRows, group_sums, sum_parts
from fastml.models.cluster.assignment import Assigner, Points, points_of
from fastml.models.cluster.centers import Centers, RowMoves
from fastml.runtime.arrays import Array
from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.executor import WIDE_FAN_IN, Remote


class DaskPoints:
    """The rows to cluster, in blocks on the workers. The client fetches only the initial centres."""

    def __init__(self, executor: DaskExecutor, rows: DaskRows, *, spherical: bool) -> None:
        self.executor, self.starts, self.n_columns, self.dtype = executor, rows.starts, rows.n_columns, rows.dtype
        self.blocks = executor.map(_points, rows.blocks, spherical)

    def take(self, members: Array) -> Rows:
        return self.executor.result(self.remote_rows(members))

    def remote_rows(self, members: Array) -> Remote:
        """The rows with these global indices, in that order, as one task's result."""
        block_of = np.searchsorted(self.starts, members, "right") - 1
        indices = {block: members[block_of == block] - self.starts[block] for block in np.unique(block_of).tolist()}
        pieces = [self.executor.submit(_take, self.blocks[block], indices[block]) for block in indices]
        return self.executor.submit(_stack, np.argsort(np.argsort(block_of, kind="stable")), *pieces)

    def gather(self, vectors: list[Remote]) -> Array:
        """Fetch one vector for each block, and concatenate them."""
        return np.concatenate(self.executor.results(vectors), axis=-1)


class DaskBackend:
    """A `KMeansBackend`. The workers keep their labels and distances, so the client sends back only relocations."""

    def __init__(self, points: DaskPoints, weights: list[Remote], *, spherical: bool) -> None:
        self._points, self._executor, self._spherical = points, points.executor, spherical
        self._blocks = list(zip(points.blocks, weights, strict=True))
        self._sq_dists: list[Remote] = []

    def best_seed(self, candidates: Array, sq_dists: Array) -> tuple[int, Array]:
        """`sq_dists` must be infinite, or the result of the last call."""
        executor, seeds = self._executor, self._remote_centers(self._points.remote_rows(candidates))
        previous = [np.inf] * len(self._blocks) if np.isinf(sq_dists[0]) else self._sq_dists
        trials = [executor.submit(_try_seeds, *self._blocks[i], seeds, part) for i, part in enumerate(previous)]
        inertias = executor.reduce(sum_parts, [executor.item(trial, 0) for trial in trials], fan_in=WIDE_FAN_IN)
        best = int(executor.result(inertias).argmin())
        self._sq_dists = [executor.item(trial, 1 + best) for trial in trials]
        return int(candidates[best]), self._points.gather(self._sq_dists)

    def start(self, centers: Rows) -> None:
        self._sq_dists, self._n_clusters = [], centers.n_rows
        self._centers = self._remote_centers(self._executor.broadcast(centers))

    def assign(self) -> Array:
        self._remote_labels = self._executor.map(_labels, self._points.blocks, self._centers)
        self._labels = self._points.gather(self._remote_labels)
        return self._labels.copy()

    def assign_with_sq_dists(self) -> tuple[Array, Array]:
        found = self._executor.results(self._executor.map(_nearest, self._points.blocks, self._centers))
        labels, sq_dists = map(np.concatenate, zip(*found, strict=True))
        return labels, sq_dists

    def update(self, labels: Array, *, is_last: bool) -> float:
        executor, starts, relocated = self._executor, self._points.starts, np.flatnonzero(labels != self._labels)
        sums = []
        for i, rows in enumerate(np.split(relocated, np.searchsorted(relocated, starts[1:-1]))):
            block, changes = (*self._blocks[i], self._remote_labels[i]), (rows - starts[i], labels[rows])
            sums.append(executor.submit(_cluster_sums, *block, *changes, self._n_clusters))
        totals = executor.reduce(_add_sums, sums)
        self._centers, shift = executor.items(executor.submit(_update_centers, self._centers, totals), 2)
        return float(executor.result(shift))

    def centers(self) -> Centers:
        return self._executor.result(self._centers)

    def _remote_centers(self, rows: Remote) -> Remote:
        return self._executor.submit(_centers_at, rows, self._points.dtype, self._spherical)


def mean_variance(points: DaskPoints) -> float:
    """The unweighted mean variance of the columns, from the inertia of a single cluster."""
    backend = DaskBackend(points, points.executor.map(_unit_weights, points.blocks), spherical=False)
    backend.start(points.take(np.zeros(1, int)))
    backend.update(backend.assign(), is_last=True)
    return float(backend.assign_with_sq_dists()[1].mean()) / points.n_columns


def _unit_weights(points: Points) -> Array:
    return np.ones(len(points.sq_norms))


def _points(rows: Rows, spherical: bool) -> Points:
    return points_of(rows, rows.data.dtype, 1, spherical=spherical)


def _take(points: Points, members: Array) -> Rows:
    return points.rows.take(members)


def _stack(order: Array, *pieces: Rows) -> Rows:
    from scipy import sparse

    is_sparse = any(isinstance(piece, Csr) for piece in pieces)
    matrices = [(piece.sparse() if is_sparse else piece).matrix() for piece in pieces]
    return check_rows(sparse.vstack(matrices, "csr") if is_sparse else np.concatenate(matrices)).take(order)


def _centers_at(rows: Rows, dtype: np.dtype[Any], spherical: bool) -> Centers:
    centers = Centers(rows.n_rows, rows.n_columns, dtype, spherical=spherical)
    centers.place(rows, 1)
    centers.drop_scratch()
    return centers


def _try_seeds(points: Points, weights: Array, seeds: Centers, sq_dists: Array | float) -> tuple[Array, ...]:
    """The inertia with each seed as an extra centre, followed by the squared distances under each."""
    assigner = Assigner(points, seeds)
    lowered = np.minimum(np.concatenate(assigner.map(assigner.sq_dists, 1)).T, sq_dists)
    return np.einsum("ci,i", lowered, weights), *map(np.ascontiguousarray, lowered)


def _labels(points: Points, centers: Centers) -> Array:
    return Assigner(points, centers).labels(1)


def _nearest(points: Points, centers: Centers) -> tuple[Array, Array]:
    return Assigner(points, centers).nearest(1)


def _cluster_sums(points: Points, weights: Array, labels: Array, rows: Array, new_labels: Array, k: int) -> Any:
    """Each cluster's weighted sum and total weight in one block, after relocating `rows` to `new_labels`."""
    labels = labels.copy()
    labels[rows] = new_labels
    return group_sums(points.rows, labels, weights, k), np.bincount(labels, weights, k)


def _add_sums(*parts: tuple[Any, Array]) -> tuple[Any, ...]:
    return tuple(sum_parts(*terms) for terms in zip(*parts, strict=True))


def _update_centers(before: Centers, totals: tuple[Any, Array]) -> tuple[Centers, float]:
    """The new centres, and their summed squared shifts. An empty cluster keeps its centre."""
    (sums, weights), centers = totals, copy.deepcopy(before)
    filled = np.flatnonzero(weights)
    centers.move(check_rows(sums), RowMoves(filled, filled, np.ones(len(filled))), weights, 1, weights > 0)
    centers.drop_scratch()
    steps = centers.table[:, : len(centers)] * centers.scales() - before.table[:, : len(before)] * before.scales()
    return centers, float(np.einsum("jc,jc->", steps, steps))
