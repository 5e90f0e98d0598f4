"""A partition's rows and weights as its sweeps see them: column j times √σⱼ, where σⱼ partitions hold it."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_empty
from fastml.core.rows import Csr
from fastml.distributed.bfloat16 import from_bfloat16, to_bfloat16
from fastml.distributed.sums import PartialSum
from fastml.text.on_dask.columns import LocalRows
from fastml.text.sweeps import effective_C
from fastml.training.folds import Folds
from fastml.training.tasks.base import Task


class DampedRows(NamedTuple):
    """A partition's values for the sweeps of one stage."""

    data: Array
    norms: Array
    roots: Array  # √σ
    costs: Array
    members: Array


def damped(
    part: LocalRows, task: Task, held: Folds, fold: int, weights: tuple[Array, float], holders: PartialSum, C: float
) -> DampedRows:
    examples, (column_weights, lost) = part.examples, weights
    roots = np.sqrt(holders.values.ravel().take(part.columns), dtype=float32)
    factors = aligned_empty(2 * len(roots), float32).reshape(-1, 2)
    factors[:, 0], factors[:, 1] = column_weights.take(part.columns, mode="clip"), roots
    data, norms = aligned_empty(len(examples.data), float32), np.empty(examples.n_rows)
    _weigh_and_damp(part.rows, factors, data, norms)
    return DampedRows(data, norms, roots, effective_C(C, task, lost) * task.costs(examples), part.members(held, fold))


@kernel
def _weigh_and_damp(rows: Csr, factors: Array, out: Array, norms: Array) -> None:
    """As `weigh` to length 1, and then times the roots. Both factors of a column cost one cache miss."""
    for i in range(len(norms)):
        start, stop, plain, total = rows.indptr[i], rows.indptr[i + 1], float32(0), float32(0)
        for p in range(start, stop):
            weighted = rows.data[p] * factors[rows.indices[p], 0]
            out[p] = value = weighted * factors[rows.indices[p], 1]
            plain, total = plain + weighted * weighted, total + value * value
        scale = float32(1 / math.sqrt(plain) if plain > 0 else 0)
        for p in range(start, stop):
            out[p] *= scale
        norms[i] = total * scale * scale


@kernel
def gather_weights(weights: Array, columns: Array, roots: Array, first: int, tile: Array) -> None:
    """tile = weights[columns, lanes] / roots, for the lanes from `first`. The weights are halves."""
    for t in range(uint64(len(columns))):
        source, target, scale = weights[uint64(columns[t]), first:], tile[t], float32(1) / roots[t]
        for k in range(uint64(len(target))):
            target[k] = from_bfloat16(source[k]) * scale


@kernel
def put_change(weights: Array, columns: Array, roots: Array, first: int, tile: Array, change: Array) -> None:
    """change[:, lanes] = how far the tile has moved since it was gathered, undamped. No weights stand for zeros."""
    for t in range(uint64(len(columns))):
        moved, target, scale = tile[t], change[t, first:], float32(1) / roots[t]
        if not len(weights):
            for k in range(uint64(len(moved))):
                target[k] = to_bfloat16(moved[k] * scale)
            continue
        source = weights[uint64(columns[t]), first:]
        for k in range(uint64(len(moved))):
            target[k] = to_bfloat16((moved[k] - from_bfloat16(source[k]) * scale) * scale)
