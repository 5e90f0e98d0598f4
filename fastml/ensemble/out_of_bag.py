"""Scoring each training row by the members of an ensemble that never saw it."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastml.core.errors import counted, warn
from fastml.core.memory import Array, check_fits
from fastml.core.model_file import State
from fastml.core.threads import parallel_stream
from fastml.ensemble.sampling import member_seeds
from fastml.trees.averaging import TreeTargets

Member = TypeVar("Member")
Unseen: TypeAlias = tuple[Array, Array] | None  # The rows that a member never saw, and its predictions for them.

_ATTRIBUTES = ("oob_score_", "oob_decision_function_", "oob_prediction_")


def fit_members(
    model: Any, fit: Callable[[int], tuple[Member, Unseen]], targets: TreeTargets, n_threads: int
) -> list[Member]:
    """Call `fit` with each member's seed, on threads, and give the model its out-of-bag attributes, or none."""
    members, out_of_bag = [], _OutOfBag(len(targets.values), targets.n_outputs) if model.oob_score else None
    with closing(parallel_stream(fit, member_seeds(model.random_state, model.n_estimators), n_threads)) as fitted:
        for member, unseen in fitted:
            members.append(member)
            if out_of_bag and unseen:
                out_of_bag.add(*unseen)
    is_classifier = targets.classes is not None
    _keep(model, out_of_bag.attributes(targets.values, targets.weights, is_classifier) if out_of_bag else {})
    return members


class _OutOfBag:
    """The mean of the members' predictions for the rows that they were not fitted on."""

    def __init__(self, n_rows: int, n_outputs: int) -> None:
        check_fits(16 * n_rows * n_outputs, "The out-of-bag predictions", "Leave oob_score off.")
        self._sums, self._counts = np.zeros((n_rows, n_outputs)), np.zeros(n_rows, np.intp)

    def add(self, unseen: Array, predictions: Array) -> None:
        """One member's probabilities, or column of numbers. Add members in order, or threads change the rounding."""
        self._sums[unseen] += predictions
        self._counts[unseen] += 1

    def attributes(self, targets: Array, weights: Array, is_classifier: bool) -> dict[str, Any]:
        """The predictions, and their accuracy on codes or their R² on numbers. A row that every member saw gets NaN.

        Heavy classes are in nearly every sample, so the few rows that are left stand for all of their class.
        """
        is_predicted = self._counts > 0
        is_scored = is_predicted & (weights > 0)
        if not is_scored.any():
            raise ValueError("No row was left out of any sample, so oob_score has none to score. Raise n_estimators.")
        if not is_predicted.all():
            lacking = counted(int((~is_predicted).sum()), "row")
            warn(
                UserWarning,
                f"oob_score_ leaves out {lacking} that every member saw. Raise n_estimators, or even out weights.",
            )
        means = self._sums / np.where(is_predicted, self._counts, np.nan)[:, None]
        sizes = np.bincount(targets[weights > 0]) if is_classifier else None
        predicted, targets = means[is_scored], targets[is_scored]
        if sizes is not None:
            score = np.average(
                predicted.argmax(axis=1) == targets, weights=sizes[targets] / np.bincount(targets)[targets]
            )
            return {"oob_score_": float(score), "oob_decision_function_": means}
        error, variance = np.mean(np.square(predicted[:, 0] - targets)), targets.var()
        return {"oob_score_": float(1 - error / variance if variance else error == 0), "oob_prediction_": means[:, 0]}


def _keep(model: Any, attributes: dict[str, Any]) -> None:
    """Replace what an earlier fit left."""
    for name in _ATTRIBUTES:
        vars(model).pop(name, None)
    vars(model).update(attributes)


def saved_out_of_bag(model: Any) -> dict[str, Any]:
    """Only the score: the predictions are as long as the training set, and tell about its rows."""
    return {"oob_score": getattr(model, "oob_score_", None)}


def restore_out_of_bag(model: Any, state: State) -> None:
    _keep(model, {} if state["oob_score"] is None else {"oob_score_": state.value("oob_score", float)})
