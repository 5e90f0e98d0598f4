"""Summing tables of which each partition holds only some rows."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_zeros


class Addend(NamedTuple):
    """The rows of a table whose bits are set in `mask`, or all. A bit travels lighter than an index."""

    mask: Array | None
    values: Array
    extras: Array = np.zeros(0)  # A few plain sums that share the way.


def add_up(n_rows: int, *addends: Addend) -> Addend:
    """The whole table."""
    total = aligned_zeros((n_rows, addends[0].values.shape[1]), addends[0].values.dtype)
    for mask, values, _ in addends:
        if mask is None:
            total += values
        else:
            _add_at(np.flatnonzero(np.unpackbits(mask).view(bool)), values, total)
    return Addend(None, total, np.sum([addend.extras for addend in addends], axis=0))


@kernel
def _add_at(rows: Array, values: Array, total: Array) -> None:
    if values.shape[1] == 1:  # The inner loop would cost more than the sum.
        for t in range(len(rows)):
            total[uint64(rows[t]), 0] += values[t, 0]
        return
    for t in range(len(rows)):
        for k in range(values.shape[1]):
            total[uint64(rows[t]), k] += values[t, k]
