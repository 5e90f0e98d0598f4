"""Putting runs of labelled rows through a model, and into the tallies that suit its task."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from fastml.evaluation.accumulators import (
    ClassificationAccumulator,
    MultilabelAccumulator,
    RankingAccumulator,
    RegressionAccumulator,
)
from fastml.runtime.arrays import Array
from fastml.training.fitted_model import FittedModel
from fastml.training.tasks.classification import ClassHead
from fastml.training.tasks.labels import LabelHead

Runs: TypeAlias = Iterable[tuple[Any, Any, Array | None]]  # Of X, targets and query ids.
Report: TypeAlias = ClassificationAccumulator | MultilabelAccumulator | RegressionAccumulator | RankingAccumulator

_REPORTS = {
    "classify": ClassificationAccumulator,
    "multilabel": MultilabelAccumulator,
    "regress": RegressionAccumulator,
    "rank": RankingAccumulator,
}


def tallied(model: FittedModel, runs: Runs, watch: Callable[..., None] | None = None) -> Report:
    """`watch` is given each run's X, and then the arguments of the report's `add`."""
    labels = [model.label_head.classes, model.label_names] if model.is_classifier else []
    report, head = _REPORTS[model.task](*labels), model.head
    for X, targets, query_ids in runs:
        if isinstance(head, LabelHead):
            probabilities = model.probabilities(X)
            decide = head.decide if isinstance(head, ClassHead) else head.is_predicted
            outcome = [probabilities, decide(probabilities), targets]
        else:
            outcome = [model.predict(X), targets, *([query_ids] if model.task == "rank" else [])]
        report.add(*outcome)
        if watch:
            watch(X, *outcome)
    return report
