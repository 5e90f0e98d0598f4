"""Evaluating a model on batches of labelled rows, with the metrics of its task."""

from collections.abc import Callable, Iterable
from typing import Any

from fastml.evaluation import accumulators
from fastml.runtime.progress import progress_bar
from fastml.tools.input_chunks import EvalBatch
from fastml.training.fitted_model import FittedModel
from fastml.training.tasks.classification import ClassHead
from fastml.training.tasks.label_head import LabelHead

_ACCUMULATORS = {
    "classify": accumulators.ClassificationAccumulator,
    "multilabel": accumulators.MultilabelAccumulator,
    "regress": accumulators.RegressionAccumulator,
    "rank": accumulators.RankingAccumulator,
}


def evaluate(model: FittedModel, batches: Iterable[EvalBatch], on_batch: Callable[..., None] | None = None) -> Any:
    """Return the filled accumulator. `on_batch` gets each X, followed by the arguments of the accumulator's `add`."""
    labels = [model.label_head.classes, model.label_names] if model.is_classifier else []
    metrics, head, quiet = _ACCUMULATORS[model.task](*labels), model.head, model._replace(verbose=False)
    with progress_bar("Testing", None, "rows", wanted=model.verbose) as advance:
        for X, targets, query_ids in batches:
            if isinstance(head, LabelHead):
                probabilities = quiet.probabilities(X)
                decide = head.decide if isinstance(head, ClassHead) else head.is_predicted
                arguments = [probabilities, decide(probabilities), targets]
            else:
                arguments = [quiet.predict(X), targets, *([query_ids] if model.task == "rank" else [])]
            metrics.add(*arguments)
            if on_batch:
                on_batch(X, *arguments)
            advance(len(arguments[0]))
    return metrics
