"""Truncated Newton with preconditioned conjugate gradients (Lin, Weng and Keerthi 2008) and a backtracking line search.

It minimises ½ Σⱼ penaltyⱼ·wⱼ² + Σᵢ costᵢ·loss(w·xᵢ + b, targetᵢ) in float64, and copes with unscaled columns.
Parameters have a row for each column, a last row of intercepts, and a column for each output. Independent outputs share
the passes over the rows, but each has its own step sizes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml.core.losses import Loss, Softmax, curvature, slope, softmax, value
from fastml.core.metrics import divide_or_zero
from fastml.core.rows import Rows, squared_entries
from fastml.linalg.weight_tiles import multiply, read_only_tile, transposed_multiplier
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.solvers.output_targets import OneVsRest, Outputs, cost, target

_MAX_CG_STEPS, _MAX_HALVINGS = 500, 60  # Safety limits. 2⁻⁶⁰ is below float64's resolution.
_ROUNDING = 1e-15

Operator: TypeAlias = Callable[[Array], Array]


class TaylorExpansion(NamedTuple):
    """The summed loss around some scores, with its first and second derivatives by them."""

    value: Array
    slopes: Array
    curvatures: Array  # The Hessian's diagonal.
    hessian_product: Operator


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
        return multiply(self._rows, read_only_tile(parameters[:-1]), self._n_threads) + parameters[-1]

    def expand(self, parameters: Array, scores: Array) -> TaylorExpansion:
        if isinstance(self._loss, Softmax):
            assert isinstance(self._outputs, OneVsRest)
            expansion = _expand_softmax(self._outputs, scores)
        else:
            expansion = _expand_each(self._outputs, self._loss, scores)
        return expansion._replace(value=expansion.value + 0.5 * self.dot(parameters, self._penalties * parameters))

    def backward(self, parameters: Array, score_gradients: Array) -> Array:
        """penalty·parameters + Xᵀ·score_gradients: the gradient, or a Hessian-vector product."""
        total = self._penalties * parameters
        total[:-1] += self._sum_rows(score_gradients)
        total[-1] += score_gradients.sum(axis=0) * self._has_intercept
        return total

    def preconditioner(self, curvatures: Array) -> Operator:
        """The Jacobi preconditioner of the centred columns."""
        intercept_curvature = curvatures.sum(axis=0) + self._penalties[-1]
        inverse_curvature = divide_or_zero(float(self._has_intercept), intercept_curvature)
        squares = self._sum_squares(curvatures)
        sums = self._sum_rows(curvatures)
        means = sums * inverse_curvature
        diagonal = 1 + np.maximum(squares - sums * means, _ROUNDING * squares)

        def solve(residual: Array) -> Array:
            solution = np.empty_like(residual)
            solution[:-1] = (residual[:-1] - means * residual[-1]) / diagonal
            solution[-1] = residual[-1] * inverse_curvature - np.einsum("jk,jk->k", means, solution[:-1])
            if self._is_coupled:  # The softmax is invariant to a shift of all classes, so the optimum has zero mean.
                solution -= solution.mean(axis=1, keepdims=True)
            return solution

        return solve


def minimize(objective: Objective, start: Array, tol: float, max_steps: int) -> tuple[Array, int, bool]:
    """Returns the parameters, the number of steps, and whether the relative Newton decrement fell to `tol`."""
    parameters, scores = start, objective.scores(start)
    current = objective.expand(parameters, scores)
    noise = _ROUNDING**2 * current.value
    is_active, relative_decrement = np.ones(len(current.value), bool), np.ones(len(current.value))
    for n_steps in range(1, max_steps + 1):
        gradient = objective.backward(parameters, current.slopes) * is_active
        direction = _newton_direction(objective, current, gradient, np.clip(np.sqrt(relative_decrement), 1e-8, 0.01))
        decrement, score_steps = -objective.dot(gradient, direction), objective.scores(direction)
        step = np.ones_like(decrement)
        for _ in range(_MAX_HALVINGS):  # Armijo's line search.
            trial = objective.expand(parameters + step * direction, scores + step * score_steps)
            is_sufficient = trial.value <= current.value * (1 + 8 * _ROUNDING) - 0.01 * step * decrement
            if is_sufficient.all():
                break
            step[~is_sufficient] /= 2
        else:
            return parameters, n_steps, False
        parameters, scores, current = parameters + step * direction, scores + step * score_steps, trial
        relative_decrement = divide_or_zero(np.maximum(decrement, 0), current.value)
        is_active &= decrement > max(tol, _ROUNDING) * current.value + noise
        if not is_active.any():
            return parameters, n_steps, True
    return parameters, max_steps, False


def _newton_direction(objective: Objective, current: TaylorExpansion, gradient: Array, rtol: Array) -> Array:
    """Solve Hessian·d = -gradient by conjugate gradients, until the squared residual has shrunk by `rtol`."""
    precondition = objective.preconditioner(current.curvatures)
    direction, residual = np.zeros_like(gradient), -gradient
    search = precondition(residual)
    residual_norm = objective.dot(residual, search)
    threshold = rtol * residual_norm
    for _ in range(_MAX_CG_STEPS):
        if (residual_norm <= threshold).all():
            break
        product = objective.backward(search, current.hessian_product(objective.scores(search)))
        step = divide_or_zero(residual_norm, objective.dot(search, product)) * (residual_norm > threshold)
        direction += step * search
        residual -= step * product
        preconditioned = precondition(residual)
        residual_norm, previous = objective.dot(residual, preconditioned), residual_norm
        search = preconditioned + divide_or_zero(residual_norm, previous) * search
    return direction


def _expand_softmax(outputs: OneVsRest, scores: Array) -> TaylorExpansion:
    costs, labels = outputs.costs[:, None], outputs.codes[:, None] == np.arange(outputs.n_outputs)
    probabilities = softmax(scores)
    return TaylorExpansion(
        (outputs.costs * Softmax().value(scores, labels)).sum(keepdims=True),
        costs * (probabilities - labels),
        costs * probabilities * (1 - probabilities),
        lambda score_steps: costs * Softmax().curvature(probabilities, score_steps),
    )


def _expand_each(outputs: Outputs, loss: Loss, scores: Array) -> TaylorExpansion:
    values, slopes, curvatures = np.empty((3, *scores.shape))
    _evaluate(outputs, loss, scores, values, slopes, curvatures)
    totals = np.ascontiguousarray(values.T).sum(axis=1)
    return TaylorExpansion(totals, slopes, curvatures, lambda score_steps: curvatures * score_steps)


@kernel
def _evaluate(outputs: Outputs, loss: Loss, scores: Array, values: Array, slopes: Array, curvatures: Array) -> None:
    for i in range(len(scores)):
        for k in range(outputs.n_outputs):
            y, c = target(outputs, i, k), cost(outputs, i, k)
            values[i, k] = c * value(loss, scores[i, k], y)
            slopes[i, k] = c * slope(loss, scores[i, k], y)
            curvatures[i, k] = c * curvature(loss, scores[i, k], y)
