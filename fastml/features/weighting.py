"""From counts to weights: (1 + ln tf) x idf x KL^power, and rows of unit length."""

import math

import numpy as np
from numpy import uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_zeros, offsets_of
from fastml.core.rows import BLOCK_ENTRIES, Csr
from fastml.core.threads import checkpoint, parallel_map

NORM_POWERS = {None: 0, "l1": 1, "l2": 2}
_PSEUDO_ROWS = 2
# A feature that is spread exactly like all others still tells a text from an empty one.
_LEAST_DIVERGENCE = 1e-8
# Divergences are summed in fixed point, so that the order of the classes, and with it the threads, cannot matter.
_FIXED_POINT = 2.0**28


def dampen(counts: Array) -> None:
    """Replace each count by 1 + ln(count)."""
    np.log(counts, out=counts)
    counts += 1


def inverse_document_frequency(frequencies: Array, n_rows: int) -> Array:
    return np.log((1 + n_rows) / (1 + frequencies)) + 1


def class_divergence(rows: Csr, members: Array, codes: Array, n_threads: int) -> tuple[Array, Array]:
    """For each column, KL(p(class | feature) ‖ q) and its number of rows, counted on the rows in `members`.

    q holds the classes' shares of all entries, and p = (n_c + 2 q_c) / (n + 2) is smoothed towards it. Then
    KL = Σ_c (n_c + 2 q_c) ln(n_c / q_c + 2) / (n + 2) - ln(n + 2), where each term depends on one class's count.
    """
    members = members[np.argsort(codes[members], kind="stable")]
    starts = offsets_of(np.bincount(codes[members])).tolist()
    sizes = np.bincount(codes[members], np.diff(rows.indptr)[members]) + 1
    shares = sizes / sizes.sum()
    step = max(1, 8 * BLOCK_ENTRIES * rows.n_rows // (len(rows.data) + 1))

    def sum_terms(classes: range) -> Array:
        counts, totals = aligned_zeros((rows.n_columns,), np.uint32), aligned_zeros((2, rows.n_columns), np.int64)
        for c in classes:
            own = members[starts[c] : starts[c + 1]]
            for first in range(0, len(own), step):
                checkpoint()
                _count_rows(rows, own[first : first + step], counts)
            n = np.arange(len(own) + 1)
            terms = (n + _PSEUDO_ROWS * shares[c]) * np.log(n / shares[c] + _PSEUDO_ROWS)
            _add_terms(counts, np.rint(terms * _FIXED_POINT).astype(np.int64), *totals)
        return totals

    n_parts = min(n_threads, len(shares), len(rows.data) // BLOCK_ENTRIES + 1)
    totals, *others = parallel_map(sum_terms, [range(k, len(shares), n_parts) for k in range(n_parts)], n_threads)
    for other in others:
        totals += other
    sums, frequencies = totals
    smoothed = frequencies + float(_PSEUDO_ROWS)
    return np.maximum(sums / _FIXED_POINT / smoothed - np.log(smoothed), _LEAST_DIVERGENCE), frequencies


@kernel
def _count_rows(rows: Csr, members: Array, counts: Array) -> None:
    for t in range(len(members)):
        for p in range(rows.indptr[members[t]], rows.indptr[members[t] + 1]):
            counts[rows.indices[p]] += 1


@kernel
def _add_terms(counts: Array, terms: Array, sums: Array, frequencies: Array) -> None:
    """Add one class's term and count to each column's totals, and clear its counts."""
    for j in range(uint64(len(counts))):
        sums[j] += terms[counts[j]]
        frequencies[j] += counts[j]
        counts[j] = 0


@kernel
def weigh(indptr: Array, indices: Array, data: Array, column_weights: Array | None, power: int, out: Array) -> None:
    """out = data times its column's weight, with rows of length 1 in the norm of that power, unless it is 0."""
    for i in range(len(indptr) - 1):
        start, stop = indptr[i], indptr[i + 1]
        total = 0.0
        for p in range(start, stop):
            weighted = data[p] if column_weights is None else data[p] * column_weights[indices[p]]
            out[p] = weighted
            total += weighted * weighted if power == 2 else abs(weighted)
        if power and total > 0:
            factor = out.dtype.type(1 / (math.sqrt(total) if power == 2 else total))
            for p in range(start, stop):
                out[p] *= factor
