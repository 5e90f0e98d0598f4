"""The losses of gradient boosting. Each gives a baseline prediction, gradients and Hessians, and leaf values."""

from itertools import pairwise

import numpy as np

from fastml.core import losses
from fastml.core.losses import EpsilonInsensitive, Huber, Logistic, Loss, Softmax, SquaredError, n_outputs_for
from fastml.models.trees.builder import GrownTree
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel

# The most that one tree may move a raw score, like XGBoost's `max_delta_step`. Where the model is confidently wrong,
# the Hessian vanishes and the Newton step explodes. The value is a heuristic: a lower one would slow learning.
_MAX_DELTA_STEP = 4.0
# Keeps the baseline finite for a class with no weight.
_MIN_PRIOR = 1e-15


class Objective:
    """The squared error, and the base of the others. Scores are (rows, outputs), and derivatives (outputs, rows)."""

    n_outputs = 1

    def __init__(self, targets: Array) -> None:
        self.targets = targets

    def baseline(self, weights: Array) -> Array:
        """The best constant scores."""
        return np.array([np.average(self.targets, weights=weights)])

    def derivatives(self, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, and its gradients and Hessians times its sample weight."""
        results = np.empty((3, len(scores)))
        _differentiate(self._loss(scores[:, 0], weights), scores[:, 0], self.targets, weights, results)
        return results[0], results[1:2], results[2:]

    def leaf_values(self, grown: GrownTree, scores: Array, weights: Array, learning_rate: float) -> Array:
        """What each leaf adds to the scores. On entry, the tree's leaves hold the Newton steps."""
        return learning_rate * grown.tree.leaf_values

    def _loss(self, scores: Array, weights: Array) -> Loss:
        return SquaredError()


class AbsoluteObjective(Objective):
    """The Hessian is zero, so a tree fits the gradients by least squares, and each leaf takes its median residual."""

    def baseline(self, weights: Array) -> Array:
        return np.array([weighted_quantile(self.targets, weights, 0.5)])

    def derivatives(self, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
        values, gradients, _ = super().derivatives(scores, weights)
        return values, gradients, weights[None]

    def leaf_values(self, grown: GrownTree, scores: Array, weights: Array, learning_rate: float) -> Array:
        residuals, weights = (self.targets - scores[:, 0])[grown.samples], weights[grown.samples]
        leaves = (slice(*ends) for ends in pairwise(grown.starts))
        return learning_rate * np.array([self._leaf_value(residuals[leaf], weights[leaf]) for leaf in leaves])

    def _leaf_value(self, residuals: Array, weights: Array) -> float:
        return weighted_quantile(residuals, weights, 0.5)

    def _loss(self, scores: Array, weights: Array) -> Loss:
        return EpsilonInsensitive(0.0)


class HuberObjective(AbsoluteObjective):
    """In each round, the loss turns linear at the `alpha` quantile of the absolute residuals (Friedman 2001)."""

    def __init__(self, targets: Array, alpha: float) -> None:
        self.targets, self.alpha, self.epsilon = targets, alpha, 0.0

    def _leaf_value(self, residuals: Array, weights: Array) -> float:
        median = super()._leaf_value(residuals, weights)
        return median + np.average(np.clip(residuals - median, -self.epsilon, self.epsilon), weights=weights)

    def _loss(self, scores: Array, weights: Array) -> Loss:
        errors = np.abs(self.targets - scores)
        # If nearly all residuals are 0, so is the quantile, and nothing more would be learnt.
        self.epsilon = weighted_quantile(errors, weights, self.alpha) or float(np.average(errors, weights=weights))
        return Huber(self.epsilon)


class LogLossObjective(Objective):
    """The log loss: logistic for two classes, and softmax for more."""

    def __init__(self, codes: Array, n_classes: int) -> None:
        self.targets, self.codes, self.n_classes = 2.0 * codes - 1, codes, n_classes
        self.n_outputs = n_outputs_for(n_classes)

    def baseline(self, weights: Array) -> Array:
        logs = np.log(np.maximum(np.bincount(self.codes, weights, self.n_classes) / weights.sum(), _MIN_PRIOR))
        return np.diff(logs) if self.n_outputs == 1 else logs - logs.mean()

    def derivatives(self, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
        if self.n_outputs == 1:
            return super().derivatives(scores, weights)
        one_hot = self.codes[:, None] == np.arange(self.n_classes)
        gradients = Softmax().slope(scores, one_hot)
        # The diagonal of the Hessian, times K / (K - 1) because all K scores move but only K - 1 are free.
        hessians = (gradients + one_hot) * (1 - one_hot - gradients) * (self.n_classes / (self.n_classes - 1))
        return Softmax().value(scores, one_hot), gradients.T * weights, hessians.T * weights

    def leaf_values(self, grown: GrownTree, scores: Array, weights: Array, learning_rate: float) -> Array:
        bound = _MAX_DELTA_STEP / learning_rate
        return learning_rate * np.clip(grown.tree.leaf_values, -bound, bound)

    def _loss(self, scores: Array, weights: Array) -> Loss:
        return Logistic()


def weighted_quantile(values: Array, weights: Array, q: float) -> float:
    """The weighted `q` quantile. If it falls exactly between two values, their midpoint."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    bounds = np.searchsorted(totals, q * totals[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[np.minimum(bounds, len(order) - 1)]].mean())


@kernel
def _differentiate(loss: Loss, scores: Array, targets: Array, weights: Array, results: Array) -> None:
    for i in range(len(scores)):
        score, target = scores[i], targets[i]
        results[0, i] = losses.value(loss, score, target)
        results[1, i] = weights[i] * losses.slope(loss, score, target)
        results[2, i] = weights[i] * losses.curvature(loss, score, target)
