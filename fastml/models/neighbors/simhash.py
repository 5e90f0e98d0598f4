"""SimHash (Charikar 2002): signs of random projections. Two rows at an angle θ differ in about θ/π of the bits.

Dense projections would cost a multiplication for each bit and entry. So a count sketch, which roughly keeps angles,
first reduces a row to 512 columns. Randomised Hadamard transforms then rotate it, once for each 512 bits.
"""

import numpy as np
from numpy import float32, uint8, uint64

from fastml.core.rows import BLOCK_ENTRIES, Rows, column, span
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.bits import GOLDEN_RATIO
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import add_scaled, load, store, zeros
from fastml.runtime.threads import parallel_map, split_by_cost

ROUND_BITS = 512
_WIDTH, _LOG_WIDTH = uint64(ROUND_BITS), uint64(9)
_SIMD = (0,) * 8  # Eight rows are rotated at once, one in each element of a SIMD vector.
_N_SIMD = uint64(len(_SIMD))


class SimHash:
    def __init__(self, n_rounds: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._salt = rng.integers(2**63, dtype=uint64)
        self._signs = rng.choice(np.array([-1, 1], float32), (n_rounds + 1, ROUND_BITS)) * float32(ROUND_BITS**-0.5)

    def signatures(self, rows: Rows, scales: Array, n_threads: int) -> Array:
        """`ROUND_BITS` bits for each row and round, in bytes."""
        out = aligned_zeros((rows.n_rows, (len(self._signs) - 1) * ROUND_BITS // 8), uint8)

        def sign(block: range) -> None:
            sketch = aligned_zeros((ROUND_BITS * len(_SIMD),), float32)
            _fill_signatures(rows, scales, block.start, block.stop, self._salt, self._signs, sketch, out)

        work = rows.work() + np.arange(rows.n_rows + 1, dtype=uint64) * _WIDTH
        parallel_map(sign, split_by_cost(work, 8 * BLOCK_ENTRIES), n_threads)
        return out


@inlined
def _sketch(rows: Rows, i: int, scale: float, salt: uint64, sketch: Array, lane: uint64) -> None:
    """Columns in one run of 512 never collide, so narrow rows and the most frequent words lose nothing."""
    start, stop = span(rows, i)
    for p in range(start, stop):
        j = column(rows, p, start)
        bucket = (j + (((j >> _LOG_WIDTH) ^ salt) * GOLDEN_RATIO >> uint64(55))) % _WIDTH
        mixed = (j ^ salt) * GOLDEN_RATIO
        sign = float32(1) - float32(2) * float32((mixed ^ mixed >> uint64(32)) * GOLDEN_RATIO >> uint64(63))
        sketch[bucket * _N_SIMD + lane] += sign * float32(scale * rows.data[p])


@inlined
def _rotate(sketch: Array, signs: Array) -> None:
    for j in range(_WIDTH):
        store(sketch, j * _N_SIMD, add_scaled(zeros(sketch, _SIMD), signs[j], load(sketch, j * _N_SIMD, _SIMD)))
    for stage in range(_LOG_WIDTH):
        half = uint64(1) << stage
        for pair in range(_WIDTH // uint64(2)):
            low = (pair + (pair >> stage << stage)) * _N_SIMD
            a, b = load(sketch, low, _SIMD), load(sketch, low + half * _N_SIMD, _SIMD)
            store(sketch, low, add_scaled(a, 1, b))
            store(sketch, low + half * _N_SIMD, add_scaled(a, -1, b))


@kernel
def _fill_signatures(
    rows: Rows, scales: Array, first: int, last: int, salt: uint64, signs: Array, sketch: Array, out: Array
) -> None:
    for top in range(first, last, len(_SIMD)):
        n_rows = min(len(_SIMD), last - top)
        sketch[:] = 0
        for lane in range(n_rows):
            _sketch(rows, top + lane, scales[top + lane], salt, sketch, uint64(lane))
        _rotate(sketch, signs[0])
        for round_ in range(len(signs) - 1):
            _rotate(sketch, signs[round_ + 1])
            for lane in range(uint64(n_rows)):
                for byte in range(_WIDTH // uint64(8)):
                    bits = uint64(0)
                    for bit in range(uint64(8)):
                        bits |= uint64(sketch[(byte * uint64(8) + bit) * _N_SIMD + lane] > 0) << bit
                    out[top + np.int64(lane), round_ * (ROUND_BITS // 8) + np.int64(byte)] = bits
