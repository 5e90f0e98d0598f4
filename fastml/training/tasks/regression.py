"""The task of predicting a number."""

from typing import NamedTuple

import numpy as np

from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.linear.outputs import Numbers
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples, Part
from fastml.training.target_stats import Counted
from fastml.training.tasks.base import Task, weighted_examples

MAX_TARGET = 1e100
_PRIOR_ROWS = 20  # The held-out rows correct the model only as far as they outnumber these.
_LEAST_SLOPE = 0.05  # They may show no signal by chance, and that must not erase what the model has learnt.


class RegressionScores(NamedTuple):
    """Errors on rows that the model had not seen, beside those of always predicting the mean."""

    examples: int
    rmse: float
    mae: float
    mean_rmse: float
    mean_mae: float


class RegressionHead(NamedTuple):
    origin: float
    unit: float

    def numbers(self, margins: Array) -> Array:
        return self.origin + self.unit * margins[:, 0].astype(np.float64)

    @classmethod
    def restore(cls, state: State) -> "RegressionHead":
        return cls(state.value("origin", float), state.value("unit", float))


class NumberSpec:
    def examples(self, part: Part) -> Examples:
        assert not isinstance(part.targets, Labels)
        if np.abs(part.targets).max(initial=0) > MAX_TARGET:
            raise ValueError(f"A target lies beyond ±{MAX_TARGET:g}. Scale the targets down.")
        return weighted_examples(part, part.targets, part.weights)

    def task(self, parts: Counted) -> Task:
        return RegressionTask(parts)


class RegressionTask(Task):
    """The output aims at the targets less their mean, in units of their standard deviation."""

    metrics = "rmse", "mae", "r2"
    is_regression = True
    calibrates_on_supplied = False  # A narrow range of targets there would flatten all predictions.

    def __init__(self, parts: Counted) -> None:
        super().__init__(parts)
        self._mean, self._spread = self._census.mean, self._census.variance**0.5 or 1.0

    def outputs(self, examples: Examples, costs: Array, group: slice) -> Numbers:
        return Numbers((examples.targets[:, None] - self._mean) / self._spread, costs, 1)

    def head(self, margins: Array, held: Examples, expected: CalibrationPrior) -> RegressionHead:
        aims = (held.targets - self._mean) / self._spread
        offset, slope = _correction(margins[:, 0], aims, held.weights) if held.n_rows else (0.0, 1.0)
        return RegressionHead(self._mean + self._spread * offset, self._spread * slope)

    def scores(self, head: RegressionHead, margins: Array, held: Examples) -> RegressionScores:
        return RegressionScores(held.n_rows, *_errors(head.numbers(margins), held), *_errors(self._mean, held))


def _correction(margins: Array, aims: Array, weights: Array) -> tuple[float, float]:
    """The line that best maps margins to aims, if it is clearly better than leaving them as they are."""
    residuals, centre = aims - margins, np.average(margins, weights=weights)
    centred, trust = margins - centre, len(margins) / (len(margins) + _PRIOR_ROWS)
    shift = trust * np.average(residuals, weights=weights)
    tilt = max(trust * np.sum(weights * centred * residuals) / (np.sum(weights * centred**2) + 1e-12), _LEAST_SLOPE - 1)
    before, after = (np.sum(weights * misses**2) for misses in (residuals, residuals - shift - tilt * centred))
    is_clear = before - after > 6 * after / len(margins)  # Chance alone gains a third of that.
    return (float(shift - tilt * centre), float(1 + tilt)) if is_clear else (0.0, 1.0)


def _errors(predicted: Array | float, held: Examples) -> tuple[float, float]:
    misses = np.abs(predicted - held.targets)
    return float(np.average(misses**2, weights=held.weights) ** 0.5), float(np.average(misses, weights=held.weights))
