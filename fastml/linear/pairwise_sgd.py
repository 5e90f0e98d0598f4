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
from fastml.linear.pair_scaling import update_pair_stats
from fastml.linear.sgd_epoch import AdaGradSchedule, LazyWeights, UpdateRule
from fastml.linear.sgd_solver import SGDConfig, expected_radius

# At the start of an epoch, the average so far counts for this share of the steps so far, so that early ones fade.
_AVERAGE_CARRYOVER = 0.25


class PairwiseState(NamedTuple):
    """What one run leaves for the next."""

    n_steps: int
    sum_sq_gradients: float
    n_pairs: int
    moments: (
        Array  # For each column, the number of non-zero differences in the measured pairs, and their summed squares.
    )
    iterates: Array  # For each column, the latest weight and the average, in the run's units.


def initial_pairwise_state(n_columns: int) -> PairwiseState:
    return PairwiseState(0, 0.0, 0, np.zeros((n_columns, 2)), np.zeros((n_columns, 2)))


class PairwiseSGD:
    """Descent on one set of rows, whose columns are measured on the pairs in `sample`."""

    def __init__(self, rows: Rows, sample: RankedPairs, config: SGDConfig, state: PairwiseState) -> None:
        self._rows, self._config, self.rate_scale = rows, config, 1.0
        moments, caps = update_pair_stats(rows, sample, state.moments)
        self._state = state._replace(moments=moments, n_pairs=state.n_pairs + len(sample.costs))
        self._factors = _factors(self._state)
        self._caps = None if caps is None else caps * np.where(self._factors > 0, self._factors, 1)
        self._radius = expected_radius(int(np.count_nonzero(self._factors)) or 1)
        self._weights = LazyWeights(
            rows.n_columns, 1, np.dtype(np.float64), True, state.n_steps, state.sum_sq_gradients
        )
        self._weights.weights[:, 0], self._weights.mean_weights[:, 0] = state.iterates.T

    def epoch(self, pairs: RankedPairs) -> float:
        """Take a step for each pair, and return the mean loss on the way plus the penalty at the end."""
        model, before, l2 = self._weights, self._weights.progress, self._config.l2
        schedule = AdaGradSchedule(self.rate_scale, self._radius, l2)
        rule = UpdateRule(self._config.loss, schedule, None, l2, 0.0, 1 + (1 - _AVERAGE_CARRYOVER) * before.n_steps)
        for block, norms, costs in differences(self._rows, pairs, self._factors):
            if self._caps is not None:
                caps = self._caps[block.indices]
                block = with_data(block, np.clip(block.data, -caps, caps))
                norms = squared_norms(block, 1)
            outputs = Numbers(np.ones((block.n_rows, 1)), costs, 1)
            model.take_steps(block, norms, None, np.arange(block.n_rows), outputs, rule)
        model.flush(None, rule)
        return (model.progress.loss - before.loss) / len(pairs.costs) + 0.5 * l2 * model.progress.squared_norm

    def result(self) -> tuple[Array, PairwiseState]:
        """The weights of the original columns, and what it takes to go on."""
        model = self._weights
        return model.mean_weights * self._factors[:, None], self._state._replace(
            n_steps=model.progress.n_steps,
            sum_sq_gradients=model.progress.sum_sq_gradients,
            iterates=np.hstack([model.weights, model.mean_weights]),
        )


def _factors(state: PairwiseState) -> Array:
    """What turns each column into the run's units. It is 0 for a column in which no pair differs."""
    counts, squares = state.moments.T
    shares = counts * (state.n_pairs / max(counts.sum(), 1.0))
    return np.divide(np.sqrt(shares), np.sqrt(squares), out=np.zeros(len(counts)), where=squares > 0)
