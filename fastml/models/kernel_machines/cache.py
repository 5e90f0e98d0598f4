"""The kernel cache: the Gram matrix of the training items, in bounded memory.

Solvers work on a small submatrix, and then update all scores with the rows whose coefficients changed. So rows are
computed in blocks, which is many times cheaper than one by one, and only for items that need them.
"""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from fastml.models.kernel_machines.basis import Basis
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map

_SUMS_PER_STRIP = 4096  # They stay in the first-level cache.
_MIN_THREADED_WORK = 2**22


class KernelCache:
    """If `is_eager` and it fits, the whole matrix is computed at once, using its symmetry, and threads may share it.

    Otherwise rows go into a ring buffer, where the newest replace the oldest.
    """

    def __init__(self, basis: Basis, n_bytes: int, n_threads: int, *, is_eager: bool) -> None:
        n_items, row_bytes = len(basis), len(basis) * basis.dtype.itemsize
        capacity = min(max(n_bytes // row_bytes, 1), n_items)
        check_fits(capacity * row_bytes, "The kernel cache", "Lower cache_size.")
        self.is_full = is_eager and capacity == n_items
        self._basis, self._next_slot = basis, 0
        self._rows = basis.gram(n_threads) if self.is_full else np.empty((capacity, n_items), basis.dtype)
        self._slots = np.arange(n_items) if self.is_full else np.full(n_items, -1)
        self._item_in_slot = np.full(capacity, -1)

    def submatrix(self, indices: Array, n_threads: int) -> Array:
        """K[indices][:, indices]. Only the corner where neither item's row is cached gets computed."""
        slots = self._slots[indices]
        if (is_missing := slots < 0).all():
            return self._basis.take(indices).gram(n_threads)
        out = np.empty((len(indices), len(indices)), self._rows.dtype)
        corner = self._basis.take(indices[is_missing]).gram(n_threads) if is_missing.any() else out[:0]
        _gather(self._rows, slots, indices.astype(np.uint32), corner, np.cumsum(is_missing) - 1, out)
        return out

    def combine(self, indices: Array, weights: Array, columns: Sequence[range], n_threads: int) -> Array:
        """weights @ K[indices], in float64 and in some ranges of columns. A row of zero weight is not computed."""
        out = np.zeros((len(weights), sum(map(len, columns))))
        is_needed, is_cached = weights.any(axis=0), self._slots[indices] >= 0
        cached, missing = np.flatnonzero(is_needed & is_cached), np.flatnonzero(is_needed & ~is_cached)
        self._add(indices[cached], weights[:, cached], columns, out, n_threads)
        while len(missing):
            fetched, missing = np.split(missing, [len(self._rows) - self._next_slot])
            self._fetch(indices[fetched], n_threads)
            self._add(indices[fetched], weights[:, fetched], columns, out, n_threads)
        return out

    def _fetch(self, indices: Array, n_threads: int) -> None:
        first, last = self._next_slot, self._next_slot + len(indices)
        evicted = self._item_in_slot[first:last]
        self._slots[evicted[evicted >= 0]] = -1
        self._basis.fill(self._basis.items.take(indices), self._rows[first:last], n_threads)
        self._slots[indices], self._item_in_slot[first:last] = np.arange(first, last), indices
        self._next_slot = last % len(self._rows)

    def _add(self, indices: Array, weights: Array, columns: Sequence[range], out: Array, n_threads: int) -> None:
        slots, weights = self._slots[indices], np.ascontiguousarray(weights)
        width, strips, offset = max(_SUMS_PER_STRIP // len(weights), 1024), [], 0
        for run in columns:
            strips += [(j, min(j + width, run.stop), offset + j - run.start) for j in run[::width]]
            offset += len(run)
        n_threads = n_threads if len(slots) * out.size > _MIN_THREADED_WORK else 1
        parallel_map(lambda strip: _add_rows(self._rows, slots, weights, *strip, out), strips, n_threads)


@kernel
def _gather(rows: Array, slots: Array, columns: Array, corner: Array, corner_rows: Array, out: Array) -> None:
    """An item without a slot has a place in the `corner`, and gets the rest of its row by symmetry."""
    for i in range(len(slots)):
        if slots[i] >= 0:
            row, target = rows[slots[i]], out[i]
            for j in range(uint64(len(columns))):
                target[j] = row[columns[j]]
    for i in range(len(slots)):
        if slots[i] < 0:
            for k in range(len(slots)):
                out[i, k] = corner[corner_rows[i], corner_rows[k]] if slots[k] < 0 else out[k, i]


@kernel
def _add_rows(rows: Array, slots: Array, weights: Array, first: int, last: int, offset: int, out: Array) -> None:
    """out[:, offset:] += weights @ rows[slots, first:last]"""
    for i in range(len(slots)):
        row = rows[slots[i], first:last]
        for k in range(len(weights)):
            weight, sums = weights[k, i], out[k, offset:]
            if weight != 0:
                for j in range(uint64(len(row))):
                    sums[j] += weight * row[j]
