"""Counting and normalising, by which naive Bayes, Bayesian networks and hidden Markov models learn.

A table has one axis for each variable that is given, and a last axis for the variable that it describes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import generic, kernel
from fastml.core.memory import Array, read_only
from fastml.core.threads import checkpoint

_ROWS_PER_CALL = 2**20


class CodedCells(NamedTuple):
    """Events in which each row names one cell of a table, or none if one of its codes is negative."""

    codes: Array  # int32, variables by rows.
    variables: Array  # uint64: the variable on each of the table's axes.
    sizes: Array  # uint64: the table's shape.

    def add_events(self, i: uint64, weight: float, counts: Array) -> None:
        cell, signs = uint64(0), np.int32(0)
        for axis in range(len(self.variables)):
            code = self.codes[self.variables[axis], i]
            cell = cell * self.sizes[axis] + uint64(code)
            signs = min(signs, code)
        if signs >= 0:
            counts[cell] += weight


add_events = generic("add_events")


@kernel
def _count(events: Any, first: int, last: int, weights: Array | None, counts: Array) -> None:
    for i in range(uint64(first), uint64(last)):
        add_events(events, uint64(i), 1.0 if weights is None else weights[i], counts)


def count(events: Any, rows: range, weights: Array | None, counts: Array) -> None:
    """Add the events of some rows, each times its row's weight, to the contiguous float64 table `counts`."""
    weights = None if weights is None else read_only(weights)
    for first in rows[::_ROWS_PER_CALL]:
        checkpoint()
        _count(events, first, min(first + _ROWS_PER_CALL, rows.stop), weights, counts.ravel())


def count_cells(codes: Array, variables: Sequence[int], weights: Array | None, counts: Array) -> None:
    """counts[codes[variables[0], i], codes[variables[1], i], ...] += weights[i], where no code is negative."""
    cells = CodedCells(read_only(codes), np.array(variables, uint64), np.array(counts.shape, uint64))
    count(cells, range(codes.shape[1]), weights, counts)


@kernel
def _normalise(counts: Array, smoothing: float, out: Array) -> None:
    n_given, n_values = counts.shape
    for given in range(n_given):
        total = 0.0
        for value in range(n_values):
            total += counts[given, value]
        added = smoothing if total > 0 else 1.0
        total += added * n_values
        for value in range(n_values):
            out[given, value] = (counts[given, value] + added) / total


def normalised(counts: Array, smoothing: float) -> Array:
    """Probabilities that sum to 1 along the last axis, after `smoothing` is added to every cell.

    Where nothing was counted they are even, whatever the smoothing.
    """
    out = np.empty(counts.shape)
    if out.size:
        flat = np.ascontiguousarray(counts, np.float64).reshape(-1, counts.shape[-1])
        _normalise(read_only(flat), float(smoothing), out.reshape(flat.shape))
    return out
