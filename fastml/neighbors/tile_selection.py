"""Picking the near rows out of a tile of overlaps. Nearly all are far, so runs of them are dismissed in vectors."""

from typing import Any

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.lanes import lowest_bit, prefetch
from fastml.core.memory import Array
from fastml.core.rows import CHUNK, span
from fastml.core.top_k import heap_replace
from fastml.pairwise.metrics import rank
from fastml.pairwise.products import Overlaps
from fastml.pairwise.stable_distances import WORK_IN_A_CALL, Pairing, direct_rank, direct_work, is_in_doubt

_RUN, _AHEAD = uint64(64), uint64(1024)
_OTHER_ROUNDINGS = 8


@inlined
def _error_share(pairing: Pairing, i: int) -> Any:
    """The most that a gap of left row i can be off, as a share of the sizes."""
    start, stop = span(pairing.left.rows, i)
    return pairing.doubt.epsilon * np.float32(stop - start + _OTHER_ROUNDINGS)


@inlined
def _hoped_rank(pairing: Pairing, overlap: float, sizes: float, error_share: float) -> float:
    """The rank or, if that is in doubt, the least that it may be."""
    gap = sizes - (overlap + overlap)
    least = max(gap - error_share * sizes - pairing.doubt.floor, np.float32(0))
    return rank(pairing.ranking, least if is_in_doubt(pairing.doubt, gap, sizes) else gap, sizes)


@kernel
def keep_nearest(pairing: Pairing, top: int, tile: Overlaps, ranks: Array, indices: Array) -> int:
    """Update each query's heap, whose ranks start as infinity."""
    sizes, work = pairing.right.sizes[tile.first : tile.last], 0
    for i in range(top, len(ranks)):
        if work > WORK_IN_A_CALL:
            return i
        row, own_size, error_share = tile.values[i], pairing.left.sizes[i], _error_share(pairing, i)
        for start in range(uint64(0), uint64(len(sizes)), _RUN):
            for line in range(uint64(0), _RUN, CHUNK):  # The tile has left the cache by now.
                prefetch(row, uint64(start) + _AHEAD + uint64(line))
            worst, stop, has_hope = ranks[i, 0], min(uint64(start) + _RUN, uint64(len(sizes))), False
            for j in range(uint64(start), stop):
                has_hope |= _hoped_rank(pairing, row[j], own_size + sizes[j], error_share) < worst
            hopeful = uint64(0)
            for j in range(uint64(start), stop * uint64(has_hope)):
                is_hopeful = _hoped_rank(pairing, row[j], own_size + sizes[j], error_share) < worst
                hopeful |= uint64(is_hopeful) << uint64(j) - uint64(start)
            while hopeful:
                j, hopeful = uint64(start) + lowest_bit(hopeful), hopeful & hopeful - uint64(1)
                both = own_size + sizes[j]
                found = _hoped_rank(pairing, row[j], both, error_share)
                if found < ranks[i, 0] and is_in_doubt(pairing.doubt, both - (row[j] + row[j]), both):
                    found, work = direct_rank(pairing, i, tile.first + j, row[j]), work + direct_work(pairing, i)
                found = ranks.dtype.type(found)  # Rounded as those in the heap are, so that equal ranks stay equal.
                if found < ranks[i, 0]:
                    heap_replace(ranks[i], indices[i], found, tile.first + j)
    return len(ranks)


@inlined
def _least_rank(pairing: Pairing, overlap: float, sizes: float, error_share: float) -> float:
    return rank(pairing.ranking, sizes - (overlap + overlap) - error_share * sizes - pairing.doubt.floor, sizes)


@kernel
def list_within(pairing: Pairing, tile: Overlaps, most: float, out: Array) -> int:
    """Write `query << 32 | row` for each pair whose rank may be at most `most`, and return their number."""
    sizes, n = pairing.right.sizes[tile.first : tile.last], 0
    for i in range(len(tile.values)):
        row, own_size, error_share = tile.values[i], pairing.left.sizes[i], _error_share(pairing, i)
        for start in range(uint64(0), uint64(len(sizes)), _RUN):
            stop, has_hope = min(uint64(start) + _RUN, uint64(len(sizes))), False
            for j in range(uint64(start), stop):
                has_hope |= _least_rank(pairing, row[j], own_size + sizes[j], error_share) <= most
            for j in range(uint64(start), stop * uint64(has_hope)):
                if _least_rank(pairing, row[j], own_size + sizes[j], error_share) <= most:
                    out[n] = i << 32 | tile.first + j
                    n += 1
    return n
