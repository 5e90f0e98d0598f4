"""Distances from inner products, guarded against cancellation.

‖x‖² + ‖y‖² - 2·x·y cancels for close rows: in float32 it gives 0 or 16, not 1, for (10000, 1) and (10000, 2). So a
distance that is small relative to the norms is computed again directly, from the differences and in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import CHUNK, Csr, Rows, prefetch_entries, prefetch_span, span
from fastml.linalg.pairwise.blocked_product import ProductTile
from fastml.linalg.pairwise.distance_metrics import DistanceMetric, Normalizer, Terms, reduced_distance, term
from fastml.runtime.arrays import Array
from fastml.runtime.jit import generic, inlined, kernel
from fastml.runtime.threads import check_cancelled

_distance = generic("distance")
MAX_WORK_PER_CALL, _CHUNK_ROWS = 2**26, 256
_MAX_PREFETCH, _MIN_SAFE_RATIO = uint64(1024), 2**-4


class NormedRows(NamedTuple):
    """Rows with their scales and norms under one metric."""

    rows: Rows
    scales: Array  # 1 / ‖x‖ for cosine, and else 1. It is 0 for a zero row, which is orthogonal to every row.
    norms: Array  # In the product's dtype.
    norms64: Array

    def take(self, members: Array) -> "NormedRows":
        return NormedRows(self.rows.take(members), self.scales[members], self.norms[members], self.norms64[members])


class ErrorBound(NamedTuple):
    """A distance under `relative` × the sum of the norms + `absolute` is recomputed. All have the product's dtype."""

    relative: float
    absolute: float  # Products under it may have underflowed.
    epsilon: float


def error_bound_for(dtype: np.dtype[Any]) -> ErrorBound:
    limits = np.finfo(dtype)
    relative = 2.0**-6 if limits.bits == 32 else 2.0**-16  # Cancellation may cost at most 6 or 16 bits.
    return ErrorBound._make(np.array([relative, limits.smallest_normal / limits.eps, limits.eps], dtype))


class _SparseDirect(NamedTuple):
    """Direct distances between sparse rows. The left row is scattered by column, so no indices need sorting."""

    cached_row: Array  # The scattered row's index and norm.
    positions: Array  # For each column, 1 + its position in `left.data`. Stale entries fall outside the row's range.
    values: Array  # The left row's, and then a 0 for every other column.
    is_shared: Array

    def distance(
        self, terms: Terms, left: Csr, i: int, a: float, right: Csr, j: int, b: float, norm_sum: float
    ) -> float:
        (start, stop), (first, last) = span(left, i), span(right, j)
        length = stop - start
        if self.cached_row[0] != i:
            norm = self.values[length] = 0.0
            for p in range(start, stop):
                self.positions[left.indices[p]], self.values[p - start] = p + uint64(1), a * left.data[p]
                norm += term(terms, self.values[p - start])
            self.cached_row[0], self.cached_row[1] = i, norm
        total = shared = 0.0
        for q in range(first, last):
            x = self.values[_slot(self.positions, right.indices[q], start, length)]
            total, shared = total + term(terms, x - b * right.data[q]), shared + term(terms, x)
        if shared == 0:  # So that orthogonal rows tie exactly.
            return norm_sum
        left_only = self.cached_row[1] - shared
        if total + left_only > _MIN_SAFE_RATIO * shared:
            return total + left_only
        self.is_shared[:length] = False  # `left_only` has cancelled too, so sum its terms one by one.
        for q in range(first, last):
            self.is_shared[_slot(self.positions, right.indices[q], start, length)] = True
        for slot in range(length):
            total += 0.0 if self.is_shared[slot] else term(terms, self.values[slot])
        return total


@inlined
def _slot(positions: Array, column: int, start: uint64, length: uint64) -> uint64:
    return min(uint64(positions[column]) - start - uint64(1), length)


class _DenseDirect(NamedTuple):
    def distance(
        self, terms: Terms, left: Rows, i: int, a: float, right: Rows, j: int, b: float, norm_sum: float
    ) -> float:
        total, start, first = 0.0, span(left, i)[0], span(right, j)[0]
        for k in range(uint64(left.n_columns)):
            total += term(terms, a * left.data[start + k] - b * right.data[first + k])
        return total


class PairContext(NamedTuple):
    """A block of query rows (left), the rows to compare them with (right), and one thread's scratch space."""

    left: NormedRows
    right: NormedRows
    terms: Terms
    normalizer: Normalizer
    bound: ErrorBound
    direct: _SparseDirect | _DenseDirect


def pair_context(left: NormedRows, right: NormedRows, metric: DistanceMetric) -> PairContext:
    direct: _SparseDirect | _DenseDirect = _DenseDirect()
    if isinstance(left.rows, Csr):
        size, positions = int(np.diff(left.rows.indptr).max(initial=0)) + 1, np.zeros(left.rows.n_columns, uint32)
        direct = _SparseDirect(np.full(2, -1.0), positions, np.zeros(size), np.zeros(size, bool))
    return PairContext(left, right, metric.terms, metric.normalizer, error_bound_for(right.norms.dtype), direct)


@inlined
def direct_distance(context: PairContext, i: int, j: int, product: float) -> float:
    """The reduced distance in float64. A zero `product`, as for most pairs of short texts, cannot cancel."""
    left, right = context.left, context.right
    a, b, norm_sum = left.scales[i], right.scales[j], left.norms64[i] + right.norms64[j]
    is_orthogonal = not (a and b) or (product == 0 and context.bound.epsilon * norm_sum > context.bound.absolute)
    dist = norm_sum
    if not is_orthogonal:
        dist = _distance(context.direct, context.terms, left.rows, i, a, right.rows, j, b, norm_sum)
    return reduced_distance(context.normalizer, dist, norm_sum)


@inlined
def direct_work(context: PairContext, i: int) -> int:
    """Roughly how many entries `direct_distance` reads for left row i."""
    (start, stop), right = span(context.left.rows, i), context.right.rows
    return int(np.int64(stop - start)) + len(right.data) // right.n_rows + 16


def run_interruptibly(run: Callable[..., int], context: PairContext, *arguments: Any) -> None:
    """Resume a kernel until it is done. It returns its next left row after `MAX_WORK_PER_CALL`, so Ctrl-C works."""
    top = 0
    while top < context.left.rows.n_rows:
        check_cancelled()
        top = run(context, top, *arguments)


@inlined
def is_inaccurate(bound: ErrorBound, dist: float, norm_sum: float) -> bool:
    return dist < bound.relative * norm_sum + bound.absolute


@kernel
def products_to_reduced(context: PairContext, top: int, tile: ProductTile) -> int:
    """Turn a tile into reduced distances in place. A vectorised pass marks the inaccurate ones with -1."""
    right_norms, work = context.right.norms[tile.first : tile.last], 0
    for i in range(top, len(tile.values)):
        if work > MAX_WORK_PER_CALL:
            return i
        row, left_norm = tile.values[i], context.left.norms[i]
        for start in range(0, len(right_norms), _CHUNK_ROWS):
            stop, any_inaccurate = min(start + _CHUNK_ROWS, len(right_norms)), False
            for j in range(uint64(start), uint64(stop)):
                norm_sum = left_norm + right_norms[j]
                dist = norm_sum - (row[j] + row[j])
                needs_direct = is_inaccurate(context.bound, dist, norm_sum)
                row[j] = np.float32(-1) if needs_direct else reduced_distance(context.normalizer, dist, norm_sum)
                any_inaccurate |= needs_direct
            for j in range(start, stop * any_inaccurate):
                if row[j] < 0:
                    row[j], work = direct_distance(context, i, tile.first + j, np.nan), work + direct_work(context, i)
    return len(tile.values)


@kernel
def fill_direct_distances(context: PairContext, lefts: Array, rights: Array, out: Array) -> None:
    """For the pairs (lefts[k], rights[k]). It is quickest if equal `lefts` are adjacent."""
    right = context.right.rows
    for k in range(len(out)):
        start, stop = span(right, rights[min(k + 1, len(out) - 1)])
        for p in range(start, min(stop, start + _MAX_PREFETCH), CHUNK):
            prefetch_entries(right, uint64(p))
        prefetch_span(right, rights[min(k + 2, len(out) - 1)])
        out[k] = direct_distance(context, lefts[k], rights[k], np.nan)
