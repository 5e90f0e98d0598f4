"""Which sweeps to make, and how far from the answer they leave the values."""

import math
from typing import NamedTuple

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array
from fastml.core.threads import checkpoint, cut
from fastml.rl.bellman import PolicyRows, StateRange, evaluation_sweeps, fill_q, gather_policy_rows, optimality_sweep
from fastml.rl.transition_table import TransitionTable

BACKUP_ROUNDING = 4 * 2.0**-52  # Of one backup, as a share of the largest value.
_OUTCOMES_PER_CALL = 2**25
_GAUSS_SEIDEL_ROUNDS = 6  # Between two looks at whether plain sweeps would be quicker.
_INITIAL_RATE, _RATE_SLACK = 0.5, 4.0
# Following ends at this share of the full sweep's move, and leaves out states that moved by under the second share.
_EVALUATION_TOL, _SKIP_THRESHOLD = 0.05, 5e-6
# The most that it may cost in full sweeps: less in place, where the choices change as news spreads.
_GAUSS_SEIDEL_BUDGET, _JACOBI_BUDGET, _MAX_EVALUATION_ITER = 1, 5, 100


class SweepResult(NamedTuple):
    error_bound: float
    converged: bool


class Sweeper:
    """Sweeps over one table, in calls short enough for Ctrl-C. `policy` holds the best pairs of the last full sweep."""

    def __init__(self, table: TransitionTable, discount: float) -> None:
        self.table, self.discount, self.n_sweeps = table, discount, 0
        self.policy, self._deltas = np.empty(table.n_states, np.int64), np.empty(table.n_states)
        self._blocks = [range(table.n_states)]
        if len(table.successors) > _OUTCOMES_PER_CALL:
            self._blocks = cut(table.outcome_indptr[table.pair_indptr], _OUTCOMES_PER_CALL)

    def next_ranges(self) -> list[StateRange]:
        """The runs of one more sweep. Directions alternate, so that news travels fast both ways."""
        checkpoint()
        self.n_sweeps += 1
        runs = self._blocks if self.n_sweeps % 2 else [block[::-1] for block in reversed(self._blocks)]
        return [(run.start, run.stop, run.step) for run in runs]

    def sweep(self, old: Array, new: Array) -> tuple[float, float, float]:
        parts = [
            optimality_sweep(self.table, self.discount, old, new, self.policy, self._deltas, r)
            for r in self.next_ranges()
        ]
        lows, highs, magnitudes = zip(*parts, strict=True)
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
        """Improve `values` until they are within `tol` of the answer, or as near as rounding allows.

        A round is a full sweep, which alone gives the bound, and then cheap ones that follow its choices (modified
        policy iteration). Where there are choices, `values` must start so low that a sweep lowers none.

        A sweep in place (Gauss-Seidel) that moves no value by more than d leaves an error of at most d γ / (1 - γ).
        If no episode ends, most of the error is often common to all states, and plain sweeps can skip that part.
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
        """Sweep from one array to another, for as long as that narrows the bounds by about `rate` a round.

        If a sweep raises each value by between low and high, each has between low and high times γ / (1 - γ)
        still to rise (MacQueen's bounds).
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
            # As in an inexact Newton method: the faster the rounds converge, the more their choices deserve following.
            self._evaluate_policy(
                values,
                new,
                half_span,
                min(2 * _EVALUATION_TOL, (half_span / (last_half_span or half_span)) ** 1.5),
                tol,
            )
            last_half_span = half_span

    def _evaluate_policy(self, values: Array, scratch: Array, residual: float, relative_tol: float, tol: float) -> None:
        """Sweep over the chosen pairs, until they move the values by a `relative_tol` of what the full sweep did."""
        target = max(relative_tol * residual, tol * (1 - self.discount) / 2)
        rows, in_place = self._rows, scratch is values
        n_rows = gather_policy_rows(
            self.table, self.policy, self._deltas, _SKIP_THRESHOLD * residual if in_place else 0.0, rows
        )
        work = len(self.table.successors) * (_GAUSS_SEIDEL_BUDGET if in_place else _JACOBI_BUDGET)
        max_iter = min(
            _MAX_EVALUATION_ITER, min(work, 4 * _OUTCOMES_PER_CALL) // max(1, 2 * int(rows.outcome_indptr[n_rows]))
        )
        evaluation_sweeps(rows, n_rows, self.discount, values, scratch, in_place, target, max_iter)

    @lazy
    def _rows(self) -> PolicyRows:
        n_states, n_outcomes = self.table.n_states, len(self.table.successors)  # Pages that go unused cost nothing.
        by_state = np.empty(n_states, np.uint32), np.empty(n_states), np.zeros(n_states + 1, np.uint64)
        return PolicyRows(*by_state, np.empty(n_outcomes, np.uint32), np.empty(n_outcomes))

    def _check_convergence(self, residual: float, max_abs: float, tol: float) -> SweepResult:
        noise = BACKUP_ROUNDING * max_abs
        bound = (self.discount * residual + noise) / (1 - self.discount) if self.discount < 1 else math.inf
        # Rounding can keep values circling, so what counts as standing still grows slowly with time.
        return SweepResult(bound, bound <= tol or residual <= noise * (1 + self.n_sweeps / 1000) / 4)
