"""The fit-and-score loop behind cross-validation, the bootstrap and hyperparameter search."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import signature
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from fastml.core.estimator import Estimator
from fastml.core.parameters import Rule, integer, one_of
from fastml.core.row_indexing import count_rows, indexable, is_sparse
from fastml.core.targets import check_weights, labels_are_mostly_unique
from fastml.evaluation.estimator_inspection import clone_with, is_classifier, is_ranker, last_step, takes_precomputed
from fastml.evaluation.folds import (
    Fold,
    group_folds,
    predefined_folds,
    purged_folds,
    stratified_folds,
    text_folds,
    time_series_folds,
)
from fastml.evaluation.results import format_params
from fastml.evaluation.scoring import SCORING_METRICS, EvaluationData, ScoringMetric
from fastml.evaluation.split_inputs import duplicate_groups, groups_of, is_multicolumn, labels_of, periods_of, strata_of
from fastml.runtime.arrays import Array
from fastml.runtime.progress import progress_bar
from fastml.runtime.threads import parallel_map, thread_count

Scoring: TypeAlias = str | Callable[[Any, Any, Any], float] | None
Params: TypeAlias = Mapping[str, Any]
Grid: TypeAlias = Sequence[Params]

_FOLD_COUNT = integer(2)
_CV = (
    _FOLD_COUNT
    | Rule("a splitter", lambda x: hasattr(x, "split") and not isinstance(x, str))
    | Rule("pairs of training and test rows", lambda x: isinstance(x, Iterable) and not isinstance(x, str))
)
_SCORING = one_of(*SCORING_METRICS) | Rule("a function of (estimator, X, y)", callable)


class FoldRunner:
    """An estimator, its data and a metric, validated before anything is fitted."""

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any, scoring: Scoring) -> None:
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise ValueError(f"estimator must be an object with a fit method, such as Ridge(), not {estimator!r:.60}.")
        if groups is None and (is_ranker(estimator) or scoring == "ndcg_at_10"):
            raise ValueError("Ranking needs groups: pass each row's query id.")
        self.n_rows = count_rows({"X": X, "y": y, "groups": groups})
        if self.n_rows < 2:
            raise ValueError(f"Holding rows out needs at least two, but X has {self.n_rows}.")
        weights = None if sample_weight is None else check_weights(sample_weight, self.n_rows)
        self.estimator, self.data = estimator, EvaluationData(indexable(X), indexable(y), weights, groups)
        self.groups = None if groups is None else groups_of(groups)
        self._has_classes = y is not None and _has_classes(estimator, y)
        self.metric = self._resolve_metric(scoring)

    def _resolve_metric(self, scoring: Scoring) -> ScoringMetric:
        if scoring is None:
            # A pipeline's own score would drop the query ids, and a ranker's takes no weights.
            if is_ranker(self.estimator) and (last_step(self.estimator)[0] or self.data.weights is not None):
                return SCORING_METRICS["ndcg_at_10"]
            if hasattr(self.estimator, "score"):
                return ScoringMetric("score", lambda model, data: model.score(data.X, data.y, **data.arguments(model)))
            scoring = self._default_scoring()
        _SCORING.check("scoring", scoring)
        if isinstance(scoring, str):
            return SCORING_METRICS[scoring]
        name = scoring.__name__ if getattr(scoring, "__name__", "").isidentifier() else "score"
        return ScoringMetric(name, lambda model, data: scoring(model, data.X, data.y))

    def _default_scoring(self) -> str:
        if not self._has_classes:
            return "ndcg_at_10" if is_ranker(self.estimator) else "r2"
        return "accuracy" if labels_of(self.data.y, "y").offsets is None else "micro_f1"

    def strata(self) -> Array:
        """Each row's class, or all zeros if there are no classes to stratify by."""
        has_strata = self._has_classes and not is_multicolumn(self.data.y)
        return strata_of(self.data.y, "y") if has_strata else np.zeros(self.n_rows, np.intp)

    def duplicates(self) -> Array | None:
        """For a text model, or a pipeline that is given texts, a number from 0 that the duplicates of a text share."""
        is_text_model = hasattr(self.estimator, "_duplicate_clusters")
        if not (is_text_model or last_step(self.estimator)[0]):
            return None
        X, y = self.data.X, self.data.y
        has_one_class = self._has_classes and not is_multicolumn(y) and labels_of(y, "y").offsets is None
        classes = self.strata() if has_one_class else None
        if is_text_model:
            return groups_of(self.estimator._duplicate_clusters(X, y, self.data.groups, classes))
        return duplicate_groups(X, classes)

    def folds(self, cv: Any, time: Any, rng: np.random.Generator | None) -> list[Fold]:
        _CV.check("cv", cv)
        if _FOLD_COUNT.allows(cv):
            if time is not None:
                count_rows({"X": self.data.X, "time": time})
                return time_series_folds(periods_of(time, self.groups), cv)
            duplicates = self.duplicates()
            if self.groups is not None:
                folds = group_folds(self.groups, cv, rng)
                return folds if duplicates is None else purged_folds(folds, duplicates, rng)
            strata = self.strata()
            return stratified_folds(strata, cv, rng) if duplicates is None else text_folds(duplicates, strata, cv, rng)
        if time is not None:
            raise ValueError("time makes the folds, so cv must be their number.")
        if hasattr(cv, "split"):  # A splitter would count a dict's columns as its rows.
            X = np.empty((self.n_rows, 0)) if isinstance(self.data.X, Mapping) else self.data.X
            cv = cv.split(X, self.data.y, self.data.groups)
        return predefined_folds(cv, self.n_rows)

    def fit(self, params: Params, data: EvaluationData) -> Any:
        model = clone_with(self.estimator, params)
        prefix, last = last_step(model)
        arguments = data.arguments(model, prefix)
        if data.groups is not None and "groups" in signature(last.fit).parameters and isinstance(last, Estimator):
            arguments[f"{prefix}groups"] = data.groups  # For its own validation split.
        model.fit(data.X, data.y, **arguments)
        return model

    def run(
        self, title: str, grid: Grid, folds: list[Fold], n_jobs: int | None, verbose: bool, *, on_train: bool = False
    ) -> Array:
        """Scores of the shape (sets, candidates, folds). The sets are validation and, with `on_train`, training."""
        for params in grid:  # Fail on a misspelt name before the first fit.
            clone_with(self.estimator, params)
        n_threads = thread_count(n_jobs)
        # Nested thread pools would oversubscribe the cores, and the inner one would miss Ctrl-C.
        is_nested = n_threads > 1 and isinstance(self.estimator, Estimator) and hasattr(self.estimator, "n_jobs")
        overrides = {"n_jobs": 1} if is_nested else {}
        trials = list(product(grid, range(len(folds))))
        with progress_bar(title, len(trials), "fits", wanted=verbose) as advance:

            def run_trial(trial: tuple[Params, int]) -> list[float]:
                params, fold = trial
                try:
                    scores = self._fit_and_score({**params, **overrides}, *folds[fold](), on_train)
                except Exception as error:
                    with_params = f", with {format_params(params)}" if params else ""
                    error.add_note(f"In fold {fold + 1} of {len(folds)}{with_params}.")
                    raise
                advance(1)
                return scores

            scores = parallel_map(run_trial, trials, n_threads)
        return np.transpose(scores).reshape(-1, len(grid), len(folds))

    def _fit_and_score(self, params: Params, train: Array, test: Array, on_train: bool) -> list[float]:
        training = self.data.take(train)
        if self.groups is not None and len(np.unique(train)) < len(train):
            training = dataclasses.replace(training, groups=_split_repeated_groups(self.groups, train))
        validation = self.data.take(test)
        if takes_precomputed(clone_with(self.estimator, params)):
            training, validation = (self._restrict_columns(data, train) for data in (training, validation))
        model = self.fit(params, training)
        return [self._score(model, data) for data in [validation, *[training] * on_train]]

    def _restrict_columns(self, data: EvaluationData, train: Array) -> EvaluationData:
        """In a precomputed matrix, keep only the columns of the training rows."""
        table = data.X if is_sparse(data.X) else np.asarray(data.X)
        if table.shape[1:] != (self.n_rows,):
            raise ValueError(f"A precomputed X must be square, of {self.n_rows:,} by {self.n_rows:,}.")
        return dataclasses.replace(data, X=table[:, train])

    def _score(self, model: Any, data: EvaluationData) -> float:
        if data.weights is not None and not data.weights.any():
            raise ValueError("sample_weight is zero in every held-out row. Drop such rows, or use fewer folds.")
        score = float(self.metric.of(model, data))
        if not math.isfinite(score):
            raise ValueError(f"The {self.metric.name} is {score}. Check the estimator's predictions and the scoring.")
        return score


def _has_classes(estimator: Any, y: Any) -> bool:
    """Whether y holds class labels: by the estimator's tags, or else if its values repeat and none is a fraction."""
    if (answer := is_classifier(estimator)) is not None:
        return answer
    if is_multicolumn(y):
        return False
    names = labels_of(y, "y").names
    has_fractions = any(isinstance(name, float | np.floating) and not float(name).is_integer() for name in names)
    return not (has_fractions or labels_are_mostly_unique(len(names), len(y)))


def _split_repeated_groups(groups: Array, rows: Array) -> Array:
    """New group ids for a bootstrap sample: a query drawn twice is two queries, not one with four times the pairs."""
    order, occurrence = rows.argsort(kind="stable"), np.empty(len(rows), np.intp)
    occurrence[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return occurrence * len(groups) + groups[rows]
