"""Lazy Adam (Kingma and Ba 2015), which updates only those rows of weights that a batch touches.

A layer is a matrix with a row for each input, and a last row of intercepts. A row that was last touched n steps ago
takes all n steps at once, as if the batch's gradient had been spread evenly over them. With n = 1 that is plain Adam.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.rows import Csr, span
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import HIGH_SHIFT, LOW_MASK, inlined, kernel
from fastml.runtime.simd import prefetch

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8  # The paper's defaults, and scikit-learn's.
# Anything smaller becomes zero. Unused units' weights and moments decay without end, and many CPUs take a hundred
# times as long over denormal numbers. The square of this, times 1 - β₂, is still a normal float32.
_FLUSH_THRESHOLD = 1e-16
_MIN_SECOND_MOMENT, _MAX_SECOND_MOMENT = 1e-36, 1e36  # Within float32's normal range.
# Second moments decay for at most this many steps, or a row's old momentum would be divided by almost nothing.
_MAX_DECAY_STEPS = 1000
_FIRST_DECAYS, _SECOND_DECAYS = (beta ** np.arange(_MAX_DECAY_STEPS + 1) for beta in (BETA_1, BETA_2))
_FIRST_DECAYS[_FIRST_DECAYS < 1e-12] = 0  # Or its products would be denormal.
_LOOKAHEAD = 8  # The prefetch distance, in entries.


class AdamLayer(NamedTuple):
    weights: Array
    moments: Array  # Inputs by 2 by outputs: the first and second moments of the gradient.
    last_steps: Array  # int64: when each row was last touched.


class AdamStep(NamedTuple):
    number: int  # From 1.
    rate: float
    penalty: float  # The gradient of the penalty, for a weight of 1.


class BatchEntries(NamedTuple):
    """The entries of a batch of sparse rows, with a constant 1 added to each row, in the order of their columns."""

    keys: Array  # uint64, sorted: column << 32 | place in the other two arrays.
    row_ids: Array  # uint32: rows of the batch.
    values: Array


def zero_moments(weights: Array) -> tuple[Array, Array]:
    """The `moments` and `last_steps` of a layer that has taken no step."""
    n_inputs, n_outputs = weights.shape
    return aligned_zeros((n_inputs, 2, n_outputs), weights.dtype), np.zeros(n_inputs, np.int64)


def adam_step(number: int, learning_rate: float, penalty: float) -> AdamStep:
    """The rate includes Adam's bias correction."""
    return AdamStep(number, learning_rate * math.sqrt(1 - BETA_2**number) / (1 - BETA_1**number), penalty)


def batch_entries(rows: Csr, indices: Array) -> BatchEntries:
    """Sorting needs no array as wide as the rows, and lets the step walk through the weights in order."""
    size = int((rows.indptr[1:][indices] - rows.indptr[indices]).sum()) + len(indices)
    if size > LOW_MASK:
        raise ValueError(f"A batch has {size:,} entries, and the limit is {LOW_MASK:,}. Lower batch_size.")
    entries = BatchEntries(np.empty(size, uint64), np.empty(size, np.uint32), np.empty(size, rows.data.dtype))
    _list_entries(rows, indices, entries)
    entries.keys.sort()
    return entries


@kernel
def _list_entries(rows: Csr, indices: Array, entries: BatchEntries) -> None:
    (keys, row_ids, values), place = entries, uint64(0)
    for t in range(len(indices)):
        start, stop = span(rows, indices[t])
        for p in range(start, stop):
            keys[place], row_ids[place], values[place] = uint64(rows.indices[p]) << HIGH_SHIFT | place, t, rows.data[p]
            place += uint64(1)
        keys[place], row_ids[place], values[place] = uint64(rows.n_columns) << HIGH_SHIFT | place, t, 1
        place += uint64(1)


@inlined
def flush_to_zero(x: Any, real: Any) -> Any:
    return real(0) if abs(x) < real(_FLUSH_THRESHOLD) else x


@inlined
def _step_row(layer: AdamLayer, j: int, gradient: Array, step: AdamStep) -> float:
    """Update row j, unless the loss's `gradient` is all zeros. It is zeroed for the next row.

    Return the change in the sum of the penalised weights' squares.
    """
    first = 0
    while first < len(gradient) and gradient[first] == 0:
        first += 1
    if first == len(gradient):
        return 0.0
    weights, means, squares, real = layer.weights[j], layer.moments[j, 0], layer.moments[j, 1], gradient.dtype.type
    n, is_penalized = step.number - layer.last_steps[j], j + 1 < len(layer.weights)
    layer.last_steps[j] = step.number
    decay, second_decay = real(_FIRST_DECAYS[min(n, _MAX_DECAY_STEPS)]), real(_SECOND_DECAYS[min(n, _MAX_DECAY_STEPS)])
    penalty, inverse_n, rate = real(n * step.penalty * is_penalized), real(1 / n), real(step.rate)
    momentum_sum, change = real(BETA_1 / (1 - BETA_1) * (1 - decay)), real(0)
    # For a total gradient g, the mean after step i is g/n + β₁ⁱ (m - g/n). These sum to g + momentum_sum·(m - g/n).
    for k in range(uint64(len(gradient))):
        total = flush_to_zero(gradient[k] + penalty * weights[k], real)
        excess, square = means[k] - inverse_n * total, second_decay * squares[k] + real(1 - BETA_2) * total * total
        means[k] = flush_to_zero(inverse_n * total + decay * excess, real)
        gradient[k] = rate * (total + momentum_sum * excess)
        squares[k] = min(max(square, real(_MIN_SECOND_MOMENT)), real(_MAX_SECOND_MOMENT))
    for k in range(uint64(len(gradient))):  # As one loop, the chain of dependent operations would stall the CPU.
        old = weights[k]
        new = flush_to_zero(old - gradient[k] / (np.sqrt(squares[k]) + real(EPSILON)), real)
        weights[k], gradient[k] = new, 0
        change += (new - old) * (new + old)
    return float(change) * is_penalized  # NaN stays NaN, so that the caller sees it.


@kernel
def step_dense_rows(layer: AdamLayer, first: int, gradients: Array, step: AdamStep) -> float:
    """Update the rows from `first` on, and return the change in the sum of the penalised weights' squares."""
    change = 0.0
    for t in range(len(gradients)):
        change += _step_row(layer, first + t, gradients[t], step)
    return change


@kernel
def step_touched_rows(
    layer: AdamLayer, entries: BatchEntries, first: int, last: int, deltas: Array, gradient: Array, step: AdamStep
) -> float:
    """The same for the columns that begin among `entries.keys[first:last]`. `gradient` is scratch, and all zeros."""
    keys, n_outputs, q, change = entries.keys, uint64(len(gradient)), first, 0.0
    while 0 < q < last and keys[q] >> HIGH_SHIFT == keys[first - 1] >> HIGH_SHIFT:
        q += 1
    while q < last:
        j = keys[q] >> HIGH_SHIFT
        while q < len(keys) and keys[q] >> HIGH_SHIFT == j:
            ahead = q + _LOOKAHEAD
            if ahead < len(keys) and keys[ahead] >> HIGH_SHIFT != keys[ahead - 1] >> HIGH_SHIFT:
                _prefetch_row(layer, keys[ahead] >> HIGH_SHIFT, n_outputs)
            place = keys[q] & LOW_MASK
            entry, delta = entries.values[place], deltas[entries.row_ids[place]]
            for k in range(n_outputs):
                gradient[k] += entry * delta[k]
            q += 1
        change += _step_row(layer, int(np.int64(j)), gradient, step)
    return change


@inlined
def _prefetch_row(layer: AdamLayer, j: uint64, n_outputs: uint64) -> None:
    prefetch(layer.last_steps, j)
    for k in range(uint64(0), n_outputs, uint64(64 // layer.weights.itemsize)):
        prefetch(layer.weights, j * n_outputs + uint64(k))
        prefetch(layer.moments, uint64(2) * j * n_outputs + uint64(k))
        prefetch(layer.moments, (uint64(2) * j + uint64(1)) * n_outputs + uint64(k))
