"""What holds the rows and the current centres, and does the arithmetic of k-means."""

from typing import Protocol

import numpy as np
from numpy import int32, uint64

from fastml.cluster.assignment import Points, Scan
from fastml.cluster.center_sums import Moves
from fastml.cluster.centers import Centres
from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.rows import Rows

_FEWEST_GROUPS, _MOST_GROUPS = 4, 32
_MOST_WEAR = 16


class Engine(Protocol):
    """Until the end, only vectors by row or by cluster go in and out. A gap is a squared distance."""

    def best_seed(self, candidates: Array, gaps: Array) -> tuple[int, Array]:
        """Of some rows, the one that as a further centre leaves the least weighted sum of gaps, and those gaps."""

    def start(self, centres: Rows) -> None:
        """Begin a run from these centres."""

    def assign(self) -> Array:
        """The E step: each row's nearest centre, in a new array."""

    def measure(self) -> tuple[Array, Array]:
        """The same, with each row's gap."""

    def update(self, labels: Array, *, is_last: bool) -> float:
        """The M step. A centre without rows stays. Returns the sum of squared shifts, or infinity if it is unknown."""

    def centres(self) -> Centres:
        """The centres at the end of a run. Later runs leave them alone."""


class CpuEngine:
    """The M step moves only the rows whose label has changed, and the E step skips those whose label cannot.

    A row keeps its label while the centres have shifted by less than its margins (Elkan 2003, with groups of centres).
    """

    def __init__(self, points: Points, weights: Array, n_threads: int, *, spherical: bool) -> None:
        self._points, self._weights, self._n_threads, self._spherical = points, weights, n_threads, spherical
        self._masses = weights * np.sqrt(points.norms)
        self._trial: Centres | None = None

    def best_seed(self, candidates: Array, gaps: Array) -> tuple[int, Array]:
        if self._trial is None or len(self._trial) != len(candidates):
            self._trial = self._zero_centres(len(candidates))
        seeds, lowered = self._points.rows.take(candidates), np.empty((len(candidates), len(gaps)))
        self._trial.place(seeds, 1)
        scan = Scan(self._points, self._trial)

        def lower(members: Array) -> Array:
            own = slice(members[0], members[-1] + 1)
            return np.einsum(
                "ci,i", np.minimum(scan.gaps(members).T, gaps[own], out=lowered[:, own]), self._weights[own]
            )

        best = np.sum(scan.map(lower, self._n_threads), axis=0).argmin()
        self._trial.remove(seeds, 1)
        return int(candidates[best]), lowered[best]

    def start(self, centres: Rows) -> None:
        rows, n_clusters = self._points.rows, centres.n_rows
        self._trial, self._centres = None, self._zero_centres(n_clusters)
        self._centres.place(centres, self._n_threads)
        self._nearest, self._summed = np.zeros((2, rows.n_rows), int32)
        self._wear = np.zeros(n_clusters)
        # Margins take no more memory than the rows do.
        n_groups = min(n_clusters, max(len(rows.data) // rows.n_rows, _FEWEST_GROUPS), _MOST_GROUPS)
        self._margins = np.zeros((rows.n_rows, n_groups), rows.data.dtype)
        self._shifts = np.zeros(n_clusters, rows.data.dtype)

    def assign(self) -> Array:
        scan, shifts, n_groups = Scan(self._points, self._centres), self._shifts, self._margins.shape[1]
        group_shifts = np.pad(shifts, (0, -len(shifts) % n_groups)).reshape(-1, n_groups).max(axis=0)

        def assign(members: Array) -> None:
            n_unsure = _keep_unsure(members, self._nearest, shifts, group_shifts, self._margins)
            if n_unsure:
                scan.label(members[:n_unsure], self._nearest, margins=self._margins)

        scan.map(assign, self._n_threads)
        self._shifts = np.zeros_like(shifts)
        return self._nearest.copy()

    def measure(self) -> tuple[Array, Array]:
        return Scan(self._points, self._centres).nearest(self._n_threads)

    def update(self, labels: Array, *, is_last: bool) -> float:
        centres, summed = self._centres, self._summed
        weights, masses = (np.bincount(labels, part, len(centres)) for part in (self._weights, self._masses))
        # Each round rounds a sum in proportion to its mass. When that has added up, the cluster is summed afresh.
        is_fresh = (weights > 0) & (is_last | (centres.weights == 0) | (self._wear > _MOST_WEAR * masses))
        is_kept, has_weight, has_moved = (weights > 0) & ~is_fresh, self._weights > 0, labels != summed
        entering = np.flatnonzero(has_weight & (has_moved | is_fresh[labels]))
        leaving = np.flatnonzero(has_weight & has_moved & is_kept[summed])
        moves = Moves(
            np.concatenate([entering, leaving]),
            np.concatenate([labels[entering], summed[leaving]]),
            np.concatenate([self._weights[entering], -self._weights[leaving]]),
        )
        shifts = centres.move(self._points.rows, moves, weights, self._n_threads, is_fresh)
        self._summed, self._wear = labels, np.hypot(self._wear * is_kept, masses)
        self._shifts += shifts
        return float(np.sum(shifts**2))

    def centres(self) -> Centres:
        self._centres.drop_scratch()
        return self._centres

    def _zero_centres(self, n_clusters: int) -> Centres:
        rows = self._points.rows
        return Centres(n_clusters, rows.n_columns, rows.data.dtype, spherical=self._spherical)


@kernel
def _keep_unsure(members: Array, labels: Array, shifts: Array, group_shifts: Array, margins: Array) -> int:
    """Take the shifts off the members' margins, bring those with none left to the front, and count them."""
    n_unsure = 0
    for i in members:
        own, shift, is_sure = margins[i], shifts[labels[i]], True
        for g in range(uint64(len(own))):
            own[g] -= shift + group_shifts[g]
            is_sure &= own[g] > 0
        members[n_unsure] = i
        n_unsure += not is_sure
    return n_unsure
