"""Incremental cluster sums: adding or removing a row costs only its non-zero entries."""

from typing import NamedTuple

import numpy as np
from numpy import float64, uint32, uint64

from fastml.core.rows import BLOCK_ENTRIES, Rows, column, span
from fastml.runtime.arrays import Array, aligned_zeros, offsets_of
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import check_cancelled, parallel_map, split_by_cost

_PREFETCH_DISTANCE = uint64(24)
_TASK_ENTRIES, _CALL_ENTRIES = BLOCK_ENTRIES // 4, 256 * BLOCK_ENTRIES


class RowMoves(NamedTuple):
    """Row `members[m]` is added `amounts[m]` times to `clusters[m]`. A negative amount removes it."""

    members: Array
    clusters: Array
    amounts: Array


class SumBuffer(NamedTuple):
    """One thread's sparse accumulator. It sums a cluster's moves in float64, so the table is rounded only once."""

    by_column: Array  # All zero between calls.
    columns: Array
    values: Array


class _CenterSums(NamedTuple):
    table: Array
    units: Array
    starts: Array  # Of each cluster's moves, which are sorted.
    changes: Array


def add_moves(rows: Rows, moves: RowMoves, table: Array, units: Array, pool: list[SumBuffer], n_threads: int) -> Array:
    """Each column t of the table becomes t + Δ, where Δ is the sum of its moves divided by its unit.

    Returns t·Δ and Δ·Δ for each column. `pool` keeps the buffers for the next call.
    """
    order, n_columns, width = np.argsort(moves.clusters, kind="stable"), len(table), len(units)
    moves = RowMoves(moves.members[order], moves.clusters[order].astype(np.intp), moves.amounts[order])
    work = offsets_of(np.diff(rows.work())[moves.members])
    starts = np.searchsorted(moves.clusters, np.arange(width + 1))
    sums = _CenterSums(table, units, starts, np.zeros((2, width)))

    def add(task: range) -> None:
        try:
            buffer = pool.pop()
        except IndexError:
            capacity = n_columns + int(_PREFETCH_DISTANCE)
            buffer = SumBuffer(aligned_zeros((n_columns,), float64), np.zeros(capacity, uint32), np.empty(capacity))
        first, last = starts[task.start], starts[task.stop]
        for piece in split_by_cost(work[first : last + 1], _CALL_ENTRIES):
            check_cancelled()
            _add_moves(rows, moves, first + piece.start, first + piece.stop, buffer, sums)
        pool.append(buffer)

    tasks = sorted(
        split_by_cost(work[starts], _TASK_ENTRIES), key=lambda t: work[starts[t.stop]] - work[starts[t.start]]
    )
    parallel_map(add, tasks[::-1], n_threads)  # Largest first, to balance the threads.
    return sums.changes


def rescale(table: Array, factors: Array, n_threads: int) -> Array:
    """Multiply the first columns of the table by `factors`, and return their new squared norms."""
    step = 2 * BLOCK_ENTRIES // len(factors) + 1

    def run(first: int) -> Array:
        sq_norms, part = np.zeros(len(factors)), table[first : first + step]
        if factors.any():
            _rescale(part, factors, sq_norms)
        else:
            part.fill(0)
        return sq_norms

    return np.sum(parallel_map(run, range(0, len(table), step), n_threads), axis=0)


@kernel
def _add_moves(rows: Rows, moves: RowMoves, first: int, last: int, buffer: SumBuffer, sums: _CenterSums) -> None:
    """After a cluster's last move, the buffer is flushed into the table."""
    for m in range(first, last):
        (start, stop), amount, c = span(rows, moves.members[m]), moves.amounts[m], moves.clusters[m]
        for p in range(start, stop):
            buffer.by_column[column(rows, p, start)] += amount * rows.data[p]
        if m + 1 == sums.starts[c + 1]:
            n_listed = _list_sums(rows, moves.members[sums.starts[c] : m + 1], buffer)
            sums.changes[0, c], sums.changes[1, c] = _add_listed(buffer, n_listed, sums.units[c], sums.table, uint64(c))


@inlined
def _add_listed(buffer: SumBuffer, n_listed: uint64, unit: float, table: Array, c: uint64) -> tuple[float, float]:
    dot = step_sq_norm = 0.0
    for t in range(n_listed):
        prefetch(table, uint64(buffer.columns[t + _PREFETCH_DISTANCE]) * uint64(table.shape[1]) + c)
        old = float64(table[buffer.columns[t], c])
        table[buffer.columns[t], c] = old + buffer.values[t] / unit
        step = float64(table[buffer.columns[t], c]) - old  # After rounding.
        dot, step_sq_norm = dot + old * step, step_sq_norm + step * step
    return dot, step_sq_norm


@inlined
def _list_sums(rows: Rows, members: Array, buffer: SumBuffer) -> uint64:
    """List the non-zero sums, by scanning all columns or the rows' entries, whichever is shorter."""
    n_listed = n_entries = uint64(0)
    for i in members:
        start, stop = span(rows, i)
        n_entries += stop - start
    if n_entries + n_entries >= uint64(rows.n_columns):
        for j in range(uint64(rows.n_columns)):
            n_listed = _take(buffer, uint64(j), n_listed)
    else:
        for i in members:
            start, stop = span(rows, i)
            for p in range(start, stop):
                n_listed = _take(buffer, column(rows, p, start), n_listed)
    return n_listed


@inlined
def _take(buffer: SumBuffer, j: uint64, n_listed: uint64) -> uint64:
    total, buffer.by_column[j] = buffer.by_column[j], 0
    buffer.columns[n_listed], buffer.values[n_listed] = j, total
    return n_listed + uint64(total != 0)


@kernel
def _rescale(table: Array, factors: Array, sq_norms: Array) -> None:
    for j in range(len(table)):
        row = table[j]
        for c in range(uint64(len(factors))):
            row[c] = row[c] * factors[c]
            sq_norms[c] += float64(row[c]) * float64(row[c])
