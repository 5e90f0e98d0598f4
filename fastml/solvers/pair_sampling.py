"""Samples pairs of rows that share a query and differ in relevance: stochastic pairwise descent (Sculley 2009)."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.ranking import sort_within_queries
from fastml.core.rows import CHUNK, Csr, Rows, column, csr_rows, prefetch_entries, prefetch_span, span, squared_norm
from fastml.linalg.weight_tiles import row_ahead
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel

# Entries in a block of differences, which should still be in the cache when SGD reads it.
_BLOCK_ENTRIES = 2**17

Span: TypeAlias = tuple[uint64, uint64]


class RankedPairs(NamedTuple):
    better: Array
    worse: Array
    costs: Array


class PairSampler:
    """Pairs each row with a partner, drawn uniformly from its query's rows of another relevance.

    The expected cost of a row's pair is its sample weight, which its partners share in proportion to theirs.
    """

    def __init__(self, relevance: Array, queries: Array, weights: Array) -> None:
        kept = np.flatnonzero(weights)
        order, query_bounds, tie_bounds = sort_within_queries(relevance[kept], queries[kept])
        # Positions index this order. A row's partners lie in its query, on either side of its run of ties.
        self._rows = kept[order]
        self._weights = weights[self._rows] / weights[kept].mean()
        self._tie_starts, self._tie_sizes = tie_bounds[:-1], np.diff(tie_bounds)
        self._ties = np.repeat(np.arange(len(self._tie_sizes)), self._tie_sizes)
        query = np.searchsorted(query_bounds, self._tie_starts, side="right") - 1
        self._query_starts, self._n_partners = query_bounds[query], np.diff(query_bounds)[query] - self._tie_sizes
        tie_weights = np.add.reduceat(self._weights, self._tie_starts)
        self._partner_weights = np.bincount(query, tie_weights)[query] - tie_weights
        self.positions = np.flatnonzero(self._n_partners[self._ties])  # Those that have a partner.

    def draw(self, positions: Array, rng: np.random.Generator) -> RankedPairs:
        """A pair for each of `positions`."""
        ties = self._ties[positions]
        n_partners = self._n_partners[ties]
        partners = self._query_starts[ties] + rng.integers(n_partners)
        partners += self._tie_sizes[ties] * (partners >= self._tie_starts[ties])
        weights = self._weights[partners]
        shares = weights / np.maximum(self._partner_weights[ties], weights)  # The sum may have cancelled.
        better, worse = self._rows[np.maximum(positions, partners)], self._rows[np.minimum(positions, partners)]
        return RankedPairs(better, worse, self._weights[positions] * shares * n_partners)


def differences(rows: Rows, pairs: RankedPairs, factors: Array) -> Iterator[tuple[Csr, Array, Array]]:
    """(better - worse) · factors in blocks, each with its squared norms and costs. A block overwrites the last one.

    Subtracting first cancels an offset that the two rows share, however large. Zeros are left out.
    """
    size = _BLOCK_ENTRIES + 2 * min(rows.n_columns, len(rows.data))  # The last pair may begin at the limit.
    indptr, norms = np.zeros(_BLOCK_ENTRIES + 1, uint64), np.empty(_BLOCK_ENTRIES)
    block = Csr(indptr, np.empty(size, np.uint32), np.empty(size), _BLOCK_ENTRIES, rows.n_columns)
    scratch = np.zeros(rows.n_columns)
    while len(pairs.costs):
        n = _subtract(rows, pairs, factors, scratch, block, norms)
        entries = slice(indptr[n])
        filled = csr_rows(indptr[: n + 1], block.indices[entries], block.data[entries], rows.n_columns)
        yield filled, norms[:n], pairs.costs[:n]
        pairs = RankedPairs(*(array[n:] for array in pairs))


@kernel
def _subtract(rows: Rows, pairs: RankedPairs, factors: Array, scratch: Array, block: Csr, norms: Array) -> int:
    """Fill `block` and `norms` from the first pairs, and return their number. `scratch` is zeros, before and after."""
    n_pairs, work, end = 0, uint64(0), uint64(0)
    while n_pairs < len(pairs.costs) and work < _BLOCK_ENTRIES:
        _prefetch_row(rows, pairs.better, n_pairs)
        _prefetch_row(rows, pairs.worse, n_pairs)
        better, worse = span(rows, pairs.better[n_pairs]), span(rows, pairs.worse[n_pairs])
        if _have_same_columns(rows, better, worse):
            end = _append_aligned(rows, better, worse, factors, block, end)
        else:
            end = _append_scattered(rows, better, worse, factors, scratch, block, end)
        block.indptr[n_pairs + 1] = end
        norms[n_pairs] = squared_norm(block, n_pairs)
        n_pairs, work = n_pairs + 1, work + uint64(1) + (better[1] - better[0]) + (worse[1] - worse[0])
    return n_pairs


@inlined
def _have_same_columns(rows: Rows, better: Span, worse: Span) -> bool:
    if better[1] - better[0] != worse[1] - worse[0]:
        return False
    are_same = True
    for k in range(better[1] - better[0]):
        are_same &= column(rows, better[0] + k, better[0]) == column(rows, worse[0] + k, worse[0])
    return are_same


@inlined
def _append_aligned(rows: Rows, better: Span, worse: Span, factors: Array, block: Csr, end: uint64) -> uint64:
    for k in range(better[1] - better[0]):
        j = column(rows, better[0] + k, better[0])
        end = _append(block, end, j, (np.float64(rows.data[better[0] + k]) - rows.data[worse[0] + k]) * factors[j])
    return end


@inlined
def _append_scattered(
    rows: Rows, better: Span, worse: Span, factors: Array, scratch: Array, block: Csr, end: uint64
) -> uint64:
    for p in range(*worse):
        scratch[column(rows, p, worse[0])] = rows.data[p]
    for p in range(*better):
        j = column(rows, p, better[0])
        end = _append(block, end, j, (rows.data[p] - scratch[j]) * factors[j])
        scratch[j] = 0.0
    for p in range(*worse):
        j = column(rows, p, worse[0])
        end = _append(block, end, j, -scratch[j] * factors[j])
        scratch[j] = 0.0
    return end


@inlined
def _append(block: Csr, end: uint64, j: uint64, entry: float) -> uint64:
    block.indices[end], block.data[end] = j, entry
    return end + uint64(entry != 0)


@inlined
def _prefetch_row(rows: Rows, order: Array, t: int) -> None:
    prefetch_span(rows, row_ahead(order, t, 8))
    start, stop = span(rows, row_ahead(order, t, 4))
    for p in range(start, min(stop, start + CHUNK * CHUNK), CHUNK // uint64(2)):
        prefetch_entries(rows, uint64(p))
