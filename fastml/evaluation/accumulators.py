"""Metric accumulators for predictions that arrive in batches. `scores` gives JSON values, and None if undefined."""

import math
from typing import Any

import numpy as np

from fastml.core.labels import Labels
from fastml.core.metrics import ResidualSums, f1_from_counts, r_squared
from fastml.core.ranking import ndcg_by_query
from fastml.evaluation import metrics
from fastml.evaluation.label_matching import LabelMatcher
from fastml.evaluation.split_inputs import rows_of
from fastml.runtime.arrays import Array

_NDCG_K = 10
_MIN_ROWS_TO_PRUNE = 2**18


class _LabelAccumulator:
    """Accumulates `metrics.class_counts`, which gain a column for each label that was unseen in training."""

    def __init__(self, classes: Array, names: list[str] | None = None) -> None:
        self._matcher = LabelMatcher(classes, names)
        self._counts = np.zeros((3, len(classes)), np.int64)
        self._n_rows = 0

    def _count(self, counts: Array, n_rows: int) -> None:
        counts[:, : self._counts.shape[1]] += self._counts
        self._counts = counts
        self._n_rows += n_rows

    def _macro_f1(self) -> float | None:
        return _mean(f1_from_counts(*self._counts).sum(), self._counts.any(axis=0).sum())

    def _by_class(self) -> dict[str, Any]:
        self._matcher.check_any_known()
        scores, names = metrics.class_scores(self._counts), self._matcher.names
        per_class = {name: {key: scores[key][code].item() for key in scores} for code, name in enumerate(names)}
        return {"per_class": per_class, "unseen_labels": self._matcher.unseen}


class ClassificationAccumulator(_LabelAccumulator):
    """Single-label metrics. `names` are the classes' display names. An unseen label counts as an error."""

    def __init__(self, classes: Array, names: list[str] | None = None) -> None:
        super().__init__(classes, names)
        self._loss = 0.0
        self._calibration: Array | float = 0.0
        self._binary_scores = metrics.ScoreHistogram() if len(classes) == 2 else None

    def add(self, probabilities: Array, predicted: Array, labels: Labels) -> None:
        n_rows, n_known = probabilities.shape
        if not n_rows:
            return
        true = self._matcher.codes_of_names(labels)[labels.codes]
        self._count(metrics.class_counts(true, predicted, len(self._matcher.names)), n_rows)
        rows = np.arange(n_rows)
        true_class_probability = np.where(true < n_known, probabilities[rows, np.minimum(true, n_known - 1)], 0)
        self._loss += metrics.log_loss(true_class_probability) * n_rows
        self._calibration += metrics.calibration_residuals(true == predicted, probabilities[rows, predicted])
        if self._binary_scores is not None:
            self._binary_scores.add(true == 1, probabilities[:, 1])

    def scores(self) -> dict[str, Any]:
        scores = {
            "examples": self._n_rows,
            "accuracy": _mean(self._counts[0].sum(), self._n_rows),
            "macro_f1": self._macro_f1(),
            "log_loss": _mean(self._loss, self._n_rows),
            "calibration_error": _mean(np.abs(self._calibration).sum(), self._n_rows),
        }
        if self._binary_scores is not None:
            scores["roc_auc"] = self._binary_scores.roc_auc()
            scores["average_precision"] = self._binary_scores.average_precision()
        return scores | self._by_class()


class MultilabelAccumulator(_LabelAccumulator):
    """Multilabel metrics. `names` are the classes' display names. An unseen label counts as a false negative."""

    def __init__(self, classes: Array, names: list[str] | None = None) -> None:
        super().__init__(classes, names)
        self._n_correct_at_1 = 0

    def add(self, probabilities: Array, is_predicted: Array, labels: Labels) -> None:
        n_rows, n_known = probabilities.shape
        codes = self._matcher.codes_of_names(labels)[labels.codes]
        n_names = len(self._matcher.names)
        # A row may list one class twice, as in "1" and "1.0".
        rows, codes = np.divmod(np.unique(rows_of(labels) * n_names + codes), n_names)
        is_correct = (codes < n_known) & is_predicted[rows, np.minimum(codes, n_known - 1)]
        predicted = np.flatnonzero(is_predicted) % n_known
        counts = [np.bincount(subset, minlength=n_names) for subset in (codes[is_correct], predicted, codes)]
        self._count(np.array(counts), n_rows)
        self._n_correct_at_1 += int(np.count_nonzero(probabilities.argmax(axis=1)[rows] == codes))

    def scores(self) -> dict[str, Any]:
        micro = metrics.class_scores(self._counts.sum(axis=1, keepdims=True))
        return {
            "examples": self._n_rows,
            "precision_at_1": _mean(self._n_correct_at_1, self._n_rows),
            "micro_f1": micro["f1"].item(),
            "micro_precision": micro["precision"].item(),
            "micro_recall": micro["recall"].item(),
            "macro_f1": self._macro_f1(),
        } | self._by_class()


class RegressionAccumulator:
    """RMSE, MAE and R²."""

    def __init__(self) -> None:
        self._n_rows = 0
        self._residuals = ResidualSums()
        # Targets are shifted by the first one, so that constant targets have a variance of exactly 0.
        self._origin = self._mean = self._sum_of_squares = 0.0

    def add(self, predicted: Array, true: Array) -> None:
        if not len(true):
            return
        self._residuals.add(true, predicted)
        if not self._n_rows:
            self._origin = float(true[0])
        targets = np.subtract(true, self._origin, dtype=np.float64)
        # The pairwise update of Chan, Golub and LeVeque, which avoids cancellation.
        shift, fraction = targets.mean() - self._mean, len(true) / (self._n_rows + len(true))
        self._sum_of_squares += targets.var() * len(true) + shift**2 * self._n_rows * fraction
        self._mean += shift * fraction
        self._n_rows += len(true)

    def baseline_rmse(self) -> float:
        """The RMSE of always predicting the mean of these targets."""
        return math.sqrt(self._sum_of_squares / self._n_rows)

    def scores(self) -> dict[str, Any]:
        if not self._n_rows:
            return {"examples": 0, "rmse": None, "mae": None, "r2": None}
        return {
            "examples": self._n_rows,
            "rmse": float(self._residuals.rmse()),
            "mae": float(self._residuals.mae()),
            "r2": float(r_squared(self._residuals.squared, self._sum_of_squares)) if self._sum_of_squares else None,
        }


class RankingAccumulator:
    """Exact NDCG@10. A query's rows may be split over any batches.

    Each query keeps only its ten most relevant rows, and its ten top-scoring rows with their ties. So memory grows with
    the number of queries, and not with their sizes.
    """

    def __init__(self) -> None:
        self._n_rows = self._n_buffered = 0
        self._capacity = _MIN_ROWS_TO_PRUNE
        self._batches: list[list[Array]] = []

    def add(self, scores: Array, relevance: Array, query_ids: Array) -> None:
        if (is_negative := relevance < 0).any():  # Pruning would hide it.
            row = self._n_rows + is_negative.argmax() + 1
            raise ValueError(f"NDCG needs a relevance of 0 or more, but it is negative in row {row:,}.")
        self._batches.append([np.array(column) for column in (relevance, scores, query_ids)])
        self._n_rows += len(scores)
        self._n_buffered += len(scores)
        if self._n_buffered > self._capacity:
            self._prune()

    def scores(self) -> dict[str, Any]:
        if not self._n_rows:
            return {"examples": 0, "queries": 0, "ndcg_at_10": None}
        by_query = self.by_query()
        return {"examples": self._n_rows, "queries": len(by_query), "ndcg_at_10": float(by_query.mean())}

    def by_query(self) -> Array:
        """Each query's NDCG@10, by ascending id."""
        relevance, scores, query_ids = self._concatenated()
        return ndcg_by_query(relevance, scores, query_ids, k=_NDCG_K)

    def _concatenated(self) -> list[Array]:
        self._batches = [[np.concatenate(column) for column in zip(*self._batches, strict=True)]]
        return self._batches[0]

    def _prune(self) -> None:
        relevance, scores, query_ids = columns = self._concatenated()
        _, queries, sizes = np.unique(query_ids, return_inverse=True, return_counts=True)
        # Where each query's top ten start, once the rows are sorted by query and then by value.
        tenth_best = sizes.cumsum() - np.minimum(sizes, _NDCG_K)
        is_kept = scores >= scores[np.lexsort((scores, queries))[tenth_best]][queries]
        order = np.lexsort((relevance, queries))
        is_kept[order[np.arange(len(order)) >= np.repeat(tenth_best, sizes)]] = True
        self._batches = [[column[is_kept] for column in columns]]
        self._n_buffered = int(is_kept.sum())
        self._capacity = max(self._capacity, 2 * self._n_buffered)


def _mean(total: Any, count: Any) -> float | None:
    return float(total / count) if count else None
