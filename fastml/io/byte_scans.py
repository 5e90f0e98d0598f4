"""Counting and dropping bytes, 64 at a time: several times faster than in NumPy or Python, and without the GIL."""

from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import kernel
from fastml.core.lanes import count_bits, equal_bytes, load, lowest_bit, store
from fastml.core.memory import Array

_WIDTH, _LANES = 64, (0,) * 64


@kernel
def count_bytes(text: Array, byte: int) -> int:
    total, tail = 0, uint64(len(text) // _WIDTH * _WIDTH)
    for p in range(uint64(0), tail, uint64(_WIDTH)):
        total += count_bits(equal_bytes(text, p, byte))
    for p in range(tail, uint64(len(text))):
        total += text[p] == byte
    return total


@kernel
def drop_bytes(text: Array, byte: int, rest: Array, gaps: Array) -> None:
    """Copy all other bytes to `rest`, which is as long as `text`. `gaps` receives where each dropped one would be."""
    n_dropped, tail = uint64(0), uint64(max(len(text) // _WIDTH - 1, 0) * _WIDTH)
    for p in range(uint64(0), tail, uint64(_WIDTH)):
        store(rest, uint64(p) - n_dropped, load(text, p, _LANES))
        found = equal_bytes(text, p, byte)
        while found:
            place = uint64(p) + lowest_bit(found)
            gaps[n_dropped] = gap = place - n_dropped
            store(rest, gap, load(text, place + ONE, _LANES))
            n_dropped, found = n_dropped + ONE, found & (found - ONE)
    for p in range(tail, uint64(len(text))):
        rest[p - n_dropped] = text[p]
        if text[p] == byte:
            gaps[n_dropped] = p - n_dropped
            n_dropped += ONE
