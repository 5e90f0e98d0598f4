"""Summing tables of which each partition holds only some rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.bfloat16 import from_bfloat16
from fastml.runtime.jit import kernel


class PartialSum(NamedTuple):
    """The rows of a table whose bits are set in `mask`, or all. A bit is smaller to send than an index."""

    mask: Array | None
    values: Array
    extras: Array = np.zeros(0)  # A few scalars that are summed along with the table.


def add_counts(n_rows: int, *parts: PartialSum) -> PartialSum:
    """The whole table, from unsigned integers of up to four bytes."""
    total = aligned_zeros((n_rows, parts[0].values.shape[1]), uint32)
    for mask, values, _ in parts:
        if mask is None:
            total += values
        else:
            _add_counts_at(_rows_in(mask), values, total)
    return _with_extras(total, parts)


def add_bfloat16(n_rows: int, *parts: PartialSum) -> PartialSum:
    """The whole table in float32, from bfloat16."""
    total = aligned_zeros((n_rows, parts[0].values.shape[1]), float32)
    for mask, values, _ in parts:
        if mask is None:
            _add_bfloat16(values.ravel(), total.ravel())
        else:
            _add_bfloat16_at(_rows_in(mask), values, total)
    return _with_extras(total, parts)


def _rows_in(mask: Array) -> Array:
    return np.flatnonzero(np.unpackbits(mask).view(bool))


def _with_extras(total: Array, parts: Sequence[PartialSum]) -> PartialSum:
    return PartialSum(None, total, np.sum([part.extras for part in parts], axis=0))


@kernel
def _add_bfloat16(values: Array, total: Array) -> None:
    for p in range(uint64(len(values))):
        total[p] += from_bfloat16(values[p])


@kernel
def _add_counts_at(rows: Array, values: Array, total: Array) -> None:
    for t in range(uint64(len(rows))):
        for k in range(uint64(values.shape[1])):
            total[uint64(rows[t]), k] += values[t, k]


@kernel
def _add_bfloat16_at(rows: Array, values: Array, total: Array) -> None:
    if values.shape[1] == 1:  # The inner loop would cost more than the sum.
        for t in range(uint64(len(rows))):
            total[uint64(rows[t]), 0] += from_bfloat16(values[t, 0])
        return
    for t in range(uint64(len(rows))):
        source, target = values[t], total[uint64(rows[t])]
        for k in range(uint64(len(source))):
            target[k] += from_bfloat16(source[k])
