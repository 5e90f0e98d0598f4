"""Backpropagation and the Adam update for one minibatch, in three parallel phases.

Parts of the batch go through the first layer. Then parts go forward and backward through the other layers. Then blocks
of each layer's rows sum their gradients and are updated. Light work is not split, because threads that make many small
NumPy calls only wait for each other. The parts do not depend on the number of threads, so neither does the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.rows import Csr, Dense, Rows, span
from fastml.linalg.weight_tiles import row_ahead
from fastml.models.neural import adam
from fastml.models.neural.activations import ACTIVATIONS, Activation, derivative
from fastml.models.neural.adam import AdamLayer, AdamStep, BatchEntries
from fastml.models.neural.network import SPARSE_COST, sparse_affine
from fastml.models.neural.targets import Targets
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import even_slices
from fastml.runtime.worker_pool import WorkerPool

_TASK_PRODUCTS = 2**23  # About a quarter of a millisecond, which repays waking a thread.
_ADAM_COST = 32  # Multiply-adds that take as long as updating one weight.
_MIN_PART_SIZE = 32  # With fewer rows, BLAS spends its time on reading the other matrix.


class NetworkData(NamedTuple):
    """Rows, targets and sample weights."""

    rows: Rows
    targets: Targets
    weights: Array

    def take(self, indices: Array) -> "NetworkData":
        return NetworkData(self.rows.take(indices), self.targets.take(indices), self.weights[indices])


class Backprop:
    """Takes steps on minibatches of up to `batch_size` rows of the data."""

    def __init__(self, layers: list[AdamLayer], activation: str, data: NetworkData, batch_size: int) -> None:
        self._layers, self._activation, self._data = layers, ACTIVATIONS[activation], data
        rows, dtype = data.rows, layers[0].weights.dtype
        # For each layer with dense inputs: those, and a column of ones for the intercepts.
        self._inputs = {
            level: np.ones((batch_size, len(layers[level].weights)), dtype)
            for level in range(1 if isinstance(rows, Csr) else 0, len(layers))
        }
        # For each layer: its pre-activations in the forward pass, and then the loss's gradient by them.
        self._deltas = [aligned_zeros((batch_size, layer.weights.shape[1]), dtype) for layer in layers]
        self._row_costs: list[float] = [layer.weights.size for layer in layers]
        if isinstance(rows, Csr):
            self._row_costs[0] = SPARSE_COST * (len(rows.data) / rows.n_rows + 1) * layers[0].weights.shape[1]

    def step(self, indices: Array, scale: float, step: AdamStep, pool: WorkerPool) -> tuple[float, float]:
        """One step on `scale` × the weighted sum of losses. Returns that, and the change in the squared weight norm."""
        rows, n_rows, (first_cost, *rest_costs) = self._data.rows, len(indices), self._row_costs
        run = pool.run if n_rows * sum(self._row_costs) > _TASK_PRODUCTS else _run_serially
        tasks: list[Callable[[], Any]] = [partial(adam.batch_entries, rows, indices)] if isinstance(rows, Csr) else []
        tasks += [partial(self._first_layer, indices[part], part) for part in _parts(n_rows, n_rows * first_cost)]
        entries, *_ = run(tasks)
        parts = _parts(n_rows, n_rows * sum(rest_costs))
        losses = run([partial(self._forward_backward, indices[part], part, scale) for part in parts])
        tasks = []
        if isinstance(rows, Csr):
            work = 2 * SPARSE_COST * len(entries.keys) * self._deltas[0].shape[1]
            tasks += [partial(self._update_sparse, entries, part, step) for part in _parts(len(entries.keys), work)]
        for level, inputs in self._inputs.items():
            blocks = _parts(inputs.shape[1], (n_rows + _ADAM_COST) * self._row_costs[level])
            tasks += [partial(self._update_dense, level, n_rows, block, step) for block in blocks]
        return sum(losses), sum(run(tasks))

    @np.errstate(all="ignore")  # Divergence shows in the loss.
    def _first_layer(self, indices: Array, part: slice) -> None:
        rows, weights, z = self._data.rows, self._layers[0].weights, self._deltas[0][part]
        if isinstance(rows, Csr):
            z[:] = sparse_affine(rows, indices, weights)
        else:
            _gather(rows, indices, self._inputs[0][part])
            np.matmul(self._inputs[0][part], weights, out=z)

    @np.errstate(all="ignore")
    def _forward_backward(self, indices: Array, part: slice, scale: float) -> float:
        _, targets, weights = self._data
        inputs, deltas = {level: table[part] for level, table in self._inputs.items()}, [d[part] for d in self._deltas]
        for level in range(1, len(deltas)):
            self._activation.apply(deltas[level - 1])
            inputs[level][:, :-1] = deltas[level - 1]
            np.matmul(inputs[level], self._layers[level].weights, out=deltas[level])
        costs = weights[indices] * scale
        loss = float(targets.losses(indices, deltas[-1]) @ costs)
        _scale_rows(deltas[-1], costs)
        for level in range(len(deltas) - 1, 0, -1):
            np.matmul(deltas[level], self._layers[level].weights[:-1].T, out=deltas[level - 1])
            _backprop_activation(self._activation, inputs[level], deltas[level - 1])
        return loss

    @np.errstate(all="ignore")
    def _update_dense(self, level: int, n_rows: int, block: slice, step: AdamStep) -> float:
        gradients = self._inputs[level][:n_rows, block].T @ self._deltas[level][:n_rows]
        return adam.step_dense_rows(self._layers[level], block.start, gradients, step)

    def _update_sparse(self, entries: BatchEntries, part: slice, step: AdamStep) -> float:
        deltas = self._deltas[0]
        gradient = np.zeros(deltas.shape[1], deltas.dtype)
        return adam.step_touched_rows(self._layers[0], entries, part.start, part.stop, deltas, gradient, step)


def _run_serially(tasks: list[Callable[[], Any]]) -> list[Any]:
    return [task() for task in tasks]


def _parts(n_items: int, work: float) -> list[slice]:
    """Even slices. Their number is a power of two, which most numbers of threads divide."""
    max_parts = max(1, min(int(1.5 * work / _TASK_PRODUCTS), n_items // _MIN_PART_SIZE))
    return even_slices(n_items, 1 << max_parts.bit_length() - 1)


@kernel
def _gather(rows: Dense, indices: Array, out: Array) -> None:
    for t in range(len(indices)):
        (start, _), row = span(rows, indices[t]), out[t]
        ahead, _ = span(rows, row_ahead(indices, t, 2))
        for j in range(uint64(0), uint64(rows.n_columns), uint64(64 // out.itemsize)):
            prefetch(rows.data, ahead + uint64(j))
        for k in range(uint64(rows.n_columns)):
            row[k] = rows.data[start + k]


@kernel
def _scale_rows(deltas: Array, costs: Array) -> None:
    """Multiply by the costs. Well-fitted rows have gradients so small that BLAS would meet denormal numbers."""
    real = deltas.dtype.type
    for t in range(len(costs)):
        row, cost = deltas[t], real(costs[t])
        for k in range(uint64(len(row))):
            row[k] = adam.flush_to_zero(cost * row[k], real)


@kernel
def _backprop_activation(activation: Activation, outputs: Array, deltas: Array) -> None:
    """Turn gradients by a layer's outputs into gradients by its pre-activations."""
    real = deltas.dtype.type
    for t in range(len(deltas)):
        row, output = deltas[t], outputs[t]
        for k in range(uint64(len(row))):
            row[k] *= derivative(activation, output[k], real(1))
