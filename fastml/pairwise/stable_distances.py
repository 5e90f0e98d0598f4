"""From overlaps to gaps, without losing digits.

size(x) + size(y) - 2·overlap cancels when two rows are close: in float32 it makes 0 or 16 of the 1 between (10000, 1)
and (10000, 2). So a gap that is small beside the sizes is summed again, directly and in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.jit import generic, inlined, kernel
from fastml.core.memory import Array
from fastml.core.rows import CHUNK, Csr, Rows, prefetch_entries, prefetch_span, span
from fastml.core.threads import checkpoint
from fastml.pairwise.metrics import Ranking, Terms, rank, term
from fastml.pairwise.products import Overlaps

_gap_between = generic("gap_between")
WORK_IN_A_CALL, _RUN = 2**26, 256
_MOST_AHEAD, _SAFE_SHARE = uint64(1024), 2**-4


class Measured(NamedTuple):
    """Rows as the user gave them, and what a metric makes of each."""

    rows: Rows
    scales: Array  # A row counts as this many times itself. With 0 it has no direction, and is like no other.
    sizes: Array  # In the product's precision.
    full_sizes: Array  # In float64.

    def take(self, members: Array) -> "Measured":
        return Measured(
            self.rows.take(members), *(array[members] for array in (self.scales, self.sizes, self.full_sizes))
        )


class Doubt(NamedTuple):
    """A gap under `share` of the sizes, plus `floor`, is in doubt. The fields have the product's precision."""

    share: float
    floor: float  # Overlaps under it may have underflowed.
    epsilon: float


def doubt_for(dtype: np.dtype[Any]) -> Doubt:
    limits = np.finfo(dtype)
    share = 2.0**-6 if limits.bits == 32 else 2.0**-16
    return Doubt._make(np.array([share, limits.smallest_normal / limits.eps, limits.eps], dtype))


class _SparseSum(NamedTuple):
    """One left row is spread out by column, so that rows need no sorting."""

    spread_row: Array  # Its number, and its size.
    positions: Array  # For each column, 1 + where a left row has it. Those of earlier rows are out of range.
    values: Array  # The left row's, and then a 0 for every other column.
    is_met: Array

    def gap_between(self, terms: Terms, left: Csr, i: int, a: float, right: Csr, j: int, b: float) -> float:
        (start, stop), (first, last) = span(left, i), span(right, j)
        length = stop - start
        if self.spread_row[0] != i:
            size = self.values[length] = 0.0
            for p in range(start, stop):
                self.positions[left.indices[p]], self.values[p - start] = p + uint64(1), a * left.data[p]
                size += term(terms, self.values[p - start])
            self.spread_row[0], self.spread_row[1] = i, size
        total = met = 0.0
        for q in range(first, last):
            x = self.values[_slot(self.positions, right.indices[q], start, length)]
            total, met = total + term(terms, x - b * right.data[q]), met + term(terms, x)
        unmet = self.spread_row[1] - met
        if total + unmet > _SAFE_SHARE * met:
            return total + unmet
        self.is_met[:length] = False  # That difference has cancelled too far, so its terms are added up.
        for q in range(first, last):
            self.is_met[_slot(self.positions, right.indices[q], start, length)] = True
        for slot in range(length):
            total += 0.0 if self.is_met[slot] else term(terms, self.values[slot])
        return total


@inlined
def _slot(positions: Array, column: int, start: uint64, length: uint64) -> uint64:
    return min(uint64(positions[column]) - start - uint64(1), length)


class _DenseSum(NamedTuple):
    def gap_between(self, terms: Terms, left: Rows, i: int, a: float, right: Rows, j: int, b: float) -> float:
        total, start, first = 0.0, span(left, i)[0], span(right, j)[0]
        for k in range(uint64(left.n_columns)):
            total += term(terms, a * left.data[start + k] - b * right.data[first + k])
        return total


class Pairing(NamedTuple):
    """A block of rows on the left, all those that it meets on the right, and one thread's room to compare them."""

    left: Measured
    right: Measured
    terms: Terms
    ranking: Ranking
    doubt: Doubt
    summer: _SparseSum | _DenseSum


def summer_for(left: Rows) -> _SparseSum | _DenseSum:
    if not isinstance(left, Csr):
        return _DenseSum()
    longest = int(np.diff(left.indptr).max(initial=0))
    return _SparseSum(
        np.full(2, -1.0), np.zeros(left.n_columns, uint32), np.zeros(longest + 1), np.zeros(longest + 1, bool)
    )


@inlined
def direct_rank(pairing: Pairing, i: int, j: int, overlap: float) -> float:
    """Without an overlap nothing cancels, and that is the lot of most pairs of short texts."""
    left, right = pairing.left, pairing.right
    a, b, sizes = left.scales[i], right.scales[j], left.full_sizes[i] + right.full_sizes[j]
    is_apart = not (a and b) or (overlap == 0 and pairing.doubt.epsilon * sizes > pairing.doubt.floor)
    gap = sizes if is_apart else _gap_between(pairing.summer, pairing.terms, left.rows, i, a, right.rows, j, b)
    return rank(pairing.ranking, gap, sizes)


@inlined
def direct_work(pairing: Pairing, i: int) -> int:
    """About the entries that a direct rank of left row i reads."""
    (start, stop), right = span(pairing.left.rows, i), pairing.right.rows
    return int(np.int64(stop - start)) + len(right.data) // right.n_rows + 16


def for_all_rows(run: Callable[..., int], pairing: Pairing, *arguments: Any) -> None:
    """For kernels that return the next left row once they have done `WORK_IN_A_CALL`, so that Ctrl-C works."""
    top = 0
    while top < pairing.left.rows.n_rows:
        checkpoint()
        top = run(pairing, top, *arguments)


@inlined
def is_in_doubt(doubt: Doubt, gap: float, sizes: float) -> bool:
    return gap < doubt.share * sizes + doubt.floor


@kernel
def to_ranks(pairing: Pairing, top: int, tile: Overlaps) -> int:
    """In place."""
    right_sizes, work = pairing.right.sizes[tile.first : tile.last], 0
    for i in range(top, len(tile.values)):
        if work > WORK_IN_A_CALL:
            return i
        row, own_size = tile.values[i], pairing.left.sizes[i]
        for start in range(0, len(right_sizes), _RUN):
            stop, has_doubt = min(start + _RUN, len(right_sizes)), False
            for j in range(uint64(start), uint64(stop)):
                sizes = own_size + right_sizes[j]
                gap = sizes - (row[j] + row[j])
                is_doubtful = is_in_doubt(pairing.doubt, gap, sizes)
                row[j] = np.float32(-1) if is_doubtful else rank(pairing.ranking, gap, sizes)
                has_doubt |= is_doubtful
            for j in range(start, stop * has_doubt):
                if row[j] < 0:
                    row[j], work = direct_rank(pairing, i, tile.first + j, np.nan), work + direct_work(pairing, i)
    return len(tile.values)


@kernel
def fill_direct_ranks(pairing: Pairing, lefts: Array, rights: Array, out: Array) -> None:
    """It is quickest if equal `lefts` are neighbours."""
    right = pairing.right.rows
    for k in range(len(out)):
        start, stop = span(right, rights[min(k + 1, len(out) - 1)])
        for p in range(start, min(stop, start + _MOST_AHEAD), CHUNK):
            prefetch_entries(right, uint64(p))
        prefetch_span(right, rights[min(k + 2, len(out) - 1)])
        out[k] = direct_rank(pairing, lefts[k], rights[k], np.nan)
