"""1-R (Holte 1993): a classifier that predicts from a single column, discretised into buckets of one class each."""

import math
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import uint64

from fastml.core.checks import check_rows, column_names
from fastml.core.estimator import Classifier
from fastml.core.fitted_rows import RowEstimator, restored_width
from fastml.core.model_file import State
from fastml.core.parameters import POSITIVE, integer, one_of, parameter
from fastml.core.rows import Dense, Rows
from fastml.features.category_codes import MISSING, UNKNOWN, Categories
from fastml.features.category_table_checks import as_category_table, check_category_table, holds_only_numbers
from fastml.models.bayes.counting import count_cells, normalized
from fastml.models.bayes.naive_base import restored_counts
from fastml.models.trees.base import tree_targets
from fastml.models.trees.binning import BinnedMatrix, bin_matrix, split_threshold
from fastml.models.trees.radix_sort import key_bin, key_row
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import parallel_map, split_by_cost

# The smallest automatic bucket is Weka's default for 1-R. A categorical column counts as an identifier if it has more
# than this many distinct values per row, a heuristic.
_MIN_AUTO_BUCKET, _IDENTIFIER_RATIO = 6, 0.5
# A column with at most this many distinct values, which repeat, gets a bucket for each. A heuristic: it takes small
# integer codes for categories without letting a continuous column overfit.
_MAX_DISCRETE_VALUES = 32
_WORK_PER_CALL = 2**22
_PREFETCH_DISTANCE = uint64(24)  # Rows are visited in order of value, so each access misses the cache.


class OneRClassifier(RowEstimator, Classifier):
    """Predicts from the one column with the lowest training error. It takes numbers, categories and missing values.

    Args:
        min_bucket_size: The minimum number of rows of the majority class in a numeric bucket. "auto" is the square
            root of the number of rows. Categories, and a few numbers that repeat, get a bucket for each value.
        n_jobs: The number of threads. None uses every core. The result does not depend on it.

    Attributes:
        feature_: The column's index.
        thresholds_: For numbers, the upper bound of each bucket but the last.
        categories_: For categories, the values. Otherwise None.
        rule_: The class for each bucket, then for a missing value, and last for an unseen category.

    >>> days = {"sky": ["sun", "sun", "rain", "rain"], "wind": [3, 9, 3, 9]}
    >>> model = OneRClassifier().fit(days, ["walk", "walk", "read", "read"])
    >>> model.feature_, model.predict([{"sky": "sun", "wind": 20}]).tolist()
    (0, ['walk'])
    """

    min_bucket_size: float | str = parameter("auto", one_of("auto") | POSITIVE)
    _allows_nan = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the rule of each column, and keep the best."""
        self._check_params()
        if holds_only_numbers(X):
            rows, names, categories = self._training_rows(X), column_names(X), {}
        else:
            columns, names = as_category_table(X)
            categories = {j: column.distinct() for j, column in enumerate(columns) if not _is_numeric(column)}
            numbers = [_as_floats(column, categories.get(j)) for j, column in enumerate(columns)]
            rows = check_rows(np.column_stack(numbers), allow_nan=True)
        codes, weights, classes, _ = tree_targets(self, y, sample_weight, rows.n_rows)
        if not weights.all():
            rows, codes, weights = rows.take(weights > 0), codes[weights > 0], weights[weights > 0]
        # Bucket sizes count rows. Integer weights with a minimum of 1 are frequencies; others are scaled to mean 1.
        frequencies = weights if weights.min() == 1 and not (weights % 1).any() else weights / weights.mean()
        identifiers = [j for j, values in categories.items() if _is_identifier(values, frequencies.sum(), len(classes))]
        feature, thresholds = self._best_feature(rows, codes, frequencies, list(categories), identifiers)
        values = categories.get(feature)
        thresholds = thresholds if values is None else np.arange(len(values) - 1) + 1.5
        check_fits(24 * len(thresholds) * len(classes), "The rule", "Drop the identifier columns.")
        counts = np.zeros((len(thresholds) + 3, len(classes)))
        index = _rule_index(_column(rows, feature), thresholds)
        count_cells(np.array([index, codes], np.int32), (0, 1), weights, counts)
        self._set_fitted(classes, feature, thresholds, values, counts)
        self._keep_columns(rows.n_columns, names)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The class proportions in each row's bucket, or overall if the bucket had no training rows."""
        self._check_fitted()
        if self.categories_ is None and holds_only_numbers(X):
            numbers = _column(self._matching_rows(X), self.feature_)
        else:
            columns = check_category_table(type(self).__name__, X, self.n_features_in_, self._column_names)
            column = columns[self.feature_]
            if self.categories_ is None and not _is_numeric(column):
                raise ValueError(f"Column {self.feature_} of X must hold numbers, as it did in fit.")
            numbers = _as_floats(column, self.categories_)
        return self._proba[_rule_index(numbers, self.thresholds_, has_codes=self.categories_ is not None)]

    def predict(self, X: Any) -> Array:
        """The majority class of each row's bucket."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _best_feature(
        self, rows: Rows, codes: Array, weights: Array, nominal: list[int], identifiers: list[int]
    ) -> tuple[int, Array]:
        binned, totals = bin_matrix(rows, self._n_threads), np.bincount(codes, weights)
        if not len(binned.features):
            return 0, np.zeros(0)
        # With many rows, small buckets overfit so much that any continuous column would win.
        auto = min(max(_MIN_AUTO_BUCKET, math.sqrt(totals.sum())), totals.sum() / (2 * np.count_nonzero(totals)))
        min_size = float(auto if self.min_bucket_size == "auto" else self.min_bucket_size)
        problem = OneRProblem(binned, codes, weights, totals, min_size, np.isin(binned.features, nominal))
        column, firsts = _best_rule(problem, np.isin(binned.features, identifiers), self._n_threads)
        feature = int(binned.features[column])
        # Zero has a bin even if no row is zero, and must then not attract a threshold.
        unused = -1 if (_column(rows, feature) == 0).any() else binned.ranges[column]["zero"]
        with np.errstate(over="ignore"):
            thresholds = [split_threshold(binned, b - 1 - (b - 1 == unused), b) for b in firsts[1:].tolist()]
        return feature, np.array(thresholds, np.float64)

    def _set_fitted(self, classes: Array, feature: int, thresholds: Array, categories: Any, counts: Array) -> None:
        proba = normalized(np.where(counts.any(axis=1, keepdims=True), counts, counts.sum(axis=0)), 0)
        self._counts, self._proba, self.rule_ = counts, proba, classes[proba.argmax(axis=1)]
        self.classes_, self.feature_, self.thresholds_, self.categories_ = classes, feature, thresholds, categories

    def _state(self) -> dict[str, Any]:
        rule = {"feature": self.feature_, "thresholds": self.thresholds_, "categories": self.categories_}
        fitted = {"n_columns": self.n_features_in_, "classes": self.classes_, "counts": self._counts}
        return super()._state() | rule | fitted

    def _restore(self, state: State) -> None:
        classes, n_features = state.array("classes", (None,)), restored_width(state)
        integer(0, n_features - 1).check("feature", state["feature"])
        thresholds, categories = state.array("thresholds", (None,), np.float64), state.value("categories", list | None)
        if categories is not None and len(categories) != len(thresholds) + 1:
            raise ValueError("the categories do not match the rule")
        counts = restored_counts(state, "counts", (len(thresholds) + 3, len(classes)))
        self._set_fitted(classes, state["feature"], thresholds, categories, counts)
        self._restore_columns(state, n_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.classifier_tags.poor_score = True
        return tags


def _is_identifier(values: list[Any], n_rows: float, n_classes: int) -> bool:
    """A column of names or IDs has no training error, but does not generalise."""
    return len(values) > max(_IDENTIFIER_RATIO * n_rows, 2 * n_classes)


def _is_numeric(column: Categories) -> bool:
    return not column.is_declared and all(isinstance(value, Real | None) for value in column.values)


def _as_floats(column: Categories, categories: list[Any] | None) -> Array:
    """NaN for a missing value. Categories are numbered from 1, and an unknown one is 0."""
    if categories is None:
        return np.array([*column.values, None], np.float64)[column.codes]
    codes = column.codes_in(categories)
    return np.select([codes == MISSING, codes == UNKNOWN], [np.nan, 0], codes + 1.0)


def _column(rows: Rows, feature: int) -> Array:
    if isinstance(rows, Dense):
        return rows.table()[:, feature].astype(np.float64)
    entries, numbers = np.flatnonzero(rows.indices == feature), np.zeros(rows.n_rows)
    numbers[np.searchsorted(rows.indptr.view(np.int64), entries, "right") - 1] = rows.data[entries]
    return numbers


def _rule_index(numbers: Array, thresholds: Array, *, has_codes: bool = False) -> Array:
    """Each value's position in `rule_`."""
    index = np.where(np.isnan(numbers), len(thresholds) + 1, np.searchsorted(thresholds, numbers))
    return np.where(has_codes & (numbers == 0), len(thresholds) + 2, index)


class OneRProblem(NamedTuple):
    binned: BinnedMatrix
    codes: Array
    weights: Array
    totals: Array  # Each class's weight.
    min_size: float  # The weight that a bucket's majority class must reach.
    is_nominal: Array  # For each column, whether every value gets its own bucket.


def _best_rule(problem: OneRProblem, is_identifier: Array, n_threads: int) -> tuple[int, Array]:
    """The column with the best training accuracy, and the first bin of each bucket. Ties go to the first in X."""
    binned, n_classes = problem.binned, len(problem.totals)
    correct, is_start = np.empty(len(binned.features)), np.zeros(len(binned.bin_min), np.bool_)

    def score_columns(run: range) -> None:
        _fill_buckets(problem, run.start, run.stop, np.empty((3, n_classes)), correct, is_start)

    parallel_map(score_columns, split_by_cost(binned.starts, _WORK_PER_CALL // n_classes + 1), n_threads)
    correct[is_identifier] = 0
    best = np.flatnonzero(correct >= correct.max() - 1e-12 * problem.totals.sum())
    column = int(best[binned.features[best].argmin()])
    first, missing = (int(binned.ranges[column][name]) for name in ("first", "missing"))
    return column, first + np.flatnonzero(is_start[first:missing])


@kernel
def _fill_buckets(problem: OneRProblem, first: int, last: int, scratch: Array, correct: Array, is_start: Array) -> None:
    """A bucket grows until its majority class weighs `min_size`, and then while values favour that class."""
    binned, zeros, value, bucket = problem.binned, scratch[0], scratch[1], scratch[2]
    for c in range(first, last):
        bins, p, stop = binned.ranges[c], binned.starts[c], binned.starts[c + 1]
        stored = _zero_class_weights(problem, p, stop, zeros)
        n_distinct = np.int64(bins.missing) - np.int64(bins.first) - 1
        is_discrete = problem.is_nominal[c] or n_distinct <= min(_MAX_DISCRETE_VALUES, stored / 2)
        min_size = 0.0 if is_discrete else problem.min_size
        correct[c], bucket[:] = 0, 0
        for bin_id in range(bins.first, bins.end):
            for k in range(len(value)):
                value[k] = zeros[k] if bin_id == bins.zero else 0.0
            while p < stop and key_bin(binned.entries[p]) == bin_id:
                ahead = key_row(binned.entries[min(p + _PREFETCH_DISTANCE, stop - uint64(1))])
                prefetch(problem.codes, ahead)
                prefetch(problem.weights, ahead)
                row = key_row(binned.entries[p])
                value[problem.codes[row]] += problem.weights[row]
                p += uint64(1)
            majority, value_majority = _argmax(bucket), _argmax(value)
            if value[value_majority] <= 1e-12 * problem.totals[value_majority]:  # The zero bin may be empty.
                continue
            is_full = bucket[majority] >= min_size and value[majority] < value[value_majority]
            if is_full or bin_id == bins.missing or bucket[majority] == 0:
                correct[c] += bucket[majority]
                is_start[bin_id], bucket[:] = True, 0
            for k in range(len(value)):
                bucket[k] += value[k]
        correct[c] += bucket[_argmax(bucket)]


@inlined
def _zero_class_weights(problem: OneRProblem, start: uint64, stop: uint64, zeros: Array) -> float:
    """Write the class weights of a column's zeros to `zeros`, and return the weight of its non-zeros."""
    stored = 0.0
    for k in range(len(zeros)):
        zeros[k] = problem.totals[k]
    for p in range(start, stop):
        row = key_row(problem.binned.entries[p])
        zeros[problem.codes[row]] -= problem.weights[row]
        stored += problem.weights[row]
    return stored


@inlined
def _argmax(weights: Array) -> int:
    best = 0
    for k in range(1, len(weights)):
        best = k if weights[k] > weights[best] else best
    return best
