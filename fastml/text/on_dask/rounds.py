"""Dual sweeps on all partitions at once, whose changes to the weights are added up (CoCoA+, Ma et al. 2015).

If σⱼ partitions hold column j, then ‖Σ Δw‖² ≤ Σ σⱼ·Δwⱼ² over partitions and columns. So the sum is safe if each
partition takes its own change to column j for σⱼ times as large. That is the usual sweep on the rows xⱼ·√σⱼ with the
weights wⱼ/√σⱼ. These damped steps are short, so each round starts ahead of the last, by Nesterov's momentum. The
duals may leave their bounds there, and the sweep brings them back.

Weights and changes travel as halves, whose error is far below the gap at which rounds stop. Their sum is kept whole.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.progress import Advance
from fastml.core.rows import Csr, with_data
from fastml.core.tiles import padded_width
from fastml.distributed.bfloat16 import as_bfloat16, as_float32, empty_bfloat16, to_bfloat16
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.sums import PartialSum, add_bfloat16
from fastml.linear.dual import DualSolver
from fastml.text.on_dask.columns import LocalRows
from fastml.text.on_dask.damping import DampedRows, gather_weights, put_change
from fastml.text.sweeps import CONSTANT, COOLING, COOLING_ROWS, loss_for
from fastml.training.tasks.base import Task

# Of the duality gap over the objective. With few rows, the last steps still show in the accuracy, and cost little.
_TIGHTEST, _LOOSEST, _ROWS_FOR_LOOSEST = 0.08, 0.25, 200_000
_SAFETY = 0.7  # A gap that is only foreseen must be smaller by this factor.
_SHARE_MEASURED, _FEWEST_MEASURED = 1 / 32, 500
_IMMOVABLE = 1e30  # A row of this squared length takes no step, so a sweep only measures it.
_NO_WEIGHTS = np.zeros((0, 0), np.uint16)


class Lanes(NamedTuple):
    """The groups of outputs that learn together, side by side in one table of weights."""

    task: Task
    groups: list[slice]

    @property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *map(padded_width, self.groups)]).tolist()
        return list(map(slice, ends, ends[1:]))


class RoundPlan(NamedTuple):
    n_columns: int
    n_rows: int
    seed: list[int]

    @property
    def tolerance(self) -> float:
        return max(_LOOSEST * min(self.n_rows / _ROWS_FOR_LOOSEST, 1) ** 0.5, _TIGHTEST)


class Weighed(NamedTuple):
    """The weights after a round. Their last row holds the intercepts."""

    ahead: Array  # Where the next round starts, as halves: now + momentum · (now - before).
    gap: float  # Over the objective, from before this round.
    now: Array
    before: Array
    momentum: float
    lead: float  # ½‖ahead - now‖²


class Swept(NamedTuple):
    """A partition after a round."""

    change: PartialSum  # With the gap and the objective from before it.
    duals: Array
    earlier_duals: Array


class Solved(NamedTuple):
    state: Remote  # Of `Weighed`.
    swept: list[Remote]  # Of `Swept`.
    rate: float  # The largest share of the gap that a round has left. Without momentum, a new start is as slow.


def solve(
    cluster: Cluster,
    parts: list[Remote],
    stage: list[Remote],
    lanes: Remote,
    plan: RoundPlan,
    start: Solved | None,
    advance: Advance,
) -> Solved:
    """Rounds from the duals of `start`, or from zero, until the gap is small."""
    pairs, size = list(zip(parts, stage, strict=True)), plan.n_columns + 1

    def add(state: Remote, changes: list[Remote], momentum: float) -> Remote:
        return cluster.submit(_add, state, momentum, size, *cluster.branches(_branch, changes, size), is_urgent=True)

    state, swept, first_rate = start or Solved(None, [None] * len(parts), 1.0)
    if start:  # The columns have other weights now.
        shares = [cluster.submit(_rebuild, *pair, lanes, own) for pair, own in zip(pairs, swept, strict=True)]
        state = add(None, shares, 0.0)
    coming_gap, gap, rates = None, 0.0, list[float]()
    for turn in range(_most_rounds(len(parts))):
        ahead, momentum = None if state is None else cluster.item(state, 0), _momentum(turn, len(parts))
        swept = [
            cluster.submit(_sweep, *pair, lanes, own, ahead, momentum, [*plan.seed, turn, at])
            for at, (pair, own) in enumerate(zip(pairs, swept, strict=True))
        ]
        state = add(state, [cluster.item(own, 0) for own in swept], _momentum(turn + 1, len(parts)))
        if coming_gap is not None:  # The client looks a round behind, so that the workers never wait for it.
            earlier, gap = gap, cluster.result(coming_gap)
            rates += [min(gap / earlier, 1)] if earlier else []
            if _is_near(gap, rates[-1] if rates else first_rate, plan.tolerance):
                break
        coming_gap = cluster.item(state, 1)
        advance(1)
    return Solved(state, swept, max(rates, default=1.0))


def _is_near(gap: float, rate: float, tolerance: float) -> bool:
    """Two rounds have been started since the gap was measured. With few partitions, they close most of it."""
    return gap <= tolerance or gap * rate**2 <= _SAFETY * tolerance


def _most_rounds(n_partitions: int) -> int:
    """Only a very large C takes so many."""
    return 20 + 4 * math.isqrt(n_partitions)


def _momentum(turn: int, n_partitions: int) -> float:
    """It grows up to what suits the condition number, which damping raises about as the partitions do."""
    root = math.sqrt(n_partitions)
    return min(max(turn - 1, 0) / (turn + 2), (root - 1) / (root + 1))


def _solver(part: LocalRows, own: DampedRows, rows: Csr, task: Task, group: slice) -> DualSolver:
    outputs = task.outputs(part.examples, own.costs, group)
    return DualSolver(rows, outputs, loss_for(task), float(CONSTANT * own.roots[-1]) ** 2)


def _sweep(
    part: LocalRows,
    own: DampedRows,
    lanes: Lanes,
    last: Swept | None,
    weights: Array | None,
    momentum: float,
    seed: list[int],
) -> Swept:
    rows, width = with_data(part.rows, own.data), lanes.spans[-1].stop
    now, before = last[1:] if last else (np.zeros((rows.n_rows, width), float32),) * 2
    duals = now + float32(momentum) * (now - before)
    weights, change = _NO_WEIGHTS if weights is None else weights, empty_bfloat16((rows.n_columns, width))
    order, sums = np.random.default_rng(seed).permutation(own.members), np.zeros(2)
    sample = order[: max(int(_SHARE_MEASURED * len(order)), _FEWEST_MEASURED)]
    for group, span in zip(lanes.groups, lanes.spans, strict=True):
        solver = _solver(part, own, rows, lanes.task, group)
        used = slice(span.start, span.start + len(solver.intercepts))
        if len(weights):
            gather_weights(weights, part.columns, own.roots, span.start, solver.tile.values)
            solver.intercepts[:] = as_float32(weights[-1, used])
        intercepts = solver.intercepts.copy()
        solver.turn_to(solver.outputs, now[:, span].copy())
        sums += np.sum(solver.sweep(rows, np.full(rows.n_rows, _IMMOVABLE), sample), axis=1)
        solver.turn_to(solver.outputs, moving := duals[:, span].copy())
        solver.sweep_blindly(rows, own.norms, order)
        solver.sweep_blindly(rows, COOLING * own.norms, order[:COOLING_ROWS])
        put_change(weights, part.columns, own.roots, span.start, solver.tile.values, change)
        change[-1, used] = as_bfloat16((solver.intercepts - intercepts) / own.roots[-1] ** 2)
        duals[:, span] = moving
    return Swept(PartialSum(part.mask, change, sums * len(order) / max(len(sample), 1)), duals, now)


def _rebuild(part: LocalRows, own: DampedRows, lanes: Lanes, last: Swept) -> PartialSum:
    """This partition's share of w = Σ βᵢxᵢ."""
    rows = with_data(part.rows, own.data)
    share = empty_bfloat16((rows.n_columns, lanes.spans[-1].stop))
    for group, span in zip(lanes.groups, lanes.spans, strict=True):
        solver = _solver(part, own, rows, lanes.task, group)
        solver.turn_to(solver.outputs, last.duals[:, span].copy())
        solver.add_duals(rows)
        put_change(_NO_WEIGHTS, part.columns, own.roots, span.start, solver.tile.values, share)
        share[-1, span] = as_bfloat16(CONSTANT**2 * solver.intercept_pulls())
    return PartialSum(part.mask, share, np.zeros(2))


def _branch(size: int, *changes: PartialSum) -> PartialSum:
    total = add_bfloat16(size, *changes)
    return total._replace(values=as_bfloat16(total.values))


def _add(last: Weighed | None, momentum: float, size: int, *changes: PartialSum) -> Weighed:
    """With the duals of w and the scores of v, the duality gap is the sum of the rows' gaps and ½‖v - w‖²."""
    _, now, (gap, objective) = add_bfloat16(size, *changes)
    share = float((gap + (last.lead if last else 0)) / objective) if objective > 0 else 0.0
    if last is None:
        return Weighed(as_bfloat16(now), share, now, now, 0.0, 0.0)
    ahead = empty_bfloat16(now.shape)
    lead = _step_ahead(now.ravel(), last.now.ravel(), last.before.ravel(), last.momentum, momentum, ahead.ravel())
    return Weighed(ahead, share, now, last.now, momentum, lead)


@kernel
def _step_ahead(now: Array, last: Array, before: Array, last_momentum: float, momentum: float, ahead: Array) -> float:
    """`now` comes as the change from where the round has started."""
    squares = 0.0
    for p in range(uint64(len(now))):
        move = now[p] + float32(last_momentum) * (last[p] - before[p])
        now[p], step = last[p] + move, float32(momentum) * move
        ahead[p] = to_bfloat16(now[p] + step)
        squares += step * step
    return squares / 2


def final_weights(state: Weighed) -> Array:
    return as_bfloat16(state.now)
