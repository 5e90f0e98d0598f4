"""Stochastic gradient descent with w = Σᵢ cᵢ·φ(itemᵢ), step for step as in `linear/descent.py`.

A step shrinks every coefficient for the L2 penalty, and moves that of its own item. The scores of all items are kept.
A block of steps needs only its own square of the Gram matrix, and the other scores catch up after it.
"""

import math

import numpy as np
from numpy import uint64

from fastml.core.jit import kernel
from fastml.core.losses import curvature, slope, value
from fastml.core.memory import Array, check_fits
from fastml.core.threads import checkpoint
from fastml.core.tiles import output_groups
from fastml.kernel_machines.basis import Basis, RowBasis
from fastml.kernel_machines.cache import KernelCache
from fastml.linear.outputs import Numbers, Outputs, cost, in_groups, target
from fastml.linear.sgd_epoch import StepRule, damping, step_size
from fastml.linear.sgd_solver import Plan, schedule_for, unit_reach

_BLOCK = 1024
_DIVERGED, _NEGATIVE_BEYOND_ROUNDING = 1e12, 0.01


class KernelRun:
    def __init__(self, basis: Basis, outputs: Outputs, plan: Plan, cache_bytes: int) -> None:
        shape = outputs.n_outputs, len(basis)
        check_fits(32 * math.prod(shape), f"The coefficients of {shape[0]:,} classes", "Use fewer classes or items.")
        self._plan, self._groups = plan, list(zip(output_groups(shape[0]), in_groups(outputs), strict=True))
        self._cache = KernelCache(basis, cache_bytes, plan.n_threads, is_eager=True)
        self._typical_norm = float(np.abs(basis.diagonal(plan.n_threads)).mean()) or 1.0
        is_linear = isinstance(basis, RowBasis) and basis.kernel.name == "linear"
        self._reach = unit_reach(basis.items.n_columns if is_linear else len(basis))
        self.coefficients, self._scores, self.intercepts = np.zeros(shape), np.zeros(shape), np.zeros(shape[0])
        self._energies, self._n_steps, self.pace, self.spread = np.zeros(len(self._groups)), 0, 1.0, 1.0
        if isinstance(outputs, Numbers):
            if plan.has_intercept and plan.learning_rate == "auto":
                self.intercepts = np.median(outputs.values, axis=0)
            self.spread = float(np.average(np.abs(outputs.values[:, 0] - self.intercepts), weights=outputs.own_costs))
        self._ceiling = _DIVERGED * max(1.0, self.spread) ** 2 * max(1.0, outputs.own_costs.max())

    def epoch(self, order: Array) -> float:
        """Step through the items, and return the objective for each output, as it was on the way."""
        plan = self._plan
        constant_norm = plan.has_intercept * (0.1 * self._typical_norm if plan.learning_rate == "auto" else 1.0)
        reach = self._reach * ((self.spread or 1.0) / math.sqrt(self._typical_norm))
        rule = StepRule(plan.loss, schedule_for(plan, self.pace, reach), None, plan.l2, constant_norm, math.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            loss = sum(self._descend(block, rule) for block in np.array_split(order, -(-len(order) // _BLOCK)))
            penalty = 0.5 * plan.l2 * (self.coefficients * self._scores).sum()
        objective = float(loss / len(order) + penalty) / len(self.intercepts)
        if not abs(objective) < (math.inf if plan.learning_rate == "auto" else self._ceiling):
            raise ValueError(
                "Gradient descent diverged: its steps are too large for this kernel. "
                'Lower eta0, scale the columns, or use learning_rate="auto".'
            )
        return objective

    def check_length(self) -> None:
        """Where ‖w‖² can be negative, the objective has no minimum, and descent runs off that way."""
        terms = self.coefficients * self._scores
        if (terms.sum(axis=1) < -_NEGATIVE_BEYOND_ROUNDING * np.abs(terms).sum(axis=1)).any():
            raise ValueError(
                "Gradient descent diverged, because the kernel is not positive semi-definite on these items. "
                "Use another kernel, or a machine that takes any, such as SVC or matching pursuit."
            )

    def _descend(self, block: Array, rule: StepRule) -> float:
        checkpoint()
        square, loss = self._cache.square(block, self._plan.n_threads), 0.0
        scores, changes = np.take(self._scores, block, axis=1), np.zeros((len(self._scores), len(block)))
        for g, (group, outputs) in enumerate(self._groups):
            state = scores[group], changes[group], self.intercepts[group], self._n_steps, self._energies[g]
            decay, self._energies[g], group_loss = _step_through(square, block, outputs, rule, *state)
            self.coefficients[group] *= decay
            self._scores[group] *= decay
            loss += group_loss
        self.coefficients[:, block] += changes
        self._scores += self._cache.combine(block, changes, [range(self._scores.shape[1])], self._plan.n_threads)
        self._n_steps += len(block)
        return loss


@kernel
def _step_through(
    square: Array,
    block: Array,
    outputs: Outputs,
    rule: StepRule,
    scores: Array,
    changes: Array,
    intercepts: Array,
    n_steps: int,
    energy: float,
) -> tuple[float, float, float]:
    """Return the factor on the old coefficients, the gradients' energy and the loss. `changes` gets what is new."""
    total_decay, total_loss = 1.0, 0.0
    for t in range(len(block)):
        i, row, norm = block[t], square[t], abs(square[t, t]) + rule.constant_norm
        for k in range(outputs.n_outputs):
            score, aim, price = scores[k, t] + intercepts[k], target(outputs, i, k), cost(outputs, i, k)
            total_loss += price * value(rule.loss, score, aim)
            energy += (price * slope(rule.loss, score, aim)) ** 2 * norm / outputs.n_outputs
        eta = step_size(rule.schedule, n_steps + t + 1.0, energy)
        decay = 1.0 - eta * rule.l2
        total_decay *= decay
        for k in range(outputs.n_outputs):
            score, aim, price = scores[k, t] + intercepts[k], target(outputs, i, k), cost(outputs, i, k)
            step = -eta * price * slope(rule.loss, score, aim)
            step *= damping(rule.schedule, eta * price * norm * curvature(rule.loss, score, aim))
            intercepts[k] += rule.constant_norm * step
            past, coming = changes[k], scores[k]
            for u in range(uint64(t)):
                past[u] *= decay
            past[t] = step
            for u in range(uint64(t + 1), uint64(len(block))):
                coming[u] = decay * coming[u] + step * row[u]
    return total_decay, energy, total_loss
