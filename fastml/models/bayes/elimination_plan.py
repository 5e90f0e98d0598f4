"""The index arithmetic of bucket elimination (Dechter 1999) for one row of evidence.

A plan numbers its variables in elimination order. Reducing a factor by the evidence only shifts its base offset, and
leaves the axes of its unobserved variables. The factor goes into the bucket of the first of those. A step eliminates
one bucket's variable, and sends the result, a message, to a later bucket as a new factor. The cost of a row thus
depends only on its own unobserved variables.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.features.category_codes import MISSING
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined

PRUNED = MISSING - 1  # The code of a barren variable, whose factors are skipped.
CHUNK_CELLS = 2**11  # A step's product factor is computed in chunks of about this size, which fit the L1 cache.
NO_FACTOR = uint64(2**63)
_MAX_AXES = 40
_MAX_CELLS = 2.0**_MAX_AXES
Record: TypeAlias = Any  # One item of an array of `AXIS`, `FACTOR` or `STEP`.


def _record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, uint64) for field in fields], align=True)


AXIS = _record("variable", "stride")
# A factor's cells start at `base`, its axes run from `first` to `last`, and `next` links the factors of a bucket.
FACTOR = _record("base", "first", "last", "next")
# The message's axes before `inner` span the `width` cells of a chunk. The step's conditionals begin at `start`.
STEP = _record("variable", "message", "inner", "width", "n_chunks", "start")


class EliminationPlan(NamedTuple):
    """The initial factors, whose log values are the first `n_cells` of a flat array."""

    variables: Array  # uint64. Each variable's index in `codes`.
    sizes: Array  # uint64 cardinalities. A variable with one state must count as observed.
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
    constants: Array  # The cells of the factors that the evidence reduces to scalars.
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
    """Reduce the factors by a row's evidence and put them in buckets. Returns the numbers of scalars and axes."""
    for variable in range(len(plan.variables)):
        buckets.codes[variable] = codes[plan.variables[variable], row]
        buckets.heads[variable] = NO_FACTOR
    n_constants = n_axes = uint64(0)
    for number in range(len(plan.factors)):
        factor = plan.factors[number]
        base, first, lowest = factor["base"], n_axes, 0
        for p in range(factor["first"], factor["last"]):  # Branch-free, since missingness is unpredictable.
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
    """Returns the number of steps and the total cells of their factors. It stops early past `_MAX_CELLS`."""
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
    """Write the sorted scope of a bucket's message to `axes[first:]`, and return its end."""
    axes, last = buckets.axes, first
    while number != NO_FACTOR:
        factor, at = buckets.factors[number], first
        for p in range(factor["first"] + ONE, factor["last"]):
            variable = axes[p]["variable"]
            while at < last and axes[at]["variable"] < variable:
                at += ONE
            if at == last or axes[at]["variable"] != variable:
                last += ONE
                for q in range(at, last):
                    axes[q]["variable"], variable = variable, axes[q]["variable"]
        number = factor["next"]
    return last


@inlined
def align_factor(plan: EliminationPlan, buckets: RowBuckets, step: Record, chunk: int, factor: Record) -> uint64:
    """Fill `offsets` and return a base, so that cell m of the message's chunk matches base + offsets[m] in `factor`."""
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
