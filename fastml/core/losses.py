"""Loss functions, with their first (`slope`) and second (`curvature`) derivatives with respect to the score.

Classification losses take targets of -1 and +1. Kernels call `slope(loss, score, target)` and so on, which
specialises them for each loss: a new loss needs a class here and no new loop. Fields must be floats.

Losses for dual coordinate descent (Hsieh et al., 2008; Shalev-Shwartz and Zhang, 2013) have two more methods. For a row
with cost c and dual variable β, `dual_step` returns a β that raises the dual objective, and `dual_gap` the row's term
of the duality gap, c·loss(score) + c·loss*(-β/c) + β·score, where loss* is the convex conjugate.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml.runtime.arrays import Array
from fastml.runtime.jit import generic, inlined

value, slope, curvature = generic("value"), generic("slope"), generic("curvature")
dual_step, dual_gap = generic("dual_step"), generic("dual_gap")

_MIN_ROW_MAJOR_CLASSES = 8  # NumPy sums fewer numbers in one order in either layout, so results are identical.
_BINARY_SPLIT = np.array([-0.5, 0.5], np.float32)
_TINY = 1e-100  # A lower bound on divisors.


class SquaredError(NamedTuple):
    """r² / 2, for the residual r = score - target."""

    def value(self, score: float, target: float) -> float:
        return 0.5 * (score - target) * (score - target)

    def slope(self, score: float, target: float) -> float:
        return score - target

    def curvature(self, score: float, target: float) -> float:
        return 1.0

    def dual_step(self, score: float, target: float, cost: float, dual: float, squared_norm: float) -> float:
        return cost * (target - score + squared_norm * dual) / (1.0 + cost * squared_norm)

    def dual_gap(self, score: float, target: float, cost: float, dual: float) -> float:
        return (cost * (score - target) + dual) ** 2 / max(2.0 * cost, _TINY)


class EpsilonInsensitive(NamedTuple):
    """max(0, |r| - epsilon). With epsilon = 0 it is the absolute error."""

    epsilon: float

    def value(self, score: float, target: float) -> float:
        return max(0.0, abs(score - target) - self.epsilon)

    def slope(self, score: float, target: float) -> float:
        return math.copysign(1.0, score - target) if abs(score - target) > self.epsilon else 0.0

    def curvature(self, score: float, target: float) -> float:
        return 0.0


class Huber(NamedTuple):
    """r² / 2 up to |r| = epsilon, and linear from there."""

    epsilon: float

    def value(self, score: float, target: float) -> float:
        size = abs(score - target)
        quadratic = min(size, self.epsilon)
        return quadratic * (size - 0.5 * quadratic)

    def slope(self, score: float, target: float) -> float:
        return min(max(score - target, -self.epsilon), self.epsilon)

    def curvature(self, score: float, target: float) -> float:
        return 1.0 if abs(score - target) <= self.epsilon else 0.0


class Perceptron(NamedTuple):
    """max(0, -m), for the margin m = target * score."""

    def value(self, score: float, target: float) -> float:
        return max(0.0, -target * score)

    def slope(self, score: float, target: float) -> float:
        return -target if target * score <= 0.0 else 0.0  # m = 0 is a mistake, or weights would never leave zero.

    def curvature(self, score: float, target: float) -> float:
        return 0.0


class Hinge(NamedTuple):
    """max(0, 1 - m)"""

    def value(self, score: float, target: float) -> float:
        return max(0.0, 1.0 - target * score)

    def slope(self, score: float, target: float) -> float:
        return -target if target * score < 1.0 else 0.0

    def curvature(self, score: float, target: float) -> float:
        return 0.0

    def dual_step(self, score: float, target: float, cost: float, dual: float, squared_norm: float) -> float:
        return target * min(max(target * dual + (1.0 - target * score) / max(squared_norm, _TINY), 0.0), cost)

    def dual_gap(self, score: float, target: float, cost: float, dual: float) -> float:
        slack = 1.0 - target * score
        return cost * max(0.0, slack) - target * dual * slack


class SmoothHinge(NamedTuple):
    """Huber's loss of max(0, 1 - m), divided by `width`. It tends to the hinge, but has curvature."""

    width: float

    def value(self, score: float, target: float) -> float:
        slack = max(0.0, 1.0 - target * score)
        quadratic = min(slack, self.width)
        return quadratic * (slack - 0.5 * quadratic) / self.width

    def slope(self, score: float, target: float) -> float:
        return -target * min(max(0.0, 1.0 - target * score) / self.width, 1.0)

    def curvature(self, score: float, target: float) -> float:
        return 1.0 / self.width if 0.0 < 1.0 - target * score <= self.width else 0.0


class SquaredHinge(NamedTuple):
    """max(0, 1 - m)²"""

    def value(self, score: float, target: float) -> float:
        slack = max(0.0, 1.0 - target * score)
        return slack * slack

    def slope(self, score: float, target: float) -> float:
        return -2.0 * target * max(0.0, 1.0 - target * score)

    def curvature(self, score: float, target: float) -> float:
        return 2.0 if target * score < 1.0 else 0.0

    def dual_step(self, score: float, target: float, cost: float, dual: float, squared_norm: float) -> float:
        numerator = 2.0 * cost * (1.0 - target * score + squared_norm * target * dual)
        return target * max(0.0, numerator) / (1.0 + 2.0 * cost * squared_norm)

    def dual_gap(self, score: float, target: float, cost: float, dual: float) -> float:
        slack, size = 1.0 - target * score, target * dual
        return cost * max(0.0, slack) * slack - size * slack + size * size / max(4.0 * cost, _TINY)


class Logistic(NamedTuple):
    """ln(1 + exp(-m)), in forms that cannot overflow."""

    def value(self, score: float, target: float) -> float:
        return max(0.0, -target * score) + math.log1p(math.exp(-abs(score)))

    def slope(self, score: float, target: float) -> float:
        odds = math.exp(-abs(score))
        return -target * (odds if target * score > 0.0 else 1.0) / (1.0 + odds)

    def curvature(self, score: float, target: float) -> float:
        odds = math.exp(-abs(score))
        return odds / ((1.0 + odds) * (1.0 + odds))

    def dual_step(self, score: float, target: float, cost: float, dual: float, squared_norm: float) -> float:
        # The exact step has no closed form. A lower bound on the entropy's curvature along it guarantees ascent.
        change, min_curvature = _logistic_direction(target * slope(self, score, target), target * dual, cost)
        return dual + target * cost * change / (1.0 + cost * squared_norm / min_curvature)

    def dual_gap(self, score: float, target: float, cost: float, dual: float) -> float:
        # The exact gap is a KL divergence. This quadratic approximation converges to it and needs no logarithms.
        change, min_curvature = _logistic_direction(target * slope(self, score, target), target * dual, cost)
        return 0.5 * cost * min_curvature * change * change


@inlined
def _logistic_direction(slope_by_margin: float, size: float, cost: float) -> tuple[float, float]:
    current, optimal = size / max(cost, _TINY), -slope_by_margin
    return optimal - current, 1.0 / max(current, optimal, _TINY) + 1.0 / max(1.0 - min(current, optimal), _TINY)


Loss: TypeAlias = SquaredError | EpsilonInsensitive | Huber | Perceptron | Hinge | SmoothHinge | SquaredHinge | Logistic
DualLoss: TypeAlias = SquaredError | Hinge | SquaredHinge | Logistic


class Softmax(NamedTuple):
    """Multinomial cross-entropy. It works on blocks of rows, where NumPy's `exp` is vectorised.

    Each row of `targets` holds probabilities.
    """

    def value(self, scores: Array, targets: Array) -> Array:
        shifted = scores - scores.max(axis=1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=1)) - np.einsum("ik,ik->i", targets, shifted)

    def slope(self, scores: Array, targets: Array) -> Array:
        return softmax(scores) - targets

    def curvature(self, probabilities: Array, directions: Array) -> Array:
        """Each row's Hessian, diag(p) - p pᵀ, times its direction."""
        return probabilities * (directions - np.einsum("ik,ik->i", probabilities, directions)[:, None])


def softmax(scores: Array) -> Array:
    """Probabilities in proportion to exp(scores), row by row."""
    # NumPy's loops are slow along short rows.
    if scores.shape[1] < _MIN_ROW_MAJOR_CLASSES and not scores.flags.f_contiguous:
        return np.ascontiguousarray(softmax(np.asfortranarray(scores)))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def platt_targets(codes: Array, class_sizes: Array) -> Array:
    """Platt's (1999) smoothed targets, extended to many classes, so that separable data gives no certainty.

    A class of n rows moves 2 / n_classes / (n + 2) of each row's probability to the other classes.
    """
    n_classes = len(class_sizes)
    smoothing = (2 / n_classes / (class_sizes + 2))[codes]
    targets = np.repeat(smoothing[:, None] / (n_classes - 1), n_classes, axis=1)
    targets[np.arange(len(codes)), codes] = 1 - smoothing
    return targets


def n_outputs_for(n_classes: int) -> int:
    """Two classes need only one score: that of the second against the first."""
    return 1 if n_classes == 2 else n_classes


def expand_binary_scores(scores: Array) -> Array:
    """Scores with one column for each class. A single column s, for two classes, becomes (-s / 2, s / 2)."""
    return scores * _BINARY_SPLIT if scores.shape[1] == 1 else scores
