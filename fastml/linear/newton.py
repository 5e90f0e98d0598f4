"""Newton's method with conjugate gradients (Lin, Weng and Keerthi 2008), which does not mind unscaled columns.

It minimises ½ Σⱼ penaltyⱼ·wⱼ² + Σᵢ costᵢ·loss(w·xᵢ + b, targetᵢ) in float64. Parameters are a matrix with a row for
each column, a last row of intercepts, and a column for each output. Independent outputs share the passes over the
rows, but each has its own step lengths.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml.core.jit import kernel
from fastml.core.losses import Loss, Softmax, curvature, slope, softmax, value
from fastml.core.memory import Array
from fastml.core.rows import Rows, squared_entries
from fastml.core.tiles import multiply, reading_tile, transposed_multiplier
from fastml.linear.outputs import OneVsRest, Outputs, cost, target

_MAX_CG_STEPS = 500
_MAX_HALVINGS = 60
_ROUNDING = 1e-15

Operator: TypeAlias = Callable[[Array], Array]


class Expansion(NamedTuple):
    """The summed loss around some scores, to second order."""

    value: Array
    slopes: Array
    curvatures: Array  # The Hessian's diagonal.
    hessian_times: Operator


class Objective:
    """A regularised loss. `intercept_penalty` is None for a model without intercepts."""

    def __init__(
        self, rows: Rows, outputs: Outputs, loss: Loss | Softmax, intercept_penalty: float | None, n_threads: int
    ) -> None:
        self._rows, self._outputs, self._loss, self._n_threads = rows, outputs, loss, n_threads
        self._has_intercept, self._is_coupled = intercept_penalty is not None, isinstance(loss, Softmax)
        self._penalties = np.append(np.ones(rows.n_columns), intercept_penalty or 0.0)[:, None]
        self._sum_rows = transposed_multiplier(rows, outputs.n_outputs, n_threads)
        self._sum_squares = transposed_multiplier(squared_entries(rows), outputs.n_outputs, n_threads)
        self.shape = (rows.n_columns + 1, outputs.n_outputs)

    def dot(self, a: Array, b: Array) -> Array:
        """The inner product, for each independent problem."""
        products = np.einsum("jk,jk->k", a, b)
        return products.sum(keepdims=True) if self._is_coupled else products

    def scores(self, parameters: Array) -> Array:
        return multiply(self._rows, reading_tile(parameters[:-1]), self._n_threads) + parameters[-1]

    def expand(self, parameters: Array, scores: Array) -> Expansion:
        if isinstance(self._loss, Softmax):
            assert isinstance(self._outputs, OneVsRest)
            expansion = _expand_softmax(self._outputs, scores)
        else:
            expansion = _expand_each(self._outputs, self._loss, scores)
        return expansion._replace(value=expansion.value + 0.5 * self.dot(parameters, self._penalties * parameters))

    def pull_back(self, parameters: Array, by_score: Array) -> Array:
        """The gradient, given the slopes by the scores; or the Hessian times `parameters`, given its scores' part."""
        total = self._penalties * parameters
        total[:-1] += self._sum_rows(by_score)
        total[-1] += by_score.sum(axis=0) * self._has_intercept
        return total

    def preconditioner(self, curvatures: Array) -> Operator:
        """The inverse Hessian, if the columns were uncorrelated once they are centred."""
        mass = curvatures.sum(axis=0) + self._penalties[-1]
        inverse_mass = _ratio(np.full_like(mass, self._has_intercept), mass)
        squares = self._sum_squares(curvatures)
        sums = self._sum_rows(curvatures)
        means = sums * inverse_mass
        diagonal = 1 + np.maximum(squares - sums * means, _ROUNDING * squares)

        def solve(residual: Array) -> Array:
            solution = np.empty_like(residual)
            solution[:-1] = (residual[:-1] - means * residual[-1]) / diagonal
            solution[-1] = residual[-1] * inverse_mass - np.einsum("jk,jk->k", means, solution[:-1])
            if self._is_coupled:  # A softmax ignores what all classes share, so the optimum has none of it.
                solution -= solution.mean(axis=1, keepdims=True)
            return solution

        return solve


def minimise(objective: Objective, start: Array, tol: float, max_steps: int) -> tuple[Array, int, bool]:
    """The parameters, the steps taken, and whether the last promised less than the share `tol` of the objective."""
    parameters, scores = start, objective.scores(start)
    here = objective.expand(parameters, scores)
    noise = _ROUNDING**2 * here.value
    is_open, promised_share = np.ones(len(here.value), bool), np.ones(len(here.value))
    for n_steps in range(1, max_steps + 1):
        gradient = objective.pull_back(parameters, here.slopes) * is_open
        direction = _newton_direction(objective, here, gradient, np.clip(np.sqrt(promised_share), 1e-8, 0.01))
        promised, moves = -objective.dot(gradient, direction), objective.scores(direction)
        length = np.ones_like(promised)
        for _ in range(_MAX_HALVINGS):
            there = objective.expand(parameters + length * direction, scores + length * moves)
            is_enough = there.value <= here.value * (1 + 8 * _ROUNDING) - 0.01 * length * promised
            if is_enough.all():
                break
            length[~is_enough] /= 2
        else:
            return parameters, n_steps, False
        parameters, scores, here = parameters + length * direction, scores + length * moves, there
        promised_share = _ratio(np.maximum(promised, 0), here.value)
        is_open &= promised > max(tol, _ROUNDING) * here.value + noise
        if not is_open.any():
            return parameters, n_steps, True
    return parameters, max_steps, False


def _newton_direction(objective: Objective, here: Expansion, gradient: Array, slack: Array) -> Array:
    """Solve Hessian·d = -gradient, until the squared residual has fallen to the share `slack`."""
    precondition = objective.preconditioner(here.curvatures)
    direction, residual = np.zeros_like(gradient), -gradient
    search = precondition(residual)
    size = objective.dot(residual, search)
    goal = slack * size
    for _ in range(_MAX_CG_STEPS):
        if (size <= goal).all():
            break
        bent = objective.pull_back(search, here.hessian_times(objective.scores(search)))
        length = _ratio(size, objective.dot(search, bent)) * (size > goal)
        direction += length * search
        residual -= length * bent
        improved = precondition(residual)
        size, previous = objective.dot(residual, improved), size
        search = improved + _ratio(size, previous) * search
    return direction


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _expand_softmax(outputs: OneVsRest, scores: Array) -> Expansion:
    costs, labels = outputs.own_costs[:, None], outputs.codes[:, None] == np.arange(outputs.n_outputs)
    probabilities = softmax(scores)
    return Expansion(
        (outputs.own_costs * Softmax().value(scores, labels)).sum(keepdims=True),
        costs * (probabilities - labels),
        costs * probabilities * (1 - probabilities),
        lambda moves: costs * Softmax().curvature(probabilities, moves),
    )


def _expand_each(outputs: Outputs, loss: Loss, scores: Array) -> Expansion:
    values, slopes, curvatures = np.empty((3, *scores.shape))
    _evaluate(outputs, loss, scores, values, slopes, curvatures)
    return Expansion(np.ascontiguousarray(values.T).sum(axis=1), slopes, curvatures, lambda moves: curvatures * moves)


@kernel
def _evaluate(outputs: Outputs, loss: Loss, scores: Array, values: Array, slopes: Array, curvatures: Array) -> None:
    for i in range(len(scores)):
        for k in range(outputs.n_outputs):
            aim, price = target(outputs, i, k), cost(outputs, i, k)
            values[i, k] = price * value(loss, scores[i, k], aim)
            slopes[i, k] = price * slope(loss, scores[i, k], aim)
            curvatures[i, k] = price * curvature(loss, scores[i, k], aim)
