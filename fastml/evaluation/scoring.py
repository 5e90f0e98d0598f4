"""The metrics that `scoring` can name, each a function of a fitted estimator and a data set."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml.core.label_format import with_printed_lists
from fastml.core.metrics import ResidualSums, f1_from_counts, r_squared, target_variance
from fastml.core.ranking import ndcg_by_query
from fastml.core.row_indexing import is_sparse, take
from fastml.core.targets import check_numbers, look_up_codes
from fastml.evaluation.estimator_inspection import is_ranker
from fastml.evaluation.metrics import ScoreHistogram, log_loss
from fastml.evaluation.split_inputs import groups_of, is_multicolumn, labels_of, rows_of
from fastml.runtime.arrays import Array


@dataclasses.dataclass(frozen=True)
class EvaluationData:
    """X and y, with optional sample weights and groups."""

    X: Any
    y: Any
    weights: Array | None
    groups: Any

    def take(self, rows: Array) -> Self:
        return type(self)(*(take(column, rows) for column in (self.X, self.y, self.weights, self.groups)))

    def arguments(self, estimator: Any, prefix: str = "") -> dict[str, Any]:
        """The keyword arguments for the estimator's `fit` and `score`."""
        given = {"sample_weight": self.weights, "query_id": self.groups if is_ranker(estimator) else None}
        return {prefix + name: value for name, value in given.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class ScoringMetric:
    name: str
    of: Callable[[Any, EvaluationData], Any]
    lower_is_better: bool = False


class _LabelComparison:
    """True and predicted labels, single or multilabel, as sets of the keys `row * n_names + code`."""

    def __init__(self, estimator: Any, data: EvaluationData, *, top_only: bool = False) -> None:
        y, output, weights = data.y, estimator.predict(data.X), data.weights
        if is_multicolumn(output):  # Indicator matrices: match columns by position, and read nested lists as rows.
            y, output = (table if is_sparse(table) else np.asarray(table) for table in (y, output))
        true = labels_of(y, "y")
        if getattr(estimator, "is_multilabel_", False):
            true = with_printed_lists(true, None)
        if top_only and true.offsets is not None:
            output = np.asarray(estimator.classes_)[_decision_scores(estimator, data.X).argmax(axis=1)]
        predicted = labels_of(output, "The prediction")
        if true.n_rows != predicted.n_rows:
            raise ValueError(f"The estimator made {predicted.n_rows:,} predictions for {true.n_rows:,} rows.")
        code_of = {name: code for code, name in enumerate(dict.fromkeys(true.names + predicted.names))}
        self._n_names, self._weights = max(len(code_of), 1), np.ones(true.n_rows) if weights is None else weights
        self.true, self.predicted = (
            rows_of(labels) * self._n_names + np.array([code_of[name] for name in labels.names], np.intp)[labels.codes]
            for labels in (true, predicted)
        )
        self.true_positives = np.intersect1d(self.true, self.predicted, assume_unique=True)

    def fraction_of_rows(self, entries: Array) -> float:
        return self._weights[np.unique(entries // self._n_names)].sum() / self._weights.sum()

    def class_counts(self) -> Array:
        pairs = (np.divmod(entries, self._n_names) for entries in (self.true_positives, self.predicted, self.true))
        return np.array([np.bincount(codes, self._weights[rows], self._n_names) for rows, codes in pairs])


def _decision_scores(estimator: Any, X: Any) -> Array:
    """`decision_function` if there is one, because probabilities tie where they round to 0 or 1."""
    return np.asarray((getattr(estimator, "decision_function", None) or estimator.predict_proba)(X))


def _accuracy(estimator: Any, data: EvaluationData) -> float:
    labels = _LabelComparison(estimator, data)
    return 1 - labels.fraction_of_rows(np.setxor1d(labels.true, labels.predicted, assume_unique=True))


def _precision_at_1(estimator: Any, data: EvaluationData) -> float:
    labels = _LabelComparison(estimator, data, top_only=True)
    return labels.fraction_of_rows(labels.true_positives)


def _macro_f1(estimator: Any, data: EvaluationData) -> float:
    return f1_from_counts(*_LabelComparison(estimator, data).class_counts()).mean()


def _micro_f1(estimator: Any, data: EvaluationData) -> float:
    return f1_from_counts(*_LabelComparison(estimator, data).class_counts().sum(axis=1)).item()


def _true_columns(estimator: Any, y: Any) -> Array:
    """The index of each row's label in `classes_`, or -1 if it was unseen in training."""
    labels = labels_of(y, "y")
    if labels.offsets is not None:
        raise ValueError("This scoring needs one label for each row. For sets, use micro_f1 or precision_at_1.")
    return look_up_codes(np.asarray(estimator.classes_), np.array(labels.names, object))[labels.codes]


def _log_loss(estimator: Any, data: EvaluationData) -> float:
    true, probabilities = _true_columns(estimator, data.y), np.asarray(estimator.predict_proba(data.X))
    return log_loss(np.where(true >= 0, probabilities[np.arange(len(true)), true], 0), data.weights)


def _threshold_metric(metric: Callable[[ScoreHistogram], float | None]) -> Callable[[Any, EvaluationData], float]:
    def score(estimator: Any, data: EvaluationData) -> float:
        true, scores = _true_columns(estimator, data.y), _decision_scores(estimator, data.X)
        if len(estimator.classes_) != 2 or (true < 0).any():
            raise ValueError(f"{metric.__name__} needs exactly two classes. Use log_loss or macro_f1.")
        if not np.isfinite(scores).all():
            return np.nan
        histogram = ScoreHistogram()
        histogram.add(true == 1, scores.reshape(len(true), -1)[:, -1], data.weights)
        if (result := metric(histogram)) is None:
            raise ValueError(f"{metric.__name__} needs both classes among the held-out rows. Use fewer folds.")
        return result

    return score


def _residuals(estimator: Any, data: EvaluationData) -> tuple[Array, ResidualSums]:
    """The targets, with a column for each output, and the sums of their residuals."""
    predicted = np.asarray(estimator.predict(data.X), np.float64)
    true = check_numbers(data.y, len(predicted), multi_output=True).reshape(len(predicted), -1)
    return true, ResidualSums().add(true, predicted.reshape(true.shape), data.weights)


def _rmse(estimator: Any, data: EvaluationData) -> float:
    return _residuals(estimator, data)[1].rmse().mean()


def _mae(estimator: Any, data: EvaluationData) -> float:
    return _residuals(estimator, data)[1].mae().mean()


def _r2(estimator: Any, data: EvaluationData) -> float:
    true, residuals = _residuals(estimator, data)
    variance = target_variance(true - true[0], data.weights)  # The shift preserves precision if the mean is large.
    if not variance.all():
        raise ValueError("r2 is undefined where the held-out targets are all equal. Use rmse, or fewer folds.")
    return r_squared(residuals.mse(), variance).mean()


def _ndcg_at_10(estimator: Any, data: EvaluationData) -> float:
    scores = np.asarray(estimator.predict(data.X), np.float64)
    if not np.isfinite(scores).all():
        return np.nan
    queries = groups_of(data.groups)
    weights = None if data.weights is None else np.bincount(queries, data.weights) / np.bincount(queries)
    return np.average(ndcg_by_query(check_numbers(data.y, len(scores)), scores, queries, k=10), weights=weights)


SCORING_METRICS = {
    metric.name: metric
    for metric in [
        ScoringMetric("accuracy", _accuracy),
        ScoringMetric("macro_f1", _macro_f1),
        ScoringMetric("micro_f1", _micro_f1),
        ScoringMetric("precision_at_1", _precision_at_1),
        ScoringMetric("log_loss", _log_loss, lower_is_better=True),
        ScoringMetric("roc_auc", _threshold_metric(ScoreHistogram.roc_auc)),
        ScoringMetric("average_precision", _threshold_metric(ScoreHistogram.average_precision)),
        ScoringMetric("rmse", _rmse, lower_is_better=True),
        ScoringMetric("mae", _mae, lower_is_better=True),
        ScoringMetric("r2", _r2),
        ScoringMetric("ndcg_at_10", _ndcg_at_10),
    ]
}
