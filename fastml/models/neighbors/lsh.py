"""Approximate cosine search by locality-sensitive hashing, with sorted tables as in Charikar (2002).

Each table sorts the rows by 32 bits of their SimHash signatures. A query's candidates are a window around its position
in each table, so their number does not depend on bucket sizes. The Hamming distance between whole signatures then picks
the few whose exact distance is computed.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np
from numpy import uint64

from fastml.core.rows import Rows
from fastml.linalg.pairwise.distance_metrics import COSINE
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.models.neighbors.index import NeighborPairs, Neighbors, rerank, verify_pairs
from fastml.models.neighbors.simhash import ROUND_BITS, SimHash
from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.jit import kernel
from fastml.runtime.simd import popcount, prefetch
from fastml.runtime.threads import check_cancelled, parallel_map

MAX_TABLES = 1024
_BAND_BITS = 16  # A table's key is its own band of the signature, followed by the next table's band.
_WINDOW, _EXTRA_CANDIDATES = 8, 4  # Rows read in a table, and reranked beyond 2k. Heuristics: more is slower but surer.
_MAX_MATCHES = 2**20
_N_SIGMAS = 4  # A radius search allows this many standard deviations over the expected Hamming distance.
_ROW_MASK, _DUPLICATE = 2**32 - 1, 2**62


class LSHIndex:
    def __init__(self, rows: Rows, n_tables: int, seed: int, n_threads: int) -> None:
        self._arguments = rows, n_tables, seed, n_threads
        self._prepared = PreparedRows(rows, COSINE, n_threads)
        self._simhash = SimHash(math.ceil(n_tables * _BAND_BITS / ROUND_BITS), seed)
        self._signatures = self._simhash.signatures(rows, self._prepared.normed.scales, n_threads)
        self._tables = aligned_empty(n_tables * rows.n_rows, uint64).reshape(n_tables, -1)
        _fill_keys(self._signatures.view(np.uint16), self._tables)
        parallel_map(np.ndarray.sort, list(self._tables), n_threads)

    def __reduce__(self) -> tuple[type, tuple[Rows, int, int, int]]:
        return LSHIndex, self._arguments

    @property
    def rows(self) -> Rows:
        return self._prepared.rows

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
def _add_hamming_distances(own: Array, signatures: Array, matches: Array) -> None:
    n_words, n_matches = uint64(own.shape[1]), uint64(matches.shape[1])
    for i in range(uint64(len(own))):
        for m in range(n_matches):
            ahead = uint64(matches[i, min(m + uint64(16), n_matches - uint64(1))] & _ROW_MASK) * n_words
            for word in range(ahead, ahead + n_words, uint64(8)):
                prefetch(signatures, word)
            row, n_differing = uint64(matches[i, m]), 0
            for word in range(n_words):
                n_differing += popcount(own[i, word] ^ signatures[row, word])
            matches[i, m] |= n_differing << 32
