"""A run of stochastic gradient descent: its schedule, its epochs, and when it stops."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastml.core.checks import checked_norms
from fastml.core.column_stats import ColumnStats, Standardiser, needs_scaling
from fastml.core.early_stopping import EarlyStopping
from fastml.core.losses import Loss
from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.core.threads import parallel_map
from fastml.core.tiles import output_groups, side_by_side
from fastml.linear.outputs import Outputs
from fastml.linear.sgd_epoch import Learner, PowerSchedule, Schedule, SelfTuningSchedule, StepRule

# How far the self-tuning schedule expects the scores to move, in units of the targets' spread.
_REACH_PER_DIMENSION, _FARTHEST_REACH = 1.5, 80.0
_DIVERGED = 1e12


class Plan(NamedTuple):
    loss: Loss
    alpha: float
    l1: float
    l2: float
    has_intercept: bool
    learning_rate: str
    eta0: float = 0.0
    power_t: float = 0.0
    average_from: float = math.inf
    n_threads: int = 1


class Memory(NamedTuple):
    """What one call of `partial_fit` leaves for the next, beside the model itself."""

    n_steps: int
    gradient_energies: Array  # One for each group of outputs.
    spread: float  # The size of the targets, and 0 until it is known.
    column_sums: Array | None
    latest: tuple[Array, Array] | None  # The last weights and intercepts, where the model is their average.


def fresh_memory(n_outputs: int) -> Memory:
    return Memory(0, np.zeros(len(output_groups(n_outputs))), 0.0, None, None)


class Run:
    """Descent on one set of rows. `start` holds the model so far: weights (None for zeros) and intercepts."""

    def __init__(
        self, rows: Rows, outputs: Outputs, plan: Plan, start: tuple[Array | None, Array], memory: Memory
    ) -> None:
        self._plan, self._norms, self._dtype = plan, checked_norms(rows, plan.n_threads), rows.data.dtype
        self._standardiser: Standardiser | None = None
        if plan.learning_rate == "auto" and (memory.column_sums is not None or needs_scaling(rows, self._norms)):
            stats = ColumnStats(ColumnStats.of(rows).sums + (0 if memory.column_sums is None else memory.column_sums))
            memory, self._standardiser = (
                memory._replace(column_sums=stats.sums),
                stats.scaler(with_mean=plan.has_intercept),
            )
            rows = self._standardiser.transform(rows)
            self._norms = checked_norms(rows, plan.n_threads)
        self._rows, self._memory, self.pace = rows, memory, 1.0
        groups = output_groups(outputs.n_outputs)
        self._outputs = [outputs.part(group) for group in groups]
        energies = memory.gradient_energies.tolist()
        self._learners = [self._learner(group, energy, start) for group, energy in zip(groups, energies, strict=True)]
        self._factors = self._standardiser.factors if self._standardiser else None

    def epoch(self, order: Array) -> float:
        """Step through some rows, and return the objective for each output, as it was on the way."""
        rule, factors = self._rule(), self._factors

        def descend(group: int) -> float:
            return self._learners[group].epoch(self._rows, self._norms, factors, order, self._outputs[group], rule)

        objectives = parallel_map(descend, range(len(self._learners)), self._plan.n_threads)
        objective = sum(objectives) / sum(part.n_outputs for part in self._outputs)
        scale = max(1.0, self._memory.spread) ** 2 * max(1.0, self._outputs[0].own_costs.max())
        if not objective < (math.inf if self._plan.learning_rate == "auto" else _DIVERGED * scale):
            raise ValueError(
                "Gradient descent diverged: its steps are too large for these rows. "
                'Lower eta0, scale the columns, or use learning_rate="auto".'
            )
        return objective

    def result(self) -> tuple[Array, Array, Memory]:
        """The model's weights and intercepts, and what it takes to go on."""
        learners, rule = self._learners, self._rule()
        parallel_map(lambda learner: learner.settle(self._factors, rule), learners, self._plan.n_threads)
        model = latest = self._joined([(learner.weights, learner.intercepts) for learner in learners])
        if is_averaged := learners[0].progress.n_steps >= self._plan.average_from:
            model = self._joined([(learner.mean_weights, learner.mean_intercepts) for learner in learners])
        memory = self._memory._replace(
            n_steps=learners[0].progress.n_steps,
            gradient_energies=np.array([learner.progress.gradient_energy for learner in learners]),
            latest=latest if is_averaged else None,
        )
        return *model, memory

    def _joined(self, parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        weights = side_by_side([part[0] for part in parts], self._dtype, self._plan.n_threads)
        intercepts = np.concatenate([part[1] for part in parts])
        if self._standardiser:
            weights = weights.copy()  # A single part is the learner's own.
            self._standardiser.leave(weights, intercepts)
        return weights, intercepts.astype(self._dtype)

    def _learner(self, group: slice, energy: float, start: tuple[Array | None, Array]) -> Learner:
        is_averaged = self._plan.average_from < math.inf
        learner = Learner(
            self._rows.n_columns, group.stop - group.start, self._dtype, is_averaged, self._memory.n_steps, energy
        )
        places = [(learner.weights, learner.intercepts, self._memory.latest or start)]
        if is_averaged:
            places.append((learner.mean_weights, learner.mean_intercepts, start))
        for weights, intercepts, (old_weights, old_intercepts) in places:
            intercepts[:] = old_intercepts[group]
            if old_weights is not None:
                weights[:] = old_weights[:, group]
                if self._standardiser:
                    self._standardiser.scale_model(weights, intercepts)
        return learner

    def _rule(self) -> StepRule:
        plan = self._plan
        typical_norm = float(self._norms.mean()) or 1.0
        constant_norm = plan.has_intercept * (0.1 * typical_norm if plan.learning_rate == "auto" else 1.0)
        return StepRule(
            plan.loss, self._schedule(typical_norm), plan.l1 or None, plan.l2, constant_norm, plan.average_from
        )

    def _schedule(self, typical_norm: float) -> Schedule:
        reach = unit_reach(self._rows.n_columns) * ((self._memory.spread or 1.0) / math.sqrt(typical_norm))
        return schedule_for(self._plan._replace(l2=0.0) if self._standardiser else self._plan, self.pace, reach)


def schedule_for(plan: Plan, pace: float, reach: float) -> Schedule:
    match plan.learning_rate:
        case "auto":
            return SelfTuningSchedule(pace, reach, plan.l2)
        case "optimal":  # Bottou's: the first step is as large as a typical weight, alpha^(-1/4).
            return PowerSchedule(1 / plan.alpha, 1.0, plan.alpha**-0.75 - 1)
        case "invscaling":
            return PowerSchedule(plan.eta0, plan.power_t, 0.0)
    return PowerSchedule(plan.eta0 * pace, 0.0, 0.0)


def unit_reach(n_columns: int) -> float:
    """About how far the weights have to go, for rows and targets of size 1."""
    return min(_REACH_PER_DIMENSION * math.sqrt(n_columns), _FARTHEST_REACH)


class Paced(Protocol):
    pace: float  # A factor on the size of the steps.


def descend_until_stalled(
    run: Paced, epoch: Callable[[], float], plan: Plan, tol: float | None, patience: int, max_epochs: int
) -> tuple[int, bool]:
    """Call `epoch`, which returns a height to lower. Return the number of calls, and whether the height settled."""
    stopping = EarlyStopping(patience, tol or 0.0, strict=False)
    for n_epochs in range(1, max_epochs + 1):
        stopping.update(epoch())
        if plan.learning_rate == "auto" and stopping.n_stalled:
            run.pace /= 2
        if tol is None or not stopping.should_stop:
            continue
        if plan.learning_rate != "adaptive" or plan.eta0 * run.pace <= 1e-6:
            return n_epochs, True
        run.pace, stopping.n_stalled = run.pace / 5, 0
    return max_epochs, tol is None
