"""A run of averaged stochastic gradient descent on the differences of pairs of rows.

It works in units of its own, in which each column's non-zero differences have the same root mean square, and a pair's
difference has a mean squared length of 1. When a later batch changes the units, the weights keep their values in them,
so a column that proves larger than it seemed cannot blow up the scores.
"""

from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.core.rows import Rows, squared_norms, with_data
from fastml.linear.outputs import Numbers
from fastml.linear.pair_sampling import RankedPairs, differences
from fastml.linear.pair_scaling import measure
from fastml.linear.sgd_epoch import Learner, SelfTuningSchedule, StepRule
from fastml.linear.sgd_solver import Plan, unit_reach

# At the start of an epoch, the average so far counts for this share of the steps so far, so that early ones fade.
_REMEMBERED = 0.25


class PairMemory(NamedTuple):
    """What one run leaves for the next."""

    n_steps: int
    gradient_energy: float
    n_measured: int
    sizes: Array  # For each column, the number of non-zero differences in the measured pairs, and their summed squares.
    iterates: Array  # For each column, the latest weight and the average, in the run's units.


def fresh_pair_memory(n_columns: int) -> PairMemory:
    return PairMemory(0, 0.0, 0, np.zeros((n_columns, 2)), np.zeros((n_columns, 2)))


class PairRun:
    """Descent on one set of rows, whose columns are measured on the pairs in `sample`."""

    def __init__(self, rows: Rows, sample: RankedPairs, plan: Plan, memory: PairMemory) -> None:
        self._rows, self._plan, self.pace = rows, plan, 1.0
        sizes, caps = measure(rows, sample, memory.sizes)
        self._memory = memory._replace(sizes=sizes, n_measured=memory.n_measured + len(sample.costs))
        self._factors = _factors(self._memory)
        self._caps = None if caps is None else caps * np.where(self._factors > 0, self._factors, 1)
        self._reach = unit_reach(int(np.count_nonzero(self._factors)) or 1)
        self._learner = Learner(rows.n_columns, 1, np.dtype(np.float64), True, memory.n_steps, memory.gradient_energy)
        self._learner.weights[:, 0], self._learner.mean_weights[:, 0] = memory.iterates.T

    def epoch(self, pairs: RankedPairs) -> float:
        """Take a step for each pair, and return the mean loss on the way plus the penalty at the end."""
        learner, before, l2 = self._learner, self._learner.progress, self._plan.l2
        schedule = SelfTuningSchedule(self.pace, self._reach, l2)
        rule = StepRule(self._plan.loss, schedule, None, l2, 0.0, 1 + (1 - _REMEMBERED) * before.n_steps)
        for block, norms, costs in differences(self._rows, pairs, self._factors):
            if self._caps is not None:
                caps = self._caps[block.indices]
                block = with_data(block, np.clip(block.data, -caps, caps))
                norms = squared_norms(block, 1)
            outputs = Numbers(np.ones((block.n_rows, 1)), costs, 1)
            learner.sweep(block, norms, None, np.arange(block.n_rows), outputs, rule)
        learner.settle(None, rule)
        return (learner.progress.loss - before.loss) / len(pairs.costs) + 0.5 * l2 * learner.progress.squares

    def result(self) -> tuple[Array, PairMemory]:
        """The weights of the original columns, and what it takes to go on."""
        learner = self._learner
        return learner.mean_weights * self._factors[:, None], self._memory._replace(
            n_steps=learner.progress.n_steps,
            gradient_energy=learner.progress.gradient_energy,
            iterates=np.hstack([learner.weights, learner.mean_weights]),
        )


def _factors(memory: PairMemory) -> Array:
    """What turns each column into the run's units. It is 0 for a column in which no pair differs."""
    counts, squares = memory.sizes.T
    shares = counts * (memory.n_measured / max(counts.sum(), 1.0))
    return np.divide(np.sqrt(shares), np.sqrt(squares), out=np.zeros(len(counts)), where=squares > 0)
