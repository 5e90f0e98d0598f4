"""Approximate cosine search by locality-sensitive hashing, with sorted tables as in Charikar (2002).

Each table sorts the rows by 32 bits of their SimHash signatures. A query's candidates are a window around its position
in each table, so their number does not depend on bucket sizes. The Hamming distance between whole signatures then picks
the few whose exact distance is computed.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np
from numpy import float32, uint8, uint64

from fastml.core.rows import BLOCK_ENTRIES, Rows, column, span
from fastml.linalg.pairwise.distance_metrics import COSINE
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.models.neighbors.index import NeighborPairs, Neighbors, rerank, verify_pairs
from fastml.runtime.arrays import Array, aligned_empty, aligned_zeros
from fastml.runtime.jit import GOLDEN_RATIO, inlined, kernel
from fastml.runtime.simd import add_scaled, load, popcount, prefetch, store, zeros
from fastml.runtime.threads import check_cancelled, parallel_map, split_by_cost

MAX_TABLES = 1024
_BAND_BITS = 16  # A table's key is its own band of the signature, followed by the next table's band.
_WINDOW, _EXTRA_CANDIDATES = 8, 4  # Rows read in a table, and reranked beyond 2k. Heuristics: more is slower but surer.
_MAX_MATCHES = 2**20
_N_SIGMAS = 4  # A radius search allows this many standard deviations over the expected Hamming distance.
_ROW_MASK, _DUPLICATE = 2**32 - 1, 2**62
_ROUND_BITS = 512
_WIDTH, _LOG_WIDTH = uint64(_ROUND_BITS), uint64(9)
_SIMD = (0,) * 8  # Eight rows are rotated at once, one in each element of a SIMD vector.
_N_SIMD = uint64(len(_SIMD))


class LSHIndex:
    def __init__(self, rows: Rows, n_tables: int, seed: int, n_threads: int) -> None:
        self._arguments = rows, n_tables, seed, n_threads
        self.rows, self._prepared = rows, PreparedRows(rows, COSINE, n_threads)
        self._simhash = SimHash(math.ceil(n_tables * _BAND_BITS / _ROUND_BITS), seed)
        self._signatures = self._simhash.signatures(rows, self._prepared.normed.scales, n_threads)
        self._tables = aligned_empty(n_tables * rows.n_rows, uint64).reshape(n_tables, -1)
        _fill_keys(self._signatures.view(np.uint16), self._tables)
        parallel_map(np.ndarray.sort, list(self._tables), n_threads)

    def __reduce__(self) -> tuple[type, tuple[Rows, int, int, int]]:
        return LSHIndex, self._arguments

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        def search(block: QueryBlock) -> Neighbors:
            signatures, best = self._block_signatures(left, block), []
            for _, matches in self._matches(signatures, max(_WINDOW, k)):
                best.append(np.sort(matches)[:, : 2 * k + _EXTRA_CANDIDATES])
            matches = np.concatenate(best)
            n_distinct = (matches < _DUPLICATE).sum(axis=1).min()  # A single window holds k.
            return rerank(block, matches[:, :n_distinct] & _ROW_MASK, k)

        return self._prepared.map(left, search, n_threads)

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        n_bits, flip_rate = 8 * self._signatures.shape[1], math.acos(max(1 - radius, -1)) / math.pi
        max_hamming = int(n_bits * flip_rate + _N_SIGMAS * math.sqrt(n_bits * flip_rate * (1 - flip_rate))) + _N_SIGMAS

        def candidates(signatures: Array, queries: Array, window: int) -> Iterator[Array]:
            """A query whose close matches could fill its window is repeated with a wider one."""
            for first, matches in self._matches(signatures[queries], window):
                own, is_close = queries[first : first + len(matches)], matches >> 32 <= max_hamming
                is_crowded = (2 * is_close.sum(axis=1) >= window) & (window < self.rows.n_rows)
                yield (own[:, None] << 32 | matches & _ROW_MASK)[is_close & ~is_crowded[:, None]]
                yield from candidates(signatures, own[is_crowded], 4 * window)

        def search(block: QueryBlock) -> NeighborPairs:
            signatures = self._block_signatures(left, block)
            return verify_pairs(block, candidates(signatures, np.arange(len(signatures)), _WINDOW), radius)

        return self._prepared.map(left, search, n_threads)

    def _block_signatures(self, left: Rows, block: QueryBlock) -> Array:
        """From the original rows, because a block may have renumbered their columns."""
        rows = left.between(block.members.start, block.members.stop)
        return self._simhash.signatures(rows, block.context.left.scales, 1)

    def _matches(self, signatures: Array, window: int) -> Iterator[tuple[int, Array]]:
        """For batches of queries, `Hamming distance << 32 | row` of each candidate, with duplicates marked."""
        n_tables, n_rows = self._tables.shape
        window = min(window, n_rows)
        step = _MAX_MATCHES // (n_tables * window) + 1
        for first in range(0, len(signatures), step):
            check_cancelled()
            own = signatures[first : first + step]
            keys, matches = np.empty((n_tables, len(own)), uint64), np.empty((len(own), n_tables * window), np.int64)
            _fill_keys(own.view(np.uint16), keys)
            _probe(keys, self._tables, np.empty(n_tables, uint64), matches)
            _add_hamming_distances(own.view(uint64), self._signatures.view(uint64), matches)
            matches.sort()
            matches[:, 1:][matches[:, 1:] == matches[:, :-1]] = _DUPLICATE
            yield first, matches


@kernel
def _fill_keys(bands: Array, out: Array) -> None:
    """Write `key << 32 | row` for each table."""
    for top in range(0, len(bands), 256):
        for table in range(len(out)):
            following = (table + 1) % bands.shape[1]
            for i in range(top, min(top + 256, len(bands))):
                key = uint64(bands[i, table]) << uint64(_BAND_BITS) | uint64(bands[i, following])
                out[table, i] = key << uint64(32) | uint64(i)


@kernel
def _probe(keys: Array, tables: Array, positions: Array, out: Array) -> None:
    """The binary searches of all tables run in lockstep, so that their cache misses overlap."""
    n_tables, n_rows = tables.shape
    window = out.shape[1] // n_tables
    for i in range(len(out)):
        positions[:] = 0
        length = uint64(n_rows)
        while length > 1:
            half = length >> uint64(1)
            for table in range(uint64(n_tables)):
                # Each table lands elsewhere in a run of equal keys, to see different rows.
                wanted = keys[table, i] & ~uint64(_ROW_MASK) | table * uint64(n_rows) // uint64(n_tables)
                positions[table] += half * uint64(tables[table, positions[table] + half] < wanted)
            length -= half
        for table in range(n_tables):
            start = min(max(np.int64(positions[table]) + 1 - window // 2, 0), n_rows - window)
            for step in range(window):
                out[i, table * window + step] = tables[table, start + step] & uint64(_ROW_MASK)


@kernel
def _add_hamming_distances(queries: Array, signatures: Array, matches: Array) -> None:
    n_words, n_matches = uint64(queries.shape[1]), uint64(matches.shape[1])
    for i in range(uint64(len(queries))):
        for m in range(n_matches):
            ahead = uint64(matches[i, min(m + uint64(16), n_matches - uint64(1))] & _ROW_MASK) * n_words
            for word in range(ahead, ahead + n_words, uint64(8)):
                prefetch(signatures, word)
            row, n_differing = uint64(matches[i, m]), 0
            for word in range(n_words):
                n_differing += popcount(queries[i, word] ^ signatures[row, word])
            matches[i, m] |= n_differing << 32


class SimHash:
    """Signs of random projections (Charikar 2002). Two rows at an angle θ differ in about θ/π of the bits.

    Dense projections would cost a multiplication for each bit and entry. So a count sketch, which roughly keeps angles,
    first reduces a row to 512 columns. Randomised Hadamard transforms then rotate it, once for each 512 bits.
    """

    def __init__(self, n_rounds: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._salt = rng.integers(2**63, dtype=uint64)
        self._signs = rng.choice(np.array([-1, 1], float32), (n_rounds + 1, _ROUND_BITS)) * float32(_ROUND_BITS**-0.5)

    def signatures(self, rows: Rows, scales: Array, n_threads: int) -> Array:
        """`_ROUND_BITS` bits for each row and round, in bytes."""
        out = aligned_zeros((rows.n_rows, (len(self._signs) - 1) * _ROUND_BITS // 8), uint8)

        def sign(block: range) -> None:
            sketch = aligned_zeros((_ROUND_BITS * len(_SIMD),), float32)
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
                    out[top + np.int64(lane), round_ * (_ROUND_BITS // 8) + np.int64(byte)] = bits
