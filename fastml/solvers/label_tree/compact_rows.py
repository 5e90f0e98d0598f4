"""A subset of rows with only the columns that it uses, so that a node's dense weights stay small and in cache."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import Csr, csr_rows
from fastml.runtime.arrays import Array, aligned_empty, offsets_of
from fastml.runtime.jit import kernel
from fastml.runtime.simd import prefetch


class CompactRows(NamedTuple):
    rows: Csr
    columns: Array  # The original index of each column, as uint32.

    @classmethod
    def of(cls, rows: Csr) -> "CompactRows":
        return cls(rows, np.arange(rows.n_columns, dtype=uint32))

    def take(self, members: Array) -> "CompactRows":
        """Entries of 0 are left out too."""
        rows = self.rows
        indptr = offsets_of(rows.indptr[1:][members] - rows.indptr[members])
        indices, data = aligned_empty(size := int(indptr[-1]), uint32), aligned_empty(size, np.float32)
        slots, used = np.zeros(rows.n_columns, uint32), np.empty(min(size, rows.n_columns) + 1, uint32)
        n_used = _renumber(rows, members, slots, used, indptr, indices, data)
        taken = csr_rows(indptr, indices[: indptr[-1]], data[: indptr[-1]], max(n_used, 1))
        return CompactRows(taken, self.columns[used[:n_used]] if n_used else self.columns[:1])


@kernel
def _renumber(rows: Csr, members: Array, slots: Array, used: Array, indptr: Array, indices: Array, data: Array) -> int:
    """Number the columns as they first appear, and return how many there are. A slot holds its number plus 1."""
    n_used, n = uint32(0), uint64(0)
    for t in range(len(members)):
        later = rows.indptr[members[min(t + 4, len(members) - 1)]]
        prefetch(rows.indices, later)
        prefetch(rows.data, later)
        for p in range(rows.indptr[members[t]], rows.indptr[members[t] + 1]):
            j, is_kept = rows.indices[p], rows.data[p] != 0
            is_new = uint32((slots[j] == 0) & is_kept)  # Half of a leaf's entries are, so a branch would be slow.
            used[n_used] = j
            n_used = uint32(n_used + is_new)
            slots[j] = slot = uint32(slots[j] + is_new * n_used)
            indices[n], data[n] = slot - uint32(1), rows.data[p]
            n += uint64(is_kept)
        indptr[t + 1] = n
    return int(n_used)
