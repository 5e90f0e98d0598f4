"""What the two SGD estimators share: their parameters, and the steps of `fit` and `partial_fit`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.losses import (
    EpsilonInsensitive,
    Hinge,
    Huber,
    Logistic,
    Loss,
    Perceptron,
    SquaredError,
    SquaredHinge,
    class_scores,
)
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import (
    FLAG,
    NONE,
    NOT_NEGATIVE,
    POSITIVE,
    PROPER_SHARE,
    SEED,
    SHARE,
    Rule,
    Seed,
    draw_seed,
    one_of,
    parameter,
    whole,
)
from fastml.core.rows import Rows
from fastml.core.stopping_rows import split_for_stopping
from fastml.core.tiles import multiply_some, reading_tile
from fastml.linear.base import LinearModel
from fastml.linear.outputs import Numbers, OneVsRest, Outputs
from fastml.linear.sgd_solver import Memory, Plan, Run, descend_until_stalled, fresh_memory

REGRESSION_LOSSES: dict[str, Callable[[float], Loss]] = {
    "squared_error": lambda epsilon: SquaredError(),
    "absolute_error": lambda epsilon: EpsilonInsensitive(0.0),
    "huber": Huber,
    "epsilon_insensitive": EpsilonInsensitive,
}
_LOSSES: dict[str, Callable[[float], Loss]] = REGRESSION_LOSSES | {
    "hinge": lambda epsilon: Hinge(),
    "squared_hinge": lambda epsilon: SquaredHinge(),
    "log_loss": lambda epsilon: Logistic(),
    "perceptron": lambda epsilon: Perceptron(),
}
_CLASSIFIER_LOSS = Rule(
    f"one of {', '.join(_LOSSES)} (the zero-one loss has no slope to descend)", one_of(*_LOSSES).allows
)


class SGDModel(LinearModel):
    loss: str = parameter("hinge", _CLASSIFIER_LOSS, positional=True)
    penalty: str | None = parameter("l2", one_of("l2", "l1", "elasticnet") | NONE)
    alpha: float = parameter(1e-4, NOT_NEGATIVE)
    l1_ratio: float = parameter(0.15, SHARE)
    epsilon: float = parameter(0.1, NOT_NEGATIVE)
    learning_rate: str = parameter("auto", one_of("auto", "invscaling", "constant", "optimal", "adaptive"))
    eta0: float = parameter(0.01, POSITIVE)
    power_t: float = parameter(0.5, SHARE)
    average: bool | int = parameter(False, FLAG | whole(0))
    max_iter: int = parameter(1000, whole(1))
    tol: float | None = parameter(1e-3, NOT_NEGATIVE | NONE)
    n_iter_no_change: int = parameter(5, whole(1))
    early_stopping: bool = parameter(False, FLAG)
    validation_fraction: float = parameter(0.1, PROPER_SHARE)
    shuffle: bool = parameter(True, FLAG)
    random_state: Seed = parameter(0, SEED)

    def _fit(self, rows: Rows, outputs: Outputs, names: Array | None) -> None:
        plan, rng = self._plan(), np.random.default_rng(draw_seed(self.random_state))
        rows, outputs = _with_weight(rows, outputs)
        members, held = self._split(outputs, rng)
        run, spread = self._first_run(rows, outputs, plan)

        def epoch() -> float:
            objective = run.epoch(rng.permutation(members) if self.shuffle else members)
            if not self.early_stopping:
                return objective / self._typical_loss(plan, spread)
            weights, intercepts, _ = run.result()
            return _error(outputs, held, multiply_some(rows, held, reading_tile(weights)) + intercepts)

        n_epochs, has_settled = descend_until_stalled(run, epoch, plan, self.tol, self.n_iter_no_change, self.max_iter)
        self._finish(run, n_epochs, names)
        if not has_settled:
            warn(ConvergenceWarning, f"{type(self).__name__} was still improving after max_iter={n_epochs} epochs.")

    def _continue(self, rows: Rows, outputs: Outputs, names: Array | None) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit runs a single epoch, so early_stopping must be False.")
        rows, outputs = _with_weight(rows, outputs)
        n_steps = 0
        if self.__sklearn_is_fitted__():
            n_steps = self._memory.n_steps
            start = np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_)
            memory = self._memory._replace(spread=max(self._memory.spread, _spread(outputs, start[1])))
            run, names = Run(rows, outputs, self._plan(), start, memory), self._column_names
        else:
            run, _ = self._first_run(rows, outputs, self._plan())
        rng = np.random.default_rng([draw_seed(self.random_state), n_steps])
        run.epoch(rng.permutation(rows.n_rows) if self.shuffle else np.arange(rows.n_rows))
        self._finish(run, 1, names)

    def _first_run(self, rows: Rows, outputs: Outputs, plan: Plan) -> tuple[Run, float]:
        intercepts = np.zeros(outputs.n_outputs)
        if isinstance(outputs, Numbers) and plan.has_intercept and plan.learning_rate == "auto":
            intercepts = np.median(outputs.values, axis=0)
        spread = _spread(outputs, intercepts)
        memory = fresh_memory(outputs.n_outputs)._replace(spread=spread)
        return Run(rows, outputs, plan, (None, intercepts), memory), spread

    def _finish(self, run: Run, n_epochs: int, names: Array | None) -> None:
        weights, intercepts, self._memory = run.result()
        self._keep(weights, intercepts, names)
        self.n_iter_ = n_epochs

    def _plan(self) -> Plan:
        l1_ratio = {"l2": 0.0, "l1": 1.0}.get(self.penalty or "", float(self.l1_ratio))
        alpha = float(self.alpha) if self.penalty else 0.0
        if self.learning_rate == "optimal" and not self.alpha:
            raise ValueError('learning_rate="optimal" divides by alpha, which must be above 0.')
        return Plan(
            _LOSSES[self.loss](float(self.epsilon)),
            float(self.alpha),
            alpha * l1_ratio,
            alpha * (1 - l1_ratio),
            bool(self.fit_intercept),
            self.learning_rate,
            float(self.eta0),
            float(self.power_t),
            float(self.average) or math.inf,
            self._n_threads,
        )

    def _typical_loss(self, plan: Plan, spread: float) -> float:
        """The unit of `tol`."""
        return 1.0

    def _split(self, outputs: Outputs, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows to train on, and those that early stopping holds out evenly from each class."""
        members = np.arange(len(outputs.own_costs))
        if not self.early_stopping:
            return members, members[:0]
        strata = outputs.codes if isinstance(outputs, OneVsRest) else np.zeros(len(outputs.values), np.intp)
        return split_for_stopping(strata, self.validation_fraction, rng)

    @property
    def t_(self) -> float:
        """The number of the next step."""
        self._check_fitted()
        return self._memory.n_steps + 1.0

    def _state(self) -> dict[str, Any]:
        keys = "n_steps", "gradient_energies", "spread", "column_sums", "latest"
        return super()._state() | dict(zip(keys, self._memory, strict=True))

    def _restore(self, state: State) -> None:
        super()._restore(state)
        shape = np.atleast_2d(self.coef_).T.shape
        latest = State(zip("wb", state["latest"], strict=True)) if state["latest"] else None
        self._memory = Memory(
            state.value("n_steps", int),
            state.array("gradient_energies", fresh_memory(shape[1]).gradient_energies.shape, np.float64),
            state.value("spread", float),
            None if state["column_sums"] is None else state.array("column_sums", (4, shape[0]), np.float64),
            (latest.array("w", shape), latest.array("b", shape[1:])) if latest else None,
        )


def _row_costs(outputs: Outputs) -> Array:
    return outputs.own_costs + outputs.other_costs if isinstance(outputs, OneVsRest) else outputs.own_costs


def _with_weight(rows: Rows, outputs: Outputs) -> tuple[Rows, Outputs]:
    """Rows without weight must not shape the scaling or the schedule either."""
    is_kept = _row_costs(outputs) > 0
    return (rows, outputs) if is_kept.all() else (rows.only(is_kept), outputs.only(is_kept))


def _spread(outputs: Outputs, intercepts: Array) -> float:
    """How far the targets lie from the intercepts."""
    if isinstance(outputs, OneVsRest):
        return 1.0
    return float(np.average(np.abs(outputs.values - intercepts)[:, 0], weights=outputs.own_costs))


def _error(outputs: Outputs, held: Array, scores: Array) -> float:
    """1 - accuracy, or 1 - R²."""
    weights = _row_costs(outputs)[held]
    if isinstance(outputs, OneVsRest):
        return float(np.average(class_scores(scores).argmax(axis=1) != outputs.codes[held], weights=weights))
    targets = outputs.values[held, 0]
    return float(np.average((scores[:, 0] - targets) ** 2, weights=weights) / (targets.var() or 1.0))
