"""The steps of k-means as a protocol, and their implementation on local threads."""

from typing import Protocol

import numpy as np
from numpy import int32, uint64

from fastml.core.rows import Rows
from fastml.models.cluster.assignment import Assigner, Points
from fastml.models.cluster.centers import Centers, RowMoves
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel

_MIN_GROUPS, _MAX_GROUPS = 4, 32  # More groups of centres skip more rows, but their margins cost time and memory.
_MAX_ERROR_GROWTH = 16  # Sum a cluster afresh at this multiple of a fresh sum's rounding error. A heuristic.


class KMeansBackend(Protocol):
    """Holds the rows and the centres. During a run, only per-row or per-cluster vectors go in and out."""

    def best_seed(self, candidates: Array, sq_dists: Array) -> tuple[int, Array]:
        """The candidate row that lowers the inertia most as an extra centre, and the new squared distances."""

    def start(self, centers: Rows) -> None:
        """Begin a run from these centres."""

    def assign(self) -> Array:
        """The E step: each row's nearest centre, in a new array."""

    def assign_with_sq_dists(self) -> tuple[Array, Array]:
        """The same, with each row's squared distance."""

    def update(self, labels: Array, *, is_last: bool) -> float:
        """The M step. An empty cluster keeps its centre. Returns the summed squared shifts, or inf if unknown."""

    def centers(self) -> Centers:
        """The centres at the end of a run. Later runs do not change them."""


class LocalBackend:
    """The M step moves only the rows whose label has changed, and the E step skips those whose label cannot.

    By the triangle inequality, a row keeps its label until the centres have shifted by more than its margins (Elkan
    2003). There is one margin for each group of centres, as in Yinyang k-means (Ding et al. 2015).
    """

    def __init__(self, points: Points, weights: Array, n_threads: int, *, spherical: bool) -> None:
        self._points, self._weights, self._n_threads, self._spherical = points, weights, n_threads, spherical
        self._masses = weights * np.sqrt(points.sq_norms)
        self._trial: Centers | None = None

    def best_seed(self, candidates: Array, sq_dists: Array) -> tuple[int, Array]:
        if self._trial is None or len(self._trial) != len(candidates):
            self._trial = self._zero_centers(len(candidates))
        seeds, lowered = self._points.rows.take(candidates), np.empty((len(candidates), len(sq_dists)))
        self._trial.place(seeds, 1)
        assigner = Assigner(self._points, self._trial)

        def lower(members: Array) -> Array:
            rows = slice(members[0], members[-1] + 1)
            np.minimum(assigner.sq_dists(members).T, sq_dists[rows], out=lowered[:, rows])
            return np.einsum("ci,i", lowered[:, rows], self._weights[rows])

        best = np.sum(assigner.map(lower, self._n_threads), axis=0).argmin()
        self._trial.remove(seeds, 1)
        return int(candidates[best]), lowered[best]

    def start(self, centers: Rows) -> None:
        rows, n_clusters = self._points.rows, centers.n_rows
        self._trial, self._centers = None, self._zero_centers(n_clusters)
        self._centers.place(centers, self._n_threads)
        self._nearest, self._summed = np.zeros((2, rows.n_rows), int32)
        self._sum_error = np.zeros(n_clusters)
        # Margins take no more memory than the rows do.
        n_groups = min(n_clusters, max(len(rows.data) // rows.n_rows, _MIN_GROUPS), _MAX_GROUPS)
        self._margins = np.zeros((rows.n_rows, n_groups), rows.data.dtype)
        self._shifts = np.zeros(n_clusters, rows.data.dtype)

    def assign(self) -> Array:
        assigner, shifts, n_groups = Assigner(self._points, self._centers), self._shifts, self._margins.shape[1]
        group_shifts = np.pad(shifts, (0, -len(shifts) % n_groups)).reshape(-1, n_groups).max(axis=0)

        def assign(members: Array) -> None:
            n_active = _filter_by_bounds(members, self._nearest, shifts, group_shifts, self._margins)
            if n_active:
                assigner.label(members[:n_active], self._nearest, margins=self._margins)

        assigner.map(assign, self._n_threads)
        self._shifts = np.zeros_like(shifts)
        return self._nearest.copy()

    def assign_with_sq_dists(self) -> tuple[Array, Array]:
        return Assigner(self._points, self._centers).nearest(self._n_threads)

    def update(self, labels: Array, *, is_last: bool) -> float:
        centers, summed = self._centers, self._summed
        weights, masses = (np.bincount(labels, part, len(centers)) for part in (self._weights, self._masses))
        # Each update adds rounding error in proportion to the cluster's mass, Σ weight·‖x‖.
        is_fresh = (weights > 0) & (is_last | (centers.weights == 0) | (self._sum_error > _MAX_ERROR_GROWTH * masses))
        is_kept, has_weight, has_moved = (weights > 0) & ~is_fresh, self._weights > 0, labels != summed
        entering = np.flatnonzero(has_weight & (has_moved | is_fresh[labels]))
        leaving = np.flatnonzero(has_weight & has_moved & is_kept[summed])
        moves = RowMoves(
            np.concatenate([entering, leaving]),
            np.concatenate([labels[entering], summed[leaving]]),
            np.concatenate([self._weights[entering], -self._weights[leaving]]),
        )
        shifts = centers.move(self._points.rows, moves, weights, self._n_threads, is_fresh)
        self._summed, self._sum_error = labels, np.hypot(self._sum_error * is_kept, masses)
        self._shifts += shifts
        return float(np.sum(shifts**2))

    def centers(self) -> Centers:
        self._centers.drop_scratch()
        return self._centers

    def _zero_centers(self, n_clusters: int) -> Centers:
        rows = self._points.rows
        return Centers(n_clusters, rows.n_columns, rows.data.dtype, spherical=self._spherical)


@kernel
def _filter_by_bounds(members: Array, labels: Array, shifts: Array, group_shifts: Array, margins: Array) -> int:
    """Subtract the shifts from the margins, move rows that may change label to the front, and count them."""
    n_active = 0
    for i in members:
        own, shift, can_skip = margins[i], shifts[labels[i]], True
        for g in range(uint64(len(own))):
            own[g] -= shift + group_shifts[g]
            can_skip &= own[g] > 0
        members[n_active] = i
        n_active += not can_skip
    return n_active
