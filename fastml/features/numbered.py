"""Keys that stand for the numbers of columns, as those of an svmlight file. Saved models rely on them."""

from typing import TypeVar

import numpy as np
from numpy import uint32, uint64

from fastml.core.bits import LOW_HALF
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, aligned_zeros
from fastml.core.threads import checkpoint, parallel_map

Numbers = TypeVar("Numbers", uint64, Array)

_SPREAD = uint64(0x9E3779B1)  # Odd, so that no two columns share a key, and none has the key 0.
_GATHER = uint64(pow(int(_SPREAD), -1, 2**32))
_LOW_NUMBERS, _MOST_TABLES = 2**22, 4


@inlined
def key_of(number: Numbers) -> Numbers:
    """Numbers count from 1."""
    return number * _SPREAD & LOW_HALF


@inlined
def number_of(key: Numbers) -> Numbers:
    return key * _GATHER & LOW_HALF


def count_low_numbers(blocks: list[Array], n_threads: int) -> Array | None:
    """`count << 32 | key` for each key, without hashing. None if some key stands for no low number, as a word's."""

    def count(own: list[Array]) -> Array | None:
        counts = aligned_zeros((_LOW_NUMBERS,), uint32)
        for keys in own:
            checkpoint()
            if not _count(keys, counts):
                return None
        return counts

    if any((number_of(keys[:1].astype(uint64)) >= _LOW_NUMBERS).any() for keys in blocks):
        return None
    n_tables = min(n_threads, len(blocks), _MOST_TABLES)
    tables = [
        own for own in parallel_map(count, [blocks[k::n_tables] for k in range(n_tables)], n_threads) if own is not None
    ]
    if len(tables) < n_tables:
        return None
    counts = sum(tables[1:], tables[0])
    numbers = np.flatnonzero(counts)
    return counts[numbers].astype(uint64) << uint64(32) | key_of(numbers.astype(uint64))


@kernel
def _count(keys: Array, counts: Array) -> bool:
    for p in range(uint64(len(keys))):
        number = number_of(uint64(keys[p]))
        if number >= uint64(len(counts)):
            return False
        counts[number] += 1
    return True
