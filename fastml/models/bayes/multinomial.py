"""Multinomial naive Bayes, with optional semi-supervised EM."""

from collections import deque
from typing import Any, Self

import numpy as np

from fastml.core.checks import check_columns, check_rows, column_names
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, FRACTION, NON_NEGATIVE, integer, one_of, parameter
from fastml.core.row_indexing import is_dask
from fastml.core.rows import Rows
from fastml.core.targets import check_labels, encode_labels
from fastml.models.bayes.counting import MAX_COUNT
from fastml.models.bayes.dask_counts import count_on_dask
from fastml.models.bayes.feature_counts import FeatureCounts, add_feature_counts, zero_counts
from fastml.models.bayes.naive_base import DiscreteNaiveBayes, LabelBatch, restored_counts, restored_smoothing
from fastml.models.bayes.semi_supervised import SemiSupervisedEm
from fastml.runtime.arrays import Array


class MultinomialNB(RowEstimator, DiscreteNaiveBayes):
    """Naive Bayes for counts or other non-negative features, such as TF-IDF.

    Args:
        alpha: Additive smoothing. 0 is treated as 1e-10, so that no row can rule out every class.
        fit_prior: Estimate the class priors. Otherwise they are uniform.
        class_prior: Fixed class priors, in the order of `classes_`.
        em: "soft" weights an unlabelled row by its class probabilities, and "hard" assigns it to the most probable.
        unlabelled_weight: The weight of an unlabelled row relative to a labelled one.
        max_iter: The maximum number of EM iterations.
        early_stopping: Choose the number of iterations by cross-validation on the labelled rows.
        tol: EM stops when an iteration improves the objective by less than this per unlabelled row.
        n_jobs: The number of threads. None uses every core. The result does not depend on it.

    Attributes:
        classes_: The labels, sorted.
        class_count_, class_log_prior_: Each class's total sample weight, and its log prior.
        feature_count_, feature_log_prob_: The counts and log p(column | class), as (classes, columns).
        objectives_: The EM objective before the first iteration and after each. Empty without unlabelled rows.
        n_iter_: The number of passes over the rows: one, plus one for each EM iteration.

    >>> model = MultinomialNB().fit([[3, 0], [0, 1]], ["spam", "ham"])
    >>> model.predict_proba([[1, 0]]).round(2)
    array([[0.29, 0.71]])
    """

    em: str = parameter("soft", one_of("soft", "hard"))
    unlabelled_weight: float = parameter(1.0, FRACTION)
    max_iter: int = parameter(10, integer(1, 10_000))
    early_stopping: bool = parameter(True, FLAG)
    tol: float = parameter(1e-4, NON_NEGATIVE)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, unlabelled: Any = None) -> Self:
        """Fit on labelled rows and, by EM, on `unlabelled` rows with the same columns.

        A Dask array is counted on the current client's cluster.
        """
        if is_dask(X) or is_dask(unlabelled):
            return self._fit_on_dask(X, y, sample_weight, unlabelled)
        if unlabelled is None:
            return super().fit(X, y, sample_weight)
        rows, n_rows = self._check_batch(X, is_first=True)
        batch = self._label_batch(*encode_labels(check_labels(y, n_rows)), sample_weight, is_first=True)
        try:
            extra = _check_counts(check_rows(unlabelled, self._n_threads))
            check_columns(type(self).__name__, unlabelled, extra.n_columns, rows.n_columns, column_names(X))
        except ValueError as error:
            raise ValueError(f"The unlabelled rows: {error}") from None
        settings = float(self.unlabelled_weight), self._smoothing, self._priors_from, self.tol, self._n_threads
        em = SemiSupervisedEm(rows, extra, self.em == "soft", *settings)
        n_iter = em.select_n_iter(batch, self.max_iter) if self.early_stopping else self.max_iter
        [last] = deque(em.iterates(batch, n_iter), maxlen=1)
        self._set_fitted(last.table, np.array(last.objectives))
        self._set_classes(batch, last.expected_counts)
        self._keep_columns(rows.n_columns, column_names(X))
        return self

    @property
    def feature_count_(self) -> Array:
        self._check_fitted()
        return self._table.counts

    @property
    def feature_log_prob_(self) -> Array:
        self._check_fitted()
        return self._table.logs(self._n_threads).T

    def _fit_on_dask(self, X: Any, y: Any, sample_weight: Any, unlabelled: Any) -> Self:
        self._check_params()
        if unlabelled is not None:
            raise ValueError("EM on unlabelled rows does not run on a Dask cluster. Compute the arrays first.")
        classes, weights, counts, names = count_on_dask(X, y, sample_weight, _check_counts)
        batch = self._label_batch(classes, np.arange(len(classes)), weights, is_first=True)  # One row per class.
        self._set_fitted(FeatureCounts(counts, self._smoothing), np.zeros(0))
        self._set_classes(batch)
        self._keep_columns(counts.shape[1], names)
        return self

    def _check_batch(self, X: Any, is_first: bool) -> tuple[Rows, int]:
        rows = _check_counts(self._training_rows(X) if is_first else self._batch_rows(X))
        return rows, rows.n_rows

    def _fit_batch(self, X: Any, rows: Rows, batch: LabelBatch) -> None:
        counts = zero_counts(len(batch.classes), rows.n_columns) if batch.is_first else self._table.counts
        counts = np.require(counts, requirements=["C", "W"])  # joblib maps large arrays read-only.
        add_feature_counts(rows, batch.rows_by_class(), batch.weights, counts, self._n_threads)
        self._set_fitted(FeatureCounts(counts, self._smoothing), np.zeros(0))
        self._set_classes(batch)
        if batch.is_first:
            self._keep_columns(rows.n_columns, column_names(X))

    def _set_fitted(self, table: FeatureCounts, objectives: Array) -> None:
        self._table, self.objectives_, self.n_iter_ = table, objectives, max(len(objectives), 1)

    def _log_likelihoods(self, X: Any) -> Array:
        return self._table.log_likelihoods(self._matching_rows(X), self._n_threads)

    def _width(self) -> int:
        return self._table.counts.shape[1]

    def _state(self) -> dict[str, Any]:
        counts = self._table.counts
        cells = np.flatnonzero(counts)
        table = {"n_columns": counts.shape[1], "cells": cells, "counts": counts.ravel()[cells]}
        fitted = {"smoothing": self._table.smoothing, "objectives": self.objectives_}
        return super()._state() | self._class_state() | table | fitted

    def _restore(self, state: State) -> None:
        self._restore_classes(state)
        integer(1).check("n_columns", state["n_columns"])
        counts, cells = zero_counts(len(self.classes_), state["n_columns"]), state.array("cells", (None,), np.int64)
        counts.ravel()[cells] = restored_counts(state, "counts", cells.shape)
        objectives = state.array("objectives", (None,), np.float64)
        self._set_fitted(FeatureCounts(counts, restored_smoothing(state)), objectives)
        self._restore_columns(state, state["n_columns"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags


def _check_counts(rows: Rows) -> Rows:
    if float(rows.data.max(initial=0)) > MAX_COUNT:
        raise ValueError("X holds values too large to compute with. Scale its columns down.")
    if rows.data.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to MultinomialNB, which takes counts. Try GaussianNB.")
    return rows
