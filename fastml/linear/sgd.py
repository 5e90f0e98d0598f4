"""Linear models that learn one row at a time."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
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
    softmax,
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
from fastml.core.targets import (
    check_labels,
    check_numbers,
    check_two_classes,
    check_weights,
    codes_among,
    encode_labels,
)
from fastml.core.threads import thread_count
from fastml.core.tiles import multiply_some, reading_tile
from fastml.linear.base import LinearClassifier, LinearModel, LinearRegressor
from fastml.linear.outputs import Numbers, OneVsRest, Outputs
from fastml.linear.sgd_run import Memory, Plan, Run, descend_until_stalled, fresh_memory

_REGRESSION_LOSSES: dict[str, Callable[[float], Loss]] = {
    "squared_error": lambda epsilon: SquaredError(),
    "absolute_error": lambda epsilon: EpsilonInsensitive(0.0),
    "huber": Huber,
    "epsilon_insensitive": EpsilonInsensitive,
}
_LOSSES: dict[str, Callable[[float], Loss]] = _REGRESSION_LOSSES | {
    "hinge": lambda epsilon: Hinge(),
    "squared_hinge": lambda epsilon: SquaredHinge(),
    "log_loss": lambda epsilon: Logistic(),
    "perceptron": lambda epsilon: Perceptron(),
}
_CLASSIFIER_LOSS = Rule(
    f"one of {', '.join(_LOSSES)} (the zero-one loss has no slope to descend)", one_of(*_LOSSES).allows
)


class _SGD(LinearModel):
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
        if self.__sklearn_is_fitted__():
            start = np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_)
            memory = self._memory._replace(spread=max(self._memory.spread, _spread(outputs, start[1])))
            run, names = Run(rows, outputs, self._plan(), start, memory), getattr(self, "feature_names_in_", None)
        else:
            memory = fresh_memory(outputs.n_outputs)
            run, _ = self._first_run(rows, outputs, self._plan())
        members = np.flatnonzero(_row_costs(outputs))
        rng = np.random.default_rng([draw_seed(self.random_state), memory.n_steps])
        run.epoch(rng.permutation(members) if self.shuffle else members)
        self._finish(run, 1, names)

    def _first_run(self, rows: Rows, outputs: Outputs, plan: Plan) -> tuple[Run, float]:
        intercepts = np.zeros(outputs.n_outputs)
        if isinstance(outputs, Numbers) and plan.has_intercept and plan.learning_rate == "auto":
            intercepts = np.median(outputs.values[outputs.own_costs > 0], axis=0)
        spread = _spread(outputs, intercepts)
        memory = fresh_memory(outputs.n_outputs)._replace(spread=spread)
        return Run(rows, outputs, plan, (None, intercepts), memory), spread

    def _finish(self, run: Run, n_epochs: int, names: Array | None) -> None:
        weights, intercepts, self._memory = run.result()
        self._keep(weights, intercepts, names)
        self.n_iter_ = n_epochs

    def _batch_rows(self, X: Any) -> Rows:
        self._check_params()
        return self._matching_rows(X) if self.__sklearn_is_fitted__() else self._training_rows(X)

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
            thread_count(self.n_jobs),
        )

    def _typical_loss(self, plan: Plan, spread: float) -> float:
        """The unit of `tol`."""
        return 1.0

    def _split(self, outputs: Outputs, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows to train on, and those that early stopping holds out evenly from each class."""
        members = np.flatnonzero(_row_costs(outputs))
        if not self.early_stopping:
            return members, members[:0]
        strata = outputs.codes if isinstance(outputs, OneVsRest) else np.zeros(len(outputs.values), np.intp)
        members = rng.permutation(members)
        members = members[np.argsort(strata[members], kind="stable")]
        is_held = np.diff(np.floor(np.arange(len(members) + 1) * self.validation_fraction)) > 0
        is_held[np.unique(strata[members], return_index=True)[1]] = False
        if not is_held.any():
            raise ValueError(f"{len(members)} rows are too few to hold out {self.validation_fraction} of them.")
        return np.sort(members[~is_held]), members[is_held]

    @property
    def t_(self) -> float:
        """The number of the next step."""
        self._check_fitted()
        return self._memory.n_steps + 1.0

    def _state(self) -> dict[str, Any]:
        return super()._state() | self._memory._asdict()

    def _restore(self, state: State) -> None:
        super()._restore(state)
        shape = np.atleast_2d(self.coef_).T.shape
        latest = State(zip("wb", state["latest"], strict=True)) if state["latest"] else None
        self._memory = Memory(
            state.value("n_steps", int),
            state.array("gradient_energies", fresh_memory(shape[1]).gradient_energies.shape, np.float64),
            state.value("pace", float),
            state.value("spread", float),
            None if state["column_sums"] is None else state.array("column_sums", (4, shape[0]), np.float64),
            (latest.array("w", shape), latest.array("b", shape[1:])) if latest else None,
        )


def _row_costs(outputs: Outputs) -> Array:
    return outputs.own_costs + outputs.other_costs if isinstance(outputs, OneVsRest) else outputs.own_costs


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


class SGDClassifier(_SGD, LinearClassifier):
    """Minimises mean loss + alpha·penalty by stochastic gradient descent, for each class against the rest.

    Args:
        loss: "hinge", "squared_hinge", "log_loss", "perceptron", or a loss of `SGDRegressor`.
        penalty: "l2" for ½‖w‖², "l1" for ‖w‖₁, "elasticnet" for a mix, or None.
        alpha: The weight of the penalty.
        l1_ratio: The share of L1 in the elastic net.
        epsilon: The width of the "huber" and "epsilon_insensitive" losses.
        learning_rate: "auto" tunes itself and copes with unscaled columns. "invscaling" is eta0 / t^power_t,
            "constant" is eta0, "optimal" is 1 / (alpha·(t + t0)), and "adaptive" is eta0, divided by 5 on each stall.
        average: Return the mean of the weights over all steps or, given a number, from that step on.
        max_iter: The most epochs.
        tol: Stop when `n_iter_no_change` epochs in a row gain less than this. None runs `max_iter` epochs.
        early_stopping: Measure the gain by the score on `validation_fraction` of the rows, not by the objective.
        shuffle: Visit the rows in a new order in each epoch, seeded by `random_state`.
        class_weight: A dict from labels to weights, or "balanced".
        n_jobs: Threads, which share out the classes when there are over 16. The result does not depend on it.

    >>> SGDClassifier().fit([[0, 1], [1, 0]], ["up", "right"]).predict([[0.2, 3]]).tolist()
    ['up']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Descend from zero until the gains end."""
        rows = self._training_rows(X)
        classes, outputs = self._labelled(rows, y, sample_weight)
        self._fit(rows, outputs, column_names(X))
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on for one epoch on a batch. The first call needs `classes`, all labels that will ever come."""
        rows, known = self._batch_rows(X), getattr(self, "classes_", None)
        if classes is not None:
            classes, _ = encode_labels(check_labels(classes, len(classes)))
            if known is not None and classes.tolist() != known.tolist():
                raise ValueError(f"classes is {classes.tolist()}, but it was {known.tolist()} in the first call.")
        elif (classes := known) is None:
            raise ValueError("The first call to partial_fit needs classes, a list of all labels.")
        check_two_classes(classes)
        if isinstance(self.class_weight, str):
            raise ValueError('class_weight="balanced" needs all rows at once. Pass a dict of weights to partial_fit.')
        labels = check_labels(y, rows.n_rows)
        codes = codes_among(classes, labels)
        if codes.min() < 0:
            raise ValueError(f"The label {labels.tolist()[codes.argmin()]!r} is not among the classes.")
        weights = check_weights(sample_weight, rows.n_rows)
        self._continue(rows, self._outputs(rows, classes, codes, weights), column_names(X))
        self.classes_ = classes
        return self

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """`predict_proba(X)` gives each class's probability. Only the loss "log_loss" has it."""
        if self.loss != "log_loss":
            raise AttributeError(f'predict_proba needs loss="log_loss", not {self.loss!r}.')
        return self._probabilities

    def _probabilities(self, X: Any) -> Array:
        scores = self._scores(X)  # Each class's own sigmoid, scaled to sum to 1.
        return softmax(class_scores(scores) if scores.shape[1] == 1 else -np.logaddexp(0, -scores))


class SGDRegressor(_SGD, LinearRegressor):
    """Minimises mean loss + alpha·penalty by stochastic gradient descent.

    It takes the parameters of `SGDClassifier`, apart from `class_weight`. `loss` is "squared_error",
    "absolute_error", "huber" or "epsilon_insensitive". With `learning_rate="auto"`, `tol` is in units of a typical
    loss, so that the unit of y does not matter.

    >>> X = np.arange(100.0).reshape(-1, 1)
    >>> SGDRegressor().fit(X, 3 * X[:, 0] + 1000).predict([[50]]).round()
    array([1150.])
    """

    loss: str = parameter("squared_error", one_of(*_REGRESSION_LOSSES), positional=True)
    power_t: float = parameter(0.25, SHARE)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Descend from zero until the gains end."""
        rows = self._training_rows(X)
        self._fit(rows, _numbers(rows, y, sample_weight), column_names(X))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on for one epoch on a batch."""
        rows = self._batch_rows(X)
        self._continue(rows, _numbers(rows, y, sample_weight), column_names(X))
        return self

    def _finish(self, run: Run, n_epochs: int, names: Array | None) -> None:
        super()._finish(run, n_epochs, names)
        self._flatten()

    def _flatten(self) -> None:
        self.coef_ = self.coef_[0]  # As in scikit-learn, the intercept stays an array.

    def _typical_loss(self, plan: Plan, spread: float) -> float:
        return (plan.learning_rate == "auto" and plan.loss.value(spread, 0.0)) or 1.0


def _numbers(rows: Rows, y: Any, sample_weight: Any) -> Numbers:
    return Numbers(check_numbers(y, rows.n_rows).reshape(-1, 1), check_weights(sample_weight, rows.n_rows), 1)
