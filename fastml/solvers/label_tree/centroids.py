"""Each label as the sum of its rows, which is what the labels are clustered by."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from fastml.core.labels import entry_rows
from fastml.core.rows import BLOCK_ENTRIES, Csr, csr_rows
from fastml.features.counting import Counts, stack
from fastml.features.weighting import scale_and_normalize
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.jit import kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import parallel_map, split_by_cost

_MIN_SHARE = 0.03  # Of a sum's norm. Dropping entries up to 0.06 lost half a point on a validation split of tibsid.
_STEP = 1.1  # By which that bound rises, while too many entries pass it.


class Centroids(NamedTuple):
    """Sums for some of the labels. Those of different rows add up."""

    sums: Csr
    labels: Array  # Sorted.

    @classmethod
    def of(cls, rows: Csr, offsets: Array, labels: Array, max_entries: int, n_threads: int = 1) -> "Centroids":
        """Row i has `labels[offsets[i] : offsets[i + 1]]`. A sum keeps only its largest entries."""
        order = np.argsort(labels, kind="stable")
        members, sizes = entry_rows(offsets)[order], np.bincount(labels)
        present, work = np.flatnonzero(sizes), offsets_of(np.diff(rows.indptr)[members])
        starts = offsets_of(sizes[present])

        def add_up(block: range) -> Counts:
            bounds = starts[block.start : block.stop + 1]
            size = int(np.minimum(np.diff(work[bounds]), min(max_entries, _MIN_SHARE**-2)).sum()) + len(block) + 1
            out = Counts(np.zeros(len(bounds), uint64), np.empty(size, uint32), np.empty(size, float32))
            totals, touched = np.zeros(rows.n_columns, float32), np.empty(rows.n_columns + 1, uint32)
            _add_up(rows, members, bounds, max_entries, totals, touched, out)
            return Counts(out.indptr, out.indices[: out.indptr[-1]], out.data[: out.indptr[-1]])

        blocks = split_by_cost(work[starts], max(4 * BLOCK_ENTRIES, rows.n_columns))
        return cls(stack(parallel_map(add_up, blocks, n_threads), n_threads).rows(rows.n_columns), present)

    def normalized(self, n_labels: int) -> Csr:
        """A row of unit length for each label, or an empty one."""
        sums, lengths = self.sums, np.zeros(n_labels, uint64)
        lengths[self.labels], data = np.diff(sums.indptr), np.empty_like(sums.data)
        scale_and_normalize(sums.indptr, sums.indices, sums.data, None, 2, 0.0, data)
        return csr_rows(offsets_of(lengths), sums.indices, data, sums.n_columns)


def add_centroids(max_entries: int, *parts: Centroids) -> Centroids:
    if len(parts) == 1:
        return parts[0]
    sums = stack([Counts(*part.sums[:3]) for part in parts], 1).rows(parts[0].sums.n_columns)
    labels = np.concatenate([part.labels for part in parts])
    return Centroids.of(sums, np.arange(len(labels) + 1, dtype=uint64), labels, max_entries)


@kernel
def _add_up(
    rows: Csr, members: Array, bounds: Array, max_entries: int, totals: Array, touched: Array, out: Counts
) -> None:
    """`totals` are zeros, before and after."""
    n = uint64(0)
    for label in range(len(bounds) - 1):
        n_touched, squares = uint64(0), 0.0
        for t in range(bounds[label], bounds[label + 1]):
            later = rows.indptr[members[min(t + uint64(4), uint64(len(members) - 1))]]
            prefetch(rows.indices, later)
            prefetch(rows.data, later)
            for p in range(rows.indptr[members[t]], rows.indptr[members[t] + 1]):
                touched[min(n_touched, uint64(len(totals)))] = j = rows.indices[p]
                n_touched += uint64((totals[j] == 0) & (rows.data[p] != 0))
                totals[j] += rows.data[p]
        n_touched = min(n_touched, uint64(len(totals)))
        for q in range(n_touched):
            squares += np.float64(totals[touched[q]]) ** 2
        least, n_large = _MIN_SHARE * squares**0.5 / _STEP, max_entries + 1
        while n_large > max_entries:
            least, n_large = least * _STEP, 0
            for q in range(n_touched if n_touched > max_entries and least else uint64(0)):
                n_large += abs(totals[touched[q]]) > least
        for q in range(n_touched):
            j = touched[q]
            out.indices[n], out.data[n] = j, totals[j]
            n += uint64(abs(totals[j]) > least)
            totals[j] = 0
        out.indptr[label + 1] = n
