"""The task of naming one class for each row."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.losses import class_scores, outputs_for, smoothed_targets, softmax
from fastml.core.memory import Array
from fastml.core.targets import are_hardly_classes, weigh_classes
from fastml.evaluation.metrics import accuracy, macro_f1
from fastml.linear.outputs import OneVsRest, one_vs_rest
from fastml.training.calibration import Calibration, CalibrationPrior, calibrate
from fastml.training.examples import Examples
from fastml.training.precision import PrecisionThreshold
from fastml.training.target_stats import Counted
from fastml.training.tasks.base import (
    FEWEST_TO_CALIBRATE,
    LEAST_WEIGHT,
    MAX_SCORES,
    Task,
    check_labels_are_known,
    log_odds,
)

MAX_CLASSES = 5000
_MOST_LACKING = 0.1  # Calibration would learn that a class which its rows lack never occurs.


class ClassificationScores(NamedTuple):
    """Scores on rows that the model had not seen, beside those of always naming the commonest class."""

    examples: int
    accuracy: float
    macro_f1: float
    majority_accuracy: float
    majority_macro_f1: float


class ClassHead(NamedTuple):
    classes: Array
    calibration: Calibration
    guards: dict[int, PrecisionThreshold] | None = None

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.classes))

    def probabilities(self, margins: Array) -> Array:
        return softmax(self.calibration.logits(margins))

    def choose(self, probabilities: Array) -> Array:
        """Each row's most probable class. If its guard holds that back, the most probable one without a guard."""
        chosen = probabilities.argmax(axis=1)
        if self.guards:
            free = np.setdiff1d(np.arange(len(self.classes)), list(self.guards))
            for code, guard in self.guards.items():
                doubtful = np.flatnonzero((chosen == code) & (probabilities[:, code] < guard.threshold))
                chosen[doubtful] = free[probabilities[np.ix_(doubtful, free)].argmax(axis=1)]
        return chosen

    def answers(self, margins: Array) -> Array:
        """`choose`, which needs no probabilities unless there are guards."""
        return self.choose(self.probabilities(margins) if self.guards else self.calibration.logits(margins))

    def is_named(self, probabilities: Array) -> Array:
        return self.choose(probabilities)[:, None] == np.arange(len(self.classes))

    def lead(self, code: int) -> Array:
        """The factors of the outputs in a class's margin over the mean of the others."""
        factors = np.where(np.arange(len(self.classes)) == code, 1, -1 / (len(self.classes) - 1))
        return class_scores(np.ones((1, 1))) @ factors if self.n_outputs == 1 else factors


class ClassificationTask(Task):
    """`names` starts with the `n_classes` that training rows have. `recoding` leads from their codes to `names`."""

    RANKING_METRICS = "roc_auc", "average_precision"

    def __init__(
        self,
        parts: Counted,
        names: Array,
        n_classes: int,
        recoding: Array,
        class_weight: Mapping[Any, float] | str | None,
    ) -> None:
        super().__init__(parts)
        self._names, self.classes, self._recoding = names, names[:n_classes], recoding
        self.n_outputs = outputs_for(n_classes)
        sizes, totals = np.zeros(len(names), int), np.zeros(len(names))
        sizes[recoding], totals[recoding] = self._census.by_code(len(names))
        totals = np.maximum(totals, sizes * LEAST_WEIGHT)
        self.stratum_sizes = sizes[:n_classes]
        check_classes(self.classes, int(sizes.sum()))
        self.metrics = "accuracy", "macro_f1", "log_loss", *self.RANKING_METRICS * (n_classes == 2)
        self.can_be_balanced, self._totals = class_weight is None, totals
        self._weigh(class_weight)

    def balanced(self) -> Self:
        twin = copy.copy(self)
        twin._weigh("balanced")
        return twin

    def _weigh(self, class_weight: Mapping[Any, float] | str | None) -> None:
        known = slice(len(self.classes))
        costs = weigh_classes(class_weight, self._names, np.arange(len(self._names)), self._totals)[known]
        self._shares = costs / costs.sum()
        self._factors = self._shares * self.stratum_sizes.sum() / np.maximum(self._totals[known], np.finfo(float).tiny)

    @property
    def usual_scores(self) -> Array:
        return log_odds(self._shares[-self.n_outputs :])

    def admit(self, examples: Examples) -> Examples:
        if examples.offsets is not None:
            lengths = np.diff(examples.offsets)
            if lengths.max(initial=0) > 1:
                raise ValueError("A row has several labels, but the task is to name one. Use --task multilabel.")
            examples = examples.take(np.flatnonzero(lengths))._replace(offsets=None)
        return super().admit(examples)._replace(targets=self._recoding[examples.targets])

    def strata(self, examples: Examples) -> Array:
        return examples.targets[:]

    def costs(self, examples: Examples) -> Array:
        return examples.weights * np.append(self._factors, 0).take(examples.targets, mode="clip")

    def outputs(self, examples: Examples, costs: Array, group: slice) -> OneVsRest:
        return one_vs_rest(examples.targets, len(self.classes), costs, costs).part(group)

    def head(self, margins: Array, held: Examples, expected: CalibrationPrior) -> ClassHead:
        n_classes, costs = len(self.classes), self.costs(held)
        if not len(rows := np.flatnonzero(costs)):
            return ClassHead(self.classes, expected.line(n_classes))
        rows = rows[:: -(-len(rows) * self.n_outputs // MAX_SCORES)]
        targets = smoothed_targets(held.targets[rows], np.bincount(held.targets[rows], minlength=n_classes))
        return ClassHead(self.classes, calibrate(margins[rows], targets, costs[rows] / costs[rows].mean(), expected))

    def scores(self, head: ClassHead, margins: Array, held: Examples) -> ClassificationScores:
        blocks = np.array_split(margins, margins.size // MAX_SCORES + 1)
        predicted = np.concatenate(list(map(head.answers, blocks)))
        scores: list[float] = [held.n_rows]
        for guesses in predicted, np.full(held.n_rows, np.bincount(held.targets, held.weights).argmax()):
            scores += [
                accuracy(held.targets, guesses, held.weights),
                macro_f1(held.targets, guesses, len(self._names), held.weights),
            ]
        return ClassificationScores._make(scores)

    def check_supplied(self, held: Examples) -> None:
        check_labels_are_known(held, self._names, len(self.classes))

    def flaw_for_calibration(self, held: Examples) -> str | None:
        sizes = np.bincount(held.targets, minlength=len(self._names))[: len(self.classes)]
        if sizes.sum() < FEWEST_TO_CALIBRATE:
            return f"they are fewer than {FEWEST_TO_CALIBRATE}"
        lacking = self._shares * (sizes == 0)
        if np.count_nonzero(sizes) < 2 or lacking.sum() > _MOST_LACKING:
            return f"they lack classes, such as {self.classes.tolist()[lacking.argmax()]!r:.60}"
        return None


def check_classes(classes: Array, n_rows: int) -> None:
    if are_hardly_classes(len(classes), n_rows):
        raise ValueError(
            f"The {n_rows:,} rows have {len(classes):,} different labels, such as {classes.tolist()[0]!r:.40}. "
            "That looks like the wrong column, or like numbers that call for regression."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"There are {len(classes):,} different labels, and the limit is {MAX_CLASSES:,}.")
