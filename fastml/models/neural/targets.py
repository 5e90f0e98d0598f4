"""Targets of the output layer. Each kind turns a block of scores into its rows' losses and their gradients."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.losses import Logistic, Loss, Softmax, SquaredError, slope, value
from fastml.core.rows import Rows, column, csr_rows, span
from fastml.linalg.centering import weighted_moments
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.jit import kernel


class SoftmaxTargets(NamedTuple):
    """Three classes or more, under softmax."""

    codes: Array
    n_outputs: int

    def take(self, indices: Array) -> "SoftmaxTargets":
        return self._replace(codes=self.codes[indices])

    def losses(self, indices: Array, scores: Array) -> Array:
        """Each row's loss. `scores` are replaced by the gradients."""
        # Column by column, NumPy reduces short rows several times faster.
        columns = np.asfortranarray(scores)
        y = np.zeros_like(columns)
        y[np.arange(len(indices)), self.codes[indices]] = 1
        losses = Softmax().value(columns, y)
        scores[:] = Softmax().slope(columns, y)
        return losses

    def are_correct(self, indices: Array, scores: Array) -> Array:
        return scores.argmax(axis=1) == self.codes[indices]

    def strata(self) -> Array:
        return self.codes


class _MatrixTargets(NamedTuple):
    rows: Rows  # A column for each output.

    @property
    def n_outputs(self) -> int:
        return self.rows.n_columns

    def take(self, indices: Array) -> Self:
        return self._replace(rows=self.rows.take(indices))


class SigmoidTargets(_MatrixTargets):
    """Independent binary labels, as a sparse indicator matrix, under the logistic loss. Two classes are one label."""

    def losses(self, indices: Array, scores: Array) -> Array:
        return _entry_losses(Logistic(), self.rows, -1, indices, scores)

    def are_correct(self, indices: Array, scores: Array) -> Array:
        return ((scores > 0) == self.rows.take(indices).matrix().toarray()).all(axis=1)

    def strata(self) -> Array:
        return np.diff(self.rows.sparse().indptr) > 0


class NumericTargets(_MatrixTargets):
    """Numbers, under the squared error."""

    def losses(self, indices: Array, scores: Array) -> Array:
        return _entry_losses(SquaredError(), self.rows, 0, indices, scores)

    def strata(self) -> Array:
        return np.zeros(self.rows.n_rows, np.intp)

    def means_and_variance(self, weights: Array, n_threads: int) -> tuple[Array, float]:
        """Each output's mean, and the sum of their variances."""
        centering, squares = weighted_moments(self.rows, weights, n_threads)
        return centering.means, float(squares.sum() / weights.sum())


Targets: TypeAlias = SoftmaxTargets | SigmoidTargets | NumericTargets


def class_targets(codes: Array, n_classes: int) -> Targets:
    if n_classes > 2:
        return SoftmaxTargets(codes, n_classes)
    return label_targets(offsets_of(codes), np.zeros(codes.sum(), np.uint32), 1)


def label_targets(offsets: Array, codes: Array, n_labels: int) -> SigmoidTargets:
    """Row i has the labels `codes[offsets[i] : offsets[i + 1]]`."""
    return SigmoidTargets(csr_rows(offsets, codes.astype(np.uint32), np.ones(len(codes), np.float32), n_labels))


def _entry_losses(loss: Loss, rows: Rows, absent: float, indices: Array, scores: Array) -> Array:
    losses = np.empty(len(indices))
    _fill_losses(loss, rows, indices, np.full(rows.n_columns, absent, scores.dtype), scores, losses)
    return losses


@kernel
def _fill_losses(loss: Loss, rows: Rows, indices: Array, y: Array, scores: Array, losses: Array) -> None:
    """`y` is scratch, and holds the target of the entries that `rows` do not store."""
    absent = y[0]
    for t in range(len(indices)):
        (start, stop), row, total = span(rows, indices[t]), scores[t], 0.0
        for p in range(start, stop):
            y[column(rows, p, start)] = rows.data[p]
        for k in range(uint64(len(y))):
            total += value(loss, row[k], y[k])
            row[k] = slope(loss, row[k], y[k])
        for p in range(start, stop):
            y[column(rows, p, start)] = absent
        losses[t] = total
