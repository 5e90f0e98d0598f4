"""The bookkeeping of variable elimination for one row: which factors meet in which step, and where their cells lie.

A plan numbers its variables in the order of elimination. In a row, an observed variable only shifts where a factor's
cells start, so the factor keeps just its unobserved axes. It goes into the bucket of the first of those. A step
eliminates the variable of one bucket, and leaves a message, which is one more factor, for a later bucket. So a row
costs only what its own unobserved variables require, whatever other rows lack.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined
from fastml.core.memory import Array
from fastml.features.categories import MISSING

PRUNED = MISSING - 1  # The code of an unobserved variable whose factors are to be left out.
CHUNK_CELLS = 2**11  # A step's table is made in chunks of about this size, which stay in the fastest cache.
NO_FACTOR = uint64(2**63)
_MAX_AXES = 40
_MAX_CELLS = 2.0**_MAX_AXES
Record: TypeAlias = Any  # One item of an array of `AXIS`, `FACTOR` or `STEP`.


def _record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, uint64) for field in fields], align=True)


AXIS = _record("variable", "stride")
# Its cells start at `base`, its axes are those from `first` to `last`, and `next` follows it in its bucket.
FACTOR = _record("base", "first", "last", "next")
# The message is a factor, whose axes before `inner` make up the `width` cells of a chunk.
STEP = _record("variable", "message", "inner", "width", "n_chunks", "start")


class EliminationPlan(NamedTuple):
    """Factors whose logarithms lie in the first `n_cells` of a vector."""

    variables: Array  # uint64: for each variable, its row among the codes.
    sizes: Array  # uint64. A variable with one state must count as observed.
    factors: Array
    axes: Array  # Those of a factor are sorted by variable.
    n_cells: int


class RowBuckets(NamedTuple):
    """One row's factors and steps."""

    codes: Array
    heads: Array  # For each variable, the first factor in its bucket.
    factors: Array
    axes: Array
    steps: Array
    constants: Array  # The cells of the factors that have no axis left.
    offsets: Array


def empty_buckets(plan: EliminationPlan) -> RowBuckets:
    n_variables, n_factors = len(plan.sizes), len(plan.factors) + len(plan.sizes)
    return RowBuckets(
        np.empty(n_variables, np.int32),
        np.empty(n_variables, uint64),
        np.empty(n_factors, FACTOR),
        np.empty(len(plan.axes) + (_MAX_AXES + 1) * n_variables, AXIS),
        np.empty(n_variables, STEP),
        np.empty(n_factors, uint64),
        np.empty(CHUNK_CELLS, uint64),
    )


@inlined
def reduce_factors(plan: EliminationPlan, codes: Array, row: int, buckets: RowBuckets) -> tuple[uint64, uint64]:
    """Put the plan's factors into buckets. Returns the numbers of constants and of axes."""
    for variable in range(len(plan.variables)):
        buckets.codes[variable] = codes[plan.variables[variable], row]
        buckets.heads[variable] = NO_FACTOR
    n_constants = n_axes = uint64(0)
    for number in range(len(plan.factors)):
        factor = plan.factors[number]
        base, first, lowest = factor["base"], n_axes, 0
        for p in range(factor["first"], factor["last"]):  # Without branches, which gaps at random would defeat.
            code = buckets.codes[plan.axes[p]["variable"]]
            buckets.axes[n_axes] = plan.axes[p]
            n_axes += uint64(code < 0)
            base += uint64(max(code, 0)) * plan.axes[p]["stride"]
            lowest = min(lowest, code)
        buckets.constants[n_constants] = base
        n_constants += uint64(lowest == 0)
        if lowest == MISSING:
            _add_to_bucket(buckets, uint64(number), base, first, n_axes)
    return n_constants, n_axes


@inlined
def _add_to_bucket(buckets: RowBuckets, number: uint64, base: uint64, first: uint64, last: uint64) -> None:
    factor = buckets.factors[number]
    factor["base"], factor["first"], factor["last"] = base, first, last
    if first < last:
        variable = buckets.axes[first]["variable"]
        factor["next"], buckets.heads[variable] = buckets.heads[variable], number


@inlined
def plan_steps(plan: EliminationPlan, buckets: RowBuckets, n_axes: uint64) -> tuple[int, float]:
    """Returns the number of steps and the cells of all their tables. It stops early if those are beyond all memory."""
    n_steps, n_cells, base = 0, 0.0, uint64(plan.n_cells)
    for variable in range(len(plan.variables)):
        if buckets.heads[variable] == NO_FACTOR:
            continue
        first, n_axes = n_axes, _merge_scopes(buckets, buckets.heads[variable], n_axes)
        step, n_states = buckets.steps[n_steps], float(plan.sizes[variable])
        step["variable"], step["message"], step["start"] = variable, len(plan.factors) + n_steps, uint64(n_cells)
        step["inner"], step["width"], step["n_chunks"] = first, ONE, ONE
        size = 1.0
        for p in range(first, n_axes):
            length = plan.sizes[buckets.axes[p]["variable"]]
            buckets.axes[p]["stride"] = uint64(min(size, _MAX_CELLS))
            size *= length
            if size * n_states <= CHUNK_CELLS:
                step["inner"], step["width"] = p + ONE, uint64(size)
            else:
                step["n_chunks"] *= length
        _add_to_bucket(buckets, step["message"], base, first, n_axes)
        n_steps, n_cells = n_steps + 1, n_cells + size * n_states
        if n_cells > _MAX_CELLS:
            break
        base += uint64(size)
    return n_steps, n_cells


@inlined
def _merge_scopes(buckets: RowBuckets, number: uint64, first: uint64) -> uint64:
    """List from `first` on, sorted, the other variables of a bucket's factors. Returns where the list ends."""
    axes, last = buckets.axes, first
    while number != NO_FACTOR:
        factor, place = buckets.factors[number], first
        for p in range(factor["first"] + ONE, factor["last"]):
            variable = axes[p]["variable"]
            while place < last and axes[place]["variable"] < variable:
                place += ONE
            if place == last or axes[place]["variable"] != variable:
                last += ONE
                for q in range(place, last):
                    axes[q]["variable"], variable = variable, axes[q]["variable"]
        number = factor["next"]
    return last


@inlined
def align_factor(plan: EliminationPlan, buckets: RowBuckets, step: Record, chunk: int, factor: Record) -> uint64:
    """Cell m of a chunk of the message meets the factor's cells from `offsets[m]` plus the result on."""
    axes, offsets, message = buckets.axes, buckets.offsets, buckets.factors[step["message"]]
    base, axis, width = factor["base"], factor["first"] + ONE, ONE
    offsets[0] = 0
    for p in range(message["first"], message["last"]):
        variable, stride = axes[p]["variable"], uint64(0)
        if axis < factor["last"] and axes[axis]["variable"] == variable:
            stride, axis = axes[axis]["stride"], axis + ONE
        length = plan.sizes[variable]
        if p < step["inner"]:
            for m in range(width, width * length):
                offsets[m] = offsets[m - width] + stride
            width *= length
        else:
            base += chunk % length * stride
            chunk //= length
    return base
