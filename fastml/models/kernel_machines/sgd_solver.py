"""Kernel SGD, with w = Σᵢ cᵢ·φ(itemᵢ) (Kivinen, Smola and Williamson 2004). It takes the same steps as linear SGD.

A step shrinks every coefficient for the L2 penalty, and updates that of its own item. The scores of all items are kept.
A block of steps needs only its own submatrix of the Gram matrix, and the other scores are updated after it.
"""

import math

import numpy as np
from numpy import uint64

from fastml.core.losses import curvature, slope, value
from fastml.core.memory import check_fits
from fastml.linalg.tiles import output_groups
from fastml.models.kernel_machines.basis import Basis, RowBasis
from fastml.models.kernel_machines.cache import KernelCache
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.runtime.threads import check_cancelled
from fastml.solvers.outputs import Outputs, RegressionOutputs, cost, in_groups, target
from fastml.solvers.sgd import MAX_OBJECTIVE, SGDConfig, expected_radius, schedule_for
from fastml.solvers.sgd_epoch import UpdateRule, damping, step_size

_BLOCK_SIZE = 1024
_PSD_TOLERANCE = 0.01  # ‖w‖² may be negative by this fraction of its terms' absolute sum, to allow for rounding.


class KernelSGDSolver:
    def __init__(self, basis: Basis, outputs: Outputs, config: SGDConfig, cache_bytes: int) -> None:
        shape = outputs.n_outputs, len(basis)
        check_fits(32 * math.prod(shape), f"The coefficients of {shape[0]:,} classes", "Use fewer classes or items.")
        self._config, self._groups = config, list(zip(output_groups(shape[0]), in_groups(outputs), strict=True))
        self._cache = KernelCache(basis, cache_bytes, config.n_threads, is_eager=True)
        self._mean_norm = float(np.abs(basis.diagonal(config.n_threads)).mean()) or 1.0
        is_linear = isinstance(basis, RowBasis) and basis.kernel.name == "linear"
        self._radius = expected_radius(basis.items.n_columns if is_linear else len(basis))
        self.coefficients, self._scores, self.intercepts = np.zeros(shape), np.zeros(shape), np.zeros(shape[0])
        self._sum_sq_gradients, self._n_steps = np.zeros(len(self._groups)), 0
        self.rate_scale = self.target_scale = 1.0
        if isinstance(outputs, RegressionOutputs):
            if config.has_intercept and config.learning_rate == "auto":
                self.intercepts = np.median(outputs.values, axis=0)
            self.target_scale = float(np.average(np.abs(outputs.values[:, 0] - self.intercepts), weights=outputs.costs))
        self._max_objective = MAX_OBJECTIVE * max(1.0, self.target_scale) ** 2 * max(1.0, outputs.costs.max())

    def epoch(self, order: Array) -> float:
        """Take a step for each item in `order`, and return the progressive objective, averaged over the outputs."""
        config = self._config
        radius = self._radius * ((self.target_scale or 1.0) / math.sqrt(self._mean_norm))
        schedule = schedule_for(config, self.rate_scale, radius)
        rule = UpdateRule(config.loss, schedule, None, config.l2, config.intercept_norm(self._mean_norm), math.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            loss = sum(self._run_block(block, rule) for block in np.array_split(order, -(-len(order) // _BLOCK_SIZE)))
            penalty = 0.5 * config.l2 * (self.coefficients * self._scores).sum()
        objective = float(loss / len(order) + penalty) / len(self.intercepts)
        if not abs(objective) < (math.inf if config.learning_rate == "auto" else self._max_objective):
            raise ValueError(
                "Gradient descent diverged: its steps are too large for this kernel. "
                'Lower eta0, scale the columns, or use learning_rate="auto".'
            )
        return objective

    def check_positive_semidefinite(self) -> None:
        """If ‖w‖² can be negative, the objective has no minimum, and SGD diverges in that direction."""
        terms = self.coefficients * self._scores
        if (terms.sum(axis=1) < -_PSD_TOLERANCE * np.abs(terms).sum(axis=1)).any():
            raise ValueError(
                "Gradient descent diverged, because the kernel is not positive semi-definite on these items. "
                "Use another kernel, or a machine that takes any, such as SVC or matching pursuit."
            )

    def _run_block(self, block: Array, rule: UpdateRule) -> float:
        check_cancelled()
        gram, loss = self._cache.submatrix(block, self._config.n_threads), 0.0
        scores, changes = np.take(self._scores, block, axis=1), np.zeros((len(self._scores), len(block)))
        for g, (group, outputs) in enumerate(self._groups):
            state = scores[group], changes[group], self.intercepts[group], self._n_steps, self._sum_sq_gradients[g]
            decay, self._sum_sq_gradients[g], group_loss = _run_steps(gram, block, outputs, rule, *state)
            self.coefficients[group] *= decay
            self._scores[group] *= decay
            loss += group_loss
        self.coefficients[:, block] += changes
        self._scores += self._cache.combine(block, changes, [range(self._scores.shape[1])], self._config.n_threads)
        self._n_steps += len(block)
        return loss


@kernel
def _run_steps(
    gram: Array,
    block: Array,
    outputs: Outputs,
    rule: UpdateRule,
    scores: Array,
    changes: Array,
    intercepts: Array,
    n_steps: int,
    sum_sq: float,
) -> tuple[float, float, float]:
    """Returns the decay of the old coefficients, the summed squared gradients and the loss. Fills `changes`."""
    total_decay, total_loss = 1.0, 0.0
    for t in range(len(block)):
        i, row, norm = block[t], gram[t], abs(gram[t, t]) + rule.intercept_norm
        for k in range(outputs.n_outputs):
            score, y, c = scores[k, t] + intercepts[k], target(outputs, i, k), cost(outputs, i, k)
            total_loss += c * value(rule.loss, score, y)
            sum_sq += (c * slope(rule.loss, score, y)) ** 2 * norm / outputs.n_outputs
        eta = step_size(rule.schedule, n_steps + t + 1.0, sum_sq)
        decay = 1.0 - eta * rule.l2
        total_decay *= decay
        for k in range(outputs.n_outputs):
            score, y, c = scores[k, t] + intercepts[k], target(outputs, i, k), cost(outputs, i, k)
            step = -eta * c * slope(rule.loss, score, y)
            step *= damping(rule.schedule, eta * c * norm * curvature(rule.loss, score, y))
            intercepts[k] += rule.intercept_norm * step
            past, coming = changes[k], scores[k]
            for u in range(uint64(t)):
                past[u] *= decay
            past[t] = step
            for u in range(uint64(t + 1), uint64(len(block))):
                coming[u] = decay * coming[u] + step * row[u]
    return total_decay, sum_sq, total_loss
