"""Bellman backup kernels for value iteration and policy evaluation.

A value array has n_states + 1 entries: the last is the 0 that follows termination. A sweep visits the states in
`range(*block)`. It is a Gauss-Seidel sweep if `old` is `new`, and a Jacobi sweep otherwise.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.models.rl.transition_table import TransitionTable
from fastml.runtime.arrays import Array
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined, kernel

StateRange: TypeAlias = tuple[int, int, int]


class PolicyRows(NamedTuple):
    """The transitions of one policy, copied contiguously so that evaluation sweeps stay in the cache."""

    states: Array  # uint32
    mean_rewards: Array
    outcome_indptr: Array
    successors: Array
    probabilities: Array


@inlined
def _backup(table: TransitionTable | PolicyRows, pair: Any, discount: float, values: Array) -> float:
    """Q(s, a) = R(s, a) + γ Σ T(s, a, s') V(s')"""
    p, stop = table.outcome_indptr[pair], table.outcome_indptr[pair + ONE]
    total = 0.0
    if stop - p >= 16:
        for k in range(p, stop):
            total += table.probabilities[k] * values[table.successors[k]]
    else:
        while True:  # Most pairs have few outcomes. This form avoids the set-up of a vectorised loop.
            total += table.probabilities[p] * values[table.successors[p]]
            if p + ONE >= stop:
                break
            total += table.probabilities[p + ONE] * values[table.successors[p + ONE]]
            p += uint64(2)
            if p >= stop:
                break
    return table.mean_rewards[pair] + discount * total


@kernel
def optimality_sweep(
    table: TransitionTable, discount: float, old: Array, new: Array, policy: Array, deltas: Array, block: StateRange
) -> tuple[float, float, float]:
    """new(s) = max Q(s, a). policy(s) is the first pair that attains it, or -1, and deltas(s) = new(s) - old(s).

    Returns the smallest delta, the largest delta and the largest absolute value.
    """
    low, high, max_abs = np.inf, -np.inf, 0.0
    for state in range(block[0], block[1], block[2]):
        s = uint64(state)
        start, stop = table.pair_indptr[s], table.pair_indptr[s + ONE]
        best, choice = -np.inf if start < stop else 0.0, np.int64(-1)
        for pair in range(start, stop):
            value = _backup(table, pair, discount, old)
            choice += (np.int64(pair) - choice) * (value > best)  # A branch here could not be predicted.
            best = max(best, value)
        delta = best - old[s]
        new[s], policy[s], deltas[s] = best, choice, delta
        low, high, max_abs = min(low, delta), max(high, delta), max(max_abs, abs(best))
    return low, high, max_abs


@kernel
def gather_policy_rows(table: TransitionTable, policy: Array, deltas: Array, min_delta: float, rows: PolicyRows) -> int:
    """Copy the policy's pair for each state whose value changed by at least `min_delta`. Returns their number."""
    n_rows, end = uint64(0), uint64(0)
    for s in range(uint64(table.n_states)):
        if abs(deltas[s]) >= min_delta and policy[s] >= 0:
            pair = uint64(policy[s])
            p = table.outcome_indptr[pair]
            while True:
                rows.successors[end], rows.probabilities[end] = table.successors[p], table.probabilities[p]
                p, end = p + ONE, end + ONE
                if p >= table.outcome_indptr[pair + ONE]:
                    break
            rows.states[n_rows], rows.mean_rewards[n_rows] = s, table.mean_rewards[pair]
            n_rows += ONE
            rows.outcome_indptr[n_rows] = end
    return np.int64(n_rows)  # type: ignore[return-value]


@kernel
def evaluation_sweeps(
    rows: PolicyRows, n_rows: int, discount: float, values: Array, temp: Array, in_place: bool, tol: float, n_iter: int
) -> None:
    """Partial policy evaluation: V(s) = Q(s, π(s)), from `values` to `temp` and back, until within `tol`."""
    for _ in range(n_iter):
        for i in range(uint64(n_rows)):
            temp[rows.states[i]] = _backup(rows, i, discount, values)
        low, high = np.inf, -np.inf
        for k in range(uint64(n_rows)):
            row = uint64(n_rows) - ONE - k
            value = _backup(rows, row, discount, temp)
            delta = value - temp[rows.states[row]]
            values[rows.states[row]] = value
            low, high = min(low, delta), max(high, delta)
        if (max(high, -low) if in_place else (high - low) / 2) <= tol:
            break


@kernel
def improvement_sweep(table: TransitionTable, margin: float, values: Array, policy: Array, block: StateRange) -> int:
    """Undiscounted policy improvement, which accepts only gains above `margin`. Returns how many states improved."""
    n_improved = 0
    for s in range(block[0], block[1], block[2]):
        best, choice = values[s] + margin, np.int64(-1)
        for pair in range(table.pair_indptr[s], table.pair_indptr[s + 1]):
            value = _backup(table, uint64(pair), 1.0, values)
            if value > best:
                best, choice = value, np.int64(pair)
        if choice >= 0:
            values[s], policy[s] = best, choice
            n_improved += 1
    return n_improved


@kernel
def fill_q(table: TransitionTable, discount: float, values: Array, q: Array, block: StateRange) -> None:
    for s in range(block[0], block[1], block[2]):
        for pair in range(table.pair_indptr[s], table.pair_indptr[s + 1]):
            q[pair] = _backup(table, pair, discount, values)
