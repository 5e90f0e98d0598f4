"""The centres of k-means, stored so that moving a row between clusters costs only the row's entries.

Text has so many columns that a pass over the centres costs as much as a pass over the rows. So a centre is a column of
a table times a scale, and a change in the cluster's total weight changes only the scale.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.lazy import lazy
from fastml.core.memory import check_fits
from fastml.core.model_file import State
from fastml.core.rows import Rows
from fastml.linalg.tiles import Tile
from fastml.models.cluster.center_sums import RowMoves, SumBuffer, add_moves, rescale
from fastml.runtime.arrays import Array, aligned_zeros, read_only

_MAX_SCALE_DRIFT = 32  # Rescale a table column at this multiple of its centre. `checked_norms` leaves room for it.
_MAX_SIMD_WIDTH = 32
_SHIFT_SLACK = 2.0**-48  # Covers float64 rounding, so that a shift is never underestimated.


class Centers:
    """The rows of cluster c have the weighted sum `table[:, c] * units[c]` and the total weight `weights[c]`.

    The centre is their mean or, if spherical, its direction. A cluster without weight lies at `table[:, c]`.
    """

    def __init__(self, n_clusters: int, n_columns: int, dtype: DTypeLike, *, spherical: bool) -> None:
        width = n_clusters + -n_clusters % (4 if n_clusters <= _MAX_SIMD_WIDTH else 16)
        what = f"A table of {n_clusters:,} centres with {n_columns:,} columns"
        check_fits(2 * n_columns * width * np.dtype(dtype).itemsize, what, "Use fewer clusters or fewer columns.")
        self.table = aligned_zeros((n_columns, width), dtype)
        self.units, self.weights = np.zeros(n_clusters), np.zeros(n_clusters)
        self.sq_norms = np.zeros(n_clusters)  # The squared norms of the table's columns.
        self.spherical = spherical
        self._buffers: list[SumBuffer] = []  # Reused, so that a small batch does not pay for every column.

    def __len__(self) -> int:
        return len(self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "matrix"} | {"_tallies": []}

    def state(self) -> dict[str, Any]:
        sums = {"sums": self.table[:, : len(self)], "units": self.units, "squares": self.sq_norms}
        return sums | {"weights": self.weights, "spherical": bool(self.spherical)}

    @classmethod
    def restored(cls, state: State) -> "Centers":
        """Validate and load the result of `state`."""
        sums = state.array("sums", (None, None), np.float32, np.float64)
        vectors = [state.array(name, sums.shape[1:], np.float64) for name in ("units", "weights", "squares")]
        if not sums.size or np.min(vectors) < 0:
            raise ValueError("the centres are empty or have negative weights")
        centers = cls(sums.shape[1], len(sums), sums.dtype, spherical=state.value("spherical", bool))
        centers.table[:, : len(centers)] = sums
        centers.units, centers.weights, centers.sq_norms = vectors
        return centers

    def tile(self) -> Tile:
        return Tile(read_only(self.table), (0,) * min(self.table.shape[1], _MAX_SIMD_WIDTH))

    def scales(self) -> Array:
        """Centre c is `table[:, c] * scales[c]`."""
        return _ratio(1.0, np.sqrt(self.sq_norms)) if self.spherical else _ratio(self.units, self.weights)

    def center_sq_norms(self) -> Array:
        return np.sign(self.sq_norms) if self.spherical else self.sq_norms * self.scales() ** 2

    @lazy
    def matrix(self) -> Array:
        """A copy with one row for each centre."""
        return read_only((self.table[:, : len(self)] * self.scales().astype(self.table.dtype)).T)

    def place(self, points: Rows, n_threads: int) -> None:
        """Initialise centres that are all zero to these points, one each."""
        self.sq_norms = self._add_each(points, 1.0, n_threads)[1]

    def remove(self, points: Rows, n_threads: int) -> None:
        """Undo `place`. That is exact if the points have the table's dtype."""
        self._add_each(points, -1.0, n_threads)
        self.sq_norms = np.zeros(len(self))

    def move(self, rows: Rows, moves: RowMoves, weights: Array, n_threads: int, emptied: Array | bool = False) -> Array:
        """Empty some clusters, and then apply the moves, which must leave the clusters with these total weights.

        Returns an upper bound on each centre's shift. A cluster that ends without weight must be in no move.
        """
        emptied = emptied | (self.weights == 0) & (weights > 0)
        is_off_scale = np.where(weights > 0, weights > _MAX_SCALE_DRIFT * self.units, self.weights > 0)
        if is_rescaled := (emptied | is_off_scale).any():
            units = np.where(weights > 0, weights, self.weights)
            self.sq_norms = rescale(self._writable(), _ratio(self.units, units) * ~emptied, n_threads)
            self.units = units
        before, sq_norms = self.scales(), self.sq_norms
        dots, step_sq_norms = add_moves(rows, moves, self._writable(), self.units, self._buffers, n_threads)
        self.weights, self.sq_norms = weights, np.maximum(sq_norms + 2 * dots + step_sq_norms, 0)
        if is_rescaled:
            return np.full(len(self), np.inf)
        # The shift from a·t to b·(t + Δ) is (b - a)·t + b·Δ.
        after = self.scales()
        outer = (after - before) ** 2 * sq_norms + after**2 * step_sq_norms
        return np.sqrt(np.maximum(outer + 2 * (after - before) * after * dots, 0) + _SHIFT_SLACK * outer)

    def drop_scratch(self) -> None:
        self._buffers.clear()

    def _add_each(self, points: Rows, amount: float, n_threads: int) -> Array:
        numbers, ones = np.arange(len(self)), np.ones(len(self))
        moves = RowMoves(numbers, numbers, amount * ones)
        return add_moves(points, moves, self._writable(), ones, self._buffers, n_threads)

    def _writable(self) -> Array:
        vars(self).pop("matrix", None)
        self.table = np.require(self.table, requirements="W")  # It may have been unpickled into read-only memory.
        return self.table


def _ratio(numerators: Array | float, denominators: Array) -> Array:
    return np.divide(numerators, denominators, out=np.ones(len(denominators)), where=denominators > 0)
