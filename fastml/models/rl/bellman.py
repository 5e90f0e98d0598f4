"""Bellman sweeps, and modified policy iteration (Puterman and Shin 1978) with bounds on its error.

A value array has n_states + 1 entries: the last is the 0 that follows termination. A sweep visits the states in
`range(*block)`. It is a Gauss-Seidel sweep if `old` is `new`, and a Jacobi sweep otherwise.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.lazy import lazy
from fastml.models.rl.transition_table import TransitionTable
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.threads import check_cancelled, split_by_cost

BACKUP_ROUNDING = 4 * 2.0**-52  # The error of one backup, relative to the largest value.
_OUTCOMES_PER_CALL = 2**25  # Keeps kernel calls short enough for Ctrl-C.
# The rest are heuristics for speed. The error bound holds whatever they are.
_GAUSS_SEIDEL_ROUNDS = 6  # Between attempts at Jacobi sweeps.
_INITIAL_RATE, _RATE_SLACK = 0.5, 4.0  # The contraction that Jacobi rounds must match, and the factor they may lag by.
_EVALUATION_TOL, _SKIP_THRESHOLD = 0.05, 5e-6  # Relative to the residual: when evaluation ends, and skips a state.
# The cost allowed for evaluation, in full sweeps. Gauss-Seidel gets less, since its policy changes sooner.
_GAUSS_SEIDEL_BUDGET, _JACOBI_BUDGET, _MAX_EVALUATION_ITER = 1, 5, 100

StateRange: TypeAlias = tuple[int, int, int]


class PolicyRows(NamedTuple):
    """The transitions of one policy, copied contiguously so that evaluation sweeps stay in the cache."""

    states: Array  # uint32
    mean_rewards: Array
    outcome_indptr: Array
    successors: Array
    probabilities: Array


class SweepResult(NamedTuple):
    error_bound: float
    converged: bool


class Sweeper:
    """Runs Bellman sweeps over one table. `policy` holds each state's greedy pair from the last full sweep."""

    def __init__(self, table: TransitionTable, discount: float) -> None:
        self.table, self.discount, self.n_sweeps = table, discount, 0
        self.policy, self._deltas = np.empty(table.n_states, np.int64), np.empty(table.n_states)
        self._blocks = [range(table.n_states)]
        if len(table.successors) > _OUTCOMES_PER_CALL:
            self._blocks = split_by_cost(table.outcome_indptr[table.pair_indptr], _OUTCOMES_PER_CALL)

    def next_ranges(self) -> list[StateRange]:
        """The state ranges of the next sweep. Directions alternate, so that values propagate quickly both ways."""
        check_cancelled()
        self.n_sweeps += 1
        blocks = self._blocks if self.n_sweeps % 2 else [block[::-1] for block in reversed(self._blocks)]
        return [(block.start, block.stop, block.step) for block in blocks]

    def sweep(self, old: Array, new: Array) -> tuple[float, float, float]:
        arguments = self.table, self.discount, old, new, self.policy, self._deltas
        lows, highs, magnitudes = zip(*[optimality_sweep(*arguments, r) for r in self.next_ranges()], strict=True)
        return min(lows), max(highs), max(magnitudes)

    def greedy(self, values: Array) -> tuple[Array, Array]:
        """Each state's best Q under `values`, and the pair that has it."""
        best = np.empty(self.table.n_states)
        self.sweep(values, best)
        return best, self.policy.copy()

    def pair_q(self, values: Array) -> Array:
        q = np.empty(len(self.table.pairs))
        for block in self._blocks:
            fill_q(self.table, self.discount, values, q, (block.start, block.stop, 1))
        return q

    def converge(self, values: Array, tol: float, max_sweeps: float = math.inf) -> SweepResult:
        """Improve `values` in place until they are within `tol` of optimal, or as near as rounding allows.

        A round is one full sweep, which gives the error bound, and a partial evaluation of its greedy policy. With
        more than one action, `values` must start low enough that a sweep lowers none.

        A Gauss-Seidel sweep with residual d leaves an error of at most d γ / (1 - γ). In a continuing task most of the
        error is often a constant shared by all states, which Jacobi sweeps can extrapolate away.
        """
        is_continuing = self.discount < 1 and self.table.successors.max() < self.table.n_states
        rate, last_sweep = _INITIAL_RATE, self.n_sweeps + max_sweeps
        while True:
            if is_continuing and (result := self._converge_jacobi(values, tol, rate, last_sweep)).converged:
                return result
            residuals = []
            for _ in range(_GAUSS_SEIDEL_ROUNDS):
                low, high, max_abs = self.sweep(values, values)
                residuals.append(max(high, -low))
                if (result := self._check_convergence(residuals[-1], max_abs, tol)).converged:
                    return result
                self._evaluate_policy(values, values, residuals[-1], _EVALUATION_TOL, tol)
            if self.n_sweeps >= last_sweep:
                return result
            rate = min(self.discount, math.sqrt(residuals[-1] / residuals[-3]))

    def _converge_jacobi(self, values: Array, tol: float, rate: float, last_sweep: float) -> SweepResult:
        """Jacobi rounds, for as long as each contracts the bounds by about `rate`.

        If a sweep changes each value by between low and high, the remaining change lies between low and high times
        γ / (1 - γ) (MacQueen 1966).
        """
        new, horizon = np.zeros_like(values), self.discount / (1 - self.discount)
        allowed, last_half_span = math.inf, 0.0
        while True:
            low, high, max_abs = self.sweep(values, new)
            half_span, middle = (high - low) / 2, (high + low) / 2
            result = self._check_convergence(half_span, max_abs + abs(middle * horizon), tol)
            np.add(new[:-1], (middle if result.converged else low) * horizon, out=values[:-1])
            if result.converged or half_span > allowed or self.n_sweeps >= last_sweep:
                return result
            allowed = rate * min(allowed, _RATE_SLACK * half_span)
            # As in an inexact Newton method: the faster the rounds converge, the more exactly to evaluate the policy.
            relative_tol = min(2 * _EVALUATION_TOL, (half_span / (last_half_span or half_span)) ** 1.5)
            self._evaluate_policy(values, new, half_span, relative_tol, tol)
            last_half_span = half_span

    def _evaluate_policy(self, values: Array, scratch: Array, residual: float, relative_tol: float, tol: float) -> None:
        """Evaluate the greedy policy until the changes fall to `relative_tol` times the full sweep's residual."""
        target = max(relative_tol * residual, tol * (1 - self.discount) / 2)
        rows, in_place = self._rows, scratch is values
        min_delta = _SKIP_THRESHOLD * residual if in_place else 0.0
        n_rows = gather_policy_rows(self.table, self.policy, self._deltas, min_delta, rows)
        work = len(self.table.successors) * (_GAUSS_SEIDEL_BUDGET if in_place else _JACOBI_BUDGET)
        n_iter = min(work, 4 * _OUTCOMES_PER_CALL) // max(1, 2 * int(rows.outcome_indptr[n_rows]))
        n_iter = min(n_iter, _MAX_EVALUATION_ITER)
        evaluation_sweeps(rows, n_rows, self.discount, values, scratch, in_place, target, n_iter)

    @lazy
    def _rows(self) -> PolicyRows:
        n_states, n_outcomes = self.table.n_states, len(self.table.successors)  # Pages that go unused cost nothing.
        by_state = np.empty(n_states, np.uint32), np.empty(n_states), np.zeros(n_states + 1, np.uint64)
        return PolicyRows(*by_state, np.empty(n_outcomes, np.uint32), np.empty(n_outcomes))

    def _check_convergence(self, residual: float, max_abs: float, tol: float) -> SweepResult:
        noise = BACKUP_ROUNDING * max_abs
        bound = (self.discount * residual + noise) / (1 - self.discount) if self.discount < 1 else math.inf
        # Rounding can make values cycle, so the threshold for stagnation grows slowly with the number of sweeps.
        return SweepResult(bound, bound <= tol or residual <= noise * (1 + self.n_sweeps / 1000) / 4)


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
