"""Which sweeps to make, and how far from the answer they leave the values."""

import math
from typing import NamedTuple

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array
from fastml.core.threads import checkpoint, cut
from fastml.rl.bellman import ChosenRows, Run, copy_chosen, fill_q, sweep_best, sweep_chosen
from fastml.rl.transition_table import TransitionTable

ROUNDING = 4 * 2.0**-52  # Of one backup, as a share of the largest value.
_OUTCOMES_PER_CALL = 2**25
_ROUNDS_IN_PLACE = 6  # Between two looks at whether plain sweeps would be quicker.
_QUICK_RATE, _FORGIVEN = 0.5, 4.0
# Following ends at this share of the full sweep's move, and leaves out states that moved by under the second share.
_FOLLOWED_SHARE, _IDLE_SHARE = 0.05, 5e-6
# The most that it may cost in full sweeps: less in place, where the choices change as news spreads.
_FOLLOWING_IN_PLACE, _FOLLOWING_PLAINLY, _MOST_FOLLOWS = 1, 5, 100


class SweepOutcome(NamedTuple):
    error_bound: float
    is_finished: bool


class Sweeper:
    """Sweeps over one table, in calls short enough for Ctrl-C. `chosen` holds the best pairs of the last full sweep."""

    def __init__(self, table: TransitionTable, discount: float) -> None:
        self.table, self.discount, self.n_sweeps = table, discount, 0
        self.chosen, self._rises = np.empty(table.n_states, np.int64), np.empty(table.n_states)
        self._blocks = [range(table.n_states)]
        if len(table.targets) > _OUTCOMES_PER_CALL:
            self._blocks = cut(table.first_outcome[table.first_pair], _OUTCOMES_PER_CALL)

    def next_runs(self) -> list[Run]:
        """The runs of one more sweep. Directions alternate, so that news travels fast both ways."""
        checkpoint()
        self.n_sweeps += 1
        runs = self._blocks if self.n_sweeps % 2 else [block[::-1] for block in reversed(self._blocks)]
        return [(run.start, run.stop, run.step) for run in runs]

    def sweep(self, old: Array, new: Array) -> tuple[float, float, float]:
        parts = [sweep_best(self.table, self.discount, old, new, self.chosen, self._rises, r) for r in self.next_runs()]
        lows, highs, sizes = zip(*parts, strict=True)
        return min(lows), max(highs), max(sizes)

    def greedy(self, values: Array) -> tuple[Array, Array]:
        """Each state's best Q under `values`, and the pair that has it."""
        best = np.empty(self.table.n_states)
        self.sweep(values, best)
        return best, self.chosen.copy()

    def pair_q(self, values: Array) -> Array:
        q = np.empty(len(self.table.pairs))
        for block in self._blocks:
            fill_q(self.table, self.discount, values, q, (block.start, block.stop, 1))
        return q

    def converge(self, values: Array, tol: float, most_sweeps: float = math.inf) -> SweepOutcome:
        """Improve `values` until they are within `tol` of the answer, or as near as rounding allows.

        A round is a full sweep, which alone gives the bound, and then cheap ones that follow its choices (modified
        policy iteration). Where there are choices, `values` must start so low that a sweep lowers none.

        A sweep in place (Gauss-Seidel) that moves no value by more than d leaves an error of at most d γ / (1 - γ).
        If no episode ends, most of the error is often common to all states, and plain sweeps can skip that part.
        """
        may_skip = self.discount < 1 and self.table.targets.max() < self.table.n_states
        rate, last_sweep = _QUICK_RATE, self.n_sweeps + most_sweeps
        while True:
            if may_skip and (outcome := self._converge_plainly(values, tol, rate, last_sweep)).is_finished:
                return outcome
            moves = []
            for _ in range(_ROUNDS_IN_PLACE):
                low, high, size = self.sweep(values, values)
                moves.append(max(high, -low))
                if (outcome := self._judge(moves[-1], size, tol)).is_finished:
                    return outcome
                self._follow(values, values, moves[-1], _FOLLOWED_SHARE, tol)
            if self.n_sweeps >= last_sweep:
                return outcome
            rate = min(self.discount, math.sqrt(moves[-1] / moves[-3]))

    def _converge_plainly(self, values: Array, tol: float, rate: float, last_sweep: float) -> SweepOutcome:
        """Sweep from one array to another, for as long as that narrows the bounds by about `rate` a round.

        If a sweep raises each value by between low and high, each has between low and high times γ / (1 - γ)
        still to rise (MacQueen's bounds).
        """
        new, horizon = np.zeros_like(values), self.discount / (1 - self.discount)
        allowed, last_gap = math.inf, 0.0
        while True:
            low, high, size = self.sweep(values, new)
            gap, middle = (high - low) / 2, (high + low) / 2
            outcome = self._judge(gap, size + abs(middle * horizon), tol)
            np.add(new[:-1], (middle if outcome.is_finished else low) * horizon, out=values[:-1])
            if outcome.is_finished or gap > allowed or self.n_sweeps >= last_sweep:
                return outcome
            allowed = rate * min(allowed, _FORGIVEN * gap)
            # As in an inexact Newton method: the faster the rounds converge, the more their choices deserve following.
            self._follow(values, new, gap, min(2 * _FOLLOWED_SHARE, (gap / (last_gap or gap)) ** 1.5), tol)
            last_gap = gap

    def _follow(self, values: Array, spare: Array, move: float, share: float, tol: float) -> None:
        """Sweep over the chosen pairs, until they move the values by a `share` of what the full sweep did."""
        enough = max(share * move, tol * (1 - self.discount) / 2)
        rows, in_place = self._rows, spare is values
        n_rows = copy_chosen(self.table, self.chosen, self._rises, _IDLE_SHARE * move if in_place else 0.0, rows)
        work = len(self.table.targets) * (_FOLLOWING_IN_PLACE if in_place else _FOLLOWING_PLAINLY)
        most = min(_MOST_FOLLOWS, min(work, 4 * _OUTCOMES_PER_CALL) // max(1, 2 * int(rows.first_outcome[n_rows])))
        sweep_chosen(rows, n_rows, self.discount, values, spare, in_place, enough, most)

    @lazy
    def _rows(self) -> ChosenRows:
        n_states, n_outcomes = self.table.n_states, len(self.table.targets)  # Pages that go unused cost nothing.
        by_state = np.empty(n_states, np.uint32), np.empty(n_states), np.zeros(n_states + 1, np.uint64)
        return ChosenRows(*by_state, np.empty(n_outcomes, np.uint32), np.empty(n_outcomes))

    def _judge(self, move: float, size: float, tol: float) -> SweepOutcome:
        noise = ROUNDING * size
        bound = (self.discount * move + noise) / (1 - self.discount) if self.discount < 1 else math.inf
        # Rounding can keep values circling, so what counts as standing still grows slowly with time.
        return SweepOutcome(bound, bound <= tol or move <= noise * (1 + self.n_sweeps / 1000) / 4)
