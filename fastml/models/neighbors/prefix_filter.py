"""Exact cosine radius search by prefix filtering, as in all-pairs similarity search (Bayardo et al. 2007).

A unit row's prefix is its rarest columns, enough of them that the suffix has a norm of at most r. Beyond the prefix
that ends first, two rows can gain at most r. So if their cosine is t, the inner product of their prefixes is at least t
- r. Rare columns have short posting lists, so that product is cheap.
"""

from collections.abc import Iterator

import numpy as np
from numpy import float32, uint32, uint64

from fastml.core.rows import Csr, csr_rows, row_blocks, span
from fastml.linalg.pairwise.blocked_product import InvertedIndex, Postings, column_counts
from fastml.linalg.pairwise.distance_metrics import COSINE
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.linalg.pairwise.stable_distances import NormedRows
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.jit import kernel
from fastml.runtime.threads import check_cancelled, parallel_map

_MAX_RADIUS, _MIN_QUERIES = 0.5, 256  # Heuristic limits, beyond which building the prefixes does not pay.
_SUFFIX_RATIO = 0.88  # r / t. A higher ratio gives shorter prefixes but more candidates. It affects only speed.
_SLACK = 1e-3  # For rounding.
_PAIRS_PER_POSTING = 8  # The cost of one posting here, in pairs of a full scan.
_LEVELS_PER_OCTAVE, _N_LEVELS = 4, 128


class PrefixFilter:
    def __init__(self, prepared: PreparedRows, cosine: float, n_threads: int) -> None:
        right = prepared.normed
        rows = right.rows.sparse()
        frequencies = column_counts(rows, row_blocks(rows))
        self._levels = (_LEVELS_PER_OCTAVE * np.log2(frequencies + 1, dtype=float32)).astype(np.uint8)
        self._max_suffix_norm, self._min_product = _SUFFIX_RATIO * cosine, (1 - _SUFFIX_RATIO) * cosine - _SLACK
        prefixes = self._prefixes(right, n_threads)
        self._postings = InvertedIndex(prefixes, COSINE.terms, n_threads, dense_share=1).postings
        self._lengths, self._n_rows = np.diff(self._postings.starts), rows.n_rows

    def candidates(self, block: QueryBlock) -> Iterator[Array] | None:
        """Batches of `query << 32 | row`, or None if a full scan would be quicker."""
        left = self._prefixes(block.context.left, 1)
        if _PAIRS_PER_POSTING * int(self._lengths[left.indices].sum()) > left.n_rows * self._n_rows:
            return None
        return self._listed(left)

    def _listed(self, left: Csr) -> Iterator[Array]:
        sums, buffer, first = np.zeros(self._n_rows, float32), np.empty(2 * self._n_rows, np.int64), 0
        while first < left.n_rows:
            check_cancelled()
            first, n_found = _list_candidates(left, first, self._postings, self._min_product, sums, buffer)
            yield buffer[:n_found].copy()

    def _prefixes(self, normed: NormedRows, n_threads: int) -> Csr:
        def shorten(block: range) -> tuple[Array, Array, Array]:
            rows = normed.rows.sparse().between(block.start, block.stop)
            out = np.empty(rows.n_rows, uint64), np.empty(len(rows.data), uint32), np.empty(len(rows.data), float32)
            scales = normed.scales[block.start : block.stop]
            n = _write_prefixes(rows, scales, self._levels, self._max_suffix_norm**2, np.empty(_N_LEVELS), *out)
            return out[0], out[1][:n].copy(), out[2][:n].copy()

        parts = parallel_map(shorten, row_blocks(normed.rows), n_threads)
        lengths, indices, data = map(np.concatenate, zip(*parts, strict=True))
        return csr_rows(offsets_of(lengths), indices, data, normed.rows.n_columns)


def prefix_filter(prepared: PreparedRows, n_queries: int, radius: float, n_threads: int) -> PrefixFilter | None:
    """A filter, if it suits the search."""
    is_sparse_cosine = prepared.metric.preprocessing == "normalize" and isinstance(prepared.rows, Csr)
    may_pay = radius <= _MAX_RADIUS and n_queries >= _MIN_QUERIES
    return PrefixFilter(prepared, 1 - radius, n_threads) if is_sparse_cosine and may_pay else None


@kernel
def _write_prefixes(
    rows: Csr, scales: Array, levels: Array, limit: float, masses: Array, lengths: Array, indices: Array, data: Array
) -> int:
    """Columns are bucketed into levels by log frequency, and a prefix takes whole levels, so no row is sorted."""
    n = 0
    for i in range(rows.n_rows):
        start, stop = span(rows, i)
        masses[:] = 0
        for p in range(start, stop):
            masses[levels[rows.indices[p]]] += (scales[i] * rows.data[p]) ** 2
        last_level, suffix, first = len(masses) - 1, 0.0, n
        while last_level >= 0 and suffix + masses[last_level] <= limit:
            last_level, suffix = last_level - 1, suffix + masses[last_level]
        for p in range(start, stop):
            indices[n], data[n] = rows.indices[p], scales[i] * rows.data[p]
            n += levels[rows.indices[p]] <= last_level
        lengths[i] = n - first
    return n


@kernel
def _list_candidates(
    left: Csr, first: int, right: Postings, minimum: float, sums: Array, out: Array
) -> tuple[int, int]:
    """Resume at query `first` until `out` may overflow. Return the next query and the number of candidates."""
    n = 0
    for i in range(first, left.n_rows):
        if n + len(sums) > len(out):
            return i, n
        start, stop = span(left, i)
        for p in range(start, stop):
            for q in range(right.starts[left.indices[p]], right.starts[left.indices[p] + 1]):
                sums[right.rows[q]] += left.data[p] * right.values[q]
        for p in range(start, stop):
            for q in range(right.starts[left.indices[p]], right.starts[left.indices[p] + 1]):
                if sums[right.rows[q]] >= minimum:
                    out[n] = i << 32 | right.rows[q]
                    n += 1
                sums[right.rows[q]] = 0
    return left.n_rows, n
