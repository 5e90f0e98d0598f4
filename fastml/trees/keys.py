"""A slot and a row as one number, so that sorting the numbers sorts the rows by slot."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64

from fastml.core.bits import HALF, LOW_HALF, ONE
from fastml.core.jit import inlined, kernel
from fastml.core.lanes import leading_zeros, lowest_bit
from fastml.core.memory import Array

_MOST_TO_INSERT, _WIDEST_DIGIT = 24, 11
N_BUCKETS = 2**_WIDEST_DIGIT

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # In a kernel, `int` leaves a number unsigned.


@inlined
def key_of(slot: uint64 | int, row: uint64 | int) -> uint64:
    return uint64(slot) << HALF | uint64(row)


@inlined
def slot_of(key: uint64) -> uint64:
    return key >> HALF


@inlined
def row_of(key: uint64) -> uint64:
    return key & LOW_HALF


@kernel
def sort_keys(keys: Array, spare: Array, buckets: Array) -> None:
    """Sort keys whose rows already rise: a radix sort on just those bits in which the slots differ."""
    n_keys = uint64(len(keys))
    if n_keys <= _MOST_TO_INSERT:
        for i in range(ONE, n_keys):
            key, j = keys[i], uint64(i)
            while j and keys[j - ONE] > key:
                keys[j] = keys[j - ONE]
                j -= ONE
            keys[j] = key
        return

    least, differing = LOW_HALF, uint64(0)
    for i in range(n_keys):
        least = min(least, slot_of(keys[i]))
    for i in range(n_keys):
        differing |= slot_of(keys[i]) - least
    if not differing:
        return
    lowest = signed(lowest_bit(differing))
    n_bits = 64 - signed(leading_zeros(differing)) - lowest
    n_passes = -(-n_bits // min(_WIDEST_DIGIT, 65 - signed(leading_zeros(n_keys))))  # About as many buckets as keys.
    width = -(-n_bits // n_passes)
    source, target = keys, spare[: len(keys)]
    for digit in range(n_passes):
        _distribute(source, target, buckets[: 1 << width], least, uint64(lowest + digit * width))
        source, target = target, source
    if n_passes % 2:
        for i in range(n_keys):
            keys[i] = spare[i]


@inlined
def _distribute(source: Array, target: Array, buckets: Array, least: uint64, shift: uint64) -> None:
    mask = uint64(len(buckets) - 1)
    for digit in range(uint64(len(buckets))):
        buckets[digit] = 0
    for key in source:
        buckets[(slot_of(key) - least) >> shift & mask] += ONE
    n_before = uint64(0)
    for digit in range(uint64(len(buckets))):
        buckets[digit], n_before = n_before, n_before + buckets[digit]
    for key in source:
        own = (slot_of(key) - least) >> shift & mask
        target[buckets[own]] = key
        buckets[own] += ONE
