"""The support vector machine's dual problem, for two classes.

With the signs y = ±1 and the costs c, and β = y·α:

    maximise y·β - ½ βᵀKβ,  where Σβ = 0 and 0 ≤ yᵢβᵢ ≤ cᵢ.

The gradient is g = y - Kβ. At the optimum, no β that may rise has a larger g than one that may fall. Each round picks
the worst offenders as a working set (Joachims 1999), and improves them pair by pair, choosing pairs by their
second-order gain (Fan, Chen and Lin 2005).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.kernel_machines.cache import KernelCache

WORKING_SET = 1024
_ROUND_GAIN = 0.1  # A round ends once its gap is down to this share. The rest is better spent on fresh offenders.
_STEPS_FOR_AN_ITEM, _MOST_ROUND_STEPS = 8, 2**14
_LEAST_CURVATURE = 1e-12  # For equal items, and kernels that are not positive definite.
_POSITION_MASK = 2**20 - 1
_NO_KEY = -(2**63)


class DualSolution(NamedTuple):
    coefficients: Array
    intercept: float
    scores: Array  # Of every item, those without a cost included.
    n_steps: int


class SmoPlan(NamedTuple):
    tol: float
    max_steps: int
    n_threads: int


def solve_dual(cache: KernelCache, runs: Sequence[range], signs: Array, costs: Array, plan: SmoPlan) -> DualSolution:
    """For the items in some runs of the cache."""
    members = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    lows, highs = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    betas, gradients, n_steps = np.zeros(len(signs)), signs.copy(), 0
    is_small = np.count_nonzero(costs) <= WORKING_SET
    working = np.flatnonzero(costs) if is_small else members[:0]
    while True:
        checkpoint()
        rising, falling = np.where(betas < highs, gradients, -np.inf), np.where(betas > lows, gradients, np.inf)
        gap = rising.max() - falling.min()
        if not gap > plan.tol or n_steps >= plan.max_steps:
            break
        if n_steps or not is_small:
            working = _next_working_set(working[betas[working] != 0], rising, falling)
        square, moved = cache.square(members[working], plan.n_threads), betas[working]
        tol = plan.tol if is_small and not n_steps else max(plan.tol, _ROUND_GAIN * gap)
        limit = min(_STEPS_FOR_AN_ITEM * len(working) if not n_steps else _MOST_ROUND_STEPS, plan.max_steps - n_steps)
        problem = square, square.diagonal().astype(np.float64), lows[working], highs[working]
        n_taken = _improve(*problem, moved, gradients[working], tol, limit)
        if not n_taken:  # What is left of the gap is rounding.
            break
        gradients -= cache.combine(members[working], (moved - betas[working])[None], runs, plan.n_threads)[0]
        betas[working], n_steps = moved, n_steps + n_taken
    intercept = _intercept(rising, falling)
    return DualSolution(betas, intercept, signs - gradients + intercept, n_steps)


def _next_working_set(previous: Array, rising: Array, falling: Array) -> Array:
    """The worst offenders on both sides, and the last set's support vectors, without which rounds would zigzag.

    All other items drop out, so the last rounds, which take the most steps, have the cheapest ones.
    """
    size = min(WORKING_SET // 4, len(rising))
    ups, downs = np.argpartition(-rising, size - 1)[:size], np.argpartition(falling, size - 1)[:size]
    fresh = np.union1d(ups[rising[ups] > falling.min()], downs[falling[downs] < rising.max()])
    kept = np.setdiff1d(previous, fresh, assume_unique=True)
    kept = kept[np.argsort(rising[kept] != falling[kept], kind="stable")]  # Those between their bounds come first.
    return np.concatenate([fresh, kept[: WORKING_SET - len(fresh)]])


def _intercept(rising: Array, falling: Array) -> float:
    """A β between its bounds lies on the margin, where b = g. Without one, b may be anywhere in the gap."""
    ends = np.array([rising.max(), falling.min()])
    candidates = rising[is_free] if (is_free := rising == falling).any() else ends[np.isfinite(ends)]
    return float(candidates.mean()) if len(candidates) else 0.0


@inlined
def _key(number: float, position: int) -> Any:
    """A whole number that sorts as `number` does, and ends in its position. The largest of such keys vectorises."""
    bits = np.float64(number).view(int64)
    return (bits ^ (bits >> 63 & ~_NO_KEY)) & ~_POSITION_MASK | int64(position)


@kernel
def _improve(
    square: Array, diagonal: Array, lows: Array, highs: Array, betas: Array, gradients: Array, tol: float, limit: int
) -> int:
    """Move weight from one β to another, until the gap is within `tol`. Changes `betas` and `gradients`."""
    n, i, j, step = uint64(len(betas)), 0, 0, 0.0
    for n_steps in range(limit):
        gaining, losing, highest, lowest = square[i], square[j], _NO_KEY, _NO_KEY
        for t in range(n):
            gradient = gradients[t] - step * (np.float64(gaining[t]) - np.float64(losing[t]))
            gradients[t] = gradient
            highest = max(highest, _key(gradient, t) if betas[t] < highs[t] else _NO_KEY)
            lowest = max(lowest, _key(-gradient, t) if betas[t] > lows[t] else _NO_KEY)
        i = highest & _POSITION_MASK
        if min(highest, lowest) == _NO_KEY or not gradients[i] - gradients[lowest & _POSITION_MASK] > tol:
            return n_steps

        gaining, top, own, best = square[i], gradients[i], diagonal[i], _NO_KEY
        for t in range(n):
            slope, curvature = top - gradients[t], max(own + diagonal[t] - 2.0 * gaining[t], _LEAST_CURVATURE)
            best = max(best, _key(slope * abs(slope) / curvature, t) if betas[t] > lows[t] else _NO_KEY)
        j = best & _POSITION_MASK

        room_up, room_down = highs[i] - betas[i], betas[j] - lows[j]
        step = (top - gradients[j]) / max(own + diagonal[j] - 2.0 * gaining[j], _LEAST_CURVATURE)
        step = min(step, room_up, room_down)
        betas[i] = highs[i] if step == room_up else betas[i] + step
        betas[j] = lows[j] if step == room_down else betas[j] - step
    return limit
