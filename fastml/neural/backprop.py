"""One step on one batch, in two rounds of tasks.

First, parts of the batch go up through the layers and their slopes come back down. Then parts of each layer's rows sum
their gradients and move. The parts depend on the work alone, so the threads cannot change the result.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.crew import Crew
from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_zeros
from fastml.core.rows import Csr, Dense, Rows, span
from fastml.neural.activations import ACTIVATIONS
from fastml.neural.adam import (
    NEGLIGIBLE,
    AdamLayer,
    AdamStep,
    BatchEntries,
    batch_entries,
    flushed,
    step_dense_rows,
    step_touched_rows,
)
from fastml.neural.network import SPARSE_COST, sparse_sums
from fastml.neural.targets import Targets

_TASK_PRODUCTS = 2**23  # About a quarter of a millisecond, which repays waking a thread.
_LEAST_PART = 32  # With fewer rows, BLAS spends its time on reading the other matrix.


class Lesson(NamedTuple):
    """Rows and targets in a network's units, and the rows' weights, which are above zero."""

    rows: Rows
    targets: Targets
    weights: Array

    def take(self, members: Array) -> "Lesson":
        return Lesson(self.rows.take(members), self.targets.take(members), self.weights[members])


class Backprop:
    """Steps on batches of up to `batch_size` rows of a lesson."""

    def __init__(self, layers: list[AdamLayer], activation: str, lesson: Lesson, batch_size: int) -> None:
        self._layers, self._activation, self._lesson = layers, ACTIVATIONS[activation], lesson
        rows, dtype = lesson.rows, layers[0].weights.dtype
        self._first_dense = int(isinstance(rows, Csr))
        # For each layer on dense inputs: those, and a column of ones for the intercepts.
        self._inputs = {
            level: np.ones((batch_size, len(layers[level].weights)), dtype)
            for level in range(self._first_dense, len(layers))
        }
        # For each layer: the slope of the batch's loss by its sums.
        self._deltas = [aligned_zeros((batch_size, layer.weights.shape[1]), dtype) for layer in layers]
        self._row_costs: list[float] = [layer.weights.size for layer in layers]
        if isinstance(rows, Csr):
            self._row_costs[0] = SPARSE_COST * (len(rows.data) / rows.n_rows + 1) * layers[0].weights.shape[1]

    def step(self, members: Array, scale: float, step: AdamStep, crew: Crew) -> tuple[float, float]:
        """Descend `scale` × the weighted sum of losses. Return that, and the change in the weights' squares."""
        rows, parts = self._lesson.rows, _parts(len(members), len(members) * sum(self._row_costs))
        run = crew.run if len(members) * sum(self._row_costs) > _TASK_PRODUCTS else _one_by_one
        tasks: list[Callable[[], Any]] = [partial(self._propagate, members[part], part, scale) for part in parts]
        moves: list[Callable[[], float]] = []
        if isinstance(rows, Csr):
            entries, *losses = run([partial(batch_entries, rows, members), *tasks])
            work = 4 * SPARSE_COST * len(entries.keys) * self._deltas[0].shape[1]
            moves += [partial(self._move_sparse, entries, part, step) for part in _parts(len(entries.keys), work)]
        else:
            losses = run(tasks)
        for level, inputs in self._inputs.items():
            blocks = _parts(inputs.shape[1], (len(members) + _LEAST_PART) * self._row_costs[level])
            moves += [partial(self._move_dense, level, len(members), block, step) for block in blocks]
        return sum(losses), sum(run(moves))

    @np.errstate(all="ignore")  # Divergence shows in the loss.
    def _propagate(self, members: Array, part: slice, scale: float) -> float:
        rows, targets, weights = self._lesson
        inputs, deltas = {level: table[part] for level, table in self._inputs.items()}, [d[part] for d in self._deltas]
        if isinstance(rows, Csr):
            deltas[0][:] = sparse_sums(rows, members, self._layers[0].weights)
        else:
            _gather(rows, members, inputs[0])
        for level in inputs:  # On the way up, `deltas` hold the sums.
            if level:
                self._activation.apply(deltas[level - 1], inputs[level][:, :-1])
            np.matmul(inputs[level], self._layers[level].weights, out=deltas[level])
        costs = weights[members] * scale
        loss = float(targets.losses(members, deltas[-1]) @ costs)
        _weigh(deltas[-1], costs)
        for level in range(len(deltas) - 1, 0, -1):
            np.matmul(deltas[level], self._layers[level].weights[:-1].T, out=deltas[level - 1])
            deltas[level - 1] *= self._activation.slope(inputs[level][:, :-1])
        return loss

    @np.errstate(all="ignore")
    def _move_dense(self, level: int, n_rows: int, block: slice, step: AdamStep) -> float:
        gradients = self._inputs[level][:n_rows, block].T @ self._deltas[level][:n_rows]
        return step_dense_rows(self._layers[level], block.start, gradients, step)

    def _move_sparse(self, entries: BatchEntries, part: slice, step: AdamStep) -> float:
        deltas = self._deltas[0]
        gradient = np.zeros(deltas.shape[1], deltas.dtype)
        return step_touched_rows(self._layers[0], entries, part.start, part.stop, deltas, gradient, step)


def _one_by_one(tasks: list[Callable[[], Any]]) -> list[Any]:
    return [task() for task in tasks]


def _parts(n_items: int, work: float) -> list[slice]:
    """Even runs of items. Their number is a power of two, which most numbers of threads divide."""
    most = max(1, min(int(1.5 * work / _TASK_PRODUCTS), n_items // _LEAST_PART))
    n_parts = 1 << most.bit_length() - 1
    return [slice(*ends) for ends in pairwise(k * n_items // n_parts for k in range(n_parts + 1))]


@kernel
def _gather(rows: Dense, members: Array, out: Array) -> None:
    for t in range(len(members)):
        (start, _), row = span(rows, members[t]), out[t]
        for j in range(uint64(rows.n_columns)):
            row[j] = rows.data[start + j]


@kernel
def _weigh(slopes: Array, costs: Array) -> None:
    """Rows that are learnt well have slopes so small that BLAS would meet denormal numbers."""
    real = slopes.dtype.type
    for t in range(len(costs)):
        row, cost = slopes[t], real(costs[t])
        for k in range(uint64(len(row))):
            row[k] = flushed(cost * row[k], real(NEGLIGIBLE))
