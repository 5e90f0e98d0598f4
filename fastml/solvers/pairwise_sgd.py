"""Averaged SGD on the differences of pairs of rows: the RankSVM objective (Joachims 2002), with any margin loss.

Columns are scaled so that their non-zero differences have the same RMS, and a pair's difference has a mean squared norm
of 1. When a later batch changes the scales, the scaled weights stay, so a column that proves larger than it seemed
cannot blow up the scores.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml.core.rows import Csr, Rows, squared_norms, with_data
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.solvers.output_targets import RegressionOutputs
from fastml.solvers.pair_sampling import RankedPairs, differences
from fastml.solvers.sgd import SGDConfig, expected_radius
from fastml.solvers.sgd_epoch import AdaGradSchedule, LazyWeights, UpdateRule

# At the start of an epoch, the running average counts as this fraction of the steps so far, so that early iterates
# fade. A heuristic: more gives less variance, and more bias.
_AVERAGE_CARRYOVER = 0.25
# Heuristics, which leave an ordinary long tail alone. An outlier is over 6 times the RMS of the column's other
# differences. Outliers are capped only if they inflate the mean square more than fourfold.
_OUTLIER_RMS, _MAX_INFLATION = 6, 4
_MAX_TRIMMING_PASSES, _MIN_KEPT_FRACTION = 5, 0.75  # Trimming ends once a pass keeps this fraction of the squares.


class PairwiseState(NamedTuple):
    """What one call of `partial_fit` leaves for the next."""

    n_steps: int
    sum_sq_gradients: float
    n_pairs: int
    moments: Array  # For each column, the count and the sum of squares of the non-zero differences in `n_pairs` pairs.
    iterates: Array  # For each scaled column, the latest weight and the average.


def initial_pairwise_state(n_columns: int) -> PairwiseState:
    return PairwiseState(0, 0.0, 0, np.zeros((n_columns, 2)), np.zeros((n_columns, 2)))


class PairwiseSGD:
    """SGD on one set of rows. The column scales are estimated from the pairs in `sample`."""

    def __init__(self, rows: Rows, sample: RankedPairs, config: SGDConfig, state: PairwiseState) -> None:
        self._rows, self._config, self.rate_scale = rows, config, 1.0
        moments, caps = _update_moments(rows, sample, state.moments)
        self._state = state._replace(moments=moments, n_pairs=state.n_pairs + len(sample.costs))
        self._factors = _factors(self._state)
        self._caps = None if caps is None else caps * np.where(self._factors > 0, self._factors, 1)
        self._radius = expected_radius(int(np.count_nonzero(self._factors)) or 1)
        self._model = LazyWeights(rows.n_columns, 1, np.dtype(np.float64), True, state.n_steps, state.sum_sq_gradients)
        self._model.weights[:, 0], self._model.mean_weights[:, 0] = state.iterates.T

    def epoch(self, pairs: RankedPairs) -> float:
        """Take a step for each pair, and return the mean progressive loss plus the final penalty."""
        model, before, l2 = self._model, self._model.progress, self._config.l2
        schedule = AdaGradSchedule(self.rate_scale, self._radius, l2)
        rule = UpdateRule(self._config.loss, schedule, None, l2, 0.0, 1 + (1 - _AVERAGE_CARRYOVER) * before.n_steps)
        for block, norms, costs in differences(self._rows, pairs, self._factors):
            if self._caps is not None:
                caps = self._caps[block.indices]
                block = with_data(block, np.clip(block.data, -caps, caps))
                norms = squared_norms(block, 1)
            outputs = RegressionOutputs(np.ones((block.n_rows, 1)), costs, 1)
            model.take_steps(block, norms, None, np.arange(block.n_rows), outputs, rule)
        model.flush(None, rule)
        return (model.progress.loss - before.loss) / len(pairs.costs) + 0.5 * l2 * model.progress.squared_norm

    def result(self) -> tuple[Array, PairwiseState]:
        """The weights of the original columns, and the state to resume from."""
        model, progress = self._model, self._model.progress
        state = self._state._replace(n_steps=progress.n_steps, sum_sq_gradients=progress.sum_sq_gradients)
        iterates = np.hstack([model.weights, model.mean_weights])
        return model.mean_weights * self._factors[:, None], state._replace(iterates=iterates)


def _factors(state: PairwiseState) -> Array:
    """Each column's scale factor, or 0 if no pair differs in it."""
    counts, squares = state.moments.T
    shares = counts * (state.n_pairs / max(counts.sum(), 1.0))
    return np.divide(np.sqrt(shares), np.sqrt(squares), out=np.zeros(len(counts)), where=squares > 0)


def _update_moments(rows: Rows, pairs: RankedPairs, earlier: Array) -> tuple[Array, Array | None]:
    """Returns the `earlier` moments with these pairs added, and each column's cap on a difference, or None.

    Moments have a row for each column: the number of its non-zero differences, and the sum of their squares.
    """
    full = _moments_within(rows, pairs, np.full(rows.n_columns, np.inf))
    if not full[:, 1].max() < math.inf:
        raise ValueError(f"Column {full[:, 1].argmax()} of X holds values too large to compute with. Scale it down.")
    moments = earlier + full[:, :2]
    # Outliers can hold half of the squares only if the fourth moment is this large. So one pass is usually enough.
    with np.errstate(over="ignore"):
        suspects = np.flatnonzero(full[:, 2] > _OUTLIER_RMS**2 / 2 * full[:, 1] * _mean_squares(moments))
    if not len(suspects):
        return moments, None
    caps, earlier = np.full(rows.n_columns, np.inf), earlier[suspects]
    trimmed = full = full[suspects, :2]
    for _ in range(_MAX_TRIMMING_PASSES):
        caps[suspects] = _OUTLIER_RMS * np.sqrt(_mean_squares(earlier + trimmed))
        before, trimmed = trimmed, _moments_within(rows, pairs, caps)[suspects, :2]
        if (trimmed[:, 1] >= _MIN_KEPT_FRACTION * before[:, 1]).all():
            break
    robust = _mean_squares(earlier + trimmed)
    # If most of a batch is far larger than the earlier ones, the scale was wrong, and those are no outliers.
    is_capped = (_mean_squares(full) > _MAX_INFLATION * robust) & (2 * trimmed[:, 0] > full[:, 0])
    caps[suspects] = np.where(is_capped, _OUTLIER_RMS * np.sqrt(robust), np.inf)
    moments[suspects[is_capped]] = (earlier + trimmed)[is_capped]
    return moments, caps if is_capped.any() else None


def _mean_squares(moments: Array) -> Array:
    return moments[:, 1] / np.maximum(moments[:, 0], 1)


def _moments_within(rows: Rows, pairs: RankedPairs, caps: Array) -> Array:
    moments = np.zeros((rows.n_columns, 3))
    for block, _, _ in differences(rows, pairs, np.ones(rows.n_columns)):
        add_column_moments(block, caps, moments)
    return moments


@kernel
def add_column_moments(block: Csr, caps: Array, moments: Array) -> None:
    """For each column, add up the entries within its cap: their number, their squares and their fourth powers."""
    for p in range(len(block.data)):
        j, square = block.indices[p], block.data[p] * block.data[p]
        if abs(block.data[p]) <= caps[j]:
            moments[j, 0] += 1.0
            moments[j, 1] += square
            moments[j, 2] += square * square
