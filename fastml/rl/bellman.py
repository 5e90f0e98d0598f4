"""The kernels of planning. Values are n_states + 1 numbers, the last of which is the 0 that follows an ending.

Each kernel visits the states of `range(*run)`. Where `old` is `new`, each sees the changes before it.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.rl.transition_table import TransitionTable

Run: TypeAlias = tuple[int, int, int]


class ChosenRows(NamedTuple):
    """Room for one pair of each state, copied side by side so that sweeps over them stay in the cache."""

    states: Array  # uint32
    expected: Array
    first_outcome: Array
    targets: Array
    probabilities: Array


@inlined
def _backup(table: TransitionTable | ChosenRows, pair: Any, discount: float, values: Array) -> float:
    """Q(s, a) = R(s, a) + γ Σ T(s, a, s') V(s')"""
    p, stop = table.first_outcome[pair], table.first_outcome[pair + ONE]
    total = 0.0
    if stop - p >= 16:
        for k in range(p, stop):
            total += table.probabilities[k] * values[table.targets[k]]
    else:
        while True:  # Most pairs have a few outcomes. This form spares them the set-up of a vectorised loop.
            total += table.probabilities[p] * values[table.targets[p]]
            if p + ONE >= stop:
                break
            total += table.probabilities[p + ONE] * values[table.targets[p + ONE]]
            p += uint64(2)
            if p >= stop:
                break
    return table.expected[pair] + discount * total


@kernel
def sweep_best(
    table: TransitionTable, discount: float, old: Array, new: Array, chosen: Array, rises: Array, run: Run
) -> tuple[float, float, float]:
    """new(s) = max Q(s, a), and chosen(s) is the first pair that has it, or -1.

    Returns the least rise, the greatest rise and the largest size of a value.
    """
    low, high, size = np.inf, -np.inf, 0.0
    for state in range(run[0], run[1], run[2]):
        s = uint64(state)
        start, stop = table.first_pair[s], table.first_pair[s + ONE]
        best, choice = -np.inf if start < stop else 0.0, np.int64(-1)
        for pair in range(start, stop):
            value = _backup(table, pair, discount, old)
            choice += (np.int64(pair) - choice) * (value > best)  # A branch here could not be predicted.
            best = max(best, value)
        rise = best - old[s]
        new[s], chosen[s], rises[s] = best, choice, rise
        low, high, size = min(low, rise), max(high, rise), max(size, abs(best))
    return low, high, size


@kernel
def copy_chosen(table: TransitionTable, chosen: Array, rises: Array, least: float, rows: ChosenRows) -> int:
    """Copy the chosen pair of each state that moved by at least `least`. Returns how many did."""
    n_rows, end = uint64(0), uint64(0)
    for s in range(uint64(table.n_states)):
        if abs(rises[s]) >= least and chosen[s] >= 0:
            pair = uint64(chosen[s])
            p = table.first_outcome[pair]
            while True:
                rows.targets[end], rows.probabilities[end] = table.targets[p], table.probabilities[p]
                p, end = p + ONE, end + ONE
                if p >= table.first_outcome[pair + ONE]:
                    break
            rows.states[n_rows], rows.expected[n_rows] = s, table.expected[pair]
            n_rows += ONE
            rows.first_outcome[n_rows] = end
    return np.int64(n_rows)  # type: ignore[return-value]


@kernel
def sweep_chosen(
    rows: ChosenRows,
    n_rows: int,
    discount: float,
    values: Array,
    spare: Array,
    in_place: bool,
    enough: float,
    most: int,
) -> None:
    """V(s) = Q(s, chosen(s)), from `values` to `spare` and back, `most` times or until the moves are `enough` small."""
    for _ in range(most):
        for i in range(uint64(n_rows)):
            spare[rows.states[i]] = _backup(rows, i, discount, values)
        low, high = np.inf, -np.inf
        for k in range(uint64(n_rows)):
            row = uint64(n_rows) - ONE - k
            value = _backup(rows, row, discount, spare)
            rise = value - spare[rows.states[row]]
            values[rows.states[row]] = value
            low, high = min(low, rise), max(high, rise)
        if (max(high, -low) if in_place else (high - low) / 2) <= enough:
            break


@kernel
def sweep_gains(table: TransitionTable, margin: float, values: Array, chosen: Array, run: Run) -> int:
    """Without a discount, change only the values and choices that gain over `margin`. Returns how many do."""
    n_gains = 0
    for s in range(run[0], run[1], run[2]):
        best = values[s] + margin
        choice = np.int64(-1)
        for pair in range(table.first_pair[s], table.first_pair[s + 1]):
            value = _backup(table, uint64(pair), 1.0, values)
            if value > best:
                best = value
                choice = np.int64(pair)
        if choice >= 0:
            values[s], chosen[s] = best, choice
            n_gains += 1
    return n_gains


@kernel
def fill_q(table: TransitionTable, discount: float, values: Array, q: Array, run: Run) -> None:
    for s in range(run[0], run[1], run[2]):
        for pair in range(table.first_pair[s], table.first_pair[s + 1]):
            q[pair] = _backup(table, pair, discount, values)
