"""The feature counts of multinomial naive Bayes, and their smoothed log probabilities."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.rows import BLOCK_ENTRIES, Rows, column, span
from fastml.linalg.weight_tiles import multiply, read_only_tile
from fastml.models.bayes.counting import count
from fastml.runtime.arrays import Array, aligned_empty, aligned_zeros, check_fits, read_only
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map

_STRIP = 64  # Columns per block, whose output stays in the L1 cache over the loop on classes.


class FeatureEvents(NamedTuple):
    """Each of the rows `indices` adds its weighted feature values to the counts."""

    rows: Rows
    indices: Array
    weights: Array

    def add_events(self, i: uint64, weight: float, counts: Array) -> None:
        rows, row = self.rows, self.indices[i]
        (start, stop), scale = span(rows, row), weight * self.weights[row]
        for p in range(start, stop):
            counts[column(rows, p, start)] += scale * rows.data[p]


class FeatureCounts:
    """`counts` is (classes, columns). Logarithms are computed lazily, so `partial_fit` costs only its batch."""

    def __init__(self, counts: Array, smoothing: float) -> None:
        self.counts, self.smoothing = counts, smoothing
        self._logs: Array | None = None

    def logs(self, n_threads: int) -> Array:
        """log p(column | class), of the shape (columns, classes)."""
        if self._logs is None:
            self._logs = read_only(_log_probabilities(read_only(self.counts), self.smoothing, n_threads))
        return self._logs

    def log_likelihoods(self, rows: Rows, n_threads: int) -> Array:
        return multiply(rows, read_only_tile(self.logs(n_threads)), n_threads)

    def __reduce__(self) -> tuple[type, tuple[Array, float]]:
        return FeatureCounts, (self.counts, self.smoothing)


def zero_counts(n_classes: int, n_columns: int, n_tables: int = 2) -> Array:
    """Allocate the counts, after checking that `n_tables` arrays of this size fit in memory."""
    what = f"The counts of {n_classes:,} classes in {n_columns:,} columns"
    check_fits(8 * n_tables * n_classes * n_columns, what, "Use fewer columns.")
    return aligned_zeros((n_classes, n_columns), np.float64)


def add_feature_counts(rows: Rows, class_rows: list[Array], weights: Array, counts: Array, n_threads: int) -> None:
    """counts[c] += weights[class_rows[c]] @ rows[class_rows[c]]. One class at a time keeps its counts in cache."""
    block = 64 * BLOCK_ENTRIES * rows.n_rows // (len(rows.data) + 1) + 1

    def add_class(c: int) -> None:
        for first in range(0, len(class_rows[c]), block):
            indices = class_rows[c][first : first + block]
            count(FeatureEvents(rows, indices, weights), range(len(indices)), None, counts[c])

    parallel_map(add_class, range(len(class_rows)), n_threads if len(rows.data) > BLOCK_ENTRIES else 1)


def _log_probabilities(counts: Array, smoothing: float, n_threads: int) -> Array:
    (n_classes, n_columns), n_threads = counts.shape, n_threads if counts.size > BLOCK_ENTRIES else 1
    log_totals = np.log(np.array(parallel_map(np.sum, list(counts), n_threads)) + smoothing * n_columns)
    out, step = aligned_empty(counts.size, np.float64).reshape(n_columns, n_classes), BLOCK_ENTRIES // n_classes + 1

    def fill(first: int) -> None:
        _fill_logs(counts, first, min(first + step, n_columns), smoothing, log_totals, np.empty(_STRIP, uint64), out)

    parallel_map(fill, range(0, n_columns, step), n_threads)
    return out


@kernel
def _fill_logs(
    counts: Array, first: int, last: int, smoothing: float, log_totals: Array, nonzero: Array, out: Array
) -> None:
    """out[j, c] = log(counts[c, j] + smoothing) - log_totals[c]. Most counts are 0, and share one logarithm."""
    log_smoothing = math.log(smoothing)
    for start in range(first, last, _STRIP):
        for c in range(uint64(len(counts))):
            n_nonzero, class_counts, floor = uint64(0), counts[c], log_smoothing - log_totals[c]
            for j in range(uint64(start), uint64(min(start + _STRIP, last))):
                out[j, c] = floor
                nonzero[n_nonzero] = j
                n_nonzero += uint64(class_counts[j] > 0)  # A branch here would be mispredicted all the time.
            for k in range(n_nonzero):
                out[nonzero[k], c] = math.log(class_counts[nonzero[k]] + smoothing) - log_totals[c]
