"""How much a column tells about the class: KL(p(class | feature) ‖ q).

q holds the classes' shares of all entries, and p = (n_c + 2 q_c) / (n + 2) is smoothed towards it. Then
KL = Σ_c (n_c + 2 q_c) ln(n_c / q_c + 2) / (n + 2) - ln(n + 2), where each term depends on one class's count. So the
classes can be counted one at a time.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, aligned_zeros, offsets_of
from fastml.core.rows import BLOCK_ENTRIES, Csr
from fastml.core.threads import checkpoint, parallel_map

_PSEUDO_ROWS = 2
# A feature that is spread exactly like all others still tells a text from an empty one.
_LEAST_DIVERGENCE = 1e-8
# Terms are summed in fixed point, so that the order of the classes, and with it the threads, cannot matter.
_FIXED_POINT = 2.0**26
_TABULATED_COUNTS = 256


def class_divergence(rows: Csr, members: Array, codes: Array, n_threads: int) -> tuple[Array, Array]:
    """For each column, its divergence and its number of rows, counted on the rows in `members`."""
    by_class = _by_class(members, codes, int(codes.max()) + 1)
    sizes = np.bincount(codes[members], np.diff(rows.indptr)[members], len(by_class)) + 1
    shares = sizes / sizes.sum()

    def sum_terms(classes: range) -> Array:
        counts, totals = aligned_zeros((rows.n_columns,), np.uint32), aligned_zeros((2, rows.n_columns), np.int64)
        for c in classes:
            _count(rows, by_class[c], counts)
            _add_terms(counts, shares[c], np.empty(_TABULATED_COUNTS, np.int64), *totals)
        return totals

    n_parts = min(n_threads, len(shares), len(rows.data) // max(BLOCK_ENTRIES, 2 * rows.n_columns) + 1)
    totals, *others = parallel_map(sum_terms, [range(k, len(shares), n_parts) for k in range(n_parts)], n_threads)
    while others:
        totals += others.pop()
    return _finish(totals)


def class_divergence_in_passes(
    shards: Callable[[], Iterable[tuple[Csr, Array, Array]]], n_columns: int, n_classes: int, n_bytes: int
) -> tuple[Array, Array]:
    """The same for shards of (rows, members, codes). Each pass counts as many classes as fit in `n_bytes`."""
    counts = aligned_zeros((min(max(n_bytes // (4 * n_columns), 1), n_classes), n_columns), np.uint32)
    totals = aligned_zeros((2, n_columns), np.int64)
    for first in range(0, n_classes, len(counts)):
        sizes = np.ones(n_classes)
        for rows, members, codes in shards():
            sizes += np.bincount(codes[members], np.diff(rows.indptr)[members], n_classes)
            for own_counts, own in zip(counts, _by_class(members, codes, n_classes)[first:], strict=False):
                _count(rows, own, own_counts)
        for own_counts, share in zip(counts, sizes[first:] / sizes.sum(), strict=False):
            _add_terms(own_counts, share, np.empty(_TABULATED_COUNTS, np.int64), *totals)
    return _finish(totals)


def _by_class(members: Array, codes: Array, n_classes: int) -> list[Array]:
    own = codes[members].astype(np.min_scalar_type(n_classes))  # NumPy sorts narrow numbers in linear time.
    ends = offsets_of(np.bincount(own, minlength=n_classes))[1:-1]
    return np.split(members[np.argsort(own, kind="stable")], ends.tolist())


def _count(rows: Csr, members: Array, counts: Array) -> None:
    step = max(1, 8 * BLOCK_ENTRIES * rows.n_rows // (len(rows.data) + 1))
    for first in range(0, len(members), step):
        checkpoint()
        _count_rows(rows, members[first : first + step], counts)


def _finish(totals: Array) -> tuple[Array, Array]:
    sums, frequencies = totals
    smoothed = frequencies + float(_PSEUDO_ROWS)
    divergences = sums / _FIXED_POINT
    divergences /= smoothed
    divergences -= np.log(smoothed, out=smoothed)
    return np.maximum(divergences, _LEAST_DIVERGENCE, out=divergences), frequencies


@kernel
def _count_rows(rows: Csr, members: Array, counts: Array) -> None:
    for t in range(len(members)):
        for p in range(rows.indptr[members[t]], rows.indptr[members[t] + 1]):
            counts[rows.indices[p]] += 1


@inlined
def _term(count: float, share: float) -> int:
    return int((count + _PSEUDO_ROWS * share) * math.log(count / share + _PSEUDO_ROWS) * _FIXED_POINT + 0.5)


@kernel
def _add_terms(counts: Array, share: float, table: Array, sums: Array, frequencies: Array) -> None:
    """Add one class's term and count to each column's totals, and clear its counts. `table` is scratch."""
    for count in range(len(table)):
        table[count] = _term(count, share)
    for j in range(uint64(len(counts))):
        sums[j] += table[counts[j]] if counts[j] < len(table) else _term(counts[j], share)
        frequencies[j] += counts[j]
        counts[j] = 0
