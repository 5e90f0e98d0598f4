"""Reaching the optimum of an L2-penalised classifier, by whichever solver suits the rows."""

from typing import NamedTuple

import numpy as np

from fastml.core.checks import checked_norms
from fastml.core.losses import DualLoss, Hinge, Softmax
from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.core.threads import parallel_map
from fastml.core.tiles import side_by_side
from fastml.linear.dual import DualSolver
from fastml.linear.newton import Objective, minimise
from fastml.linear.outputs import Outputs, in_groups

# Below this many entries and weights Newton's method takes milliseconds, and it ends far closer to the optimum.
_SMALL = 100_000
# On tall data, the dual solver needs sweeps in proportion to cost times squared row length.
_STIFFNESS_LIMIT = 10
# Sweeps before Newton's method takes over. On wide rows it is slow too, so there it is the last resort.
_TALL_SWEEPS, _WIDE_SWEEPS = 100, 800


class Goal(NamedTuple):
    """Minimise ½‖w‖² + ½·intercept_penalty·b² + Σ cost·loss. None means no intercept."""

    loss: DualLoss | Softmax
    intercept_penalty: float | None
    tol: float
    max_iter: int
    seed: int


class Solution(NamedTuple):
    weights: Array  # Columns by outputs.
    intercepts: Array
    n_iter: int
    has_converged: bool


def solve(rows: Rows, outputs: Outputs, goal: Goal, n_threads: int) -> Solution:
    norms = checked_norms(rows, n_threads)
    groups = [outputs] if isinstance(goal.loss, Softmax) else in_groups(outputs)
    threads_each = max(1, n_threads // len(groups))
    parts = parallel_map(lambda group: _solve_group(rows, norms, group, goal, threads_each), groups, n_threads)
    weights, intercepts, n_iter, has_converged = zip(*parts, strict=True)
    joined = side_by_side(weights, rows.data.dtype, n_threads)
    return Solution(joined, np.concatenate(intercepts).astype(joined.dtype), max(n_iter), all(has_converged))


def _solve_group(rows: Rows, norms: Array, outputs: Outputs, goal: Goal, n_threads: int) -> Solution:
    if isinstance(goal.loss, Hinge):  # It has no curvature for Newton's method to use.
        return _ascend(rows, norms, outputs, goal)
    start, n_sweeps = np.zeros((rows.n_columns + 1, outputs.n_outputs)), 0
    if _suits_dual(rows, norms, outputs):
        patience = _WIDE_SWEEPS if rows.n_columns >= rows.n_rows else _TALL_SWEEPS
        solution = _ascend(rows, norms, outputs, goal._replace(max_iter=min(goal.max_iter, patience)))
        if solution.has_converged or solution.n_iter == goal.max_iter:
            return solution
        start[:-1], start[-1], n_sweeps, _ = solution
    objective = Objective(rows, outputs, goal.loss, goal.intercept_penalty, n_threads)
    # Where Newton's method suits, each late step doubles the correct digits, and the tolerance's square is cheap.
    tol = goal.tol / 10 if n_sweeps else goal.tol**2
    parameters, n_steps, has_converged = minimise(objective, start, tol, goal.max_iter - n_sweeps)
    return Solution(parameters[:-1], parameters[-1], n_sweeps + n_steps, has_converged)


def _suits_dual(rows: Rows, norms: Array, outputs: Outputs) -> bool:
    if len(rows.data) + rows.n_columns * outputs.n_outputs < _SMALL:
        return False
    return bool(rows.n_columns >= rows.n_rows or np.mean(outputs.own_costs * norms) <= _STIFFNESS_LIMIT)


def _ascend(rows: Rows, norms: Array, outputs: Outputs, goal: Goal) -> Solution:
    is_free = goal.intercept_penalty == 0
    if is_free:  # Any constant reaches the same optimum. A long one slows the weights, and a short one the intercept.
        constant_norm = 0.1 * max(norms.mean(), 1 / outputs.own_costs.mean())
    else:
        constant_norm = 1 / goal.intercept_penalty if goal.intercept_penalty else 0.0
    solver, rng = DualSolver(rows, outputs, goal.loss, constant_norm), np.random.default_rng(goal.seed)
    for n_sweeps in range(1, goal.max_iter + 1):
        if is_free:
            solver.free_intercepts()
        gap, objective = solver.sweep(rows, norms, rng.permutation(rows.n_rows))
        if is_free:  # An intercept that is off by less than 1 costs less than its slope.
            gap = gap + np.abs(solver.intercept_pulls()).max()
        if (gap <= goal.tol * objective).all():
            return Solution(solver.weights, solver.intercepts, n_sweeps, True)
    return Solution(solver.weights, solver.intercepts, goal.max_iter, False)
