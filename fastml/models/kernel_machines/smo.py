"""Sequential minimal optimisation (SMO) for the dual problem of a binary support vector machine.

With the signs y = ±1 and the costs c, and β = y·α:

    maximise y·β - ½ βᵀKβ,  where Σβ = 0 and 0 ≤ yᵢβᵢ ≤ cᵢ.

The gradient is g = y - Kβ. At the optimum, no β that may rise (I_up) has a larger g than one that may fall (I_low).
Each round picks the worst violators as a working set (Joachims 1999), and optimises them pair by pair, choosing pairs
by their second-order gain (Fan, Chen and Lin 2005).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from fastml.models.kernel_machines.cache import KernelCache
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.threads import check_cancelled

WORKING_SET_SIZE = 1024  # This and the next two lines are heuristics, which trade kernel rows against SMO steps.
_ROUND_GAP_RATIO = 0.1  # A round ends once its gap has shrunk by this factor. New violators then gain more.
_STEPS_PER_ITEM, _MAX_ROUND_STEPS = 8, 2**14
_MIN_CURVATURE = 1e-12  # LIBSVM's τ, for equal items and kernels that are not positive definite.
_POSITION_MASK = 2**20 - 1
_NO_KEY = -(2**63)


class DualSolution(NamedTuple):
    coefficients: Array
    intercept: float
    scores: Array  # Of every item, including those of zero cost.
    n_steps: int


class SmoConfig(NamedTuple):
    tol: float
    max_steps: int
    n_threads: int


def solve_dual(
    cache: KernelCache, ranges: Sequence[range], signs: Array, costs: Array, config: SmoConfig
) -> DualSolution:
    """For the items in some ranges of the cache."""
    indices = np.concatenate([np.arange(part.start, part.stop) for part in ranges])
    lows, highs = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    betas, gradients, n_steps = np.zeros(len(signs)), signs.copy(), 0
    is_small = np.count_nonzero(costs) <= WORKING_SET_SIZE
    working = np.flatnonzero(costs) if is_small else indices[:0]
    while True:
        check_cancelled()
        g_up, g_low = np.where(betas < highs, gradients, -np.inf), np.where(betas > lows, gradients, np.inf)
        gap = g_up.max() - g_low.min()
        if not gap > config.tol or n_steps >= config.max_steps:
            break
        if n_steps or not is_small:
            working = _next_working_set(working[betas[working] != 0], g_up, g_low)
        gram, updated = cache.submatrix(indices[working], config.n_threads), betas[working]
        tol = config.tol if is_small and not n_steps else max(config.tol, _ROUND_GAP_RATIO * gap)
        limit = min(_STEPS_PER_ITEM * len(working) if not n_steps else _MAX_ROUND_STEPS, config.max_steps - n_steps)
        problem = gram, gram.diagonal().astype(np.float64), lows[working], highs[working]
        n_taken = _smo_steps(*problem, updated, gradients[working], tol, limit)
        if not n_taken:  # What is left of the gap is rounding.
            break
        gradients -= cache.combine(indices[working], (updated - betas[working])[None], ranges, config.n_threads)[0]
        betas[working], n_steps = updated, n_steps + n_taken
    intercept = _intercept(g_up, g_low)
    return DualSolution(betas, intercept, signs - gradients + intercept, n_steps)


def _next_working_set(previous: Array, g_up: Array, g_low: Array) -> Array:
    """The worst violators on both sides, and the last set's support vectors, without which rounds would zigzag.

    All other items drop out, so the last rounds, which take the most steps, have the cheapest ones.
    """
    size = min(WORKING_SET_SIZE // 4, len(g_up))
    ups, downs = np.argpartition(-g_up, size - 1)[:size], np.argpartition(g_low, size - 1)[:size]
    violators = np.union1d(ups[g_up[ups] > g_low.min()], downs[g_low[downs] < g_up.max()])
    kept = np.setdiff1d(previous, violators, assume_unique=True)
    kept = kept[np.argsort(g_up[kept] != g_low[kept], kind="stable")]  # Free support vectors come first.
    return np.concatenate([violators, kept[: WORKING_SET_SIZE - len(violators)]])


def _intercept(g_up: Array, g_low: Array) -> float:
    """A β between its bounds lies on the margin, where b = g. Without one, b may be anywhere in the gap."""
    ends = np.array([g_up.max(), g_low.min()])
    candidates = g_up[is_free] if (is_free := g_up == g_low).any() else ends[np.isfinite(ends)]
    return float(candidates.mean()) if len(candidates) else 0.0


@inlined
def _key(number: float, position: int) -> Any:
    """An integer that sorts as `number` does, with the position in its low bits, so that argmax vectorises as a max."""
    bits = np.float64(number).view(int64)
    return (bits ^ (bits >> 63 & ~_NO_KEY)) & ~_POSITION_MASK | int64(position)


@kernel
def _smo_steps(
    gram: Array, diagonal: Array, lows: Array, highs: Array, betas: Array, gradients: Array, tol: float, limit: int
) -> int:
    """Take SMO steps until the gap is within `tol`, and return their number. Changes `betas` and `gradients`."""
    n, i, j, step = uint64(len(betas)), 0, 0, 0.0
    for n_steps in range(limit):
        row_i, row_j, highest, lowest = gram[i], gram[j], _NO_KEY, _NO_KEY
        for t in range(n):
            gradient = gradients[t] - step * (np.float64(row_i[t]) - np.float64(row_j[t]))
            gradients[t] = gradient
            highest = max(highest, _key(gradient, t) if betas[t] < highs[t] else _NO_KEY)
            lowest = max(lowest, _key(-gradient, t) if betas[t] > lows[t] else _NO_KEY)
        i = highest & _POSITION_MASK
        if min(highest, lowest) == _NO_KEY or not gradients[i] - gradients[lowest & _POSITION_MASK] > tol:
            return n_steps

        row_i, top, k_ii, best = gram[i], gradients[i], diagonal[i], _NO_KEY
        for t in range(n):
            slope, curvature = top - gradients[t], max(k_ii + diagonal[t] - 2.0 * row_i[t], _MIN_CURVATURE)
            best = max(best, _key(slope * abs(slope) / curvature, t) if betas[t] > lows[t] else _NO_KEY)
        j = best & _POSITION_MASK

        room_up, room_down = highs[i] - betas[i], betas[j] - lows[j]
        step = (top - gradients[j]) / max(k_ii + diagonal[j] - 2.0 * row_i[j], _MIN_CURVATURE)
        step = min(step, room_up, room_down)
        betas[i] = highs[i] if step == room_up else betas[i] + step
        betas[j] = lows[j] if step == room_down else betas[j] - step
    return limit
