"""The kernels of sum-product variable elimination: a forward pass for P(evidence), and a backward one for posteriors.

A forward step adds its log factors, giving f(x, s) over its variable x and the remaining scope s. It sends the message
m(s) = ln Σ_x exp f(x, s), and keeps the conditionals P(x | s, row) = exp(f(x, s) - m(s)). Log space avoids underflow. A
backward step adds P(x, s | row) = P(s | row) P(x | s, row) to each factor's belief, which is P(s | row) for an earlier
message, and an expected count for a table.

With `maximize` this is max-product: max replaces Σ, and the best x gets probability 1.
"""

import math
from typing import Any, NamedTuple

from numpy import int64, uint64

from fastml.models.bayes import elimination_plan
from fastml.models.bayes.elimination_plan import NO_FACTOR, EliminationPlan, Record, RowBuckets
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel

_CELLS_PER_CALL = 2**23


class FactorBuffers(NamedTuple):
    """`logs` and `beliefs` hold the plan's factors, followed by one row's messages."""

    logs: Array
    beliefs: Array
    conditionals: Array


class EliminationRows(NamedTuple):
    """The evidence and the outputs for each row. An output that is not needed has no columns."""

    codes: Array  # int32, variables by rows.
    weights: Array
    log_probabilities: Array
    posteriors: Array  # For each row, the beliefs of the plan's last factor.
    best_codes: Array  # Shaped like `codes`, for the MAP assignment.


@kernel
def eliminate_rows(
    plan: EliminationPlan,
    rows: EliminationRows,
    buckets: RowBuckets,
    work: FactorBuffers,
    span: tuple[int, int],
    n_done: int,
    maximize: bool,
    backward: bool,
) -> tuple[int, int, int, float]:
    """Do a bounded amount of work on the rows in `span`, resuming after `n_done` chunks of the first.

    Returns the row and chunk to resume from and, if that row needs larger buffers, its numbers of steps and cells.
    """
    budget, n_posteriors = _CELLS_PER_CALL, rows.posteriors.shape[1]
    for row in range(span[0], span[1]):
        n_constants, n_axes = elimination_plan.reduce_factors(plan, rows.codes, row, buckets)
        n_steps, n_cells = elimination_plan.plan_steps(plan, buckets, n_axes)
        budget -= len(plan.axes)
        if n_cells > len(work.conditionals):
            return row, 0, n_steps, n_cells
        n_chunks = 0
        for turn in range(2 * n_steps if backward else n_steps):
            step = buckets.steps[uint64(min(turn, 2 * n_steps - 1 - turn))]
            for chunk in range(step["n_chunks"]):
                if n_chunks >= n_done:
                    if budget < 0 and n_chunks > n_done:
                        return row, n_chunks, 0, 0.0
                    if turn < n_steps:
                        start, width, n_states = _chunk(plan, step, chunk)
                        work.conditionals[start : start + width * n_states] = 0.0
                        budget -= _visit_factors(plan, buckets, work, step, chunk, False)
                        _marginalize(plan, buckets, work, step, chunk, maximize, rows.weights[row])
                    else:
                        _joint_posterior(plan, buckets, work, step, chunk, rows.best_codes, row)
                        budget -= _visit_factors(plan, buckets, work, step, chunk, True)
                n_chunks += 1
        _finish(buckets, work, n_constants, n_steps, rows, row)
        for cell in range(n_posteriors):
            source = plan.n_cells - n_posteriors + cell
            rows.posteriors[row, cell], work.beliefs[source] = work.beliefs[source], 0.0
        n_done = 0
        if budget < 0:
            return row + 1, 0, 0, 0.0
    return span[1], 0, 0, 0.0


@inlined
def _chunk(plan: EliminationPlan, step: Record, chunk: int) -> tuple[Any, Any, Any]:
    """The offset and shape of a chunk of conditionals."""
    width, n_states = step["width"], plan.sizes[step["variable"]]
    return step["start"] + chunk * width * n_states, width, n_states


@inlined
def _visit_factors(
    plan: EliminationPlan, buckets: RowBuckets, work: FactorBuffers, step: Record, chunk: int, back: bool
) -> int:
    """Sum the log factors into the chunk or, backward, the chunk into their beliefs. Returns the work done."""
    start, width, n_states = _chunk(plan, step, chunk)
    number, n_factors = buckets.heads[step["variable"]], 0
    while number != NO_FACTOR:
        factor = buckets.factors[number]
        base = elimination_plan.align_factor(plan, buckets, step, chunk, factor)
        stride = buckets.axes[factor["first"]]["stride"]
        for s in range(width):
            source, at = base + buckets.offsets[s], start + s * n_states
            for x in range(n_states):
                if back:
                    work.beliefs[source + x * stride] += work.conditionals[at + x]
                else:
                    work.conditionals[at + x] += work.logs[source + x * stride]
        number, n_factors = factor["next"], n_factors + 1
    return n_factors * int64(width * n_states)  # type: ignore[return-value]


@inlined
def _marginalize(
    plan: EliminationPlan, buckets: RowBuckets, work: FactorBuffers, step: Record, chunk: int, use_max: bool, w: float
) -> None:
    """Turn f(x, s) into the message and the conditionals. `w` is the row's weight."""
    start, width, n_states = _chunk(plan, step, chunk)
    table, message = work.conditionals, buckets.factors[step["message"]]
    for s in range(width):
        first = start + s * n_states
        best, top = first, table[first]
        for cell in range(first, first + n_states):
            if table[cell] > top:
                best, top = cell, table[cell]
        if use_max or top == -math.inf:
            for cell in range(first, first + n_states):
                table[cell] = cell == best
        else:
            total = 0.0
            for cell in range(first, first + n_states):
                table[cell] = math.exp(table[cell] - top)
                total += table[cell]
            for cell in range(first, first + n_states):
                table[cell] /= total
            top += math.log(total)
        cell = message["base"] + chunk * width + s
        work.logs[cell] = top
        work.beliefs[cell] = w if message["first"] == message["last"] else 0.0


@inlined
def _joint_posterior(
    plan: EliminationPlan, buckets: RowBuckets, work: FactorBuffers, step: Record, chunk: int, best: Array, row: int
) -> None:
    """Turn the conditionals into P(x, s | row), times the row's weight. `best` gets the MAP state, if needed."""
    start, width, n_states = _chunk(plan, step, chunk)
    for s in range(width):
        belief = work.beliefs[buckets.factors[step["message"]]["base"] + chunk * width + s]
        for x in range(n_states):
            work.conditionals[start + s * n_states + x] *= belief
            if best.shape[1] and work.conditionals[start + s * n_states + x] > 0:
                best[plan.variables[step["variable"]], row] = x


@inlined
def _finish(
    buckets: RowBuckets, work: FactorBuffers, n_constants: uint64, n_steps: int, rows: EliminationRows, row: int
) -> None:
    """The row's probability is the product of the scalar factors and messages."""
    total = 0.0
    for constant in range(n_constants):
        total += work.logs[buckets.constants[constant]]
        work.beliefs[buckets.constants[constant]] += rows.weights[row]
    for number in range(n_steps):
        message = buckets.factors[buckets.steps[number]["message"]]
        if message["first"] == message["last"]:
            total += work.logs[message["base"]]
    rows.log_probabilities[row] = total
