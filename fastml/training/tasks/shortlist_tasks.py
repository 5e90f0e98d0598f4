"""Classes and label sets as a label tree sees them: one stratum, and margins that are shortlists."""

import copy
from typing import Self

import numpy as np

from fastml.core.losses import platt_targets
from fastml.runtime.arrays import Array
from fastml.solvers.label_tree.beam_search import MAX_LISTED
from fastml.training.calibration import CalibrationPrior, calibrate
from fastml.training.examples import Examples
from fastml.training.tasks.base import MIN_CALIBRATION_ROWS, Task
from fastml.training.tasks.classification import ClassificationTask
from fastml.training.tasks.multilabel import MultilabelTask, calibrate_binned
from fastml.training.tasks.shortlist_heads import ShortlistClassHead, ShortlistMultilabelHead

_VALIDATION_ROWS = 3000  # These measure accuracy to about one point, and each costs a search.


class ShortlistTask(Task):
    has_shortlists = True

    @classmethod
    def of(cls, task: Task) -> Self:
        """Most labels are too rare to stratify by."""
        shortlisted = copy.copy(task)
        shortlisted.__class__ = cls
        assert isinstance(shortlisted, cls)
        shortlisted.stratum_sizes, shortlisted.metrics = task.stratum_sizes.sum(keepdims=True), cls.metrics
        return shortlisted

    @property
    def max_validation_rows(self) -> int:
        return _VALIDATION_ROWS

    def strata(self, examples: Examples) -> Array:
        return Task.strata(self, examples)

    def why_not_calibrate_on(self, examples: Examples) -> str | None:
        return f"they are fewer than {MIN_CALIBRATION_ROWS}" if examples.n_rows < MIN_CALIBRATION_ROWS else None


class ShortlistClassification(ShortlistTask, ClassificationTask):
    metrics = "accuracy", "macro_f1", "log_loss"

    def class_sizes(self, examples: Examples) -> Array:
        return self.label_counts[examples.targets[:]]

    def calibrate(self, margins: Array, examples: Examples, prior: CalibrationPrior) -> ShortlistClassHead:
        costs, is_true = self.costs(examples), margins["code"] == examples.targets[:, None]
        is_listed, scores = is_true.any(axis=1), margins["margin"]
        softmax, coverage = prior.default(min(len(self.classes), MAX_LISTED)), prior.default(2)
        if len(rows := np.flatnonzero(costs * is_listed)):
            # As in Platt scaling, some doubt is left even if no row is wrong.
            targets = (len(rows) * is_true[rows] + 1 / is_true.shape[1]) / (len(rows) + 1)
            weights = costs[rows] / costs[rows].mean()
            softmax = calibrate(scores[rows], targets, weights, prior._replace(has_offsets=False))
        if len(rows := np.flatnonzero(costs)):
            targets = platt_targets(codes := is_listed[rows].astype(int), np.bincount(codes, minlength=2))
            coverage = calibrate(scores[rows, :1], targets, costs[rows] / costs[rows].mean(), prior)
        return ShortlistClassHead(self.classes, softmax, coverage)


class ShortlistMultilabel(ShortlistTask, MultilabelTask):
    def calibrate(self, margins: Array, examples: Examples, prior: CalibrationPrior) -> ShortlistMultilabelHead:
        scores, y = margins["margin"], self._is_true(margins["code"], examples)
        top, others = (
            calibrate_binned(scores[:, at], y[:, at], examples.weights, prior) for at in (slice(1), slice(1, None))
        )
        head = ShortlistMultilabelHead(self.classes, others, 0.5, self._may_be_empty, top)
        return self._with_threshold(head, margins, y, examples)


def shortlisted(task: Task) -> ShortlistTask:
    return (ShortlistMultilabel if task.is_multilabel else ShortlistClassification).of(task)
