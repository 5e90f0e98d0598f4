"""Radix sort of keys. A key packs a bin and a row into a uint64, so sorting keys orders the rows by bin."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import HIGH_SHIFT, LOW_MASK, ONE, inlined, kernel
from fastml.runtime.simd import leading_zeros, trailing_zeros

_MAX_INSERTION_SORT, _MAX_DIGIT_BITS = 24, 11
RADIX_SIZE = 2**_MAX_DIGIT_BITS

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # In a kernel, `int` leaves a number unsigned.


@inlined
def pack_key(bin_id: uint64 | int, row: uint64 | int) -> uint64:
    return uint64(bin_id) << HIGH_SHIFT | uint64(row)


@inlined
def key_bin(key: uint64) -> uint64:
    return key >> HIGH_SHIFT


@inlined
def key_row(key: uint64) -> uint64:
    return key & LOW_MASK


@kernel
def sort_keys(keys: Array, buffer: Array, buckets: Array) -> None:
    """Sort keys whose rows already ascend: an LSD radix sort on only the bits in which their bins differ."""
    n_keys = uint64(len(keys))
    if n_keys <= _MAX_INSERTION_SORT:
        for i in range(ONE, n_keys):
            key, j = keys[i], uint64(i)
            while j and keys[j - ONE] > key:
                keys[j] = keys[j - ONE]
                j -= ONE
            keys[j] = key
        return

    min_bin, differing = LOW_MASK, uint64(0)
    for i in range(n_keys):
        min_bin = min(min_bin, key_bin(keys[i]))
    for i in range(n_keys):
        differing |= key_bin(keys[i]) - min_bin
    if not differing:
        return
    lowest = signed(trailing_zeros(differing))
    n_bits = 64 - signed(leading_zeros(differing)) - lowest
    n_passes = -(-n_bits // min(_MAX_DIGIT_BITS, 65 - signed(leading_zeros(n_keys))))  # About as many buckets as keys.
    digit_bits = -(-n_bits // n_passes)
    source, target = keys, buffer[: len(keys)]
    for digit in range(n_passes):
        _counting_sort(source, target, buckets[: 1 << digit_bits], min_bin, uint64(lowest + digit * digit_bits))
        source, target = target, source
    if n_passes % 2:
        for i in range(n_keys):
            keys[i] = buffer[i]


@inlined
def _counting_sort(source: Array, target: Array, buckets: Array, min_bin: uint64, shift: uint64) -> None:
    mask = uint64(len(buckets) - 1)
    for digit in range(uint64(len(buckets))):
        buckets[digit] = 0
    for key in source:
        buckets[(key_bin(key) - min_bin) >> shift & mask] += ONE
    n_before = uint64(0)
    for digit in range(uint64(len(buckets))):
        buckets[digit], n_before = n_before, n_before + buckets[digit]
    for key in source:
        bucket = (key_bin(key) - min_bin) >> shift & mask
        target[buckets[bucket]] = key
        buckets[bucket] += ONE
