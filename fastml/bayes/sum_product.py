"""The arithmetic of variable elimination: a pass forward for the probability of a row, and one back for its posterior.

Forward, a step adds the logarithms of its factors, giving f(x, s) for its variable x and the variables s that remain.
Its message is m(s) = ln Σ_x exp f(x, s), and it keeps the shares P(x | s, row) = exp(f(x, s) - m(s)). Since messages
are logarithms, nothing that could matter underflows. Backward, P(x, s | row) = P(s | row) P(x | s, row) is added to
each factor's belief, which is P(s | row) for an earlier message, and an expected count for a table.

With `maximise`, max stands for Σ, and the best x gets the whole share.
"""

import math
from typing import Any, NamedTuple

from numpy import int64, uint64

from fastml.bayes.elimination_plan import (
    NO_FACTOR,
    EliminationPlan,
    Record,
    RowBuckets,
    align_factor,
    plan_steps,
    reduce_factors,
)
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array

_CELLS_PER_CALL = 2**23


class FactorBuffers(NamedTuple):
    """`logs` and `beliefs` hold the plan's factors and then a row's messages."""

    logs: Array
    beliefs: Array
    conditionals: Array


class EliminationRows(NamedTuple):
    """Rows and what is found out about each. What is not wanted has no columns."""

    codes: Array  # int32, variables by rows.
    weights: Array
    log_probabilities: Array
    posteriors: Array  # For each row, the beliefs of the plan's last factor.
    best_codes: Array  # As `codes`. It gets the states that `maximise` chooses.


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
    """Work on a span of rows, the first of which has `n_done` chunks behind it, until it is time to return to Python.

    Returns the row and the chunks to go on from. If that row needs more shares, its steps and their cells follow.
    """
    budget, n_posteriors = _CELLS_PER_CALL, rows.posteriors.shape[1]
    for row in range(span[0], span[1]):
        n_constants, n_axes = reduce_factors(plan, rows.codes, row, buckets)
        n_steps, n_cells = plan_steps(plan, buckets, n_axes)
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
                        _joint_posterior(plan, buckets, work, step, chunk, rows, row)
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
    """Where a chunk's shares start, and their shape."""
    width, n_states = step["width"], plan.sizes[step["variable"]]
    return step["start"] + chunk * width * n_states, width, n_states


@inlined
def _visit_factors(
    plan: EliminationPlan, buckets: RowBuckets, work: FactorBuffers, step: Record, chunk: int, back: bool
) -> int:
    """Add the factors' logarithms to the shares or, on the way back, the shares to their beliefs. Returns the work."""
    start, width, n_states = _chunk(plan, step, chunk)
    number, n_factors = buckets.heads[step["variable"]], 0
    while number != NO_FACTOR:
        factor = buckets.factors[number]
        base, stride = align_factor(plan, buckets, step, chunk, factor), buckets.axes[factor["first"]]["stride"]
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
    """Turn f(x, s) into the message and the shares."""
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
    plan: EliminationPlan,
    buckets: RowBuckets,
    work: FactorBuffers,
    step: Record,
    chunk: int,
    rows: EliminationRows,
    row: int,
) -> None:
    """Turn the shares into P(x, s | row), times the row's weight."""
    start, width, n_states = _chunk(plan, step, chunk)
    for s in range(width):
        belief = work.beliefs[buckets.factors[step["message"]]["base"] + chunk * width + s]
        for x in range(n_states):
            work.conditionals[start + s * n_states + x] *= belief
            if rows.best_codes.shape[1] and work.conditionals[start + s * n_states + x] > 0:
                rows.best_codes[plan.variables[step["variable"]], row] = x


@inlined
def _finish(
    buckets: RowBuckets, work: FactorBuffers, n_constants: uint64, n_steps: int, rows: EliminationRows, row: int
) -> None:
    """The row's probability is the product of the factors and messages that have no axes."""
    total = 0.0
    for constant in range(n_constants):
        total += work.logs[buckets.constants[constant]]
        work.beliefs[buckets.constants[constant]] += rows.weights[row]
    for number in range(n_steps):
        message = buckets.factors[buckets.steps[number]["message"]]
        if message["first"] == message["last"]:
            total += work.logs[message["base"]]
    rows.log_probabilities[row] = total
