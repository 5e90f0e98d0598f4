"""Gaussian naive Bayes for continuous features."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml.core.checks import checked_squared_norms, column_names
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE, parameter
from fastml.core.rows import Csr, Rows, dense_rows, in_precision, row_blocks, squared_entries
from fastml.linalg.centering import centering_for, shift_rows, weighted_moments
from fastml.linalg.weight_tiles import multiply, read_only_tile
from fastml.models.bayes.naive_base import PRIORS, LabelBatch, NaiveBayes, restored_counts
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.threads import parallel_map

# Floors for a class's variance, relative to its column's and absolute. They only guard against division by zero.
_MIN_RELATIVE_VARIANCE, _MIN_VARIANCE = 1e-12, 1e-200
# A column is smoothed as if the largest variance were at most this multiple of its own within the classes. The default
# smoothing then adds at most a thousandth, however large another column is.
_MAX_VARIANCE_RATIO = 1e6


class ClassMoments(NamedTuple):
    """Each class's total weight, and its means and sums of squared deviations, of the shape (classes, columns)."""

    totals: Array  # (classes, 1)
    means: Array
    squares: Array

    def merged(self, other: "ClassMoments") -> "ClassMoments":
        totals, deltas = self.totals + other.totals, other.means - self.means
        fractions = np.divide(other.totals, totals, out=np.zeros_like(totals), where=totals > 0)
        squares = self.squares + other.squares + self.totals * fractions * deltas**2
        return ClassMoments(totals, self.means + fractions * deltas, squares)


class _Gaussians:
    """log p(row | class) = constants + Σ (linear · x + quadratic · x²), where x is the row minus `origin`.

    Zeros then cost nothing. Columns far from 0 have their mean as the origin, to avoid catastrophic cancellation.
    """

    def __init__(self, moments: ClassMoments, var_smoothing: float, is_capped: bool = True) -> None:
        totals, means, squares = moments
        fractions, anchor = totals / totals.sum(), means[totals.argmax()]
        overall_means = anchor + (fractions * (means - anchor)).sum(axis=0)  # Exact for a constant column.
        overall = squares.sum(axis=0) / totals.sum() + (fractions * (means - overall_means) ** 2).sum(axis=0)
        self.moments, self.var_smoothing, self.epsilon = moments, var_smoothing, var_smoothing * overall.max()
        self.is_capped, smoothing = is_capped, self.epsilon
        if is_capped:
            own = np.where(squares.any(axis=0), squares.sum(axis=0) / totals.sum(), overall)
            smoothing = np.where(own > 0, np.minimum(smoothing, var_smoothing * _MAX_VARIANCE_RATIO * own), smoothing)
        # A class with no rows yet gets the overall moments.
        within = np.divide(squares, totals, out=np.tile(overall, (len(totals), 1)), where=totals > 0)
        self.variances = np.maximum(within + smoothing, _MIN_RELATIVE_VARIANCE * overall + _MIN_VARIANCE)
        self.origin = overall_means * centering_for(overall_means, overall).is_far
        deltas = np.where(totals > 0, means, overall_means) - self.origin
        # A constant column is the same for every class, and its huge terms would swamp the others in rounding.
        precisions = (overall > 0) / self.variances
        self.linear = np.ascontiguousarray((deltas * precisions).T)
        self.quadratic = np.ascontiguousarray((-0.5 * precisions).T)
        log_variances = np.log(2 * math.pi * self.variances) * (overall > 0)
        self.constants = -0.5 * (deltas**2 * precisions + log_variances).sum(axis=1)

    def log_likelihoods(self, rows: Rows) -> Array:
        if isinstance(rows, Csr):
            rows = in_precision(shift_rows(in_precision(rows, np.float64), self.origin), np.float64)
        else:
            rows = dense_rows(rows.table() - self.origin)
        with np.errstate(over="ignore", invalid="ignore"):  # The caller refuses what is not finite.
            squares = multiply(squared_entries(rows), read_only_tile(self.quadratic))
            return multiply(rows, read_only_tile(self.linear)) + squares + self.constants


class GaussianNB(RowEstimator, NaiveBayes):
    """Naive Bayes in which each column is normal within each class. Sparse rows stay sparse.

    Args:
        priors: Fixed class priors, in the order of `classes_`. None estimates them.
        var_smoothing: This fraction of the largest column variance is added to all variances. For a column over a
            million times smaller in variance, it is this fraction of a million times its own.
        n_jobs: The number of threads. None uses every core. The result does not depend on it.

    Attributes:
        classes_: The labels, sorted.
        class_count_, class_prior_: Each class's total sample weight, and its prior.
        theta_, var_: The means and the variances, as (classes, columns).
        epsilon_: The most that was added to a variance.

    >>> model = GaussianNB().fit([[160.0], [170.0], [180.0], [190.0]], ["short", "short", "tall", "tall"])
    >>> model.predict_proba([[175.0], [178.0]]).round(2)
    array([[0.5 , 0.5 ],
           [0.08, 0.92]])
    """

    priors: Sequence[float] | None = parameter(None, PRIORS)
    var_smoothing: float = parameter(1e-9, NON_NEGATIVE)

    @property
    def class_prior_(self) -> Array:
        self._check_fitted()
        return self._priors

    @property
    def theta_(self) -> Array:
        self._check_fitted()
        return self._gaussians.moments.means

    @property
    def var_(self) -> Array:
        self._check_fitted()
        return self._gaussians.variances

    @property
    def epsilon_(self) -> float:
        self._check_fitted()
        return float(self._gaussians.epsilon)

    def _fixed_priors(self, n_classes: int) -> Any:
        return self.priors

    def _check_batch(self, X: Any, is_first: bool) -> tuple[Rows, int]:
        rows = self._training_rows(X) if is_first else self._batch_rows(X)
        checked_squared_norms(rows, self._n_threads, np.float64)
        return rows, rows.n_rows

    def _fit_batch(self, X: Any, rows: Rows, batch: LabelBatch) -> None:
        shape = len(batch.classes), rows.n_columns
        check_fits(100 * math.prod(shape), f"{shape[0]:,} classes in {shape[1]:,} columns", "Use fewer columns.")
        moments = ClassMoments(batch.class_counts[:, None], np.zeros(shape), np.zeros(shape))
        for c, indices in enumerate(batch.rows_by_class()):
            if len(indices):
                centering, squares = weighted_moments(rows.take(indices), batch.weights[indices], self._n_threads)
                moments.means[c], moments.squares[c] = centering.means, squares
        moments = moments if batch.is_first else self._gaussians.moments.merged(moments)
        self._gaussians: _Gaussians = _Gaussians(moments, float(self.var_smoothing))
        self._set_classes(batch)
        if batch.is_first:
            self._keep_columns(rows.n_columns, column_names(X))

    def _log_likelihoods(self, X: Any) -> Array:
        rows = self._matching_rows(X)
        blocks = [rows.between(block.start, block.stop) for block in row_blocks(rows)]
        return np.concatenate(parallel_map(self._gaussians.log_likelihoods, blocks, self._n_threads))

    def _width(self) -> int:
        return len(self._gaussians.linear)

    def _state(self) -> dict[str, Any]:
        _, means, squares = self._gaussians.moments
        fitted = {"means": means, "squares": squares, "var_smoothing": self._gaussians.var_smoothing}
        capping = {"is_capped": True} if self._gaussians.is_capped else {}  # Format 1 smoothed all columns alike.
        return super()._state() | self._class_state() | fitted | capping

    def _restore(self, state: State) -> None:
        self._restore_classes(state)
        NON_NEGATIVE.check("var_smoothing", state["var_smoothing"])
        means = state.array("means", (len(self.classes_), None), np.float64)
        moments = ClassMoments(self.class_count_[:, None], means, restored_counts(state, "squares", means.shape))
        self._gaussians = _Gaussians(moments, state["var_smoothing"], "is_capped" in state)
        self._restore_columns(state, means.shape[1])
