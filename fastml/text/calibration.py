"""From margins to probabilities: softmax(sharpness · evidence(margins) + offsets), fitted on held-out rows."""

import math
from typing import NamedTuple

import numpy as np

from fastml.core.losses import Softmax, class_scores, softmax
from fastml.core.memory import Array

# Gaussian priors, as inverse variances. They matter only when there are few rows.
_SHARPNESS_PRIOR, _OFFSET_PRIOR = 0.01, 4.0
_MAX_STEPS, _MAX_HALVINGS = 50, 30


class Calibration(NamedTuple):
    sharpness: float
    offsets: Array

    def logits(self, margins: Array) -> Array:
        return self.sharpness * evidence(margins) + self.offsets


def evidence(margins: Array) -> Array:
    """A column for each class, on the scale of log-probabilities.

    A squared-hinge margin against the rest estimates 2p - 1, so this is a logarithm of margin + 1, one that turns
    linear near zero. A softmax of bare margins is too sure of clear texts and too unsure of the others.
    """
    return class_scores(margins) if margins.shape[1] == 1 else 0.5 * np.arcsinh(4 * margins + 4)


def cautious(n_classes: int) -> Calibration:
    """For too few rows to learn from. Even a training text stays well short of certainty."""
    return Calibration(1.5 + math.log(n_classes - 1), np.zeros(n_classes))


def calibrate(margins: Array, codes: Array, weights: Array) -> Calibration:
    """Minimise the weighted cross-entropy by Newton's method."""
    scores = evidence(margins)
    n_rows, n_classes = scores.shape
    targets = _smoothed_targets(codes, n_classes)
    prior = np.append(cautious(n_classes).sharpness, np.zeros(n_classes))
    stiffness = np.append(_SHARPNESS_PRIOR, np.full(n_classes, _OFFSET_PRIOR))
    # A few held-out rows may show no signal by chance, and that must not erase what the model has learnt.
    least_sharpness = min(1.0, 10 / math.sqrt(n_rows))

    def objective(point: Array) -> float:
        losses = Softmax().value(point[0] * scores + point[1:], targets)
        return float(np.sum(weights * losses) + 0.5 * np.sum(stiffness * (point - prior) ** 2))

    point, height = prior, objective(prior)
    for _ in range(_MAX_STEPS):
        gradient, hessian = _derivatives(scores, softmax(point[0] * scores + point[1:]), targets, weights)
        gradient, hessian = gradient + stiffness * (point - prior), hessian + np.diag(stiffness)
        step = -np.linalg.solve(hessian, gradient)
        if point[0] + step[0] < least_sharpness:
            step[0] = least_sharpness - point[0]
            step[1:] = -np.linalg.solve(hessian[1:, 1:], gradient[1:] + hessian[1:, 0] * step[0])
        if -gradient @ step < 1e-6 * height:
            break
        for _ in range(_MAX_HALVINGS):
            if (lower := objective(point + step)) < height:
                point, height = point + step, lower
                break
            step /= 2
    return Calibration(float(point[0]), point[1:])


def _smoothed_targets(codes: Array, n_classes: int) -> Array:
    """Platt's targets, which add two mistakes in all: a model that made none must still not claim certainty."""
    doubts = (2 / n_classes / (np.bincount(codes) + 2))[codes]
    targets = np.repeat(doubts[:, None] / (n_classes - 1), n_classes, axis=1)
    targets[np.arange(len(codes)), codes] = 1 - doubts
    return targets


def _derivatives(scores: Array, probabilities: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """The gradient and Hessian of the summed cross-entropy, by the sharpness and then the offsets."""
    slopes = weights[:, None] * (probabilities - targets)
    bent = weights[:, None] * Softmax().curvature(probabilities, scores)
    weighted = weights[:, None] * probabilities
    hessian = np.empty((scores.shape[1] + 1,) * 2)
    hessian[0] = hessian[:, 0] = np.append(np.sum(bent * scores), bent.sum(axis=0))
    hessian[1:, 1:] = np.diag(weighted.sum(axis=0)) - weighted.T @ probabilities
    return np.append(np.sum(slopes * scores), slopes.sum(axis=0)), hessian
