"""A check that calibration has not cost a classifier its answers.

Where validation rows show little signal, the curve turns flat and the offsets decide. The model then names the majority
class even for the texts that its margins get right. So its answers are compared with those of the raw margins.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastml.core.losses import expand_binary_scores
from fastml.runtime.arrays import Array
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples, concatenate
from fastml.training.tasks.base import Task
from fastml.training.tasks.classification import ClassHead

# Heuristics. A loss of accuracy counts if it exceeds both this much and so many standard errors.
_TOLERATED_LOSS, _STANDARD_ERRORS = 0.01, 2
_TOLERATED_OVERCONFIDENCE, _RECURRING_DISCOUNT = 0.05, 0.4
_TEMPERED_OVERCONFIDENCE, _TEMPERATURES = 0.02, (1.0, 1.03, 1.06, 1.1, 1.15, 1.2, 1.3)
# Trained rows get the first of these weights, beside the validation rows' 1, that costs those at most so many nats.
_TRAINED_WEIGHTS, _MAX_LOG_LOSS_COST = (1.0, 0.05), 0.002


class Scored(NamedTuple):
    """Rows without their entries, and their margins."""

    margins: Array
    examples: Examples

    def where(self, is_kept: Array | bool) -> "Scored":
        rows = np.flatnonzero(np.broadcast_to(is_kept, len(self.margins)))
        return self if len(rows) == len(self.margins) else Scored(self.margins[rows], self.examples.take(rows))

    def weighted(self, weights: Array) -> "Scored":
        return Scored(self.margins, self.examples._replace(weights=weights))

    def scaled(self, factor: float) -> "Scored":
        return self.weighted(factor * self.examples.weights)

    def plus(self, other: "Scored") -> "Scored":
        if not len(other.margins):
            return self
        return Scored(np.vstack([self.margins, other.margins]), concatenate([self.examples, other.examples]))


def guarded(task: Task, head: Any, prior: CalibrationPrior, new: Scored, recurring: Scored, trained: Scored) -> Any:
    """`head`, or a calibration that is fitted again so as to keep the margins' accuracy on each kind of row."""

    def miscalibration(head: Any) -> float:
        """Overconfidence is the worse fault."""
        on_new, on_recurring = (_gaps(task, head, rows).sum() for rows in (new, recurring))
        return max(2 * on_new, -on_new, -on_recurring)

    # Margins that saturate, as a tree's do, cannot serve both kinds of row.
    while len(recurring.margins) and _is_overconfident(task, head, new):
        lighter = recurring.scaled(_RECURRING_DISCOUNT)
        other = task.calibrate(*new.plus(lighter), prior)
        if miscalibration(other) > miscalibration(head) - _TOLERATED_LOSS:
            break
        head, recurring = other, lighter
    rows = new.plus(recurring)
    if _loses_accuracy(task, head, trained):
        # Their margins may lie beyond all validation rows', where a steeper curve does those no harm.
        trained = trained.scaled(task.costs(rows.examples).sum() / task.costs(trained.examples).sum())
        steeper = (task.calibrate(*rows.plus(trained.scaled(weight)), prior) for weight in _TRAINED_WEIGHTS)
        max_loss = _log_loss(task, head, rows) + _MAX_LOG_LOSS_COST
        head = next((other for other in steeper if _log_loss(task, other, rows) <= max_loss), head)
    # Trained rows are never harder than validation rows, unless the final margins have shifted from the folds'.
    has_shifted = _loses_accuracy(task, head, trained) and _is_overconfident(task, head, trained)
    if has_shifted or _loses_accuracy(task, head, new) or _loses_accuracy(task, head, recurring):
        # Without offsets, a rising curve cannot change any answer.
        head = task.calibrate(*rows, prior._replace(has_offsets=False))
    # Where the margins of similar classes are correlated, the best log loss overrates the top class.
    if len(head.classes) > 2 and _is_overconfident(task, head, new, _TEMPERED_OVERCONFIDENCE):
        head = min((replace(head, calibration=head.calibration.tempered(t)) for t in _TEMPERATURES), key=miscalibration)
    return head


def _loses_accuracy(task: Task, head: ClassHead, rows: Scored) -> bool:
    y, costs = rows.examples.targets, task.costs(rows.examples)
    if not (costs.any() and head.calibration.offsets.any()):
        return False
    is_right_before = expand_binary_scores(rows.margins).argmax(axis=1) == y
    losses = (1.0 * is_right_before - (head.predict_codes(rows.margins) == y)) * costs / costs.sum()
    return bool(losses.sum() > max(_TOLERATED_LOSS, _STANDARD_ERRORS * np.linalg.norm(losses)))


def _is_overconfident(task: Task, head: ClassHead, rows: Scored, tolerance: float = _TOLERATED_OVERCONFIDENCE) -> bool:
    gaps = _gaps(task, head, rows)
    return bool(gaps.sum() > max(tolerance, _STANDARD_ERRORS * np.linalg.norm(gaps)))


def _gaps(task: Task, head: Any, rows: Scored) -> Array:
    """Each row's part in the mean confidence less the accuracy."""
    top, costs = head.top_k(rows.margins, None), task.costs(rows.examples)
    return (top.probabilities - (top.codes == rows.examples.targets)) * costs / (costs.sum() or 1)


def _log_loss(task: Task, head: Any, rows: Scored) -> float:
    y = rows.examples.targets
    probabilities = head.probabilities(rows.margins)[np.arange(len(y)), np.minimum(y, len(head.classes) - 1)]
    return float(np.average(-np.log(probabilities + 1e-12), weights=task.costs(rows.examples)))
