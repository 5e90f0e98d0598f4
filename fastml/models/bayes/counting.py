"""Weighted counts and their normalisation, shared by naive Bayes, Bayesian networks and hidden Markov models.

A conditional probability table has an axis for each conditioning variable, and a last for the variable itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.errors import ConvergenceWarning, counted, warn
from fastml.runtime.arrays import Array, read_only
from fastml.runtime.jit import generic, kernel
from fastml.runtime.threads import check_cancelled

MAX_COUNT = 1e100  # Sums of such counts, and their products with logarithms, stay finite.
_ROWS_PER_CALL = 2**20
_L2_ROWS, _L1_ROWS = 2**16, 2**10  # Block sizes whose indices fit those caches.
_COPIES, _MAX_COPIED_CELLS = 8, 2**10


class CellEvents(NamedTuple):
    """Each row increments one cell of the flattened table, or none if its index is negative."""

    cells: Array

    def add_events(self, i: uint64, weight: float, counts: Array) -> None:
        if self.cells[i] >= 0:
            counts[uint64(self.cells[i])] += weight


add_events = generic("add_events")


@kernel
def _count(events: Any, first: int, last: int, weights: Array | None, counts: Array) -> None:
    for i in range(uint64(first), uint64(last)):
        add_events(events, uint64(i), 1.0 if weights is None else weights[i], counts)


def count(events: Any, rows: range, weights: Array | None, counts: Array) -> None:
    """Add some weighted rows to the contiguous float64 table `counts`. `events.add_events` defines a row's counts."""
    weights = None if weights is None else read_only(weights)
    for first in rows[::_ROWS_PER_CALL]:
        check_cancelled()
        _count(events, first, min(first + _ROWS_PER_CALL, rows.stop), weights, counts.ravel())


def count_cells(codes: Array, variables: Sequence[int], weights: Array | None, counts: Array) -> None:
    """counts[codes[variables[0], i], codes[variables[1], i], ...] += weights[i], where no code is negative."""
    n_rows = codes.shape[1]
    # Repeated additions to one cell serialise, so consecutive rows use different copies of a small table.
    n_copies = _COPIES if counts.size <= min(_MAX_COPIED_CELLS, n_rows // _COPIES) else 1
    copies = counts if n_copies == 1 else np.zeros((n_copies, *counts.shape))
    axes, sizes = np.array(variables, np.int64), np.array(counts.shape, np.int64)
    buffer = np.empty(min(n_rows, _L2_ROWS), np.int64)
    for first in range(0, n_rows, _L2_ROWS):
        cells = buffer[: n_rows - first]
        _flat_indices(read_only(codes), axes, sizes, n_copies, uint64(first), cells)
        count(CellEvents(cells), range(len(cells)), None if weights is None else weights[first:], copies)
    if n_copies > 1:
        counts += copies.sum(axis=0)


@kernel
def _flat_indices(codes: Array, variables: Array, sizes: Array, n_copies: int, first: uint64, cells: Array) -> None:
    """cell = (copy × size₀ + code₀) × size₁ + code₁ and so on, axis by axis so that the loops vectorise."""
    for start in range(0, len(cells), _L1_ROWS):
        rows = range(uint64(start), uint64(min(start + _L1_ROWS, len(cells))))
        for i in rows:
            cells[i] = i & uint64(n_copies - 1)
        for axis in range(len(variables)):
            column, size = codes[variables[axis]], sizes[axis]
            for i in rows:
                code = column[first + i]
                cells[i] = cells[i] * size + code if (cells[i] | code) >= 0 else -1


@kernel
def _normalize(counts: Array, smoothing: float, out: Array) -> None:
    n_given, n_values = counts.shape
    for given in range(n_given):
        total = 0.0
        for value in range(n_values):
            total += counts[given, value]
        added = smoothing if total > 0 else 1.0
        total += added * n_values
        for value in range(n_values):
            out[given, value] = (counts[given, value] + added) / total


def normalized(counts: Array, smoothing: float) -> Array:
    """Additive smoothing and normalisation along the last axis. Without any counts, the distribution is uniform."""
    out = np.empty(counts.shape)
    if out.size:
        flat = np.ascontiguousarray(counts, np.float64).reshape(-1, counts.shape[-1])
        _normalize(read_only(flat), float(smoothing), out.reshape(flat.shape))
    return out


def logs(probabilities: Array) -> Array:
    """The natural logarithm, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def warn_em_not_converged(max_iter: int) -> None:
    warn(ConvergenceWarning, f"EM did not converge in {counted(max_iter, 'iteration')}. Raise max_iter.")
