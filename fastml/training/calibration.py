"""From margins to probabilities: softmax(curve(margins) + offsets), fitted on held-out rows.

The curve is a rising broken line that all classes share. A straight one, which is a mere temperature, is too sure of
clear texts and too unsure of the rest, most of all with rare classes or noisy labels.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml.core.losses import Softmax, class_scores, softmax
from fastml.core.memory import Array
from fastml.core.model_file import State

_FARTHEST = 100.0  # Margins beyond this add nothing more.
# Gaussian priors, as inverse variances. They matter only when there are few rows.
_SLOPE_PRIOR, _BEND_PRIOR, _OFFSET_PRIOR = 0.002, 0.2, 4.0
_MOST_OFFSETS = 500  # More classes have too few held-out rows each to fit one.
_MAX_STEPS, _MAX_HALVINGS = 50, 30


class Calibration(NamedTuple):
    knots: Array
    heights: Array  # The curve at each knot.
    offsets: Array

    def curve(self, margins: Array) -> Array:
        return np.interp(margins, self.knots, self.heights)

    def logits(self, margins: Array) -> Array:
        return class_scores(self.curve(margins)) + self.offsets

    @classmethod
    def restore(cls, state: State, n_classes: int) -> "Calibration":
        knots = state.array("knots", (None,), np.float64)
        if len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise ValueError("knots must rise")
        heights = state.array("heights", knots.shape, np.float64)
        return cls(knots, heights, state.array("offsets", (n_classes,), np.float64))


class CalibrationPrior(NamedTuple):
    """What is known of a learner's margins before any row has been held out."""

    bends: tuple[float, ...]  # Where the curve may bend.
    slope: float  # For too few rows to learn from. Even a training row must stay well short of certainty.
    is_trusted: bool = False  # The margins are meant as logits, and are changed only on clear evidence.

    def line(self, n_classes: int) -> Calibration:
        knots = np.array([-_FARTHEST, *self.bends, _FARTHEST])
        return Calibration(knots, self.slope * knots, np.zeros(n_classes))


def calibrate(margins: Array, targets: Array, weights: Array, expected: CalibrationPrior) -> Calibration:
    """Minimise the weighted cross-entropy by Newton's method, on a point that holds the slopes and then the offsets."""
    line, n_rows = expected.line(targets.shape[1]), weights.sum()
    # Rows are many and classes few, so NumPy's inner loops should run along the rows.
    terms = np.array([class_scores(_rise(margins, *ends)).T for ends in pairwise(line.knots)]).transpose(0, 2, 1)
    targets = np.asfortranarray(targets)
    n_slopes, _, n_classes = terms.shape
    n_offsets = n_classes if n_classes <= _MOST_OFFSETS else 0
    prior = np.repeat([expected.slope, 0], [n_slopes, n_offsets])
    stiffness = np.diag(np.repeat([_SLOPE_PRIOR, _OFFSET_PRIOR], [n_slopes, n_offsets]))
    bends = np.diff(np.eye(n_slopes), axis=0)
    stiffness[:n_slopes, :n_slopes] += _BEND_PRIOR * bends.T @ bends
    # A few held-out rows may show no signal by chance, and that must not erase what the model has learnt.
    floors = np.where(prior > 0, prior * min(0.5, 50 / n_rows), -np.inf)

    def offsets(point: Array) -> Array:
        return point[n_slopes:] if n_offsets else line.offsets

    def logits(point: Array) -> Array:
        return np.einsum("g,gik->ik", point[:n_slopes], terms) + offsets(point)

    def objective(point: Array) -> float:
        losses = weights * Softmax().value(logits(point), targets)
        return float(losses.sum() + 0.5 * (point - prior) @ stiffness @ (point - prior))

    point, height = prior, objective(prior)
    for _ in range(_MAX_STEPS):
        gradient, hessian = _derivatives(terms, softmax(logits(point)), targets, weights, n_offsets)
        gradient += stiffness @ (point - prior)
        step = _newton_step(gradient, hessian + stiffness, is_at_floor=point <= floors + 1e-9)
        if -gradient @ step < 1e-6 * height:
            break
        step *= np.min((floors - point)[step < 0] / step[step < 0], initial=1)
        for _ in range(_MAX_HALVINGS):
            if (lower := objective(point + step)) < height:
                point, height = np.maximum(point + step, floors), lower
                break
            step /= 2
    if expected.is_trusted and objective(prior) - height < len(point):  # Chance alone gains half of that.
        return line
    heights = point[:n_slopes] @ np.array([_rise(line.knots, *ends) for ends in pairwise(line.knots)])
    return Calibration(line.knots, heights, offsets(point))


def _rise(margins: Array, low: float, high: float) -> Array:
    """How much of the way from 0 to each margin lies between two neighbouring knots."""
    return np.clip(margins, low, high) - np.clip(0, low, high)


def _derivatives(
    terms: Array, probabilities: Array, targets: Array, weights: Array, n_offsets: int
) -> tuple[Array, Array]:
    """The gradient and Hessian of the summed cross-entropy."""

    def pull_back(by_logit: Array) -> Array:
        weighted = weights[:, None] * by_logit
        return np.append(np.einsum("gik,ik->g", terms, weighted), weighted[:, :n_offsets].sum(axis=0))

    by_slope = np.array([pull_back(Softmax().curvature(probabilities, term)) for term in terms])
    masses = weights[:, None] * probabilities[:, :n_offsets]
    by_offset = np.diag(masses.sum(axis=0)) - masses.T @ probabilities[:, :n_offsets]
    return pull_back(probabilities - targets), np.block([[by_slope], [by_slope[:, len(terms) :].T, by_offset]])


def _newton_step(gradient: Array, hessian: Array, is_at_floor: Array) -> Array:
    """The step in all variables but those that would sink below their floor."""
    is_free = ~(is_at_floor & (gradient > 0))
    while True:
        step = np.zeros_like(gradient)
        step[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        if not (is_sinking := is_at_floor & (step < 0)).any():
            return step
        is_free &= ~is_sinking
