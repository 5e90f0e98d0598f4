"""The fitting loop of forests and bagging, which also scores each row by the estimators that did not sample it."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastml.core.errors import counted, warn
from fastml.core.metrics import ResidualSums, r_squared
from fastml.core.model_file import State
from fastml.models.ensemble.sampling import member_seeds
from fastml.models.trees.base import TreeTargets
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.threads import parallel_stream

Fitted = TypeVar("Fitted")
# An estimator, the number of times that it drew each row, and a function that predicts the rows with given indices.
BaggedFit: TypeAlias = tuple[Fitted, Array, Callable[[Array], Array]]


def fit_bagged(
    model: Any, fit_one: Callable[[int], BaggedFit[Fitted]], targets: TreeTargets, n_threads: int
) -> list[Fitted]:
    """Call `fit_one` with each estimator's seed, on threads, and set or clear the model's out-of-bag attributes."""
    n_rows = len(targets.values) if model.oob_score else 0
    check_fits(16 * n_rows * targets.n_outputs, "The out-of-bag predictions", "Leave oob_score off.")
    estimators, sums, counts = [], np.zeros((n_rows, targets.n_outputs)), np.zeros(n_rows, np.intp)

    def task(seed: int) -> tuple[Fitted, Array, Array | float]:
        estimator, draws, predict = fit_one(seed)
        rows = np.flatnonzero(draws[:n_rows] == 0)
        return estimator, rows, predict(rows) if len(rows) else 0.0

    with closing(parallel_stream(task, member_seeds(model.random_state, model.n_estimators), n_threads)) as results:
        for estimator, rows, predictions in results:  # In order, so that threads cannot change the rounding.
            estimators.append(estimator)
            sums[rows] += predictions
            counts[rows] += 1
    _set_attributes(model, _oob_attributes(sums, counts, targets) if model.oob_score else {})
    return estimators


def _oob_attributes(sums: Array, counts: Array, targets: TreeTargets) -> dict[str, Any]:
    """The mean predictions, and their accuracy or R². A row that is in every sample gets NaN and is not scored."""
    is_scored = (counts > 0) & (targets.weights > 0)
    if not is_scored.any():
        raise ValueError("No row was left out of any sample, so oob_score has none to score. Raise n_estimators.")
    if not counts.all():
        rows = counted(int((counts == 0).sum()), "row")
        warn(UserWarning, f"oob_score_ leaves out {rows} in every sample. Raise n_estimators, or even out weights.")
    means = sums / np.where(counts > 0, counts, np.nan)[:, None]
    predicted, y = means[is_scored], targets.values[is_scored]
    if targets.classes is not None:
        # A heavily weighted class is seldom out of bag, so its scored rows are reweighted to the size of the class.
        weights = np.bincount(targets.values[targets.weights > 0])[y] / np.bincount(y)[y]
        accuracy = np.average(predicted.argmax(axis=1) == y, weights=weights)
        return {"oob_score_": float(accuracy), "oob_decision_function_": means}
    mse, variance = ResidualSums().add(y, predicted[:, 0]).mse(), y.var()
    return {"oob_score_": float(r_squared(mse, variance) if variance else mse == 0), "oob_prediction_": means[:, 0]}


def _set_attributes(model: Any, attributes: dict[str, Any]) -> None:
    """Replace the out-of-bag attributes of an earlier fit."""
    for name in "oob_score_", "oob_decision_function_", "oob_prediction_":
        vars(model).pop(name, None)
    vars(model).update(attributes)


def oob_state(model: Any) -> dict[str, Any]:
    """Only the score is saved: the predictions grow with the training set, and leak information about its rows."""
    return {"oob_score": getattr(model, "oob_score_", None)}


def restore_oob(model: Any, state: State) -> None:
    _set_attributes(model, {} if state["oob_score"] is None else {"oob_score_": state.value("oob_score", float)})
