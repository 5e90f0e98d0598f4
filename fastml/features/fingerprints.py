"""64-bit hashes that identify duplicate rows, so that they can be kept in one fold."""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from fastml.features.counting import Counts
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel

_MULTIPLIER = uint64(0xD6E8FEB86659FD93)


@inlined
def mix64(numbers: Any) -> Any:
    """A bijective xorshift-multiply hash of uint64 numbers."""
    numbers = (numbers ^ numbers >> uint64(32)) * _MULTIPLIER
    numbers = (numbers ^ numbers >> uint64(32)) * _MULTIPLIER
    return numbers ^ numbers >> uint64(32)


def fingerprints(counts: Counts, repeats_by_chance: Array | None = None) -> Array:
    """A hash of each row's keys and values, whatever their order.

    A row that `repeats_by_chance` is an independent observation each time, so it gets a hash of its own.
    """
    hashes = np.empty(len(counts.indptr) - 1, uint64)
    _fingerprint(counts.indptr, counts.indices, counts.data.view(uint32), hashes)
    if repeats_by_chance is not None:
        hashes += repeats_by_chance * mix64(np.arange(1, len(hashes) + 1, dtype=uint64))
    return hashes


@kernel
def _fingerprint(indptr: Array, keys: Array, values: Array, out: Array) -> None:
    for i in range(len(out)):
        total = uint64(0)
        for p in range(indptr[i], indptr[i + 1]):
            total += mix64(uint64(keys[p]) << uint64(32) | uint64(values[p]))
        out[i] = total
