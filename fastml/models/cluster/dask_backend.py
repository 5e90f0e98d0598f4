"""k-means on Dask: each partition labels its rows, and the cluster sums are added by a tree reduction."""

import copy
from typing import Any

import numpy as np

from fastml.core.checks import check_rows
from fastml.core.rows import Csr, Rows
from fastml.linalg.dask_rows import DaskRows, added, group_sums
from fastml.models.cluster.assignment import Assigner, Points, points_of
from fastml.models.cluster.centers import Centers, RowMoves
from fastml.runtime.arrays import Array
from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.executor import Remote


class DaskPoints:
    """Points on the workers. The client fetches only a few, as seeds."""

    def __init__(self, executor: DaskExecutor, rows: DaskRows, *, spherical: bool) -> None:
        self.executor, self.starts, self.n_columns, self.dtype = executor, rows.starts, rows.n_columns, rows.dtype
        self.blocks = executor.map(_points, rows.blocks, spherical)

    def take(self, members: Array) -> Rows:
        return self.executor.result(self.remote_rows(members))

    def remote_rows(self, members: Array) -> Remote:
        owners = np.searchsorted(self.starts, members, "right") - 1
        pieces = [
            self.executor.submit(_take, self.blocks[at], members[owners == at] - self.starts[at])
            for at in np.unique(owners).tolist()
        ]
        return self.executor.submit(_stacked, np.argsort(np.argsort(owners, kind="stable")), *pieces)

    def joined(self, vectors: list[Remote]) -> Array:
        return np.concatenate(self.executor.results(vectors), axis=-1)


class DaskBackend:
    """Labels and distances come to the client but also stay on the workers, so only relocations are sent back."""

    def __init__(self, points: DaskPoints, weights: list[Remote], *, spherical: bool) -> None:
        self._points, self._executor, self._spherical = points, points.executor, spherical
        self._blocks = list(zip(points.blocks, weights, strict=True))
        self._sq_dists: list[Remote] = []

    def best_seed(self, candidates: Array, sq_dists: Array) -> tuple[int, Array]:
        """`sq_dists` must be infinite, or the result of the last call."""
        executor, is_first = self._executor, np.isinf(sq_dists[0])
        seeds = executor.submit(_placed, self._points.remote_rows(candidates), self._points.dtype, self._spherical)
        earlier = [np.inf] * len(self._blocks) if is_first else self._sq_dists
        trials = [
            executor.submit(_lowered, *block, seeds, own) for block, own in zip(self._blocks, earlier, strict=True)
        ]
        best = int(
            executor.result(executor.reduce(added, [executor.item(own, 0) for own in trials], fan_in=32)).argmin()
        )
        self._sq_dists = [executor.item(own, 1 + best) for own in trials]
        return int(candidates[best]), self._points.joined(self._sq_dists)

    def start(self, centers: Rows) -> None:
        self._sq_dists, self._n_clusters = [], centers.n_rows
        self._centers = self._executor.submit(
            _placed, self._executor.broadcast(centers), self._points.dtype, self._spherical
        )

    def assign(self) -> Array:
        self._remote_labels = self._executor.map(_labels, self._points.blocks, self._centers)
        self._labels = self._points.joined(self._remote_labels)
        return self._labels.copy()

    def assign_with_sq_dists(self) -> tuple[Array, Array]:
        found = self._executor.results(self._executor.map(_nearest, self._points.blocks, self._centers))
        labels, sq_dists = map(np.concatenate, zip(*found, strict=True))
        return labels, sq_dists

    def update(self, labels: Array, *, is_last: bool) -> float:
        executor, starts, relocated = self._executor, self._points.starts, np.flatnonzero(labels != self._labels)
        sums = []
        for at, rows in enumerate(np.split(relocated, np.searchsorted(relocated, starts[1:-1]))):
            changes = rows - starts[at], labels[rows]
            sums.append(executor.submit(_sums, *self._blocks[at], self._remote_labels[at], *changes, self._n_clusters))
        self._centers, shift = executor.items(executor.submit(_moved, self._centers, executor.reduce(_added, sums)), 2)
        return float(executor.result(shift))

    def centers(self) -> Centers:
        return self._executor.result(self._centers)


def mean_variance(points: DaskPoints) -> float:
    """The unweighted mean variance of the columns, from the inertia of a single cluster."""
    backend = DaskBackend(points, points.executor.map(_even_weights, points.blocks), spherical=False)
    backend.start(points.take(np.zeros(1, int)))
    backend.update(backend.assign(), is_last=True)
    return float(backend.assign_with_sq_dists()[1].mean()) / points.n_columns


def _even_weights(points: Points) -> Array:
    return np.ones(len(points.sq_norms))


def _points(rows: Rows, spherical: bool) -> Points:
    return points_of(rows, rows.data.dtype, 1, spherical=spherical)


def _take(points: Points, members: Array) -> Rows:
    return points.rows.take(members)


def _stacked(order: Array, *pieces: Rows) -> Rows:
    from scipy import sparse

    is_sparse = any(isinstance(piece, Csr) for piece in pieces)
    matrices = [(piece.sparse() if is_sparse else piece).matrix() for piece in pieces]
    return check_rows(sparse.vstack(matrices, "csr") if is_sparse else np.concatenate(matrices)).take(order)


def _placed(rows: Rows, dtype: np.dtype[Any], spherical: bool) -> Centers:
    centers = Centers(rows.n_rows, rows.n_columns, dtype, spherical=spherical)
    centers.place(rows, 1)
    centers.drop_scratch()
    return centers


def _lowered(points: Points, weights: Array, seeds: Centers, sq_dists: Array | float) -> tuple[Array, ...]:
    """The inertia with each seed as an extra centre, followed by the squared distances under each."""
    assigner = Assigner(points, seeds)
    lowered = np.minimum(np.concatenate(assigner.map(assigner.sq_dists, 1)).T, sq_dists)
    return np.einsum("ci,i", lowered, weights), *map(np.ascontiguousarray, lowered)


def _labels(points: Points, centers: Centers) -> Array:
    return Assigner(points, centers).labels(1)


def _nearest(points: Points, centers: Centers) -> tuple[Array, Array]:
    return Assigner(points, centers).nearest(1)


def _sums(points: Points, weights: Array, labels: Array, rows: Array, new_labels: Array, n: int) -> tuple[Any, Array]:
    labels = labels.copy()
    labels[rows] = new_labels
    return group_sums(points.rows, labels, weights, n), np.bincount(labels, weights, n)


def _added(*parts: tuple[Any, Array]) -> tuple[Any, ...]:
    return tuple(added(*own) for own in zip(*parts, strict=True))


def _moved(before: Centers, totals: tuple[Any, Array]) -> tuple[Centers, float]:
    """The new centres, and their summed squared shifts. An empty cluster keeps its centre."""
    (sums, weights), centers = totals, copy.deepcopy(before)
    filled = np.flatnonzero(weights)
    centers.move(check_rows(sums), RowMoves(filled, filled, np.ones(len(filled))), weights, 1, weights > 0)
    centers.drop_scratch()
    steps = centers.table[:, : len(centers)] * centers.scales() - before.table[:, : len(before)] * before.scales()
    return centers, float(np.einsum("jc,jc->", steps, steps))
