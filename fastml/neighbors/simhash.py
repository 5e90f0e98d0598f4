"""Bits that tell on which side of random hyperplanes a row lies. Two rows at an angle θ differ in θ/π of them.

Real hyperplanes would cost a multiplication for each bit and entry. So a row is first folded, with random signs, into a
few hundred columns, which keeps angles. Hadamard transforms with random signs between them then rotate it.
"""

import numpy as np
from numpy import float32, uint8, uint64

from fastml.core.bits import GOLDEN_RATIO
from fastml.core.jit import inlined, kernel
from fastml.core.lanes import add_scaled, load, store, zeros
from fastml.core.memory import Array, aligned_zeros
from fastml.core.rows import BLOCK_ENTRIES, Rows, column, span
from fastml.core.threads import cut, parallel_map

ROUND_BITS = 512
_WIDTH, _LOG_WIDTH = uint64(ROUND_BITS), uint64(9)
_LANES = (0,) * 8  # Rows are rotated side by side, one in each lane.
_N_LANES = uint64(len(_LANES))


class Hyperplanes:
    def __init__(self, n_rounds: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._salt = rng.integers(2**63, dtype=uint64)
        self._signs = rng.choice(np.array([-1, 1], float32), (n_rounds + 1, ROUND_BITS)) * float32(ROUND_BITS**-0.5)

    def signatures(self, rows: Rows, scales: Array, n_threads: int) -> Array:
        """`ROUND_BITS` bits for each row and round, in bytes."""
        out = aligned_zeros((rows.n_rows, (len(self._signs) - 1) * ROUND_BITS // 8), uint8)

        def sign(block: range) -> None:
            folded = aligned_zeros((ROUND_BITS * len(_LANES),), float32)
            _sign(rows, scales, block.start, block.stop, self._salt, self._signs, folded, out)

        work = rows.work() + np.arange(rows.n_rows + 1, dtype=uint64) * _WIDTH
        parallel_map(sign, cut(work, 8 * BLOCK_ENTRIES), n_threads)
        return out


@inlined
def _fold(rows: Rows, i: int, scale: float, salt: uint64, folded: Array, lane: uint64) -> None:
    """Neighbouring columns never share a place, so narrow rows lose nothing, and nor do the commonest words."""
    start, stop = span(rows, i)
    for p in range(start, stop):
        j = column(rows, p, start)
        place = (j + (((j >> _LOG_WIDTH) ^ salt) * GOLDEN_RATIO >> uint64(55))) % _WIDTH
        mixed = (j ^ salt) * GOLDEN_RATIO
        sign = float32(1) - float32(2) * float32((mixed ^ mixed >> uint64(32)) * GOLDEN_RATIO >> uint64(63))
        folded[place * _N_LANES + lane] += sign * float32(scale * rows.data[p])


@inlined
def _rotate(folded: Array, signs: Array) -> None:
    for j in range(_WIDTH):
        store(folded, j * _N_LANES, add_scaled(zeros(folded, _LANES), signs[j], load(folded, j * _N_LANES, _LANES)))
    for stage in range(_LOG_WIDTH):
        half = uint64(1) << stage
        for pair in range(_WIDTH // uint64(2)):
            low = (pair + (pair >> stage << stage)) * _N_LANES
            a, b = load(folded, low, _LANES), load(folded, low + half * _N_LANES, _LANES)
            store(folded, low, add_scaled(a, 1, b))
            store(folded, low + half * _N_LANES, add_scaled(a, -1, b))


@kernel
def _sign(
    rows: Rows, scales: Array, first: int, last: int, salt: uint64, signs: Array, folded: Array, out: Array
) -> None:
    for top in range(first, last, len(_LANES)):
        n_lanes = min(len(_LANES), last - top)
        folded[:] = 0
        for lane in range(n_lanes):
            _fold(rows, top + lane, scales[top + lane], salt, folded, uint64(lane))
        _rotate(folded, signs[0])
        for turn in range(len(signs) - 1):
            _rotate(folded, signs[turn + 1])
            for lane in range(uint64(n_lanes)):
                for byte in range(_WIDTH // uint64(8)):
                    bits = uint64(0)
                    for bit in range(uint64(8)):
                        bits |= uint64(folded[(byte * uint64(8) + bit) * _N_LANES + lane] > 0) << bit
                    out[top + np.int64(lane), turn * (ROUND_BITS // 8) + np.int64(byte)] = bits
