"""From a solver's result to a calibrated model, its precision thresholds and its validation metrics."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastml.runtime.arrays import Array
from fastml.runtime.executor import Executor, Remote
from fastml.training.examples import Examples
from fastml.training.holdout import Holdout, ValidationSet
from fastml.training.precision_thresholds import PrecisionThreshold, fit_thresholds
from fastml.training.protocols import Problem
from fastml.training.scorer import Scorer
from fastml.training.solvers.base import CrossFit, Solver
from fastml.training.tasks.base import MAX_MARGINS, Task
from fastml.training.tasks.label_head import LabelHead


class Calibrated(NamedTuple):
    """A scorer and its head, with the rows that give its reported metrics."""

    task: Task
    scorer: Remote
    head: Any
    test_margins: Array
    test_examples: Examples

    def with_thresholds(self, thresholds: dict[int, PrecisionThreshold]) -> "Calibrated":
        return self._replace(head=replace(self.head, precision_thresholds=thresholds)) if thresholds else self

    def evaluate(self) -> Any:
        return self.task.evaluate(self.head, self.test_margins, self.test_examples) if len(self.test_margins) else None


def calibrate(
    problem: Problem[Any], solver: Solver, validation: ValidationSet | None, is_test: Array, result: CrossFit
) -> Calibrated:
    """Without a validation set, the metrics come from the out-of-fold rows that `is_test` marks."""
    scorer, executor = solver.scorer(problem, result), problem.executor
    result.exports.clear()  # The scorer has its own copy of the weights.
    margins, examples = solver.margins(problem, result), problem.folds.examples
    if validation is None:
        test = (margins, examples) if is_test.all() else (margins[is_test], examples.take(np.flatnonzero(is_test)))
    else:
        rows, targets = validation.holdout
        test = executor.result(executor.submit(_margins, scorer, rows)), targets
        margins, examples = test if validation.calibrates else (margins, examples)
    return Calibrated(problem.task, scorer, problem.task.calibrate(margins, examples, solver.prior), *test)


def precision_thresholds(
    model: Calibrated, targets: dict[int, float], validation: ValidationSet | None, reserve: Remote, executor: Executor
) -> dict[int, PrecisionThreshold]:
    """They are chosen on rows that no fit has seen: the new ones of the validation set, or else the reserve."""
    if validation:
        rows, examples = validation.holdout.take(np.flatnonzero(~validation.is_in_training), executor)
    else:
        rows, examples = Holdout.of(executor.submit(model.task.finalize, reserve), executor)
    probabilities = executor.submit(_predicted_probabilities, model.scorer, model.head, rows, list(targets))
    return fit_thresholds(targets, executor.result(probabilities), examples, model.task.classes)


def _margins(scorer: Scorer, examples: Examples) -> Array:
    return scorer.margins(examples.copied_counts())


def _predicted_probabilities(scorer: Scorer, head: LabelHead, examples: Examples, codes: list[int]) -> Array:
    """These labels' probabilities where they are predicted, and else 0: a threshold only takes predictions back."""
    parts, step = [np.zeros((0, len(codes)))], MAX_MARGINS // scorer.n_outputs + 1
    for start in range(0, examples.n_rows, step):
        probabilities = head.probabilities(_margins(scorer, examples.between(start, start + step)))
        parts.append((probabilities * head.is_predicted(probabilities))[:, codes])
    return np.concatenate(parts)
