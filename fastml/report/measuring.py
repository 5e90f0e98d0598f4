"""Putting runs of labelled rows through a model, and into the tallies that suit its task."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from fastml.core.memory import Array
from fastml.evaluation.report import ClassReport, LabelSetReport, NumberReport, RankReport
from fastml.training.kinds import spellings_of, task_of

Runs: TypeAlias = Iterable[tuple[Any, Any, Array | None]]  # Of X, targets and query ids.
Report: TypeAlias = ClassReport | LabelSetReport | NumberReport | RankReport

_REPORTS = {"classify": ClassReport, "multilabel": LabelSetReport, "regress": NumberReport, "rank": RankReport}


def tallied(model: Any, runs: Runs, watch: Callable[..., None] | None = None) -> Report:
    """`watch` is given each run's X, and then the arguments of the report's `add`."""
    task = task_of(model)
    report = _REPORTS[task](*([model.classes_, spellings_of(model)] if hasattr(model, "classes_") else []))
    for X, targets, query_ids in runs:
        if hasattr(model, "classes_"):
            probabilities = model.predict_proba(X)
            decide = model.is_chosen if task == "multilabel" else model.decide
            outcome = [probabilities, decide(probabilities), targets]
        else:
            outcome = [model.predict(X), targets, *([query_ids] if task == "rank" else [])]
        report.add(*outcome)
        if watch:
            watch(X, *outcome)
    return report
